"""Schemas, which check and convert the application's data."""

from gmploop.isolation.entries.entry import Entry

_DRAFTS = """Draft4Validator Draft6Validator Draft7Validator Draft201909Validator
    Draft202012Validator"""

ENTRIES = (
    Entry(
        "marshmallow",
        "4.0 to 4.4",
        values=".dumps",
        shared={
            "Schema": "dump dumps load loads validate",
            "marshmallow.fields:Field": "serialize deserialize _serialize _deserialize make_error",
            "marshmallow.validate:Validator": "__call__",
        },
        home={".on_bind_field ._bind_to_schema": "gets fields that share their lists with a class"},
        uses="@property",
        by_name="marshmallow.class_registry:_registry",
        gives_out="load_default dump_default constant partial",
        shared_arguments=0,
        locked="marshmallow.fields:Nested.schema",
        sample="""
            from marshmallow import Schema, fields, post_load, validate
            class Tag(Schema):
                name = fields.Str(validate=validate.Length(max=9))
                secret = fields.Str()
            class Post(Schema):
                id = fields.Int(required=True)
                tags = fields.List(fields.Nested(lambda: Tag(), exclude=("secret",)))
                double = fields.Method("twice")
                def twice(self, post): return post["id"] * 2
            POSTS = Post(many=True)
            POSTS.dump([{"id": n, "tags": [{"name": "a", "secret": "b"}]}]), Post().validate({})
        """,
    ),
    Entry(
        "jsonschema referencing rpds jsonschema_specifications",
        "4.23 to 4.26",
        calls=f"{_DRAFTS} jsonschema.exceptions:best_match",
        values="jsonschema:validate .is_valid .validate",
        shared={_DRAFTS: "validate is_valid iter_errors"},
        home={"resolver= _ref_resolver=": "keeps a stack of scopes"},
        uses="",
        settings="jsonschema.validators:_META_SCHEMAS",
        sample="""
            import jsonschema
            SCHEMA = {"items": {"$ref": "#/$defs/n"}, "$defs": {"n": {"maximum": 9}}}
            CHECK = jsonschema.Draft202012Validator(SCHEMA)
            [each.message for each in CHECK.iter_errors([n, 1])], jsonschema.validate([1], SCHEMA)
        """,
    ),
    Entry(
        "trafaret",
        "2.1",
        shared={"Trafaret": "check is_valid __call__"},
        uses="@property",
        gives_out="default",
        shared_arguments=0,
        sample="""
            import trafaret as t
            FORM = t.Dict({t.Key("n") >> "m": t.ToInt(gte=0), t.Key("s", default="a"): t.String})
            FORM.check({"n": str(n)})
        """,
    ),
    Entry(
        "voluptuous",
        "0.16",
        shared={"Schema": "__call__"},
        home={"Remove Object": "is not followed"},
        uses="@property",
        gives_out="value",
        shared_arguments=0,
        sample="""
            from voluptuous import All, Coerce, Range, Required, Schema
            FORM = Schema({Required("n"): All(Coerce(int), Range(min=0)), "tags": [str]})
            FORM({"n": str(n), "tags": ["a"]})
        """,
    ),
    Entry(
        "attr attrs",
        "attrs 26.2",
        calls="attr:asdict astuple attrs:asdict astuple",
        values="""attr._make:_guard_repr.<locals>.__repr__
            _ClassBuilder._make_getstate_setstate.<locals>.slots_getstate
            _ClassBuilder._make_getstate_setstate.<locals>.slots_setstate""",
        analysed="attr._make attr._config attr.validators attr.setters attr.converters",
        uses="",
        sample="""
            import attrs
            @attrs.define
            class Point:
                x: int
                tags: list = attrs.Factory(list)
            attrs.asdict(Point(n))
        """,
    ),
    Entry(
        "cattrs cattr",
        "26.2",
        unsafe="compiles code for the classes that annotations name, and that code is not followed",
    ),
)

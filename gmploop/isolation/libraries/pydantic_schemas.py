"""Follows a pydantic core schema, which names all the code that validation and serialising run."""

from collections.abc import Iterator, Mapping
from typing import Any

from gmploop.isolation import catalogue, judges, results
from gmploop.isolation.domain import kinds
from gmploop.isolation.domain.analysis import Analysis
from gmploop.isolation.domain.values import NOTHING, SCALAR, Arguments, Value, join, only
from gmploop.isolation.facts import classes
from gmploop.isolation.interpret import assignments, attributes, calls, live, lookup
from gmploop.isolation.libraries import decimal, serialising
from gmploop.isolation.libraries.logging import warn_through
from gmploop.isolation.rules import Kind

Schema = dict[str, Any]

_SCALARS = frozenset({
    "none", "bool", "int", "float", "complex", "decimal", "fraction", "str", "bytes", "date",
    "time", "datetime", "timedelta", "uuid", "url", "multi-host-url", "ellipsis",
})  # fmt: skip
_COLLECTIONS = frozenset({
    "list", "tuple", "set", "frozenset", "deque", "dict", "ordered-dict", "counter",
})  # fmt: skip
_CHOICES = frozenset({
    "nullable", "union", "tagged-union", "lax-or-strict", "json-or-python", "custom-error", "json",
})  # fmt: skip
_UNCHANGED = frozenset({"any", "is-instance", "is-subclass", "callable"})
_PARTS = (
    "schema", "items_schema", "keys_schema", "values_schema", "choices", "steps", "lax_schema",
    "strict_schema", "json_schema", "python_schema", "extras_schema", "extras_keys_schema",
)  # fmt: skip
_MORE_PARTS = ("fields", "definitions", "computed_fields", "serialization", "return_schema")

EARLIER_FIELDS = Kind("the fields validated so far", otherwise_plain=True, read_only=True)
INFO = Kind(
    "what pydantic tells a validator or serialiser",
    methods={"mode_is_json": results.INERT},
    attributes={
        "data": lambda call: results.kept(call, "data"),
        "context": lambda call: results.kept(call, "context") | SCALAR,
        **dict.fromkeys(("field_name", "mode", "by_alias", "round_trip"), results.scalar),
        **dict.fromkeys(("exclude_none", "exclude_unset", "exclude_defaults"), results.scalar),
    },
)


def _parts(schema: Schema, keys: tuple[str, ...] = ()) -> Iterator[Schema]:
    for key in (*_PARTS, *keys):
        part = schema.get(key, ())
        if type(part) is dict:
            part = part.values() if key in ("fields", "choices") else (part,)
        for each in part:
            each = each[0] if type(each) is tuple else each  # A union's choice, with its label.
            if type(each) is dict:
                yield each


def _nodes(schema: Schema) -> Iterator[Schema]:
    yield schema
    for part in _parts(schema, _MORE_PARTS):
        yield from _nodes(part)


def schema_of(analysis: Analysis, owner: object) -> Schema:
    """The schema of a model, a pydantic dataclass or a type adapter."""
    names: Mapping[str, Any] = classes.instance_dict(owner)
    pattern = "{}"
    if classes.is_class(owner):
        names, pattern = classes.namespace_of(owner), "__pydantic_{}__"
    schema: Schema = analysis.guards.item(names, pattern.format("core_schema"))
    for engine in ("validator", "serializer"):
        found = classes.name_of(analysis.guards.item(names, pattern.format(engine)))
        if not found.startswith("pydantic_core.") or type(schema) is not dict:
            name = classes.name_of(owner)
            why = f"uses {name}, which is not fully built or is watched by a plugin"
            analysis.refuse(name, why, "call model_rebuild() at start-up")
    return schema


def _info(analysis: Analysis, context: Value, data: Value = SCALAR) -> Value:
    made = analysis.own("info", kind=INFO)
    analysis.write(analysis.field(made, "<context>"), context)
    analysis.write(analysis.field(made, "<data>"), data)
    return only(made)


def _names_in(alias: object) -> Iterator[str]:
    if type(alias) is list:
        for part in alias:
            yield from _names_in(part)
    elif type(alias) is str:
        yield alias


class Validation:
    """One call that validates. Any part of the input may reach any part of the schema.

    A schema of the type "function-wrap" is followed by the method `_function_wrap`, and so on.
    """

    def __init__(self, analysis: Analysis, options: Arguments, into: Value) -> None:
        self.analysis = analysis
        self.context = options.get(None, "context")
        self.from_attributes = bool(options.get(None, "from_attributes"))
        self.keeps_extras = bool(options.get(None, "extra"))
        self.into = into
        """Instances that exist already, and are filled in."""
        self.owners = NOTHING
        """The instances whose fields are being validated."""
        self.earlier = SCALAR
        self.definitions: dict[str, Schema] = {}
        self.entered: set[tuple[str, Value]] = set()

    def validate(self, schema: Schema, value: Value) -> Value:
        given = serialising.walk(self.analysis, value) | SCALAR
        self.analysis.store(self.analysis.error.items, given)  # An error shows its input.
        return self._run(schema, given)

    def _run(self, schema: Schema, given: Value) -> Value:
        analysis, kind = self.analysis, schema["type"]
        analysis.steps += 1
        if kind == "decimal":
            decimal.compute(analysis)
        if kind in _SCALARS:
            return SCALAR.union(*(serialising.instances_of(given, b) for b in (str, bytes, float)))
        if kind in _UNCHANGED:
            return given
        if kind in _COLLECTIONS:
            # A collection with no schema for its items takes them as they are.
            is_typed = "items_schema" in schema or {"keys_schema", "values_schema"} <= set(schema)
            items = self._any_part(schema, given) | (NOTHING if is_typed else given)
            return analysis.container(items, ("collection", id(schema)))
        if kind in _CHOICES:
            return self._choice(schema, given)
        method = getattr(self, "_" + kind.replace("-", "_"), None)
        if method is None:
            analysis.refuse(kind, f"validates with pydantic's {kind} schema, which is not followed")
        result: Value = method(schema, given)
        return result

    def _any_part(self, schema: Schema, given: Value) -> Value:
        return join([self._run(part, given) for part in _parts(schema)])

    def _live(self, target: object) -> Value:
        return live.constant(self.analysis, target, "a part of a pydantic schema")

    def _attribute(self, given: Value, names: object) -> Value:
        """What the input's attributes may hold. An object with these names is not plain data."""
        objects = frozenset(
            atom
            for atom in given
            if lookup.has_fields(atom) or lookup.kind_of(atom) not in (None, kinds.FOREIGN)
        )
        found = join(attributes.get(self.analysis, objects, name) for name in _names_in(names))
        return serialising.walk(self.analysis, found)

    def _choice(self, schema: Schema, given: Value) -> Value:
        tag = schema.get("discriminator")
        if callable(tag):
            calls.call_with(self.analysis, self._live(tag), given)
        self._attribute(given, tag)
        if schema["type"] == "json":
            return self._any_part(schema, self.analysis.plain()) | self.analysis.plain()
        return self._any_part(schema, given) | SCALAR

    def _literal(self, schema: Schema, given: Value) -> Value:
        return SCALAR.union(*map(self._live, schema["expected"]))

    def _enum(self, schema: Schema, given: Value) -> Value:
        return calls.call_with(self.analysis, self._live(schema["cls"]), given) | SCALAR

    def _chain(self, schema: Schema, given: Value) -> Value:
        result = given
        for step in schema["steps"]:
            result = self.validate(step, result)
        return result

    def _definitions(self, schema: Schema, given: Value) -> Value:
        self.definitions |= {each["ref"]: each for each in schema["definitions"]}
        return self._run(schema["schema"], given)

    def _definition_ref(self, schema: Schema, given: Value) -> Value:
        analysis, name = self.analysis, schema["schema_ref"]
        result = analysis.cell(("definition", analysis.site(), name))
        if (name, given) not in self.entered:
            self.entered.add((name, given))
            analysis.write(result, self._run(self.definitions[name], given))
        return analysis.read(result)

    def _default(self, schema: Schema, given: Value) -> Value:
        if "default_factory" in schema:
            taken = (self.earlier,) if schema.get("default_factory_takes_data") else ()
            made = calls.call_with(self.analysis, self._live(schema["default_factory"]), *taken)
        else:
            made = serialising.default(self.analysis, schema.get("default"), "a field's default")
        # Whether a default is validated too may be set anywhere above, so take it that it is.
        return made | self._run(schema["schema"], given | made)

    def _call(self, schema: Schema, *arguments: Value) -> Value:
        function = schema["function"]
        if type(function) is not dict or "function" not in function:
            self.analysis.refuse("call", "validates with pydantic's call schema")
        if function["type"] != "no-info":
            arguments += (_info(self.analysis, self.context, self.earlier),)
        return calls.call_with(self.analysis, self._live(function["function"]), *arguments)

    def _function_plain(self, schema: Schema, given: Value) -> Value:
        return self._call(schema, given)

    def _function_before(self, schema: Schema, given: Value) -> Value:
        return self.validate(schema["schema"], self._call(schema, given))

    def _function_after(self, schema: Schema, given: Value) -> Value:
        return self._call(schema, self._run(schema["schema"], given))

    def _function_wrap(self, schema: Schema, given: Value) -> Value:
        analysis = self.analysis
        passed = analysis.cell(("passed", analysis.site(), id(schema)))
        result = analysis.cell(("wrapped", analysis.site(), id(schema)))
        analysis.write(result, self.validate(schema["schema"], analysis.read(passed) | given))

        def handle(arguments: Arguments) -> Value:
            analysis.write(passed, arguments.everything())
            return analysis.read(result)

        return self._call(schema, given, calls.native(analysis, id(schema), handle))

    def _model(self, schema: Schema, given: Value) -> Value:
        analysis, cls = self.analysis, schema["cls"]
        if not lookup.is_ordinary(analysis, cls):
            analysis.refuse(classes.name_of(cls), f"makes a {classes.name_of(cls)}")
        made = calls.allocate(analysis, Arguments((self._live(cls),)))
        if schema.get("custom_init"):
            made |= calls.call(analysis, self._live(cls), Arguments(named=given))
        made |= serialising.instances_of(self.into, cls)
        outer, config = (self.owners, self.earlier), schema.get("config", {})
        self.owners = made
        self.from_attributes |= bool(config.get("from_attributes"))
        self.keeps_extras |= config.get("extra_fields_behavior") == "allow"
        result = self._run(schema["schema"], given)
        if schema.get("root_model"):
            self._set("root", result)
        self.owners, self.earlier = outer
        if schema.get("post_init"):
            name = schema["post_init"] if schema["type"] == "model" else "__post_init__"
            calls.call_method(analysis, made, name, self.context | result | SCALAR)
        for atom in made:
            calls.call_special(analysis, atom, "__del__")
        unknown = frozenset(filter(_may_be_anything, given))
        return made | serialising.instances_of(given, cls) | unknown

    _dataclass = _model

    def _set(self, name: str, value: Value) -> None:
        for atom in self.owners:
            assignments.put_field(self.analysis, atom, name, value)

    def _fields(self, schema: Schema, given: Value) -> dict[str, Value]:
        """The value of each field, and under "*" that of any extra one."""
        analysis, fields = self.analysis, schema["fields"]
        if type(fields) is list:
            fields = {field["name"]: field for field in fields}
        earlier = analysis.own(("earlier", id(schema)), kind=EARLIER_FIELDS)
        found, outer = {}, self.earlier
        self.earlier = only(earlier)
        for name, field in fields.items():
            source = given
            if self.from_attributes or schema.get("from_attributes"):
                source |= self._attribute(given, [name, field.get("validation_alias")])
            found[name] = self._run(field["schema"], source)
            analysis.store(earlier.items, found[name] | SCALAR)
        if self.keeps_extras or schema.get("extra_behavior") == "allow":
            found["*"] = given | self._any_part(schema, given)
        self.earlier = outer
        return found

    def _model_fields(self, schema: Schema, given: Value) -> Value:
        for name, value in self._fields(schema, given).items():
            self._set(name, value)
        return NOTHING

    def _dataclass_args(self, schema: Schema, given: Value) -> Value:
        """Give the fields, since `__post_init__` takes some of them."""
        fields = self._fields(schema, given)
        for name, value in fields.items():
            assignments.put(self.analysis, self.owners, name, value, hooks=False)
        if sum(bool(field.get("init_only")) for field in schema["fields"]) > 1:
            self.analysis.refuse("InitVar", "validates a dataclass with several InitVars")
        return join(fields.values())

    def _typed_dict(self, schema: Schema, given: Value) -> Value:
        values = join(self._fields(schema, given).values())
        return self.analysis.dictionary(SCALAR, values, ("typed", id(schema)))

    def _named_tuple(self, schema: Schema, given: Value) -> Value:
        values = join(self._fields(schema, given).values())
        return calls.call(self.analysis, self._live(schema["cls"]), Arguments(more=values))


def _may_be_anything(atom: Any) -> bool:
    return live.is_vouched(atom) or lookup.kind_of(atom) is kinds.FOREIGN


def _is_from_pydantic(function: object) -> bool:
    function = judges.unwrap(function)
    return classes.module_of(function).startswith("pydantic.") and catalogue.is_genuine(function)


def _serialisers(analysis: Analysis, schema: Schema, seen: Value, options: Arguments) -> Value:
    """Run all of the application's code that a schema may run on the way out."""
    found, owners = NOTHING, frozenset(filter(lookup.has_fields, seen))
    as_it_is = calls.native(analysis, "handler", lambda _: seen | analysis.plain(seen), seen)
    for node in _nodes(schema):
        analysis.steps += 1
        kind, function, given = node["type"], node.get("function"), [seen]
        if kind == "computed-field":
            found |= attributes.get(analysis, owners, node["property_name"])
        if kind == "default" and options.get(None, "exclude_defaults"):
            function, given = node.get("default_factory"), []
        elif kind.startswith("function-"):
            if node.get("is_field_serializer"):
                given.insert(0, owners)
            given += [as_it_is] * (kind == "function-wrap")
            given += [_info(analysis, options.get(None, "context"))] * bool(node.get("info_arg"))
        tests = node.get("serialization_exclude_if"), node.get("discriminator")
        for each, arguments in ((function, given), *((test, [seen]) for test in tests)):
            if callable(each) and not _is_from_pydantic(each):
                found |= calls.call_with(analysis, live.constant(analysis, each, kind), *arguments)
    return found


def serialise(analysis: Analysis, value: Value, options: Arguments, *schemas: Schema) -> Value:
    """Give all that serialising a value meets. Each model in it brings its own schema."""
    warn_through(analysis)  # Of a value that is not of its field's type.
    computed = analysis.cell(("serialised", analysis.site()))
    serialising.walk(analysis, options.by_name() - options.get(None, "context"))
    fallback = options.get(None, "fallback")
    seen = serialising.walk(analysis, value | analysis.read(computed), fallback) | SCALAR
    types_seen = dict.fromkeys(atom.cls for atom in sorted(seen) if atom.cls)
    found = [
        schema_of(analysis, cls)
        for cls in types_seen
        if classes.find(cls, "__pydantic_serializer__") is not classes.MISSING
    ]
    for schema in (*schemas, *found):
        analysis.write(computed, _serialisers(analysis, schema, seen, options))
    return seen

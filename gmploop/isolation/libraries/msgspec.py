"""msgspec. Encoders and decoders keep each call's state on its own stack."""

import ast
from collections.abc import Iterable, Iterator
from contextlib import suppress
from types import FunctionType
from typing import Any, ForwardRef, get_args, get_origin

from gmploop.isolation import catalogue, results
from gmploop.isolation.domain.analysis import Analysis, once
from gmploop.isolation.domain.values import (
    NOTHING,
    SCALAR,
    Arguments,
    Constant,
    Own,
    Value,
    join,
    only,
)
from gmploop.isolation.facts import classes, rebinding
from gmploop.isolation.interpret import assignments, calls, live, lookup, special_methods
from gmploop.isolation.interpret.attributes import field_values
from gmploop.isolation.libraries import decimal, serialising
from gmploop.isolation.libraries.serialising import walk
from gmploop.isolation.rules import Call, Kind, Library, Look, each, hook

_SCALARS = frozenset({
    "NoneType", "BoolType", "IntType", "FloatType", "StrType", "BytesType", "DateTimeType",
    "TimeType", "DateType", "TimeDeltaType", "UUIDType", "DecimalType", "LiteralType",
})  # fmt: skip
_COLLECTIONS = frozenset({
    "ListType", "SetType", "FrozenSetType", "VarTupleType", "TupleType", "DictType",
})  # fmt: skip


def _finish(analysis: Analysis, instances: Value) -> None:
    for atom in instances:
        for name in ("__post_init__", "__del__"):
            calls.call_special(analysis, atom, name)


def _default(analysis: Analysis, target: Any, name: str) -> Value:
    if classes.name_of(target) == "msgspec._core.Factory":
        return calls.call_with(analysis, live.constant(analysis, target.factory, name))
    is_absent = target is catalogue.locate("msgspec:NODEFAULT")
    return SCALAR if is_absent else live.constant(analysis, target, name)


def _initialise(call: Call) -> Value:
    analysis = call.analysis
    for atom in call.first:
        cls: Any = atom.cls
        defaults = dict(
            zip(cls.__struct_fields__[::-1], cls.__struct_defaults__[::-1], strict=False)
        )
        for position, name in enumerate(cls.__struct_fields__, 1):
            value = call.arguments.get(position, name) | SCALAR
            value |= _default(analysis, defaults.get(name), name)
            assignments.put(analysis, only(atom), name, value, hooks=False)
    _finish(analysis, call.first)
    return SCALAR


def _named_in(text: str) -> Iterator[tuple[list[str], bool]]:
    """The dotted names in an annotation that is a string, each with whether it is called."""
    with suppress(SyntaxError):  # It may be the value of a `Literal`.
        nodes = list(ast.walk(ast.parse(text, mode="eval")))
        called = [node.func for node in nodes if type(node) is ast.Call]
        for node in nodes:
            if type(node) in (ast.Name, ast.Attribute):
                yield ast.unparse(node).split("."), node in called


def _require_settled(
    analysis: Analysis, hint: Any, namespace: dict[str, Any], seen: dict[int, object]
) -> None:
    """Describing a type evaluates its annotations and keeps the result, which must not show."""
    if id(hint) in seen:
        return
    seen[id(hint)] = hint
    named: Iterable[tuple[list[str], bool]] = ()
    parts: list[Any] = []
    if type(hint) in (str, ForwardRef):
        named = _named_in(hint if type(hint) is str else hint.__forward_arg__)
    elif type(hint) is FunctionType and hint.__name__ == "__annotate__":
        named = [([name], False) for name in hint.__code__.co_names]
        parts += filter(lambda each: type(each) is str, hint.__code__.co_consts)
    elif classes.is_class(hint) and catalogue.is_application_class(hint):
        namespace = classes.namespace_named(classes.module_of(hint))
        members = classes.namespace_of(hint)
        parts += (*classes.mro(hint), members.get("__annotate_func__"))
        parts += members.get("__annotations__", {}).values()
    elif classes.module_of(hint) in ("typing", "types", "typing_extensions"):
        parts += (get_origin(hint), *get_args(hint))
    for (first, *path), is_called in named:
        found = analysis.guards.item(namespace, first)
        for name in path:
            found = classes.instance_dict(found).get(name)
        runs = (is_called or type(found) is FunctionType) and not catalogue.is_genuine(found)
        if runs or (first in namespace and rebinding.is_rebound(namespace, first)):
            why = f"decodes a type whose annotations use {first}, which is not settled"
            analysis.refuse(first, why, "give the annotation a name at the top of its module")
        parts.append(found)
    for part in parts:
        _require_settled(analysis, part, namespace, seen)


@once(id)
def _describe(analysis: Analysis, annotation: object) -> tuple[Any, object]:
    """msgspec's account of a type, and the annotation, so that no other takes its identity."""
    _require_settled(analysis, annotation, {}, {})
    return catalogue.locate("msgspec.inspect:type_info")(annotation), annotation


class Decoding:
    """One call that decodes. `loose` is what a part of no declared type may be."""

    def __init__(self, analysis: Analysis, loose: Value, hooks: Value) -> None:
        self.analysis, self.loose, self.hooks = analysis, loose, hooks - analysis.scalars
        self.instances: dict[int, Value] = {}

    def of_type(self, annotation: object) -> Value:
        return self._run(_describe(self.analysis, annotation)[0])

    def _run(self, info: Any) -> Value:
        analysis, kind = self.analysis, type(info).__name__
        if kind == "DecimalType":
            decimal.compute(analysis)
        if kind in _SCALARS:
            return SCALAR
        if kind in ("AnyType", "ByteArrayType"):
            return self.loose
        if kind in _COLLECTIONS:
            parts = [getattr(info, name, None) for name in ("item_type", "key_type", "value_type")]
            parts += getattr(info, "item_types", ())
            items = join(self._run(part) for part in parts if part is not None)
            return analysis.container(items, ("decoded", id(info)))
        if kind == "UnionType":
            return join(map(self._run, info.types))
        if kind == "Metadata":
            return self._run(info.type)
        if kind not in ("EnumType", "CustomType", "TypedDictType", "StructType", "DataclassType"):
            analysis.refuse(kind, f"decodes msgspec's {kind}, which is not followed")
        cls = live.constant(analysis, info.cls, "a type")
        if kind == "EnumType":
            return calls.call_with(analysis, cls, SCALAR)
        if kind == "CustomType":
            return self.loose | calls.call_with(analysis, self.hooks, cls, self.loose)
        if id(info) not in self.instances:
            self._make(info, kind, cls)
        return self.instances[id(info)]

    def _make(self, info: Any, kind: str, cls: Value) -> None:
        analysis = self.analysis
        if classes.find(info.cls, "__attrs_attrs__") is not classes.MISSING:
            analysis.refuse(classes.name_of(info.cls), "decodes a class of attrs")
        if kind == "TypedDictType":
            made = analysis.dictionary(SCALAR, SCALAR, ("decoded", id(info)))
        else:
            made = calls.allocate(analysis, Arguments((cls,)))
        self.instances[id(info)] = made
        for field in info.fields:
            value = self._run(field.type) | _default(analysis, field.default, field.name)
            factory = _default(analysis, field.default_factory, field.name)
            value |= calls.call_with(analysis, factory) | SCALAR
            if kind == "TypedDictType":
                analysis.dictionary(SCALAR, value, ("decoded", id(info)))
            else:
                assignments.put(analysis, made, field.name, value, hooks=False)
        _finish(analysis, made)


def _named_types(call: Call, annotation: Value) -> list[object]:
    """The classes that an expression such as `list[User]` mentions."""
    found: list[object] = []
    for atom in sorted(special_methods.look(call.analysis, annotation, Look.COMPARE)):
        if type(atom) is Constant and classes.is_class(atom.target):
            found.append(atom.target)
        elif type(atom) is not Own or atom.cls or atom.kind:
            why, fix = "decodes a type that is computed", "make a Decoder for it at start-up"
            call.analysis.refuse(call.name, why, fix)
    return found


def _decoded(call: Call, annotation: Value, source: Value) -> Value:
    analysis, named = call.analysis, _named_types(call, annotation)
    loose = source | analysis.plain(source)
    hooks = call.arguments.get(None, "dec_hook")
    if call.arguments.get(None, "ext_hook") or call.arguments.get(None, "from_attributes"):
        analysis.refuse(call.name, f"calls {call.name} with an option that is not followed")
    if len(annotation) == len(named) == 1:
        return Decoding(analysis, loose, hooks).of_type(named[0]) | source
    # Any of the classes may be the parameter of any other.
    (around,) = analysis.plain() - SCALAR
    assert type(around) is Own
    decoding = Decoding(analysis, loose | analysis.read(around.items), hooks)
    made = join(map(decoding.of_type, named))
    return loose | made | analysis.plain(made)


def _decode(call: Call) -> Value:
    special_methods.look(call.analysis, call.first, Look.TEXT)
    return _decoded(call, call.arguments.get(None, "type"), NOTHING)


def _convert(call: Call) -> Value:
    source = walk(call.analysis, call.arguments.get(0, "obj"))
    return _decoded(call, call.arguments.get(1, "type"), source)


def _option(call: Call, name: str) -> list[Any]:
    """A setting of each encoder or decoder, which cannot change once it is made."""
    return [getattr(each, name, None) for each in results.targets(call.first)]


def _callbacks(call: Call, name: str) -> Value:
    return join(live.constant(call.analysis, each, name) for each in _option(call, name))


def _decode_with(call: Call) -> Value:
    analysis = call.analysis
    special_methods.look(analysis, results.rest(call), Look.TEXT)
    others = _callbacks(call, "float_hook") | _callbacks(call, "ext_hook")
    if others - analysis.scalars:
        analysis.refuse(call.name, "decodes with a hook that is not followed")
    decoding = Decoding(analysis, analysis.plain(), _callbacks(call, "dec_hook"))
    made = join(map(decoding.of_type, _option(call, "type")))
    return analysis.container(made) if call.name == "decode_lines" else made


def _encode(call: Call) -> Value:
    walk(call.analysis, call.first, call.arguments.get(None, "enc_hook"))
    return SCALAR


def _encode_with(call: Call) -> Value:
    hooks = _callbacks(call, "enc_hook") | _callbacks(call, "decimal_format")
    walk(call.analysis, results.rest(call), hooks)
    return SCALAR


def _to_builtins(call: Call) -> Value:
    if call.arguments.get(None, "builtin_types"):
        call.analysis.refuse(call.name, "passes some types through to_builtins")
    _encode(call)
    return results.fresh(call)


def _fields(call: Call) -> Value:
    return field_values(call.analysis, call.first)


def _replace(call: Call) -> Value:
    analysis = call.analysis
    made = calls.allocate(analysis, Arguments((lookup.type_of(analysis, _structs(call)),)))
    held = field_values(analysis, _structs(call)) | results.rest(call)
    assignments.put(analysis, made, "*", held, hooks=False)
    _finish(analysis, made)
    return made


def _structs(call: Call) -> Value:
    found = serialising.instances_of(call.first, catalogue.locate("msgspec:Struct"))
    if any(map(lookup.kind_of, call.first - found)):
        call.analysis.refuse(call.name, f"calls {call.name} on a struct that is not known")
    return found


def _as_dict(call: Call) -> Value:
    return call.analysis.container(field_values(call.analysis, _structs(call)))


STRUCT = Kind(
    "a struct",
    methods={
        "__init__": hook(_initialise, tiny=True),
        **each("__getitem__ __setitem__ __iter__", serialising.ABSENT),
    },
    shows=_fields,
)
ENCODER = Kind("an encoder", each("encode encode_lines", hook(_encode_with)), by_identity=True)
DECODER = Kind("a decoder", each("decode decode_lines", hook(_decode_with)), by_identity=True)

LIBRARY = Library(
    packages=("msgspec",),
    read_against="msgspec 0.20 to 0.23",
    functions={
        **each("msgspec.json:encode msgspec.msgpack:encode", hook(_encode)),
        **each("msgspec.json:decode msgspec.msgpack:decode", hook(_decode)),
        "msgspec.json:format": results.CONVERTS,
        "msgspec:convert": hook(_convert),
        "msgspec:to_builtins": hook(_to_builtins),
        **each("asdict astuple", hook(_as_dict), "msgspec.structs"),
        "msgspec.structs:replace": hook(_replace),
    },
    instances={
        **each("msgspec.json:Encoder msgspec.msgpack:Encoder", ENCODER),
        **each("msgspec.json:Decoder msgspec.msgpack:Decoder", DECODER),
    },
    scalars=("msgspec:UnsetType",),
    bases=each("msgspec:Struct msgspec:Struct.__base__", STRUCT),
    metaclasses=("msgspec:StructMeta",),
)

"""Classes that the analysed code defines itself.

The rest of the analysis knows classes only as live objects. So a class statement gives a stand-in:
a real class of the same shape, whose methods are never run. Making it runs none of the program.
"""

from __future__ import annotations

import abc
import dataclasses
from itertools import pairwise
from types import CellType, CodeType, FunctionType
from typing import Any, NoReturn

from gmploop.isolation.domain.analysis import Analysis, once
from gmploop.isolation.domain.values import (
    NOTHING,
    Arguments,
    Atom,
    Closure,
    Constant,
    Literal,
    Own,
    Value,
    Variable,
    only,
)
from gmploop.isolation.facts import bytecode, classes, survey
from gmploop.isolation.interpret import calls, interpreter, lookup
from gmploop.isolation.rules import Call, Kind, Rule, hook

_LEFT_OUT = frozenset(
    {"__annotate__", "__annotate_func__", "__annotations__", "__classcell__", "__classdictcell__"}
    | {"__firstlineno__", "__module__", "__qualname__", "__slots__", "__static_attributes__"}
)
_SOME_SCALAR = 0.5
"""In a stand-in, it takes the place of an immutable value that is not known exactly."""
_OF_A_FIELD = ("compare", "default", "default_factory", "init", "kw_only", "repr")
_HAS_PLAIN_FIELDS = "__has_plain_fields__"
_PARTS = ("getter", "setter", "deleter")


@once()
def _stand_ins(analysis: Analysis) -> dict[int, Value]:
    """The functions that each stand-in, a method or a class, stands for or holds."""
    return {}


def behind(analysis: Analysis, stand_in: object) -> Value:
    """The functions that a stand-in stands for or holds. For any other object, nothing."""
    return _stand_ins(analysis).get(id(stand_in), NOTHING)


def _refuse(analysis: Analysis, what: str) -> NoReturn:
    analysis.refuse("class", f"defines a class {what}", "define it at the top of the module")


# `property`, `classmethod` and `staticmethod`.


def _wrap(call: Call, wrapper: object, parts: dict[str, Value]) -> Value:
    analysis, made = call.analysis, call.analysis.own("wrapped", kind=_WRAPPED)
    for name, value in {**parts, "wrapper": only(analysis.constant(wrapper))}.items():
        analysis.write(analysis.field(made, name), value)
    return only(made)


def _new_wrapper(call: Call) -> Value:
    given = call.arguments
    parts = given.get(0, "fget"), given.get(1, "fset"), given.get(2, "fdel")
    return _wrap(call, call.target, dict(zip(_PARTS, parts, strict=True)))


def _part(analysis: Analysis, atom: Atom, name: str) -> Value:
    assert type(atom) is Own
    return analysis.read(analysis.field(atom, name)) - analysis.scalars


def _with_part(call: Call) -> Value:
    (receiver,) = call.first
    parts = {name: _part(call.analysis, receiver, name) for name in _PARTS}
    return _wrap(call, property, parts | {call.name: call.arguments.get(1)})


_WRAPPED = Kind("a decorated method", dict.fromkeys(_PARTS, hook(_with_part)), stays=True)
WRAPS_A_METHOD: Rule = hook(_new_wrapper)


# Dataclasses.


def _new_field(call: Call) -> Value:
    if call.arguments.named or not call.arguments.keywords.keys() <= {*_OF_A_FIELD}:
        _refuse(call.analysis, "with a field that is not understood")
    return _wrap(call, call.target, dict(call.arguments.keywords))


def _make_dataclass(call: Call) -> Value:
    analysis, given = call.analysis, call.arguments
    options = {
        name: _member(analysis, name, value, set()) for name, value in given.keywords.items()
    }
    if given.named or not all(type(each) is bool for each in options.values()):
        _refuse(analysis, "with options that are computed")

    def decorate(arguments: Arguments) -> Value:
        for atom in arguments.get(0):
            cls = atom.target if type(atom) is Constant else None
            if not classes.is_class(cls) or id(cls) not in _stand_ins(analysis):
                analysis.refuse("dataclass", "makes a dataclass of an existing class")
            if classes.namespace_of(cls).get(_HAS_PLAIN_FIELDS) is not True:
                _refuse(analysis, "whose annotations are more than plain fields")
            if "__dataclass_fields__" not in classes.namespace_of(cls):
                dataclasses.dataclass(cls, **options | {"slots": False, "weakref_slot": False})
        return arguments.get(0)

    return decorate(given) if given.positional else calls.native(analysis, "dataclass", decorate)


NEW_FIELD: Rule = hook(_new_field)
MAKES_A_DATACLASS: Rule = hook(_make_dataclass)


def _annotated(body: CodeType) -> dict[str, object]:
    """The members that tell `dataclass` of the fields. Annotations are never evaluated here."""
    codes = [
        body,
        *(c for c in body.co_consts if type(c) is CodeType and c.co_name == "__annotate__"),
    ]
    listing = [each for code in codes for each in bytecode.instructions(code)]
    pairs = pairwise(listing)
    names = [
        key.argument for key, then in pairs if (key.name, then.name) == ("constant", "set_item")
    ]
    text = repr([(code.co_names, code.co_consts) for code in codes])
    is_plain = not any(each in text for each in ("ClassVar", "InitVar", "KW_ONLY"))
    is_plain &= not any(each.name == "call" for c in codes[1:] for each in bytecode.instructions(c))
    return {"__annotations__": dict.fromkeys(names, object), _HAS_PLAIN_FIELDS: is_plain}


# The statement.


def _member(analysis: Analysis, name: str, value: Value, functions: set[Atom]) -> Any:
    """A live object that the analysis takes for this value."""
    atom = min(value, default=None)
    if len(value) == 1 and type(atom) is Literal:
        return atom.value
    if value <= analysis.scalars and name != "__match_args__":
        return _SOME_SCALAR
    if len(value) != 1 or atom is None:
        pass
    elif type(atom) is Closure:
        cells = tuple(CellType() for _ in atom.code.co_freevars)
        method = FunctionType(atom.code, atom.namespace, closure=cells)
        _stand_ins(analysis)[id(method)] = value
        functions.add(atom)
        return method
    elif type(atom) is Constant and type(atom.target) in (FunctionType, type):
        return atom.target
    elif lookup.kind_of(atom) is _WRAPPED:
        (wrapper,) = _part(analysis, atom, "wrapper")
        assert type(wrapper) is Constant and type(atom) is Own
        if wrapper.target is dataclasses.field:
            given = {
                key: analysis.read(atom.fields[key]) for key in _OF_A_FIELD if key in atom.fields
            }
            return wrapper.target(
                **{k: _member(analysis, name, v, functions) for k, v in given.items()}
            )
        parts = [_part(analysis, atom, each) for each in _PARTS]
        methods = [_member(analysis, name, each, functions) if each else None for each in parts]
        return property(*methods) if wrapper.target is property else wrapper.target(methods[0])
    _refuse(analysis, f"whose {name} is neither a method nor immutable")


def _lists_subclasses(analysis: Analysis) -> bool:
    with survey.lock:
        members = survey.circle_of(frozenset(analysis.packages)).members
        return any("__subclasses__" in source.names for source in members)


def _base(analysis: Analysis, value: Value) -> type:
    atom = min(value, default=None)
    base = atom.target if len(value) == 1 and type(atom) is Constant else None
    if not (classes.is_class(base) and lookup.is_ordinary(analysis, base)):
        _refuse(analysis, "with a base that is not understood")
    has_hook = (
        lookup.find(analysis, base, "__init_subclass__")[0] is not vars(object)["__init_subclass__"]
    )
    is_listed = not classes.is_sealed(base) and _lists_subclasses(analysis)
    if type(base) not in (type, abc.ABCMeta) or has_hook or is_listed:
        _refuse(analysis, f"whose base {classes.name_of(base)} may take note of it")
    return base


@once()
def _stand_in(
    analysis: Analysis,
    body: Closure,
    bases: tuple[Value, ...],
    names: tuple[tuple[str, Value], ...],
) -> Value:
    functions: set[Atom] = set()
    members = {name: _member(analysis, name, value, functions) for name, value in names}
    members |= {"__module__": body.namespace.get("__name__"), "__qualname__": body.code.co_qualname}
    members |= {"__doc__": "A stand-in.", **_annotated(body.code)}
    cls = type(body.code.co_name, tuple(_base(analysis, each) for each in bases), members)
    held = (behind(analysis, base) for base in classes.mro(cls))
    _stand_ins(analysis)[id(cls)] = frozenset(functions).union(*held)
    analysis.guards.check(lambda: cls is not None)  # A verdict is void once what it rests on dies.
    return only(analysis.constant(cls))


def define(call: Call) -> Value:
    """Interpret a class statement."""
    analysis, given = call.analysis, call.arguments
    body = min(call.first, default=None)
    if given.keywords or given.named or given.more or type(body) is not Closure:
        _refuse(analysis, "with a metaclass or other keywords")
    code = body.code
    if len(bytecode.decode(code).blocks) > 1:
        _refuse(analysis, "whose body is more than a list of definitions")
    analysis.tiny = False
    analysis.blocking.note_call(analysis, body)
    frame = interpreter.Frame(analysis, body, (body, "body"))
    frame.names = names = {"__annotations__": analysis.dictionary(NOTHING, NOTHING)}
    frame.run([])
    members = tuple((name, value) for name, value in names.items() if name not in _LEFT_OUT)
    made = _stand_in(analysis, body, given.positional[2:], members)
    for atom in names.get("__classcell__", NOTHING):
        if type(atom) is Variable:
            analysis.write(atom.cell, made)
    return made

"""Runs the application's special methods that a library reaches when it looks into a value.

`sorted` compares its items, `repr` formats them, and `json.dumps` walks them. A `Look` says which.
"""

from __future__ import annotations

import collections
from types import FunctionType, MappingProxyType

from gmploop.isolation import catalogue
from gmploop.isolation.domain.analysis import Analysis
from gmploop.isolation.domain.shared import Step
from gmploop.isolation.domain.values import (
    NOTHING,
    SCALAR,
    Arguments,
    Atom,
    Bound,
    Constant,
    Own,
    Shared,
    Value,
    join,
    only,
)
from gmploop.isolation.facts import classes
from gmploop.isolation.facts.classes import special_names
from gmploop.isolation.interpret import attributes, calls, live, lookup, operations
from gmploop.isolation.rules import Call, Look

_TEXT = special_names("str repr format bytes int float complex index bool len fspath buffer")
_TEXT |= {"__missing__"}
_COMPARE = special_names("eq ne lt le gt ge hash index bool")
_METHODS = {
    Look.TEXT: _TEXT | special_names("getitem html html_format"),
    Look.COMPARE: _COMPARE,
    Look.DEEP: _TEXT
    | _COMPARE
    | special_names(
        """iter next reversed aiter anext getitem contains neg pos abs invert round trunc floor ceil
        copy deepcopy reduce reduce_ex getstate setstate getnewargs getattr html html_format"""
    )
    | special_names(classes.OPERATORS)
    | special_names(" ".join(f"r{name}" for name in classes.OPERATORS.split()))
    | {"keys", "values", "items", "get", "read", "readline", "write"},
}
_GIVE_CONTENTS = _METHODS[Look.DEEP] - _TEXT - _COMPARE | {"__missing__"}
_WITHOUT_OPERAND = _TEXT - {"__missing__"} | special_names("hash iter next reversed aiter anext")
_ITEM_ACCESS = ("__iter__", "__aiter__", "__getitem__")


def _inside(analysis: Analysis, atom: Atom, how: Look) -> Value:
    kind, found = lookup.kind_of(atom), NOTHING
    if kind is not None and kind.shows is not None:
        found = kind.shows(Call(analysis, Arguments((only(atom),)), kind.name))
    if kind is not None and how is Look.DEEP:
        for name in kind.methods.keys() & _ITEM_ACCESS:
            found |= calls.call_with(analysis, analysis.method(atom, name), SCALAR)
    if type(atom) is Own:
        found = found.union(analysis.read(atom.items), analysis.read(atom.keys))
        return found if atom.cls else found | analysis.all_fields(atom)
    if type(atom) is Constant:
        attributes.special(analysis, atom, "__repr__")
        return found | operations.stored(analysis, atom, Step.KEYS) if how is Look.DEEP else found
    if type(atom) is Bound:
        return only(atom.receiver) if how is Look.TEXT else NOTHING
    if type(atom) is not Shared:
        return NOTHING
    attributes.special(analysis, atom, "__repr__")
    if classes.inherits(atom.cls, collections.defaultdict) and how is not Look.COMPARE:
        operations.get_stored_item(analysis, atom, SCALAR)
    if classes.container_base(atom.cls) or atom.cls is MappingProxyType:
        return found | live.follow(analysis, atom, Step.NESTED)
    if classes.is_enum(atom.cls):
        return attributes.field(analysis, atom, "_value_") if how is Look.TEXT else NOTHING
    if kind is not None:
        live.touch(analysis, atom)
    elif not catalogue.is_application_class(atom.cls) or classes.inherits(atom.cls, BaseException):
        live.touch(analysis, atom)
        found |= live.follow(analysis, atom, Step.GRAPH)
    return found


def look(analysis: Analysis, value: Value, how: Look, beside: Value = NOTHING) -> Value:
    """Run the special methods that a look may run, and give all that it can reach.

    What is `beside` may be passed to those methods, and is not looked at itself.
    """
    if how is Look.NOTHING or value <= analysis.scalars:
        return value
    key = "look", analysis.site(), value, how, beside, analysis.writes
    if key not in analysis.returned:
        analysis.returned[key] = _look(analysis, value, how, beside)
    return analysis.returned[key]


def _look(analysis: Analysis, value: Value, how: Look, beside: Value) -> Value:
    seen, level = value, value - analysis.scalars
    instances: list[tuple[Atom, type]] = []
    done = NOTHING
    while level:
        analysis.spend(len(level))
        found = join([_inside(analysis, atom, how) for atom in level])
        instances += [(atom, atom.cls) for atom in level if atom.cls is not None]
        level = found - seen - analysis.scalars
        seen |= found
        if not level and seen != done:
            done = seen
            found = join([_run_methods(analysis, *each, how, seen | beside) for each in instances])
            level = found - seen - analysis.scalars
            seen |= found
    return seen


def coerce(analysis: Analysis, value: Value) -> None:
    """Any compiled function may take what it is given as a number or a truth value."""
    for atom in value - analysis.scalars:
        if cls := atom.cls:
            for name in ("__index__", "__float__", "__bool__", "__len__"):
                calls.call_with(analysis, attributes.defined(analysis, cls, name, atom) or NOTHING)


def _run_methods(analysis: Analysis, atom: Atom, cls: type, how: Look, others: Value) -> Value:
    """Each method runs once in a pass, with all that its object is ever seen beside."""
    found = NOTHING
    for name in filter(_METHODS[how].__contains__, lookup.declared(analysis, cls)):
        if _is_generated(analysis, cls, name):
            found |= _fields(analysis, atom, cls)
            continue
        key = "special", atom, name
        given, result = analysis.cells(key, 2)
        if name not in _WITHOUT_OPERAND and how is not Look.TEXT:  # A format has only scalar keys.
            analysis.store(given, others)
        if key not in analysis.returned and not _is_view(cls, name):
            analysis.returned[key] = NOTHING
            method = attributes.special(analysis, atom, name) or NOTHING
            operand = analysis.read(given) | SCALAR
            analysis.write(result, calls.call_with(analysis, method, operand, SCALAR))
        if name in _GIVE_CONTENTS:
            found |= analysis.read(result)
    return found


def _is_generated(analysis: Analysis, cls: type, name: str) -> bool:
    """Whether `dataclass` wrote this method, which then only passes the look on to the fields."""
    method, is_applications = lookup.find(analysis, cls, name)
    if name == "__repr__" and catalogue.rule_for(method) is not None:
        method = classes.instance_dict(method).get("__wrapped__")
    if not is_applications or type(method) is not FunctionType:
        return False
    return method.__code__.co_qualname == f"__create_fn__.<locals>.{name}"


def _fields(analysis: Analysis, atom: Atom, cls: type) -> Value:
    key = "fields of", atom, analysis.writes
    if key not in analysis.returned:
        names = classes.find(cls, "__dataclass_fields__")
        analysis.returned[key] = join(attributes.get(analysis, only(atom), name) for name in names)
    return analysis.returned[key]


def _is_view(cls: type, name: str) -> bool:
    """Whether it is a mixin that only shows what `__iter__` and `__getitem__` give."""
    return name[0] != "_" and classes.module_of(classes.find(cls, name)) == "collections.abc"

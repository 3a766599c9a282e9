"""Turns an entry into a table for the catalogue."""

import sysconfig
from collections.abc import Callable
from functools import partial
from typing import Any

from gmploop.isolation import results
from gmploop.isolation.domain.values import NOTHING, SCALAR, Constant, Value, join
from gmploop.isolation.entries import holdings, use
from gmploop.isolation.entries.entry import CALLS, Entry
from gmploop.isolation.facts import classes
from gmploop.isolation.interpret import live
from gmploop.isolation.rules import Call, Kind, Library, Refusal, Result, Rule, hook

_FIX = "leave it at home"
_GIL = "which turns the GIL on when it is imported"
_SPECIAL = [
    *(f"__{side}{name}__" for name in classes.OPERATORS.split() for side in ("", "r", "i")),
    *(f"__{name}__" for name in ["eq", "ne", "lt", "le", "gt", "ge", "neg", "pos", "invert"]),
    *(f"__{name}__" for name in ["abs", "call", "enter", "exit", "next", "setitem", "getitem"]),
]


class _AnyMethod(dict[str, Rule]):
    """The methods of a kind. `get` also answers for a name that is not listed."""

    def __init__(self, listed: dict[str, Rule], otherwise: Rule) -> None:
        super().__init__(listed)
        self._otherwise = otherwise

    def get(self, name: str, default: Any = None, /) -> Rule:
        return super().get(name, self._otherwise)


class AttributesWhere(dict[str, Result]):
    """The attributes of a kind: every name that passes a test, all with the same result."""

    def __init__(self, test: Callable[[str], bool], result: Result) -> None:
        self._test, self._result = test, result

    def __contains__(self, name: object) -> bool:
        return self._test(str(name))

    def __missing__(self, name: str) -> Result:
        return self._result


def _parts(entry: Entry, *names: str) -> frozenset[str]:
    """The fields of the entry that list any of these calls."""
    return frozenset(part for part in CALLS if not set(names).isdisjoint(entry.names[part]))


def _rule(entry: Entry, objects: Kind, *names: str) -> Rule:
    return hook(partial(use.call_into, entry, objects, _parts(entry, *names)))


def _attribute(entry: Entry, call: Call) -> Value:
    """Which names are methods is not known, so each is also taken as one."""
    use.require_own(entry, call)
    (receiver,) = call.first
    method = call.analysis.method(receiver, call.name)
    return method | (SCALAR if "values" in _parts(entry, f".{call.name}") else results.held(call))


def _objects(entry: Entry) -> Kind:
    """The kind of all that the code makes with the library."""
    name = f"an object of {entry.name}"
    kind = Kind(name, settable=frozenset({"*"}), otherwise_plain=True, is_open=True)
    listed = [name[1:] for part in CALLS for name in entry.names[part] if name.startswith(".")]
    methods = {name: _rule(entry, kind, f".{name}") for name in (*_SPECIAL, *listed)}
    kind.methods = _AnyMethod(methods, _rule(entry, kind))
    kind.attributes = AttributesWhere(partial(_needs_a_check, entry), partial(_attribute, entry))
    return kind


def _needs_a_check(entry: Entry, name: str) -> bool:
    """Whether an attribute of the code's own object may be more than its own plain data."""
    if name.startswith("_"):
        return name not in _SPECIAL
    is_listed = f".{name}" in entry.refusals or "values" in _parts(entry, f".{name}")
    return is_listed or use.is_off_limits(entry, name)


def _method(call: Call) -> Value:
    """Take the listed method even if the instance has its own. `use` judges any foreign one."""
    return join(call.analysis.method(receiver, call.name) for receiver in call.first)


def _existing(entry: Entry, objects: Kind, name: str) -> Kind:
    """The kind of a class's existing instances, and of those of the application's subclasses."""
    methods = (*entry.methods[name].split(), "__init__")
    return Kind(
        f"a {name.replace(':', '.')}",
        {method: _rule(entry, objects, f".{method}") for method in methods},
        dict.fromkeys(methods[:-1], _method),
        settable=frozenset({"*"}),
        by_identity=True,
        with_subclasses=True,
        read_only=name in entry.names["shared"],
    )


def _in_module(call: Call) -> Value:
    analysis, found = call.analysis, NOTHING
    for atom in call.first:
        assert type(atom) is Constant
        names = classes.instance_dict(atom.target)
        names = classes.instance_dict(names["_module"]) if "_module" in names else names
        if not (value := live.entry(analysis, names, call.name)):
            analysis.refuse(call.name, f"uses {call.name}, which its module has not loaded yet")
        found |= value
    return found


_MODULE = Kind(
    "a module",
    attributes=AttributesWhere(lambda _: True, _in_module),
    by_identity=True,
    read_only=True,
)


def _has_metaclass(name: str) -> bool:
    cls = holdings.locate(name)
    return classes.is_class(cls) and not classes.has_ordinary_metaclass(cls)


def table_of(entry: Entry) -> Library:
    if entry.unsafe:  # Its code is not taken for a library's, so that its patches are noticed.
        refusal = Refusal(f"is part of {entry.name}, which {entry.unsafe}", _FIX)
        return Library((), "this version", refused=dict.fromkeys(entry.roots, refusal))
    allowed = {name for part in CALLS for name in entry.names[part] if ":" in name}
    if entry.needs_gil and sysconfig.get_config_var("Py_GIL_DISABLED"):
        refusal = Refusal(f"is part of {entry.name}, {_GIL}", "use a library that needs no GIL")
        refused = dict.fromkeys(entry.roots, refusal)
        return Library(
            entry.roots, entry.read_against, dict.fromkeys(allowed, refusal), refused=refused
        )
    objects = _objects(entry)
    rules: dict[str, Rule | Refusal] = {name: _rule(entry, objects, name) for name in allowed}
    rules |= {name: Refusal(why, _FIX) for name, why in entry.refusals.items() if ":" in name}
    return Library(
        entry.roots,
        entry.read_against,
        functions={name: rule for name, rule in rules.items() if not name.endswith("+")},
        families={name[:-1]: rule for name, rule in rules.items() if name.endswith("+")},
        instances={name: _existing(entry, objects, name) for name in entry.methods}
        | dict.fromkeys(entry.names["modules"], _MODULE),
        scalars=entry.names["immutable"],
        analysed=tuple(entry.analysed.split()),
        bases=dict.fromkeys(entry.methods),
        metaclasses=tuple(f"{name}.__class__" for name in entry.methods if _has_metaclass(name)),
    )

"""Checks values that leave the analysed code: all that their next holder could reach."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import islice

from gmploop.isolation.domain import kinds
from gmploop.isolation.domain.analysis import Analysis
from gmploop.isolation.domain.shared import Step
from gmploop.isolation.domain.values import (
    NOTHING,
    Atom,
    Bound,
    Closure,
    Constant,
    Method,
    Native,
    Own,
    Shared,
    Value,
    Variable,
    join,
    only,
)
from gmploop.isolation.facts import classes, survey
from gmploop.isolation.interpret import live, local_classes, lookup


def _held(analysis: Analysis, atom: Atom) -> Value:
    if type(atom) is Own:
        held = analysis.read(atom.items) | analysis.read(atom.keys) | analysis.all_fields(atom)
        return held | local_classes.behind(analysis, atom.cls) if atom.cls else held
    if type(atom) is Constant:
        return local_classes.behind(analysis, atom.target)
    if type(atom) is Shared and classes.is_immutable_class(atom.cls):
        is_enum = classes.is_enum(atom.cls)
        return NOTHING if is_enum else live.follow(analysis, atom, Step.GRAPH)
    if type(atom) is Closure and atom.live is None:
        return join(atom.cells) | analysis.read(atom.defaults)
    if type(atom) is Variable:
        return atom.load() if atom.load else analysis.read(atom.cell)
    if isinstance(atom, Bound | Method):
        return only(atom.receiver)
    return atom.wraps if type(atom) is Native else NOTHING


def _in_use(analysis: Analysis, atom: Atom) -> Value:
    """What goes on being used through an atom. A coroutine's or future's result is finished."""
    if type(atom) is not Own:
        return _held(analysis, atom)
    is_awaitable = atom.kind is not None and "__await__" in atom.kind.methods
    return analysis.read(atom.given) | (NOTHING if is_awaitable else _held(analysis, atom))


def reachable(
    analysis: Analysis, value: Value, step: Callable[[Analysis, Atom], Value] = _held
) -> Iterator[Atom]:
    """All that whoever holds the value can reach. Mutable shared objects are not entered."""
    seen = level = value - analysis.scalars
    while level:
        analysis.spend(len(level))
        yield from sorted(level)
        level = join([step(analysis, atom) for atom in level]) - seen - analysis.scalars
        seen |= level


def _referred_to(analysis: Analysis, atom: Atom) -> Value:
    if type(atom) is Own:
        return _held(analysis, atom) | atom.given.value | atom.keeps.value
    # What a shared object or variable refers to is found again, by a path, at each use.
    is_shared = type(atom) is Shared or (type(atom) is Variable and atom.load is not None)
    return NOTHING if is_shared else _held(analysis, atom)


def mark_held(analysis: Analysis) -> None:
    """Mark the paths whose objects the code may hold while home runs."""
    held = analysis.waiting.value | analysis.background.value
    if not (held or analysis.outlives_calls):
        return
    held = held.union(analysis.hidden.value, *(cell.value for cell in analysis.carried.values()))
    paths = {each.path for each in reachable(analysis, held, _referred_to) if type(each) is Shared}
    for path in analysis.paths():
        is_held = path in paths or analysis.outlives_calls or bool(path.pinned)
        path.is_held = is_held and not path.fixed


def _is_own_state(atom: Atom) -> bool:
    if type(atom) is not Own:
        return type(atom) is Variable and atom.load is None
    if atom.cls is not None:
        return not classes.is_immutable_class(atom.cls)
    return not (atom.is_frozen or (atom.kind is not None and atom.kind.threadsafe))


def own_state(analysis: Analysis, value: Value) -> Value:
    """The code's own mutable objects that go on being used by whoever is given the value."""
    found = filter(_is_own_state, reachable(analysis, value, _in_use))
    return frozenset(atom for atom in found if lookup.kind_of(atom) is not kinds.FOREIGN)


def check_background(analysis: Analysis, value: Value) -> None:
    """Check that nothing which the code left running shares state with its outcome."""
    busy = own_state(analysis, analysis.read(analysis.background)) - only(analysis.error)
    if busy and not busy.isdisjoint(reachable(analysis, value)):
        why = "returns an object that a task or callback which it started may still use"
        analysis.refuse("the result", why, "have the tasks return their results")


def is_freed_visibly(analysis: Analysis, cls: type) -> bool:
    """Without the GIL, an object is often freed late, by the thread that made it."""
    if lookup.find(analysis, cls, "__del__")[1]:
        return True
    if not cls.__weakrefoffset__:
        return False
    # A library may watch its own objects, other than its exceptions.
    owners = set(islice(analysis.packages, 1))
    if not issubclass(cls, BaseException):
        owners.update(map(classes.root_module_of, classes.mro(cls)))
    return survey.uses_weak_references(frozenset(analysis.packages), owners)


def hand_over(analysis: Analysis, value: Value, verb: str, *, to_others: bool = True) -> None:
    """Check a value that leaves the analysed code, for another task or only for the framework."""
    for atom in reachable(analysis, value):
        name = live.label(atom)
        if type(atom) is Shared and not classes.is_immutable_class(atom.cls):
            analysis.refuse(name, f"{verb} the shared {name}", "pass on a copy")
        if to_others and type(atom) is Own and atom.cls and is_freed_visibly(analysis, atom.cls):
            why = f"{verb} {name}, whose end a finaliser or a weak reference could see"
            analysis.refuse(name, why, "pass on its data")
        kind = lookup.kind_of(atom)
        if to_others and kind is not None and kind.stays:
            analysis.refuse(name, f"{verb} {name}, which belongs to this task", "pass on its data")


def is_immutable(analysis: Analysis, value: Value) -> bool:
    for atom in reachable(analysis, value):
        if type(atom) is Shared:
            if not classes.is_immutable_class(atom.cls):
                return False
        elif type(atom) not in (Own, Constant) or _is_own_state(atom):
            return False
    return True

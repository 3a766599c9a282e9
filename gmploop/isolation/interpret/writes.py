"""Says which writes to shared data may be made away from home, under the lock of `written`.

Other verdicts expect an immutable value at any place, and nothing else that they have not seen. So
a write may store only such a value. It may also drop only such a value, which has no finaliser.
Anything of the code's own may be appended to a list, but no code away from home may then read that.
"""

from __future__ import annotations

import io
import sys
from collections import Counter, OrderedDict, defaultdict, deque
from typing import Any

from gmploop.compat import probes, refcounts, runtime
from gmploop.isolation import catalogue
from gmploop.isolation.domain import written
from gmploop.isolation.domain.analysis import HAND_BACK, Analysis
from gmploop.isolation.domain.kinds import receivers
from gmploop.isolation.domain.shared import Step
from gmploop.isolation.domain.values import (
    NOTHING,
    SCALAR,
    Atom,
    Constant,
    Own,
    Shared,
    Value,
    only,
)
from gmploop.isolation.domain.written import Place
from gmploop.isolation.facts import classes
from gmploop.isolation.facts.graphs import of_type
from gmploop.isolation.interpret import escapes, live, lookup
from gmploop.isolation.rules import Call, Kind, hook

_CONTAINERS = (Counter, OrderedDict, defaultdict, deque, dict, list, set)
_PLAIN_FACTORIES = frozenset(map(id, (bool, float, int, str)))


def note(analysis: Analysis, place: Place, name: str, why: str, fix: str = HAND_BACK) -> None:
    """The current instruction writes this place. The rest is the reason, if it must stay home."""
    if analysis.is_sketch:
        analysis.reads(name, why, fix)
        return
    can_lock = runtime.runs_in_parallel() and probes.are_available()
    if not (can_lock and analysis.frames) or analysis.blocking.is_in_thread:
        analysis.refuse(name, why, fix)
    analysis.reads(name, why, fix)
    analysis.writing = analysis.writing or analysis.reason(name, why, fix)
    analysis.visible_calls += 1
    analysis.accesses.note_write(analysis, place)


def has_plain_output(analysis: Analysis, name: str) -> bool:
    """Whether `print` writes straight to a descriptor, and runs none of the program's code."""
    stream = analysis.guards.item(vars(sys), name)
    if type(stream) is not io.TextIOWrapper or "write" in vars(stream):
        return False
    below = stream.buffer.raw if type(stream.buffer) is io.BufferedWriter else stream.buffer
    return type(below) is io.FileIO


def _is_frozen(atom: Atom) -> bool:
    """Whether it is a plain tuple or frozenset. Its items are for the caller to check."""
    if type(atom) is Own:
        return atom.is_frozen and not (atom.cls or atom.kind)
    return atom.cls in (tuple, frozenset)


def _are_scalars(analysis: Analysis, value: Value) -> bool:
    return all(map(_is_frozen, escapes.reachable(analysis, value)))


def replace(analysis: Analysis, place: Place, old: Value, new: Value, *reason: str) -> None:
    """Assign to a variable or an attribute."""
    is_plain = _are_scalars(analysis, new) and escapes.is_immutable(analysis, old)
    if not (is_plain or analysis.is_sketch):
        analysis.refuse(*reason)
    note(analysis, place, *reason)


def put_attribute(analysis: Analysis, atom: Shared, name: str, value: Value) -> None:
    cls = atom.cls
    is_plain = lookup.is_ordinary(analysis, cls) and not lookup.kind_of(atom)
    is_open = not classes.is_immutable_class(cls) and not classes.inherits(cls, BaseException)
    found, is_applications = lookup.find(analysis, cls, name)
    is_data = (is_applications or found is classes.MISSING) and not name.startswith("__")
    if not (is_plain and is_open and is_data):
        live.refuse_write(analysis, atom, f".{name}")
    label, old = f"{atom.path.name}.{name}", live.follow(analysis, atom, Step.ATTRIBUTE, name)
    replace(analysis, (id(cls), name), old, value, label, f"changes the shared {label}", HAND_BACK)
    analysis.accesses.note_write(analysis, id(cls))


def _are_written(objects: list[Any]) -> bool:
    """Others take the lock only for the containers that have been announced."""
    return written.places.issuperset(id(each) for each in objects if type(each) in _CONTAINERS)


def stand_in(analysis: Analysis, atom: Shared, dropped: Value | None = None) -> Own:
    """Change a shared container. Whatever is put into it goes into the result, to be checked.

    `dropped` is what the change may take out. By default, that is anything.
    """
    objects = of_type(atom.path.objects, atom.cls)
    if atom.cls not in _CONTAINERS or (len(objects) != 1 and not analysis.is_sketch):
        live.refuse_write(analysis, atom)
    if analysis.is_sketch:
        dropped = NOTHING
    elif dropped is None:
        dropped = live.follow(analysis, atom, Step.KEYS)
        if classes.container_base(atom.cls) is dict:
            dropped |= live.follow(analysis, atom, Step.VALUES)
    if not escapes.is_immutable(analysis, dropped):
        live.refuse_write(analysis, atom)
    note(
        analysis,
        id(objects[0] if objects else None),
        atom.path.name,
        f"changes the shared {atom.path.name}",
    )
    with analysis.accesses.at_once():
        made = analysis.own(("stand-in", atom))
    analysis.accesses.stand_ins.setdefault(made, (atom, analysis.reason("", "", HAND_BACK)))
    return made


def for_appending(analysis: Analysis, value: Value) -> Value:
    """The same value, with stand-ins for its shared lists. Their items need not be looked at."""
    lists = [atom for atom in value if type(atom) is Shared and atom.cls is list]
    return value.difference(lists).union(stand_in(analysis, atom, NOTHING) for atom in lists)


def add_default(analysis: Analysis, atom: Shared, key: Value) -> Value:
    """A look-up in a shared `defaultdict` may add to it. Return any list that it gives."""
    factories = live.follow(analysis, atom, Step.ATTRIBUTE, "default_factory") - analysis.scalars
    targets = [each.target if type(each) is Constant else None for each in factories]
    has_lists = list(map(id, targets)) == [id(list)] and _hold_own_lists(atom.path.objects)
    if not (has_lists or all(id(each) in _PLAIN_FACTORIES for each in targets)):
        name = atom.path.name
        analysis.refuse(name, f"may add a key to the shared defaultdict {name}", "use .get()")
    made = stand_in(analysis, atom, NOTHING)
    analysis.store(made.keys, key)
    if not has_lists:
        return NOTHING
    with analysis.accesses.at_once():
        inner = analysis.own(("list in", atom), kind=_INNER_LIST)
    analysis.accesses.stand_ins[inner] = analysis.accesses.stand_ins[made]
    return only(inner)


def _hold_own_lists(objects: list[Any]) -> bool:
    """Whether these hold only lists, which can be reached in no other way."""
    lists: list[object] = [[]]  # The first stands for their holder.
    for each in of_type(objects, defaultdict):
        lists += dict.values(each)
    return set(map(type, lists)) == {list} and refcounts.are_unshared(lists, 0)


def _append_inside(call: Call) -> Value:
    for inner in receivers(call):
        outer, _ = call.analysis.accesses.stand_ins[inner]
        stand_in(call.analysis, outer, NOTHING)
        call.analysis.store(inner.items, call.arguments.everything(1))
    return SCALAR


_INNER_LIST = Kind("a list in a shared defaultdict", {"append": hook(_append_inside)}, stays=True)


def check_stored(analysis: Analysis) -> list[Place]:
    """Check all that the stand-ins were given. Return the containers that become unreadable."""
    unreadable: list[Place] = []
    for made, (atom, reason) in analysis.accesses.stand_ins.items():
        # Plain data that can be a key is immutable.
        keys = frozenset(each for each in made.keys.value if not _is_plain(each))
        stored = keys | made.items.value | analysis.all_fields(made)
        is_inner, path = made.kind is _INNER_LIST, atom.path
        if _are_scalars(analysis, stored) and not is_inner:
            continue
        if not ((is_inner or atom.cls is list) and _can_give_away(analysis, stored)):
            why = f"stores a mutable object in the shared {path.name}"
            analysis.refuse_at(reason, path.name, why, "store a number, a string or a tuple")
        unreadable += map(id, of_type(path.objects, atom.cls))
    return unreadable


def guard_containers(analysis: Analysis) -> None:
    """Home may put other containers in place of those that the code writes."""
    for made, (atom, _) in analysis.accesses.stand_ins.items():
        check = _hold_own_lists if made.kind is _INNER_LIST else _are_written
        atom.path.checks = [*{*atom.path.checks, check}]


def _is_plain(atom: Any) -> bool:
    return type(atom) is Own and not (atom.cls or atom.kind or atom.is_frozen)


def _can_give_away(analysis: Analysis, value: Value) -> bool:
    """Home may do anything to the objects, so the code must not use them after a wait."""
    held = escapes.own_state(analysis, analysis.waiting.value | analysis.background.value)
    return not analysis.outlives_calls and all(
        atom not in held
        and (escapes.is_immutable(analysis, only(atom)) or _is_data(analysis, atom))
        for atom in escapes.reachable(analysis, value)
    )


def _is_data(analysis: Analysis, atom: Atom) -> bool:
    if type(atom) is not Own or lookup.kind_of(atom):
        return False
    cls = atom.cls
    return cls is None or (
        catalogue.is_application_class(cls) and not escapes.is_freed_visibly(analysis, cls)
    )

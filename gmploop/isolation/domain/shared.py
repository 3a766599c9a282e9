"""Shared data, seen through the paths that the code takes into it.

A path starts at a global, a cell or an argument, and takes steps: an attribute, a key, every
element. The analysis learns which types lie at the end of each path, and assumes no more than
that. Checking a verdict walks the same paths again, so data that merely changes value passes, and
data that the code never reaches is never looked at.

A suspended coroutine may hold an object that no path leads to any more, and that home goes on to
change. So where the code may hold what it found across a wait, a `Watch` also checks that nothing
has been taken away.
"""

from __future__ import annotations

import datetime
from _thread import RLock
from collections.abc import Callable, Iterable, Iterator
from enum import Enum, auto
from functools import partial
from operator import attrgetter
from types import MethodType
from typing import Any

from gmploop.isolation import catalogue
from gmploop.isolation.domain import written
from gmploop.isolation.domain.guards import CHANGING, Source
from gmploop.isolation.facts import classes, graphs, marks
from gmploop.isolation.facts.graphs import (
    MAXIMUM_OBJECTS,
    STEP_COST,
    Budget,
    TooLargeError,
    Walk,
    distinct,
    of_type,
)


class Step(Enum):
    ROOT = auto()
    ATTRIBUTE = auto()
    KEY = auto()
    KEYS = auto()
    """What iteration gives."""
    VALUES = auto()
    """What subscripting gives."""
    REFERENTS = auto()
    """What a mapping proxy is over."""
    NESTED = auto()
    """The objects themselves and all that is in them, through containers."""
    GRAPH = auto()
    """The same, through the attributes of instances as well."""


def _unmarked(objects: list[Any]) -> list[Any]:
    if not marks.any_declared(objects):
        return objects
    return [each for each in objects if not marks.is_declared(each)]


def enter(walk: Walk, step: Step, cls: type, objects: list[Any]) -> None:
    """Have a walk go on through these objects of one type, if they are data."""
    is_container = cls in graphs.PLAIN_CONTAINERS
    if not is_container and (catalogue.is_scalar(cls) or catalogue.is_known_by_identity(cls)):
        return
    holders = walk.unseen(_unmarked(objects))
    walk.add(graphs.contents(cls, holders, walk.budget))
    has_attributes = step is Step.GRAPH and not is_container
    if has_attributes and catalogue.is_ordinary(cls) and not classes.is_enum(cls):
        walk.add(graphs.attributes(cls, holders, walk.budget))


def _below(step: Step, objects: list[Any], budget: Budget) -> list[Any]:
    """These objects and all that is in them, to any depth. One scalar stands for all its type."""
    found: list[Any] = []
    walk = Walk(objects, budget)
    for cls, group in walk.by_type():
        found += group
        enter(walk, step, cls, group)
    return found + walk.scalars


def _stepper(cls: type, step: Step, key: Any) -> Callable[[list[Any], Budget], list[Any]]:
    """The function that takes a step from objects of one type."""
    if step is Step.KEY:
        return partial(graphs.entries, key)
    if step is Step.REFERENTS:
        return graphs.behind_proxies
    if step in (Step.NESTED, Step.GRAPH):
        return partial(_below, step)
    if step is not Step.ATTRIBUTE:
        return partial(graphs.items, classes.container_base(cls), values=step is Step.VALUES)
    slot = classes.find(cls, key)
    if type(slot) in classes.SLOTS:
        return partial(graphs.in_slot, slot)
    namespace = classes.find(cls, "__dict__")
    return lambda objects, budget: graphs.entries(
        key, graphs.in_slot(namespace, objects, budget), budget
    )


def sort_out(objects: list[Any], budget: Budget) -> tuple[list[type], list[Any]]:
    """Sort objects into the types of those that are data, and those known by identity.

    Scalars are left out: any path may lead to them.
    """
    data = _unmarked(objects)
    pinned = [] if data is objects else list(filter(marks.is_declared, objects))
    types: list[type] = []
    for cls in dict.fromkeys(map(type, data)):
        if cls in catalogue.simple_scalars:
            continue
        budget.spend(STEP_COST)
        if cls is datetime.datetime or cls is datetime.time:
            budget.spend(2 * len(data))
            zones = map(type, map(attrgetter("tzinfo"), of_type(data, cls)))
            if not all(map(catalogue.is_scalar, set(zones))):
                types.append(cls)
        elif catalogue.is_known_by_identity(cls):
            budget.spend(2 * len(data))
            pinned += of_type(data, cls)
        elif not catalogue.is_scalar(cls):
            types.append(cls)
    pinned = list(distinct(pinned).values())
    budget.spend(STEP_COST * len(pinned))
    return types, pinned


def _identity(target: Any) -> tuple[int, int]:
    """What makes two objects the same to a verdict. A bound method is made anew at each use."""
    if type(target) is MethodType:
        return id(target.__func__), id(target.__self__)
    return id(target), 0


class Path:
    """One way into shared data, and what the analysis found at its end."""

    def __init__(
        self, name: str, objects: list[Any], *, fixed: bool, limit: int = MAXIMUM_OBJECTS
    ) -> None:
        self.name = name
        self.limit = limit
        self.objects = objects
        """Dropped when the analysis ends, as is `pinned`, so that a verdict keeps no data alive."""
        self.fixed = fixed
        """Whether nothing can ever change what lies here."""
        self.types, self.pinned = sort_out(objects, Budget(3 * limit))
        """The types of the data here, and the objects here that are known by identity."""
        self.is_held = False
        """Whether the code may hold one of the objects here while it waits."""
        self.checks: list[Callable[[list[Any]], bool]] = []
        """What else must be true of the objects here."""
        self.avoids: set[written.Place] | None = None
        """The containers that must not turn up here, since the code would read them unguarded."""
        self.overflowed = False
        """Whether a step from here led to too many objects."""
        self.parent: Path | None = None
        self.edge: tuple[type, Step, Any] = (object, Step.ROOT, None)
        """The step from the parent: the type that it starts at, its sort, and its name or key."""
        self.children: dict[tuple[type, Step, Any], Path] = {}
        self.depth = 0
        self._step: Callable[[list[Any], Budget], list[Any]] = graphs.behind_proxies
        self._allowed = frozenset(self.types).union(catalogue.simple_scalars.copy())
        self._identities = frozenset(map(_identity, self.pinned))

    def child(self, cls: type, step: Step, key: Any, *, fixed: bool) -> Path:
        edge = cls, step, key
        if edge not in self.children:
            name = self.name
            if step is Step.ATTRIBUTE:
                name += f".{key}"
            elif step is Step.KEY:
                name += f"[{catalogue.key_name(key)}]"
            elif step in (Step.KEYS, Step.VALUES):
                name += "[...]"
            take = _stepper(cls, step, key)
            try:
                objects = take(_unmarked(of_type(self.objects, cls)), Budget(self.limit))
            except TooLargeError:
                self.overflowed, objects = True, []
            child = Path(name, objects, fixed=fixed and self.fixed, limit=self.limit)
            child.parent, child.edge, child.depth, child._step = self, edge, self.depth + 1, take
            self.children[edge] = child
        if self.overflowed:
            raise TooLargeError
        return self.children[edge]

    def is_entered(self) -> bool:
        """Whether the code looks at what the containers here hold."""
        steps = {step for _, step, _ in self.children} - {Step.ATTRIBUTE}
        return bool(steps) or self.edge[1] in (Step.NESTED, Step.GRAPH)

    def ancestors(self) -> Iterator[Path]:
        path = self.parent
        while path is not None:
            yield path
            path = path.parent

    def walk(self) -> Iterator[Path]:
        yield self
        for child in self.children.values():
            yield from child.walk()

    def guard_starts(self) -> Iterator[Path]:
        """Where guards must start: the last paths from a constant whose objects never change."""
        # Reflection can still change a frozen instance. A single one is cheap to check.
        if self.avoids is not None or any(
            not child.fixed or (child.edge[1] is Step.ATTRIBUTE and len(child.objects) == 1)
            for child in self.children.values()
        ):
            yield self
        else:
            for child in self.children.values():
                yield from child.guard_starts()

    def admits(
        self, objects: list[Any], budget: Budget, exactly: bool = False, held: Held | None = None
    ) -> bool:
        """Whether these objects, here and down every path from here, are as was assumed.

        With `exactly`, all that was assumed must also be there.
        """
        present = set(map(type, objects))
        if exactly or not present <= self._allowed:
            types, pinned = sort_out(objects, budget)
            if not self._allowed.issuperset(types):
                return False
            if pinned and not self._identities.issuperset(map(_identity, pinned)):
                return False
            if exactly and (len(types) < len(self.types) or len(pinned) < len(self._identities)):
                return False
        if self.avoids and not self.avoids.isdisjoint(map(id, objects)):
            return False
        if self.checks and not exactly and not all(check(objects) for check in self.checks):
            return False
        if held is not None and self.is_held and not self._keeps(objects, present, budget, held):
            return False
        by_type: dict[type, list[Any]] = {}
        for (cls, _, _), child in self.children.items():
            if cls not in by_type:
                is_mixed = len(present) > 1 or cls not in present
                budget.spend(is_mixed * len(objects))
                by_type[cls] = _unmarked(of_type(objects, cls) if is_mixed else objects)
            budget.spend(STEP_COST)
            if not child.admits(child._step(by_type[cls], budget), budget, exactly, held):
                return False
        return not self.overflowed

    def contents(self, objects: list[Any], budget: Budget) -> Iterator[object]:
        """Yield all that can be read here and further down. Any change changes some identity."""
        yield from objects
        for cls in self.types:
            is_container, group = classes.container_base(cls), of_type(objects, cls)
            has_attributes = self.edge[1] is Step.GRAPH and catalogue.is_ordinary(cls)
            for each in group if is_container or has_attributes else ():
                yield each  # It marks where the contents of the last one end.
                yield from graphs.contents(cls, [each], budget)
                yield from graphs.attributes(cls, [each], budget) if has_attributes else ()
        for (cls, _, _), child in self.children.items():
            yield from child.contents(child._step(of_type(objects, cls), budget), budget)

    def _keeps(self, objects: list[Any], present: set[type], budget: Budget, held: Held) -> bool:
        """Whether every object that an earlier check saw here is still here, going by `id`."""
        now: list[int] = []
        for cls in present - catalogue.simple_scalars:
            budget.spend(2 * len(objects))
            now += map(id, of_type(objects, cls) if len(present) > 1 else objects)
        earlier = held.get(self, [])
        if now[: len(earlier)] != earlier and not set(now).issuperset(earlier):
            return False
        held[self] = now
        return True


Held = dict[Path, list[int]]
"""The identities of all the objects that have been seen at the end of some paths."""


class Watch:
    """Checks that shared data is as the paths into it assumed, within one budget for them all.

    Any thread may call it. Call it once before the code first runs.
    """

    def __init__(self, starts: Iterable[tuple[Path, Source]], *, for_holders: bool = True) -> None:
        """Each source gives the list of the objects at its path."""
        self._starts = list(starts)
        self._limit = max((path.limit for path, _ in self._starts), default=0)
        self._lock = RLock()  # Guards _held, so that no older check overwrites a newer.
        self._held: Held | None = {} if for_holders else None

    def __bool__(self) -> bool:
        return bool(self._starts)

    def check(self) -> bool:
        """Raises `TooLargeError` if that would take too long."""
        budget = Budget(self._limit)
        with written.lock.reading(), self._lock:
            return all(path.admits(at(), budget, held=self._held) for path, at in self._starts)

    def __call__(self) -> bool:
        try:
            return self.check()
        except (TooLargeError, *CHANGING):
            return False

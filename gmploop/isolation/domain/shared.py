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
import gc
from _thread import RLock
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from enum import Enum, auto
from functools import partial
from itertools import chain, compress, repeat
from operator import attrgetter, is_
from types import MappingProxyType, MemberDescriptorType, MethodType
from typing import Any

from gmploop.isolation import catalogue
from gmploop.isolation.domain.guards import CHANGING, Source
from gmploop.isolation.facts import classes, marks
from gmploop.isolation.facts.classes import MISSING

MAXIMUM_OBJECTS = 250_000
"""The most objects that one walk may visit, at some tens of nanoseconds each."""
_STEP_COST, _LEVEL_COST = 40, 100
"""What a step, and one type on one level of a nested structure, cost beside their objects."""

MAXIMUM_GIVEN = 2_000_000
"""The same for a task's arguments. At home the task itself would take longer over them."""

PLAIN_CONTAINERS = frozenset(classes.CONTAINERS)


class TooLargeError(Exception):
    pass


class Budget:
    """How many more objects a walk may visit."""

    def __init__(self, objects: int = MAXIMUM_OBJECTS) -> None:
        self.left = objects

    def spend(self, objects: int) -> None:
        self.left -= objects
        if self.left < 0:
            raise TooLargeError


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


def of_type(objects: list[Any], cls: type) -> list[Any]:
    if len(objects) == 1:
        return objects if type(objects[0]) is cls else []
    return list(compress(objects, map(is_, map(type, objects), repeat(cls))))


def distinct(objects: list[Any]) -> dict[int, Any]:
    return dict(zip(map(id, objects), objects, strict=True))


def _unmarked(objects: list[Any]) -> list[Any]:
    if not marks.any_declared(objects):
        return objects
    return [each for each in objects if not marks.is_declared(each)]


def _items(base: Any, step: Step, objects: list[Any], budget: Budget) -> list[Any]:
    size = sum(map(base.__len__, objects))
    if len(objects) > 1 and size > 8 * len(objects):  # Only then is it worth finding repeats.
        objects = list(distinct(objects).values())
        size = sum(map(base.__len__, objects))
    budget.spend(max(size, len(objects)))
    view = dict.values if base is dict and step is Step.VALUES else base.__iter__
    return list(chain.from_iterable(map(view, objects)))


def _slot(slot: Any, objects: list[Any], budget: Budget) -> list[Any]:
    budget.spend(len(objects))
    found: list[Any] = []
    values = map(slot.__get__, objects)
    while True:
        with suppress(AttributeError):  # It is empty in one object. Go on with the next.
            found += values
            return found
        budget.spend(_STEP_COST)


def _entries(key: object, objects: list[Any], budget: Budget) -> list[Any]:
    budget.spend(len(objects))
    return list(map(dict.get, objects, repeat(key), repeat(MISSING)))


def _behind_proxies(proxies: list[Any], budget: Budget) -> list[Any]:
    """This stops every thread for a moment, and nothing else shows what a proxy is over."""
    return gc.get_referents(*proxies) if proxies else []


def _attributes(cls: type, objects: list[Any], budget: Budget) -> list[Any]:
    found: list[Any] = []
    for base in classes.mro(cls)[:-1]:
        members = classes.namespace_of(base).copy()
        budget.spend(_LEVEL_COST + 2 * len(members))
        for name, member in members.items():
            is_slot = type(member) is MemberDescriptorType and name != "__dict__"
            if is_slot or (base is BaseException and name == "args"):
                found += _slot(member, objects, budget)
    namespace = classes.find(cls, "__dict__")
    if type(namespace) not in classes.SLOTS:
        return found
    return found + _items(dict, Step.VALUES, _slot(namespace, objects, budget), budget)


def contents(cls: type, objects: list[Any], budget: Budget) -> list[Any]:
    """All that these containers of one type hold."""
    if cls is MappingProxyType:
        return _behind_proxies(objects, budget)
    base = cls if catalogue.is_record(cls) else classes.container_base(cls)
    found = _items(base, Step.KEYS, objects, budget) if base else []
    return found + _items(base, Step.VALUES, objects, budget) if base is dict else found


def unseen(objects: list[Any], seen: set[int], budget: Budget) -> list[Any]:
    """One of each of these objects that a walk through a nested structure has not met yet."""
    budget.spend(_LEVEL_COST + len(objects))
    fresh = distinct(objects)
    for key in seen.intersection(fresh):
        del fresh[key]
    seen.update(fresh)
    return list(fresh.values())


def _inside(step: Step, cls: type, holders: list[Any], budget: Budget) -> list[Any]:
    found = contents(cls, holders, budget)
    has_attributes = step is Step.GRAPH and cls not in PLAIN_CONTAINERS
    if has_attributes and catalogue.is_ordinary(cls) and not classes.is_enum(cls):
        found += _attributes(cls, holders, budget)
    return found


def below(step: Step, level: list[Any], budget: Budget) -> list[Any]:
    """These objects and all that is in them, to any depth. One scalar stands for all its type."""
    found: list[Any] = []
    seen: set[int] = set()
    while level:
        following: list[Any] = []
        samples = dict(zip(map(type, level), level, strict=True))
        for cls, sample in samples.items():
            if cls in catalogue.simple_scalars:
                found.append(sample)
                continue
            budget.spend(_LEVEL_COST + (len(samples) > 1) * len(level) // 2)
            objects = of_type(level, cls) if len(samples) > 1 else level
            found += objects
            if cls in PLAIN_CONTAINERS or not (
                catalogue.is_scalar(cls) or catalogue.is_known_by_identity(cls)
            ):
                following += _inside(step, cls, unseen(_unmarked(objects), seen, budget), budget)
        level = following
    return found


def _stepper(cls: type, step: Step, key: Any) -> Callable[[list[Any], Budget], list[Any]]:
    """The function that takes a step from objects of one type."""
    if step is Step.KEY:
        return partial(_entries, key)
    if step is Step.REFERENTS:
        return _behind_proxies
    if step in (Step.NESTED, Step.GRAPH):
        return partial(below, step)
    if step is not Step.ATTRIBUTE:
        return partial(_items, classes.container_base(cls), step)
    slot = classes.find(cls, key)
    if type(slot) in classes.SLOTS:
        return partial(_slot, slot)
    namespace = classes.find(cls, "__dict__")
    return lambda objects, budget: _entries(key, _slot(namespace, objects, budget), budget)


def survey(objects: list[Any], budget: Budget) -> tuple[list[type], list[Any]]:
    """Sort objects into the types of those that are data, and those known by identity.

    Scalars are left out: any path may lead to them.
    """
    data = _unmarked(objects)
    pinned = [] if data is objects else list(filter(marks.is_declared, objects))
    types: list[type] = []
    for cls in dict.fromkeys(map(type, data)):
        if cls in catalogue.simple_scalars:
            continue
        budget.spend(_STEP_COST)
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
    budget.spend(_STEP_COST * len(pinned))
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
        self.types, self.pinned = survey(objects, Budget(3 * limit))
        """The types of the data here, and the objects here that are known by identity."""
        self.is_held = False
        """Whether the code may hold one of the objects here while it waits."""
        self.overflowed = False
        """Whether a step from here led to too many objects."""
        self.parent: Path | None = None
        self.edge: tuple[type, Step, Any] = (object, Step.ROOT, None)
        """The step from the parent: the type that it starts at, its sort, and its name or key."""
        self.children: dict[tuple[type, Step, Any], Path] = {}
        self.depth = 0
        self._step: Callable[[list[Any], Budget], list[Any]] = _behind_proxies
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

    def ancestors(self) -> Iterator[Path]:
        path = self.parent
        while path is not None:
            yield path
            path = path.parent

    def walk(self) -> Iterator[Path]:
        yield self
        for child in self.children.values():
            yield from child.walk()

    def unsettled(self) -> Iterator[Path]:
        """The last paths, from a constant on, that lead to the same objects for ever."""
        # A frozen instance can still be changed by reflection: cheap to notice in a few.
        if any(
            not child.fixed or (child.edge[1] is Step.ATTRIBUTE and len(child.objects) == 1)
            for child in self.children.values()
        ):
            yield self
        else:
            for child in self.children.values():
                yield from child.unsettled()

    def admits(
        self, objects: list[Any], budget: Budget, exactly: bool = False, held: Held | None = None
    ) -> bool:
        """Whether these objects, here and down every path from here, are as was assumed.

        With `exactly`, all that was assumed must also be there.
        """
        present = set(map(type, objects))
        if exactly or not present <= self._allowed:
            types, pinned = survey(objects, budget)
            if not self._allowed.issuperset(types):
                return False
            if pinned and not self._identities.issuperset(map(_identity, pinned)):
                return False
            if exactly and (len(types) < len(self.types) or len(pinned) < len(self._identities)):
                return False
        if held is not None and self.is_held and not self._keeps(objects, present, budget, held):
            return False
        by_type: dict[type, list[Any]] = {}
        for (cls, _, _), child in self.children.items():
            if cls not in by_type:
                is_mixed = len(present) > 1 or cls not in present
                budget.spend(is_mixed * len(objects))
                by_type[cls] = _unmarked(of_type(objects, cls) if is_mixed else objects)
            budget.spend(_STEP_COST)
            if not child.admits(child._step(by_type[cls], budget), budget, exactly, held):
                return False
        return not self.overflowed

    def _keeps(self, objects: list[Any], present: set[type], budget: Budget, held: Held) -> bool:
        """Whether all that was ever seen here still is. An `id` is only reused once it is free."""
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
        self._lock = RLock()  # Guards _held, which must never go back to an older look.
        self._held: Held | None = {} if for_holders else None

    def __bool__(self) -> bool:
        return bool(self._starts)

    def check(self) -> bool:
        """Raises `TooLargeError` if that would take too long."""
        budget = Budget(self._limit)
        with self._lock:
            return all(path.admits(at(), budget, held=self._held) for path, at in self._starts)

    def __call__(self) -> bool:
        try:
            return self.check()
        except (TooLargeError, *CHANGING):
            return False

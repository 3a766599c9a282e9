"""Walks through live objects, within a budget, without running any of their code.

Objects are handled a list at a time, so that the inner loops run in C.
"""

import gc
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import chain, compress, repeat
from operator import is_
from types import MappingProxyType, MemberDescriptorType
from typing import Any, TypeVar

from gmploop.isolation import catalogue
from gmploop.isolation.facts import classes
from gmploop.isolation.facts.classes import MISSING

T = TypeVar("T")

MAXIMUM_OBJECTS = 250_000
"""The most objects that one walk may visit, at some tens of nanoseconds each."""
MAXIMUM_GIVEN = 2_000_000
"""The same for a task's arguments. At home the task itself would take longer over them."""
STEP_COST, _LEVEL_COST = 40, 100
"""What a step, and one type on one level of a nested structure, cost beside their objects."""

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


class Walk:
    """A breadth-first walk. Whoever iterates over it says with `add` where it goes next."""

    def __init__(self, start: list[Any], budget: Budget) -> None:
        self.budget = budget
        self.seen: dict[int, Any] = {}
        """All that `unseen` has given, by identity."""
        self.scalars: list[Any] = []
        """Samples of the simple scalars that `by_type` left out, at least one for each type."""
        self._next = start

    def add(self, objects: Iterable[Any]) -> None:
        self._next += objects

    def unseen(self, objects: list[Any]) -> list[Any]:
        """One of each of these objects that this method has not given before."""
        self.budget.spend(_LEVEL_COST + len(objects))
        fresh = distinct(objects)
        for key in fresh.keys() & self.seen.keys():
            del fresh[key]
        self.seen.update(fresh)
        return list(fresh.values())

    def levels(self) -> Iterator[list[Any]]:
        while level := self._next:
            self._next = []
            yield level

    def by_type(self) -> Iterator[tuple[type, list[Any]]]:
        """The objects of each type on each level, without the simple scalars."""
        for level in self.levels():
            samples = dict(zip(map(type, level), level, strict=True))
            is_mixed = len(samples) > 1
            for cls, sample in samples.items():
                if cls in catalogue.simple_scalars:
                    self.scalars.append(sample)
                    continue
                self.budget.spend(_LEVEL_COST + is_mixed * len(level) // 2)
                yield cls, of_type(level, cls) if is_mixed else level


def of_type(objects: list[Any], cls: type) -> list[Any]:
    if len(objects) == 1:
        return objects if type(objects[0]) is cls else []
    return list(compress(objects, map(is_, map(type, objects), repeat(cls))))


def closure(start: Iterable[T], step: Callable[[T], Iterable[T]]) -> set[T]:
    """These nodes of any graph, and all that any number of steps lead to."""
    found = set(start)
    pending = list(found)
    while pending:
        pending += (more := set(step(pending.pop())) - found)
        found |= more
    return found


def distinct(objects: list[Any]) -> dict[int, Any]:
    return dict(zip(map(id, objects), objects, strict=True))


# What objects hold. Each function takes a list of objects of one type.


def items(base: Any, objects: list[Any], budget: Budget, *, values: bool = False) -> list[Any]:
    """What iterating these containers gives, or with `values`, what subscripting them gives."""
    size = sum(map(base.__len__, objects))
    if len(objects) > 1 and size > 8 * len(objects):  # Only then is it worth finding repeats.
        objects = list(distinct(objects).values())
        size = sum(map(base.__len__, objects))
    budget.spend(max(size, len(objects)))
    view = dict.values if base is dict and values else base.__iter__
    return list(chain.from_iterable(map(view, objects)))


def in_slot(slot: Any, objects: list[Any], budget: Budget) -> list[Any]:
    budget.spend(len(objects))
    found: list[Any] = []
    values = map(slot.__get__, objects)
    while True:
        with suppress(AttributeError):  # It is empty in one object. Go on with the next.
            found += values
            return found
        budget.spend(STEP_COST)


def entries(key: object, objects: list[Any], budget: Budget) -> list[Any]:
    budget.spend(len(objects))
    return list(map(dict.get, objects, repeat(key), repeat(MISSING)))


def behind_proxies(proxies: list[Any], budget: Budget) -> list[Any]:
    """This stops every thread for a moment, and nothing else shows what a proxy is over."""
    return gc.get_referents(*proxies) if proxies else []


def attributes(cls: type, objects: list[Any], budget: Budget) -> list[Any]:
    found: list[Any] = []
    for base in classes.mro(cls)[:-1]:
        members = classes.namespace_of(base).copy()
        budget.spend(_LEVEL_COST + 2 * len(members))
        for name, member in members.items():
            is_slot = type(member) is MemberDescriptorType and name != "__dict__"
            if is_slot or (base is BaseException and name == "args"):
                found += in_slot(member, objects, budget)
    namespace = classes.find(cls, "__dict__")
    if type(namespace) not in classes.SLOTS:
        return found
    return found + items(dict, in_slot(namespace, objects, budget), budget, values=True)


def contents(cls: type, objects: list[Any], budget: Budget) -> list[Any]:
    """All that these containers of one type hold."""
    if cls is MappingProxyType:
        return behind_proxies(objects, budget)
    is_exact = cls in PLAIN_CONTAINERS or catalogue.is_record(cls)
    base = cls if is_exact else classes.container_base(cls)
    found = items(base, objects, budget) if base else []
    return found + items(base, objects, budget, values=True) if base is dict else found

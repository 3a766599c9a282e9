"""Shared data, seen through the paths that the code takes into it.

A path starts at a global, a cell or an argument, and takes steps: an attribute, a key, every
element. The analysis learns which types lie at the end of each path, and assumes no more than
that. Checking a verdict walks the same paths again, so data that merely changes value passes, and
data that the code never reaches is never looked at.
"""

from __future__ import annotations

import datetime
import gc
from collections.abc import Callable, Iterator, Sequence
from enum import Enum, auto
from itertools import chain, compress, repeat
from operator import attrgetter, is_
from types import MappingProxyType, MemberDescriptorType, MethodType
from typing import Any

from gmploop.isolation import catalogue, classes, marks
from gmploop.isolation.classes import MISSING

MAXIMUM_OBJECTS = 200_000
"""The most objects that one path may lead to."""

_PLAIN_CONTAINERS = frozenset(classes.CONTAINERS)


class TooLargeError(Exception):
    pass


class Step(Enum):
    ROOT = auto()
    ATTRIBUTE = auto()
    KEY = auto()
    KEYS = auto()
    """What iteration gives."""
    VALUES = auto()
    """What subscripting gives."""
    REFERENTS = auto()
    NESTED = auto()
    """The objects themselves and all that is in them, through containers."""
    GRAPH = auto()
    """The same, through the attributes of instances as well."""


def _select(objects: Sequence[Any], wanted: set[type]) -> Iterator[Any]:
    return compress(objects, map(wanted.__contains__, map(type, objects)))


def _is_entered(cls: type, step: Step) -> bool:
    if cls in _PLAIN_CONTAINERS or cls is MappingProxyType:
        return True
    if catalogue.is_scalar(cls) or catalogue.is_known_by_identity(cls):
        return False
    if classes.container_base(cls):
        return True
    return step is Step.GRAPH and catalogue.is_ordinary(cls) and not classes.inherits(cls, Enum)


def _closure(level: list[Any], step: Step, limit: int) -> list[Any]:
    found: list[Any] = []
    seen = marks.threadsafe_identities()
    while level:
        found += level
        if len(found) > limit:
            raise TooLargeError
        entered = {cls for cls in set(map(type, level)) if _is_entered(cls, step)}
        if not entered:
            break
        holders = list(_select(level, entered))
        fresh = dict(zip(map(id, holders), holders, strict=True))
        for key in seen.intersection(fresh):
            del fresh[key]
        seen.update(fresh)
        level = gc.get_referents(*fresh.values())
    return found


def _attributes(objects: list[Any], cls: type, name: str) -> Iterator[Any]:
    slot = classes.find(cls, name)
    if type(slot) is MemberDescriptorType:
        for each in objects:
            try:
                yield slot.__get__(each)
            except AttributeError:
                yield MISSING
        return
    descriptor = classes.find(cls, "__dict__")
    if descriptor is not MISSING:
        yield from map(dict.get, map(descriptor.__get__, objects), repeat(name), repeat(MISSING))


def _follow(objects: list[Any], cls: type, step: Step, key: Any, limit: int) -> list[Any]:
    objects = list(compress(objects, map(is_, map(type, objects), repeat(cls))))
    if marks.any_threadsafe():
        exempt = marks.threadsafe_identities()
        objects = [each for each in objects if id(each) not in exempt]
    if step is Step.ATTRIBUTE:
        return list(_attributes(objects, cls, key))
    if step is Step.KEY:
        return list(map(dict.get, objects, repeat(key), repeat(MISSING)))
    if step is Step.REFERENTS:
        return gc.get_referents(*objects)
    if step in (Step.NESTED, Step.GRAPH):
        return _closure(objects, step, limit)
    base: Any = classes.container_base(cls)
    if sum(map(base.__len__, objects)) > limit:
        raise TooLargeError
    view = dict.values if base is dict and step is Step.VALUES else base.__iter__
    return list(chain.from_iterable(map(view, objects)))


def survey(objects: list[Any]) -> tuple[list[type], list[Any]]:
    """Sort objects into the types of those that are data, and those known by identity.

    Scalars are left out: any path may lead to them.
    """
    if set(map(type, objects)) <= catalogue.simple_scalars:
        return [], []
    pinned: list[Any] = []
    if marks.any_threadsafe():
        exempt = marks.threadsafe_identities()
        pinned = [each for each in objects if id(each) in exempt]
        objects = [each for each in objects if id(each) not in exempt]
    types = []
    for cls in dict.fromkeys(map(type, objects)):
        if cls is datetime.datetime or cls is datetime.time:
            zones = map(type, map(attrgetter("tzinfo"), _select(objects, {cls})))
            if not all(map(catalogue.is_scalar, set(zones))):
                types.append(cls)
        elif catalogue.is_known_by_identity(cls):
            pinned += _select(objects, {cls})
        elif not catalogue.is_scalar(cls):
            types.append(cls)
    return types, list(dict(zip(map(id, pinned), pinned, strict=True)).values())


def identity(target: Any) -> tuple[int, int]:
    """What makes two objects the same to a verdict. A bound method is made anew at each use."""
    if type(target) is MethodType:
        return id(target.__func__), id(target.__self__)
    return id(target), 0


class Path:
    """One way into shared data, and what the analysis found at its end."""

    def __init__(self, name: str, objects: list[Any], *, fixed: bool) -> None:
        self.name = name
        self.objects = objects
        """Dropped when the analysis ends, so that a verdict keeps no data alive."""
        self.fixed = fixed
        """Whether nothing can ever change what lies here."""
        self.types, self.pinned = survey(objects)
        self.parent: Path | None = None
        self.edge: tuple[type, Step, Any] = (object, Step.ROOT, None)
        self.children: dict[tuple[type, Step, Any], Path] = {}
        self.depth = 0
        self._allowed = frozenset(self.types)
        self._identities = frozenset(map(identity, self.pinned))

    def child(self, cls: type, step: Step, key: Any, *, fixed: bool) -> Path:
        edge = cls, step, key
        if edge not in self.children:
            name = self.name
            if step is Step.ATTRIBUTE and key != "_state":
                name += f".{key}"
            elif step is Step.KEY:
                name += f"[{key!r}]"
            elif step in (Step.KEYS, Step.VALUES):
                name += "[...]"
            objects = _follow(self.objects, cls, step, key, MAXIMUM_OBJECTS)
            child = self.children[edge] = Path(name, objects, fixed=fixed and self.fixed)
            child.parent, child.edge, child.depth = self, edge, self.depth + 1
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

    def forget_constants(self) -> bool:
        """Drop the paths that the identity of the root settles. Say whether any are left."""
        self.children = {
            edge: child for edge, child in self.children.items() if child.forget_constants()
        }
        # A frozen instance can still be changed by reflection, which is cheap to notice in a few.
        reflective = self.edge[1] is Step.ATTRIBUTE and len(self.objects) == 1
        return bool(self.children) or not self.fixed or reflective

    def admits(self, objects: list[Any], limit: int, *, exactly: bool) -> bool:
        """Whether these objects, here and down every path from here, are as was assumed."""
        types, pinned = survey(objects)
        if not self._allowed.issuperset(types) or (exactly and len(types) < len(self._allowed)):
            return False
        if pinned and not self._identities.issuperset(map(identity, pinned)):
            return False
        if exactly and len(pinned) < len(self.pinned):
            return False
        for (cls, step, key), child in self.children.items():
            if not child.admits(_follow(objects, cls, step, key, limit), limit, exactly=exactly):
                return False
        return True


Source = Callable[[], Any]
"""Fetches the object at which a path starts."""


def _is_made_of(value: object, containers: frozenset[type]) -> bool:
    if type(value) in catalogue.simple_scalars:
        return True
    catalogue.refresh()
    try:
        types, pinned = survey(_closure([value], Step.NESTED, MAXIMUM_OBJECTS))
    except TooLargeError:
        return False
    return not pinned and containers.issuperset(types)


def is_plain(value: object) -> bool:
    """Whether a value is made only of exact builtin containers and immutable values."""
    return _is_made_of(value, _PLAIN_CONTAINERS)


def is_immutable(value: object) -> bool:
    """Whether a value is plain, and nothing in it can change."""
    return _is_made_of(value, frozenset({tuple, frozenset}))

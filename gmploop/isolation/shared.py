"""Shared data, seen through the paths that the code takes into it.

A path starts at a global, a cell or an argument, and takes steps: an attribute, a key, every
element. The analysis learns which types lie at the end of each path, and assumes no more than
that. Checking a verdict walks the same paths again, so data that merely changes value passes, and
data that the code never reaches is never looked at.
"""

from __future__ import annotations

import datetime
import gc
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from enum import Enum, auto
from functools import partial
from itertools import chain, compress, repeat
from operator import attrgetter, is_
from types import MappingProxyType, MemberDescriptorType, MethodType
from typing import Any

from gmploop.isolation import catalogue, classes, marks
from gmploop.isolation.classes import MISSING

MAXIMUM_OBJECTS = 200_000
"""The most objects that one path into a global or a cell may lead to."""

PLAIN_CONTAINERS = frozenset(classes.CONTAINERS)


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
    """What a mapping proxy is over."""
    NESTED = auto()
    """The objects themselves and all that is in them, through containers."""
    GRAPH = auto()
    """The same, through the attributes of instances as well."""


def of_type(objects: list[Any], cls: type) -> list[Any]:
    if len(objects) == 1:
        return objects if type(objects[0]) is cls else []
    return list(compress(objects, map(is_, map(type, objects), repeat(cls))))


def _unmarked(objects: list[Any]) -> list[Any]:
    if not marks.any_threadsafe():
        return objects
    return [each for each in objects if not marks.is_declared(each)]


def _items(base: Any, step: Step, objects: list[Any], limit: int) -> list[Any]:
    if sum(map(base.__len__, objects)) > limit:
        raise TooLargeError
    view = dict.values if base is dict and step is Step.VALUES else base.__iter__
    return list(chain.from_iterable(map(view, objects)))


def _slot(slot: Any, objects: list[Any], limit: int) -> list[Any]:
    found = []
    for each in objects:
        with suppress(AttributeError):
            found.append(slot.__get__(each))
    return found


def _entries(key: object, objects: Iterable[Any], limit: int) -> list[Any]:
    return list(map(dict.get, objects, repeat(key), repeat(MISSING)))


def _behind_proxies(proxies: list[Any], limit: int) -> list[Any]:
    """This stops every thread for a moment, and nothing else shows what a proxy is over."""
    return gc.get_referents(*proxies) if proxies else []


def _attributes(cls: type, objects: list[Any], limit: int) -> list[Any]:
    found: list[Any] = []
    for base in classes.mro(cls):
        for name, member in classes.namespace_of(base).copy().items():
            is_slot = type(member) is MemberDescriptorType and name != "__dict__"
            if is_slot or (base is BaseException and name == "args"):
                found += _slot(member, objects, limit)
    return found + _items(dict, Step.VALUES, list(map(classes.instance_dict, objects)), limit)


def contents(cls: type, objects: list[Any], limit: int) -> list[Any]:
    """All that these containers of one type hold."""
    if cls is MappingProxyType:
        return _behind_proxies(objects, limit)
    base = cls if catalogue.is_record(cls) else classes.container_base(cls)
    found = _items(base, Step.KEYS, objects, limit) if base else []
    return found + _items(base, Step.VALUES, objects, limit) if base is dict else found


def _transitive(step: Step, level: list[Any], limit: int) -> list[Any]:
    found: list[Any] = []
    seen: set[int] = set()
    while level:
        found += level
        if len(found) > limit:
            raise TooLargeError
        following: list[Any] = []
        for cls in dict.fromkeys(map(type, level)):
            if cls not in PLAIN_CONTAINERS and (
                catalogue.is_scalar(cls) or catalogue.is_known_by_identity(cls)
            ):
                continue
            holders = _unmarked(of_type(level, cls))
            fresh = dict(zip(map(id, holders), holders, strict=True))
            for key in seen.intersection(fresh):
                del fresh[key]
            seen.update(fresh)
            holders = list(fresh.values())
            following += contents(cls, holders, limit)
            has_attributes = step is Step.GRAPH and cls not in PLAIN_CONTAINERS
            if has_attributes and catalogue.is_ordinary(cls) and not classes.is_enum(cls):
                following += _attributes(cls, holders, limit)
        level = following
    return found


def _stepper(cls: type, step: Step, key: Any) -> Callable[[list[Any], int], list[Any]]:
    """The function that takes a step from objects of one type, given a limit on what it finds."""
    if step is Step.KEY:
        return partial(_entries, key)
    if step is Step.REFERENTS:
        return _behind_proxies
    if step in (Step.NESTED, Step.GRAPH):
        return partial(_transitive, step)
    if step is not Step.ATTRIBUTE:
        return partial(_items, classes.container_base(cls), step)
    slot = classes.find(cls, key)
    if type(slot) in classes.SLOTS:
        return partial(_slot, slot)
    namespace = classes.find(cls, "__dict__").__get__
    return lambda objects, limit: _entries(key, map(namespace, objects), limit)


def survey(objects: list[Any]) -> tuple[list[type], list[Any]]:
    """Sort objects into the types of those that are data, and those known by _identity.

    Scalars are left out: any path may lead to them.
    """
    if set(map(type, objects)) <= catalogue.simple_scalars:
        return [], []
    pinned = list(filter(marks.is_declared, objects)) if marks.any_threadsafe() else []
    objects = _unmarked(objects)
    types: list[type] = []
    for cls in dict.fromkeys(map(type, objects)):
        if cls is datetime.datetime or cls is datetime.time:
            zones = map(type, map(attrgetter("tzinfo"), of_type(objects, cls)))
            if not all(map(catalogue.is_scalar, set(zones))):
                types.append(cls)
        elif catalogue.is_known_by_identity(cls):
            pinned += of_type(objects, cls)
        elif not catalogue.is_scalar(cls):
            types.append(cls)
    return types, list(dict(zip(map(id, pinned), pinned, strict=True)).values())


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
        self.objects = objects
        """Dropped when the analysis ends, so that a verdict keeps no data alive."""
        self.fixed = fixed
        """Whether nothing can ever change what lies here."""
        self.limit = limit
        self.types, self.pinned = survey(objects)
        """The types of the data here, and the objects here that are known by identity."""
        self.parent: Path | None = None
        self.edge: tuple[type, Step, Any] = (object, Step.ROOT, None)
        """The step from the parent: the type that it starts at, its sort, and its name or key."""
        self.children: dict[tuple[type, Step, Any], Path] = {}
        self.depth = 0
        self._step: Callable[[list[Any], int], list[Any]] = _behind_proxies
        self._allowed = frozenset(self.types).union(catalogue.simple_scalars.copy())
        self._identities = frozenset(map(_identity, self.pinned))

    def child(self, cls: type, step: Step, key: Any, *, fixed: bool) -> Path:
        edge = cls, step, key
        if edge not in self.children:
            name = self.name
            if step is Step.ATTRIBUTE:
                name += f".{key}"
            elif step is Step.KEY:
                name += f"[{classes.key_name(key)}]"
            elif step in (Step.KEYS, Step.VALUES):
                name += "[...]"
            take = _stepper(cls, step, key)
            objects = take(_unmarked(of_type(self.objects, cls)), self.limit)
            child = Path(name, objects, fixed=fixed and self.fixed, limit=self.limit)
            child.parent, child.edge, child.depth, child._step = self, edge, self.depth + 1, take
            self.children[edge] = child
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

    def unsettled(self) -> Iterator[tuple[Path, list[Any]]]:
        """The first paths below a constant that may change, each with the objects before it."""
        for child in self.children.values():
            # A frozen instance can still be changed by reflection: cheap to notice in a few.
            if not child.fixed or (child.edge[1] is Step.ATTRIBUTE and len(child.objects) == 1):
                yield child, self.objects
            else:
                yield from child.unsettled()

    def follows(self, objects: list[Any], limit: int, exactly: bool = False) -> bool:
        """Whether this path's last step, taken from these objects, leads to what was assumed."""
        found = self._step(_unmarked(of_type(objects, self.edge[0])), limit)
        return self.admits(found, limit, exactly)

    def admits(self, objects: list[Any], limit: int, exactly: bool = False) -> bool:
        """Whether these objects, here and down every path from here, are as was assumed.

        With `exactly`, all that was assumed must also be there.
        """
        if exactly or not self._allowed.issuperset(map(type, objects)):
            types, pinned = survey(objects)
            if not self._allowed.issuperset(types):
                return False
            if pinned and not self._identities.issuperset(map(_identity, pinned)):
                return False
            if exactly and (len(types) < len(self.types) or len(pinned) < len(self.pinned)):
                return False
        for child in self.children.values():  # noqa: SIM110 (a generator would cost more)
            if not child.follows(objects, limit, exactly):
                return False
        return True


Source = Callable[[], Any]
"""Fetches the object at which a path starts."""

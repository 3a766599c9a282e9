"""The facts that a verdict rests on, in a form that is quick to check again.

A verdict must not keep the program's objects alive. So it knows them by `id`, and watches them
with weak references. When one dies, its `id` may be used again, and the verdict is void for good.
What cannot be watched, such as a tuple, is kept until then.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Collection, Mapping, Sized
from contextlib import suppress
from functools import partial
from itertools import repeat
from operator import call, is_
from types import FunctionType, MappingProxyType, MethodType
from typing import Any

from gmploop.compat import recompiled
from gmploop.isolation.facts import classes, marks
from gmploop.isolation.facts.classes import MISSING

CHANGING = (ValueError, RuntimeError, TypeError, AttributeError)
"""What a check may meet: an emptied cell, a growing dictionary, an unhashable class, a dead ref."""

Source = Callable[[], Any]
"""Fetches an object, or what a place holds now."""

_ABSENT = repeat(MISSING)


def always(target: object) -> Source:
    """A source that keeps its object."""
    return lambda: target


class Snapshot:
    """The exact contents of a live list or view of a dictionary's values, which it keeps."""

    def __init__(self, live: Collection[object]) -> None:
        self._live = live
        self._contents = tuple(live)

    def __call__(self) -> bool:
        live, contents = self._live, self._contents
        return len(live) == len(contents) and all(map(is_, live, contents))


class Watcher(weakref.ref[Any]):
    """A weak reference of a verdict's. Its callback runs none of the program's code."""

    __slots__ = ()


class _Facts:
    """Parallel lists, so that a check can run through each group with `map`, at the speed of C."""

    def __init__(self) -> None:
        self.getters: list[Callable[[Any, object], object]] = []
        self.keys: list[object] = []
        self.items: list[int] = []
        self.owners: list[Source] = []
        self.names: list[str] = []
        self.attributes: list[int] = []
        self.sized: list[Sized] = []
        self.sizes: list[int] = []
        self.checks: list[Callable[[], bool]] = []
        self.kept: dict[int, object] = {}
        self.watchers: dict[int, Watcher] = {}


def _void(guards: weakref.ref[Guards], _: object) -> None:
    if (alive := guards()) is not None:
        alive.void = True
        alive.facts = type(alive.facts)()  # At exit, this module's names may be gone.


def is_fixed(cls: type) -> bool:
    """Whether an instance refers to the same objects for ever."""
    return classes.is_immutable_class(cls) or cls is MappingProxyType


def _in_closure(function: Source, index: int) -> object:
    return classes.cell_contents(function().__closure__[index])


def _has_identities(live: Collection[object], identities: list[int]) -> bool:
    return list(map(id, live)) == identities


class Guards:
    """Filled by one analysis and then sealed. After that, any thread may check it."""

    def __init__(self) -> None:
        # Whichever thread sees an object die sets `void`, and then replaces `facts`.
        self.void = False
        self.facts = _Facts()
        self._on_death = partial(_void, weakref.ref(self))
        self._known: set[tuple[int, object]] = set()
        self._found: dict[int, tuple[object, Source | None]] = {}
        """Until the seal: by identity, each object that is relied on, and where it was found."""
        self._functions: list[FunctionType] = []
        """Until the seal: those whose attributes are relied on."""
        self.item(marks.generation, "marks")

    def _is_new(self, owner: object, key: object) -> bool:
        size = len(self._known)
        self._known.add((id(owner), key))
        return len(self._known) > size

    def identity(self, target: object, place: Source | None = None) -> int:
        """Rely on no other object taking this one's `id`."""
        self._found.setdefault(id(target), (target, place))
        return id(target)

    def method(self, target: MethodType) -> None:
        """Rely on the identity of a bound method's parts. The method is made anew at each use."""
        self.identity(target.__func__)
        self.identity(target.__self__)
        if self._watch(target.__self__) is None:
            self.identity(target)  # Its death then lets go of the receiver.

    def item(self, namespace: Mapping[Any, Any], key: object) -> Any:
        """Read an entry of a dictionary or a class, which may be `MISSING`, and rely on it."""
        get = dict.get.__get__(namespace) if isinstance(namespace, dict) else namespace.get
        value = get(key, MISSING)
        if self._is_new(namespace, key):  # The getter keeps the namespace, and so its identity.
            self.facts.getters.append(get)
            self.facts.keys.append(key)
            self.facts.items.append(self.identity(value, partial(get, key, MISSING)))
        return value

    def attribute(self, owner: object, name: str) -> Any:
        """Read an attribute of a function or cell, and rely on it."""
        value = recompiled.original(getattr(owner, name))
        if self._is_new(owner, name):
            is_function = type(owner) is FunctionType
            self.facts.owners.append(self._function(owner) if is_function else always(owner))
            self.facts.names.append(name)
            self.facts.attributes.append(self.identity(value))
        return value

    def closure_variable(self, function: FunctionType, index: int) -> Source:
        """What fetches a function's free variable. It keeps neither the function nor the cell."""
        return partial(_in_closure, self._function(function), index)

    def value(self, place: Source) -> Any:
        """Read what a place holds, and rely on it."""
        value = place()
        identity = self.identity(value, place)
        self.facts.checks.append(lambda: id(place()) == identity)
        return value

    def contents(self, container: list[Any] | dict[Any, Any]) -> None:
        """Rely on all that is in a list, or among a dictionary's values."""
        if self._is_new(container, ...):
            live = container.values() if isinstance(container, dict) else container
            identities = list(map(self.identity, live))
            self.facts.checks.append(partial(_has_identities, live, identities))

    def size(self, namespace: Sized) -> None:
        """Rely on a namespace gaining no entry."""
        self.facts.sized.append(namespace)
        self.facts.sizes.append(len(namespace))

    def check(self, check: Callable[[], bool]) -> None:
        """Rely on a check staying true."""
        if self._is_new(check, None):
            self.facts.checks.append(check)

    def _watch(self, target: object) -> Watcher | None:
        watchers = self.facts.watchers
        if id(target) not in watchers:
            with suppress(TypeError):
                watchers[id(target)] = Watcher(target, self._on_death)
        return watchers.get(id(target))

    def _function(self, function: Any) -> Source:
        self._functions.append(function)
        return self._watch(function) or always(function)

    def let_go(self, target: object) -> Source | None:
        """Stop keeping a mutable object that cannot be watched, and give the place where it is.

        Another object may turn up there with the same `id`, so the caller must check all that it
        assumes of it.
        """
        _, place = self._found.get(id(target), (None, None))
        if place is None or self._watch(target) or is_fixed(type(target)):
            return None
        self._found[id(target)] = None, place
        return place

    def source_of(self, target: object) -> Source:
        """What fetches a constant again, if possible without keeping it."""
        return self._watch(target) or self.let_go(target) or always(target)

    def seal(self) -> None:
        """Let go of the program's objects."""
        kept = self.facts.kept
        kept.update((id(each), each) for each in self._functions if id(each) not in self._found)
        for identity, (target, _) in self._found.items():
            if self._watch(target) is None:
                kept[identity] = target
        self._known, self._functions, self._found = set(), [], {}

    def hold(self) -> bool:
        """Whether all that was relied on is still so."""
        facts = self.facts
        try:
            items = map(call, facts.getters, facts.keys, _ABSENT)
            attributes = map(getattr, map(call, facts.owners), facts.names)
            return (
                list(map(id, items)) == facts.items
                and recompiled.identities(attributes) == facts.attributes
                and list(map(len, facts.sized)) == facts.sizes
                and all(map(call, facts.checks))
                and not self.void
            )
        except CHANGING:
            return False

"""The facts that a verdict rests on, in a form that is quick to check again."""

from collections.abc import Callable, Collection, Mapping, Sized
from itertools import repeat
from operator import call, is_
from typing import Any

from gmploop.isolation import marks
from gmploop.isolation.classes import MISSING

CHANGING = (ValueError, RuntimeError, TypeError)
"""What a check may meet: an emptied cell, a dictionary that is growing, an unhashable class."""

_ABSENT = repeat(MISSING)


class Snapshot:
    """The exact contents of a live list or view of a dictionary's values."""

    def __init__(self, live: Collection[object]) -> None:
        self._live = live
        self._contents = tuple(live)

    def __call__(self) -> bool:
        live, contents = self._live, self._contents
        return len(live) == len(contents) and all(map(is_, live, contents))


class Guards:
    """Filled by one analysis and only read afterwards, so any thread may check it."""

    def __init__(self) -> None:
        self._known: set[tuple[object, object]] = set()
        # Parallel lists, so that `hold` can run through each group with `map`, at the speed of C.
        self._getters: list[Callable[[Any, object], object]] = []
        self._keys: list[object] = []
        self._values: list[object] = []
        self._owners: list[object] = []
        self._names: list[str] = []
        self._attributes: list[object] = []
        self._sized: list[Sized] = []
        self._sizes: list[int] = []
        self._checks: list[Callable[[], bool]] = []
        self.item(marks.generation, "marks")

    def _is_new(self, owner: object, key: object) -> bool:
        size = len(self._known)
        self._known.add((id(owner), key))
        return len(self._known) > size

    def item(self, namespace: Mapping[Any, Any], key: object) -> Any:
        """Read an entry of a dictionary or a class, which may be `MISSING`, and rely on it."""
        get = dict.get.__get__(namespace) if isinstance(namespace, dict) else namespace.get
        value = get(key, MISSING)
        if self._is_new(namespace, key):  # The getter keeps the namespace, and so its identity.
            self._getters.append(get)
            self._keys.append(key)
            self._values.append(value)
        return value

    def attribute(self, owner: object, name: str) -> Any:
        """Read an attribute of a function or cell, and rely on it."""
        value = getattr(owner, name)
        if self._is_new(owner, name):
            self._owners.append(owner)
            self._names.append(name)
            self._attributes.append(value)
        return value

    def contents(self, container: list[Any] | dict[Any, Any]) -> None:
        """Rely on all that is in a list, or among a dictionary's values."""
        if self._is_new(container, ...):
            self._checks.append(
                Snapshot(container.values() if isinstance(container, dict) else container)
            )

    def size(self, namespace: Sized) -> None:
        """Rely on a namespace gaining no entry."""
        self._sized.append(namespace)
        self._sizes.append(len(namespace))

    def check(self, check: Callable[[], bool]) -> None:
        """Rely on a check staying true."""
        if self._is_new(check, None):
            self._checks.append(check)

    def hold(self) -> bool:
        """Whether all that was relied on is still so."""
        try:
            if self._keys and not all(
                map(is_, map(call, self._getters, self._keys, _ABSENT), self._values)
            ):
                return False
            if self._owners and not all(
                map(is_, map(getattr, self._owners, self._names), self._attributes)
            ):
                return False
            if self._sized and list(map(len, self._sized)) != self._sizes:
                return False
            return not self._checks or all(map(call, self._checks))
        except CHANGING:
            return False

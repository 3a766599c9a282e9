"""Tells whether a live value is plain data, and whether anything else refers to it."""

from __future__ import annotations

import sys
import weakref
from enum import IntEnum, auto
from itertools import compress, repeat
from operator import is_
from typing import Any

from gmploop.isolation import catalogue
from gmploop.isolation.domain.guards import CHANGING
from gmploop.isolation.domain.shared import (
    MAXIMUM_OBJECTS,
    PLAIN_CONTAINERS,
    Budget,
    TooLargeError,
    contents,
    of_type,
    survey,
    unseen,
)


class Data(IntEnum):
    """What some value is made of, from the safest to the least known."""

    IMMUTABLE = auto()
    UNSHARED = auto()
    """Exact builtin containers and immutable values, which nothing else refers to."""
    PLAIN = auto()
    OTHER = auto()


_IMMUTABLE_CONTAINERS = frozenset({tuple, frozenset})
_NEVER_WEAKLY_HELD = frozenset({list, dict})


def _references(objects: list[Any]) -> int:
    """The highest reference count among these. That of a new object is this call's own share."""
    return max(map(sys.getrefcount, objects))


def classify(holder: list[Any], others: int, limit: int = MAXIMUM_OBJECTS) -> Data:
    """Classify the one value in a list. It is unshared if only `others` more references exist."""
    catalogue.refresh()
    level, spare = holder, _references([[]]) + others
    changes = is_shared = False
    seen: set[int] = set()
    budget = Budget(limit)
    try:
        while level:
            following: list[Any] = []
            for cls in set(map(type, level)) - catalogue.simple_scalars:
                if cls not in PLAIN_CONTAINERS and not catalogue.is_record(cls):
                    if any(survey(of_type(level, cls), budget)):
                        return Data.OTHER
                    continue
                # Beside its parent, `level` and this new list refer to each object.
                holders = list(compress(level, map(is_, map(type, level), repeat(cls))))
                is_shared = is_shared or _references(holders) > spare + 1
                if cls not in _IMMUTABLE_CONTAINERS and not catalogue.is_record(cls):
                    changes = True
                    if cls not in _NEVER_WEAKLY_HELD:
                        is_shared = is_shared or any(map(weakref.getweakrefcount, holders))
                following += contents(cls, unseen(holders, seen, budget), budget)
            level, spare, holders = following, _references([[]]) + 1, []
    except (TooLargeError, *CHANGING):
        return Data.OTHER
    if not changes:
        return Data.IMMUTABLE
    return Data.PLAIN if is_shared else Data.UNSHARED


def is_plain(value: object) -> bool:
    """Whether a value is made only of exact builtin containers, records and immutable values."""
    return type(value) is str or classify([value], 0) is not Data.OTHER


def is_immutable(value: object) -> bool:
    """Whether a value is plain, and nothing in it can change."""
    return type(value) is str or classify([value], 0) is Data.IMMUTABLE

"""Tells whether a live value is plain data: builtin containers, records and immutable values."""

from typing import Any

from gmploop.isolation import catalogue
from gmploop.isolation.domain.guards import CHANGING
from gmploop.isolation.domain.shared import sort_out
from gmploop.isolation.facts import graphs
from gmploop.isolation.facts.graphs import MAXIMUM_OBJECTS, Budget, TooLargeError, Walk

_MUTABLE = graphs.PLAIN_CONTAINERS - {tuple, frozenset}


def containers_in(value: object, limit: int = MAXIMUM_OBJECTS) -> list[Any] | None:
    """Each container in a plain value, the outermost first, or None if the value is not plain."""
    catalogue.refresh()
    try:
        if type(value) in catalogue.simple_scalars:
            return []
        walk = Walk([value], Budget(limit))
        for cls, objects in walk.by_type():
            if cls in graphs.PLAIN_CONTAINERS or catalogue.is_record(cls):
                walk.add(graphs.contents(cls, walk.unseen(objects), walk.budget))
            elif any(sort_out(objects, walk.budget)):
                return None
    except (TooLargeError, *CHANGING):
        return None
    return list(walk.seen.values())


def can_change(containers: list[Any]) -> bool:
    return not _MUTABLE.isdisjoint(map(type, containers))


def is_immutable(value: object) -> bool:
    """Whether a value is plain, and nothing in it can change."""
    containers = [] if type(value) is str else containers_in(value)
    return containers is not None and not can_change(containers)

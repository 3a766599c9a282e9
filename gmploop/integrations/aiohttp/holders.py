"""Finds out whether only aiohttp and asyncio refer to a connection, so that it may leave home.

A handler at home may have stored the connection's objects anywhere. No analysis can follow it
there, but those objects then have more references than the objects of a connection that no handler
has seen.
"""

import asyncio
import sys
import weakref
from collections.abc import Callable
from typing import Any

from aiohttp.streams import EMPTY_PAYLOAD

from gmploop.compat import asyncio_internals as internals
from gmploop.scheduler.clock import monotonic
from gmploop.scheduler.scheduler import Scheduler

Counts = list[int]

_FREEING_TIME = 0.004  # Seconds to wait for garbage to be freed.


def count_references(protocol: Any, request: Any) -> Counts | None:
    """Count those to a protocol, its task and its transports. None if the connection has closed.

    The callers' frames count too. So counts can be compared only if the same function asks for all.
    """
    if protocol.transport is None or protocol._task_handler is None:
        return None
    objects = (protocol, protocol._task_handler, *internals.layers_of(protocol.transport))
    counts = [sys.getrefcount(each) + weakref.getweakrefcount(each) for each in objects]
    counts[0] -= (request._payload is not EMPTY_PAYLOAD) + (protocol._keepalive_handle is not None)
    return counts


class Baseline:
    """The lowest counts among one listener's connections. Home writes it, and any thread reads."""

    def __init__(self) -> None:
        self.counts: Counts | None = None
        """None until a connection has been counted before its first request."""

    def record(self, counts: Counts | None) -> bool:
        """Lower the baseline to these counts. Return whether none of them is above it."""
        if counts is None:
            return False
        self.counts = list(map(min, self.counts or counts, counts))
        return counts == self.counts

    async def wait_to_reach(self, count: Callable[[], Counts | None], scheduler: Scheduler) -> bool:
        """Free garbage and count again, for a moment. Return whether the counts have come down."""
        deadline = monotonic() + _FREEING_TIME
        while monotonic() < deadline:
            scheduler.free_garbage()
            await asyncio.sleep(_FREEING_TIME / 4)
            if self.record(count()):
                return True
        return False

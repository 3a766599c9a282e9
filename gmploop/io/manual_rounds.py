"""Lets code other than `run_forever` turn the loop, one round at a time.

nest_asyncio, GUI integrations and subclasses call `_run_once` or replace it. They expect asyncio's
queue and selector, and these two classes stand in for them. Such code knows of one thread only, so
everything stays at home while it is in charge.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextvars import Context
from math import inf
from typing import Any

from gmploop.netpoller import Watch
from gmploop.scheduler.handles import AnyHandle, make_handle
from gmploop.scheduler.scheduler import Scheduler, logger


class ReadyQueue:
    """The calling thread's FIFO, without the mark that ends a round in progress."""

    def __init__(self, scheduler: Scheduler) -> None:
        self._here = scheduler.here

    def __iter__(self) -> Iterator[AnyHandle]:
        return filter(None, self._here.ready.copy())

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __bool__(self) -> bool:
        ready = self._here.ready
        return len(ready) > 1 or (len(ready) == 1 and ready[0] is not None)

    def append(self, handle: AnyHandle) -> None:
        self._here.ready.append(handle)

    def extendleft(self, handles: Iterable[AnyHandle]) -> None:
        self._here.ready.extendleft(handles)

    def popleft(self) -> AnyHandle:
        ready = self._here.ready
        if not self:  # A handle has taken some of those that the caller counted.
            return make_handle(None, _do_nothing, (), Context())
        if (handle := ready.popleft()) is None:  # The mark stays in front.
            handle = ready.popleft()
            ready.appendleft(None)
        return handle

    def clear(self) -> None:
        self._here.ready.clear()


def _do_nothing() -> None:
    pass


class Selector:
    """Queues the callbacks of ready descriptors and of due timers itself, and reports no events."""

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self.in_charge = False  # Written by home: `select` was called since the last normal run.
        self._explained = False  # Home's.

    def select(self, timeout: float | None = None) -> list[Any]:
        scheduler = self._scheduler
        home, clock = scheduler.home, scheduler.loop.time
        if not self.in_charge:
            self._take_charge()
        wait = min(home.timers.earliest() - clock(), inf if timeout is None else timeout)
        ready = home.ready
        # Home does not sleep while its FIFO holds anything, even the mark of an outer round.
        if nested := bool(ready) and ready[0] is None:
            ready.popleft()
        try:
            home._park(wait)
        finally:
            if nested:
                ready.appendleft(None)
        ready.extend(home.take_due(clock()))
        return []

    def _take_charge(self) -> None:
        self.in_charge = True
        self._scheduler.recall(lambda g: True)
        if not self._explained:
            self._explained = True
            logger.warning(
                "Everything runs on one thread, because code such as nest_asyncio "
                "calls or replaces the loop's _run_once"
            )

    def get_key(self, fd: int) -> Watch:
        """asyncio's transports ask this for their `repr`."""
        return self._scheduler.here.g.watches[fd]

    def close(self) -> None:
        self._scheduler.home.poller().close()

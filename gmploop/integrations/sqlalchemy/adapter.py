"""Shares an engine's pool among threads, and keeps each greenlet on its thread."""

from __future__ import annotations

import asyncio
import sys
from collections import deque
from collections.abc import Callable
from typing import Any

from greenlet import getcurrent, greenlet  # type: ignore[import-untyped]
from sqlalchemy.pool import QueuePool
from sqlalchemy.util import concurrency

from gmploop.integrations import pools
from gmploop.integrations.asyncpg import connections
from gmploop.isolation.domain import written
from gmploop.isolation.domain.analysis import Analysis
from gmploop.scheduler.pins import Pin

# The pool. Only its queue, and its count of connections, are not safe for threads.


class _Ticket(asyncio.Future[None]):
    """A waiter's place in line. Once it has its result, a connection is kept for that waiter."""


class _Line(asyncio.Queue[Any]):
    """The pool's queue, once it is shared. The adapter's lock guards it.

    On asyncio, a task that is woken runs before the one that woke it can ask again. On threads it
    would be overtaken time after time, so its connection is kept for it.
    """

    _getters: deque[asyncio.Future[None]]
    _queue: Any
    _kept = 0

    def empty(self) -> bool:
        return self.qsize() <= self._kept

    async def get(self) -> Any:
        if self.empty():
            self._getters.append(ticket := _Ticket())
            try:
                await ticket
            except BaseException:
                ticket.cancel()
                if not ticket.cancelled():
                    self._pass_on()
                elif ticket in self._getters:
                    self._getters.remove(ticket)
                raise
            self._kept -= 1
        return self.get_nowait()

    def get_nowait(self) -> Any:
        record = super().get_nowait()
        if record.dbapi_connection is not None:
            connections.take(record.driver_connection)
        return record

    def put_nowait(self, record: Any) -> None:
        super().put_nowait(record)
        self.put_back(record)

    def put_back(self, record: Any) -> None:
        if record.dbapi_connection is not None:
            connections.put_back(self, record.driver_connection)

    def _pass_on(self) -> None:
        self._kept -= 1
        self._wakeup_next(self._getters)

    def _wakeup_next(self, waiters: deque[asyncio.Future[None]]) -> None:
        while waiters and not self.empty():
            if not (waiter := waiters.popleft()).done():
                self._kept += 1
                if type(waiter) is _Ticket:
                    waiter.set_result(None)
                else:
                    pools.at_home(self._wake_early_waiter, waiter)
                return

    def _wake_early_waiter(self, waiter: asyncio.Future[None]) -> None:
        """It began to wait, at home, before the pool was shared."""
        if waiter.done():
            self._pass_on()
        else:
            self._kept -= 1
            waiter.set_result(None)


class _LifoLine(_Line, asyncio.LifoQueue[Any]):
    pass


def _queue_of(pool: Any) -> Any:
    """What the adapter takes for the pool. None unless it is an async one that has been used."""
    return vars(pool._pool).get("_queue")


_ADAPTER = pools.Adapter()
_ADAPTER.lock(_Line, "get get_nowait put_nowait _wake_early_waiter")
_ADAPTER.lock(QueuePool, "_inc_overflow _dec_overflow", pool_of=_queue_of)


@_ADAPTER.replace(QueuePool, "_do_get")
def _join_in_order(get: Callable[..., Any], pool: Any) -> Any:
    if pools.is_shared(_queue_of(pool)) and (turn := pools.turn_to_join()) is not None:
        concurrency.await_only(turn)
    return get(pool)


@_ADAPTER.when_shared
def _begin(queue: Any) -> None:
    queue.__class__ = _LifoLine if isinstance(queue, asyncio.LifoQueue) else _Line
    for record in queue._queue:
        queue.put_back(record)


# Greenlets. SQLAlchemy makes one for each call, and resumes it after each wait.


def _switch(self: Any, /, *args: object, **options: object) -> Any:
    if not self:  # It has not started.
        self.pin = Pin.take(must_be_here=written.lock.held.mode != written.FREE)
        return _resume(self, _start, args, options)
    return _resume(self, greenlet.switch, *args)


def _start(self: Any, args: tuple[object, ...], options: dict[str, object]) -> Any:
    self.parent = getcurrent()  # The pin's thread may not be the one that made it.
    return greenlet.switch(self, *args, **options)


def _throw(self: Any, kind: Any, error: Any, traceback: Any) -> Any:
    try:
        if kind is GeneratorExit and self.pin is not None and not self.pin.is_here():
            self.pin.release()  # Its task is garbage, and its thread may be gone.
            raise error
        return _resume(self, greenlet.throw, kind, error, traceback)
    finally:
        del error, traceback  # The traceback may lead to this frame.


def _resume(self: Any, how: Callable[..., Any], *args: object) -> Any:
    pin = self.pin
    try:
        return how(self, *args) if pin is None else pin.run(how, self, *args)
    finally:
        del args
        if pin is not None and not self:
            pin.release()


def share(analysis: Analysis, pool: Any) -> None:
    """The code uses this pool, which has connected. So the class of the greenlets exists."""
    module = sys.modules.get("sqlalchemy.util._concurrency_py3k", concurrency)  # It moved in 2.1.
    cls = vars(module)["_AsyncIoGreenlet"]
    if cls.switch is not _switch:
        cls.pin, cls.throw, cls.switch = None, _throw, _switch
    connections.prepare(analysis)
    if isinstance(pool, QueuePool):
        limits = [pool.size()] if pool._max_overflow == 0 else []
        _ADAPTER.share(analysis, _queue_of(pool), "SQLAlchemy engine", limits)

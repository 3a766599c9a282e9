"""Lends the connections of asyncpg's pools.

A pool is a queue of *holders*, each with room for one connection. A holder that is out of the queue
is its borrower's alone, so little but the queue needs the lock. The queue also stands for the pool,
to which nothing can refer weakly.
"""

import asyncio
import sys
from collections import deque
from contextlib import suppress
from functools import cached_property, partial
from operator import attrgetter
from typing import Any

from gmploop.integrations import pools
from gmploop.integrations.asyncpg import connections
from gmploop.integrations.pools import Function
from gmploop.isolation.domain.analysis import Analysis

ADAPTER = pools.Adapter()

_asyncpg = sys.modules["asyncpg"]
_Holder = _asyncpg.pool.PoolConnectionHolder
_StockQueue: Any = getattr(_asyncpg.pool, "_PoolConnectionHolderQueue", asyncio.LifoQueue)
_OF_A_HOLDER = {"pool_of": attrgetter("_pool._queue")}
_OF_A_POOL = {"pool_of": attrgetter("_queue")}


def share(analysis: Analysis, pool: Any) -> None:
    if analysis.guards.attribute(pool, "_initialized"):
        connections.prepare(analysis)
        pool._queue.__class__ = _Queue
        ADAPTER.share(analysis, pool._queue, "pool of asyncpg's", [pool.get_max_size()])
    else:  # Until home has opened it, it only raises.
        analysis.reads("an asyncpg pool")


def _transport(holder: Any) -> Any:
    return None if (connection := holder._con) is None else connection._transport


def _after_next_round(callback: Function, *args: object) -> None:
    call_soon = asyncio.get_running_loop().call_soon
    call_soon(call_soon, callback, *args)


class _Queue(_StockQueue):  # type: ignore[misc]
    """Gives each free holder straight to the first waiter, who may take a while to wake."""

    @cached_property
    def _waiting(self) -> deque[asyncio.Future[Any]]:
        return deque()

    async def get(self) -> Any:
        if self._queue:
            if not self.full():
                pools.prefer_near(self._queue, _transport)
            holder = self._get()
        else:
            self._waiting.append(waiter := asyncio.get_running_loop().create_future())
            try:
                holder = await waiter
            except BaseException:
                with suppress(ValueError):
                    self._waiting.remove(waiter)
                if not (waiter.cancel() or waiter.cancelled()):
                    super().put_nowait(waiter.result())
                raise
        if holder._con is not None:
            connections.take(holder._con)
        return holder

    def put_nowait(self, holder: Any) -> None:
        """Away from home this is put off, since the caller uses the holder for a moment longer."""
        if not pools.is_away():
            self._put_back(holder)
        elif holder.is_connected():
            asyncio.get_running_loop().call_soon(self._put_back, holder)
        else:
            _after_next_round(self._put_back, holder)

    def _put_back(self, holder: Any) -> None:
        if pools.is_shared(self) and holder._con is not None:
            connections.put_back(self, holder._con)
        super().put_nowait(holder)

    def _wakeup_next(self, earlier: deque[asyncio.Future[None]]) -> None:
        if not all(waiter.done() for waiter in earlier):  # They are in the stock `get`.
            super()._wakeup_next(earlier)
            return
        while self._queue and self._waiting:
            if not (waiter := self._waiting.popleft()).done():
                waiter.set_result(self._get())


ADAPTER.lock(_Queue, "get", in_order=True)
ADAPTER.lock(_Queue, "_put_back")
ADAPTER.await_calls(_asyncpg.Pool._acquire)
ADAPTER.lock(_Holder, "wait_until_released", **_OF_A_HOLDER)
ADAPTER.lock(_Holder, "_setup_inactive_callback", keeps_timers=True, **_OF_A_HOLDER)
ADAPTER.lock(_Holder, "close terminate", recalls=True, **_OF_A_HOLDER)


@ADAPTER.when_shared
def _begin(queue: _Queue) -> None:
    for holder in queue._queue:
        holder._inactive_callback = pools.keep(queue, holder._inactive_callback)
        if holder._con is not None:
            connections.put_back(queue, holder._con)


def _drop_caches(method: str, _: Function, pool: Any) -> None:
    """One connection that finds the schema changed has all the others forget what they know."""
    for holder in pool._holders:
        if (connection := holder._con) is not None:
            connections.for_borrower(connection, partial(_drop_cache, method, connection))


def _drop_cache(method: str, connection: Any) -> None:
    if not connection.is_closed():
        getattr(connection, method)()


for _cache in ("statement", "type"):
    _drop = partial(_drop_caches, f"_drop_local_{_cache}_cache")
    ADAPTER.around(_asyncpg.Pool, f"_drop_{_cache}_cache", **_OF_A_POOL)(_drop)


if hasattr(_asyncpg.Pool, "_schedule_min_size_maintenance"):

    @ADAPTER.around(_asyncpg.Pool, "_schedule_min_size_maintenance", **_OF_A_POOL)
    def _refill(schedule: Function, pool: object) -> None:
        """That starts a task of the pool's own, which looks for the holder in the queue."""
        if pools.is_away():
            _after_next_round(pools.at_home, schedule, pool)
        else:
            schedule(pool)

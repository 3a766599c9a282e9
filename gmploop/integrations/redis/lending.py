"""Lends the connections of redis-py's pools."""

import asyncio
import sys
from itertools import takewhile
from typing import Any

from gmploop.integrations import pools
from gmploop.integrations.pools import Function

ADAPTER = pools.Adapter()

_stock = sys.modules["redis.asyncio.connection"]
_Connection = _stock.AbstractConnection
_Pool, _BlockingPool = _stock.ConnectionPool, _stock.BlockingConnectionPool

# Each of these takes the pool's asyncio lock or its condition, in the versions that have it.
_LOCKED = """_notify_waiter update_active_connections_for_reconnect re_auth_callback
    update_maint_notifications_config update_connections_settings apply_moving_notification
    run_proactive_reconnect cleanup_moving_notification"""
for _class in (_BlockingPool, _Pool, _Pool.__base__):
    ADAPTER.lock(_class, " ".join(name for name in _LOCKED.split() if name in vars(_class)))
ADAPTER.lock(_Pool, "get_connection", in_order=True)
ADAPTER.lock(_BlockingPool, "get_connection", in_order=True)


def _transport(connection: Any) -> Any:
    return None if (writer := connection._writer) is None else writer.transport


@ADAPTER.when_shared
def _begin(pool: Any) -> None:
    for connection in pool._available_connections:
        pools.put_back(_transport(connection))


@ADAPTER.around(_Pool, "get_available_connection")
def _borrow(get: Function, pool: Any) -> Any:
    if pool._in_use_connections:
        pools.prefer_near(pool._available_connections, _transport)
    connection = get(pool)
    if (writer := connection._writer) is not None:
        pools.take(writer.transport)
        if writer.transport.is_closing() and not writer._protocol._closed.done():
            connection._reader = connection._writer = None  # Home is still closing it.
    return connection


@ADAPTER.around(_Pool, "release")
async def _release(release: Function, pool: Any, connection: Any) -> None:
    """No version waits between making a connection available and returning."""
    try:
        await release(pool, connection)
    finally:
        if connection not in pool._in_use_connections:
            pools.put_back(_transport(connection))


@ADAPTER.around(_BlockingPool, "release")
async def _release_and_notify(release: Function, pool: Any, connection: Any) -> None:
    pool._condition.gmploop_released_by = id(asyncio.current_task())
    await release(pool, connection)


@ADAPTER.around(_Pool, "can_get_connection")
def _may_borrow(has_one: Function, pool: Any) -> Any:
    """A waiter in another G takes a while to wake. Only a task that has just released a connection
    may push in meanwhile, as it does on asyncio."""
    condition = getattr(pool, "_condition", None)
    if condition is not None and condition._waiters:
        woken = takewhile(asyncio.Future.done, condition._waiters)
        promised = sum(not waiter.cancelled() for waiter in woken)
        if promised and len(pool._in_use_connections) + promised >= pool.max_connections:
            has_released = vars(condition).get("gmploop_released_by") == id(asyncio.current_task())
            return has_released and has_one(pool)
    return has_one(pool)


@ADAPTER.replace(_Connection, "disconnect")
async def _disconnect(disconnect: Function, connection: Any, *args: Any, **options: Any) -> None:
    """Closing a pool disconnects the lent connections too."""
    if not pools.is_free(_transport(connection)):
        pools.recall()
    await disconnect(connection, *args, **options)


# From redis-py 8.1, a server may announce that it is moving, which changes all of a pool's
# connections.

if _maintenance := sys.modules.get("redis.asyncio.maint_notifications"):

    def _recall_and_wake(waiter: asyncio.Future[None]) -> None:
        pools.recall()
        if not waiter.done():
            waiter.set_result(None)

    @ADAPTER.replace(
        _maintenance.AsyncMaintNotificationsPoolHandler, "remove_expired_notifications"
    )
    async def _come_home(first_action: Function, handler: object) -> None:
        waiter = asyncio.get_running_loop().create_future()
        pools.at_home(_recall_and_wake, waiter)
        await waiter
        await first_action(handler)

    @ADAPTER.replace(_Connection.__base__, "update_current_socket_timeout")
    def _reschedule(update: Function, connection: Any, *args: Any, **options: Any) -> None:
        if not pools.is_free(_transport(connection)):
            pools.recall()
        update(connection, *args, **options)

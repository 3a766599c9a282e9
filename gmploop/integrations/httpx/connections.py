"""Shares an `AsyncClient` between threads: httpcore's pool, the TLS context and the cookies.

httpcore offers an idle connection to every request that waits, and they race for it. Here only the
first is offered it, so that nothing but the pool itself needs the lock.
"""

from __future__ import annotations

import sys
from functools import partial
from http.cookiejar import CookieJar, DefaultCookiePolicy
from importlib import import_module
from operator import attrgetter
from typing import Any

from gmploop.integrations import cookies, pools
from gmploop.integrations.pools import Function

_httpx = sys.modules["httpx"]
_httpcore = import_module("httpcore")
_Pool = _httpcore.AsyncConnectionPool
_Request = _httpcore._async.connection_pool.AsyncPoolRequest
_QUESTIONS = "is_available", "is_idle", "has_expired"
"""While a connection is lent, `bool` stands in for each of these methods, and so gives False."""

POOLS = pools.Adapter()
POOLS.await_calls(_Pool.handle_async_request)


def _pool_of(request: object) -> object:
    return vars(request).get("pool")


def _transport_of(connection: Any) -> Any:
    if connection._connection is None:
        return None
    stream = connection._connection._network_stream._stream
    return getattr(stream, "transport_stream", stream)._transport


@POOLS.when_shared
def _begin(pool: Any) -> None:
    pool._optional_thread_lock = pools.lock_of(pool)
    for connection in pool._connections:
        _lend(connection)
    _take_stock(pool)


def _lend(connection: object) -> None:
    vars(connection).update(dict.fromkeys(_QUESTIONS, bool))


def _take_stock(pool: Any) -> list[Any]:
    """Find the connections whose requests have ended."""
    busy, freed = set(), []
    for request in pool._requests:
        request.pool = pool
        busy.add(request.connection)
    for connection in pool._connections:
        if connection.is_idle is bool and connection not in busy:
            for name in _QUESTIONS:
                delattr(connection, name)
            pools.put_back(_transport_of(connection))
            freed.append(connection)
    return freed


@POOLS.replace(_Pool, "handle_async_request")
async def _handle(handle: Function, pool: Any, request: Any) -> Any:
    if pools.is_shared(pool) and (turn := pools.turn_to_join()) is not None:
        await turn
    return await handle(pool, request)


@POOLS.around(_Pool, "_assign_requests_to_connections")
def _assign(assign: Function, pool: Any) -> Any:
    """A request may give up before it uses a new connection. httpcore would keep that for ever."""
    unused = [each for each in _take_stock(pool) if not (each.is_idle() or each.is_closed())]
    for connection in unused:
        pool._connections.remove(connection)
    return unused + assign(pool)


@POOLS.around(_Request, "assign_to_connection", pool_of=_pool_of)
def _offer(offer: Function, request: Any, connection: Any) -> None:
    _lend(connection)
    offer(request, connection)


@POOLS.around(_Request, "wait_for_connection", pool_of=_pool_of)
async def _wait(wait: Function, request: Any, **options: Any) -> Any:
    connection = await wait(request, **options)
    pools.take(_transport_of(connection))
    return connection


@POOLS.around(_Pool, "aclose")
async def _close(close: Function, pool: Any) -> None:
    if pool._requests:
        pools.recall()  # Not otherwise, since a task that comes home stays there.
    await close(pool)


# Each new connection sets its context's protocols, which frees what another may be copying.
CONTEXTS = pools.Adapter()
CONTEXTS.lock(
    _httpcore.AsyncHTTPConnection,
    "_connect",
    pool_of=lambda each: each._ssl_context if each._origin.scheme in (b"https", b"wss") else None,
)

JARS = pools.Adapter()
_OF_A_CLIENT = {"pool_of": attrgetter("cookies.jar")}


@JARS.around(_httpx.Cookies, "extract_cookies", pool_of=attrgetter("jar"))
def _store_cookies(store: Function, held: Any, response: Any) -> None:
    if "set-cookie" in response.headers:
        cookies.store(held.jar, partial(store, held, response))
    else:
        store(held, response)


@JARS.around(_httpx._client.BaseClient, "_merge_cookies", **_OF_A_CLIENT)
@JARS.around(_httpx._client.BaseClient, "_build_redirect_request", **_OF_A_CLIENT)
def _copy_cookies(copy: Function, client: Any, *args: Any) -> Any:
    cookies.store_again(client.cookies.jar)
    return copy(client, *args)


def obstacle(client: Any) -> str:
    """Say what keeps the users of a client at home, or nothing."""
    if client is None or client.is_closed:
        return "is closed"
    transport, jar = client._transport, client.cookies.jar
    if any(client.event_hooks.values()) or type(client.auth) not in (type(None), _httpx.BasicAuth):
        return "has event hooks, or an auth flow of its own"
    if type(transport) is not _httpx.AsyncHTTPTransport or any(client._mounts.values()):
        return "has a proxy, or a transport of its own"
    pool = transport._pool
    if type(pool) is not _Pool or pool._http2 or pool._proxy:
        return "has a proxy, or uses HTTP/2"
    if type(jar) is not CookieJar or type(vars(jar)["_policy"]) is not DefaultCookiePolicy:
        return "has a cookie jar of its own"
    backend = pool._network_backend
    parts = client, transport, pool, backend, jar
    if type(backend) is not _httpcore._backends.auto.AutoBackend or any(
        callable(each) for part in parts for each in vars(part).values()
    ):
        return "was given a function or a backend"
    return ""

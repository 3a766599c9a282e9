"""Shares a `ClientSession` between threads: its connector's pool and DNS cache, and its cookies."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from types import FunctionType
from typing import Any

import aiohttp
from aiohttp import BaseConnector, ClientSession, CookieJar, StreamReader, TCPConnector

from gmploop.integrations import cookies, pools

CONNECTORS = pools.Adapter()
CONNECTORS.lock(BaseConnector, "_cleanup")
CONNECTORS.lock(TCPConnector, "_resolve_host_with_throttle clear_dns_cache")

JARS = pools.Adapter()


@JARS.around(CookieJar, "update_cookies")
def _store(store: Callable[..., None], jar: CookieJar, *args: Any, **options: Any) -> None:
    cookies.store(jar, partial(store, jar, *args, **options))


if "update_cookies_from_headers" in vars(CookieJar):
    JARS.around(CookieJar, "update_cookies_from_headers")(_store)


@JARS.around(CookieJar, "filter_cookies")
def _choose(choose: Callable[..., Any], jar: CookieJar, *args: Any, **options: Any) -> Any:
    cookies.store_again(jar)
    return choose(jar, *args, **options)


@CONNECTORS.when_shared
def _begin(connector: Any) -> None:
    for idle in connector._conns.values():
        for protocol, _ in idle:
            _put_back(protocol)


@CONNECTORS.around(BaseConnector, "connect", in_order=True)
async def _connect(
    connect: Callable[..., Any], connector: Any, req: Any, *args: Any, **options: Any
) -> Any:
    if len(idle := connector._conns.get(req.connection_key, ())) > 1 and pools.is_away():
        pools.prefer_near(idle, lambda entry: entry[0].transport)
        idle.rotate()  # aiohttp takes the first.
    try:
        connection = await connect(connector, req, *args, **options)
    except BaseException:
        connector._release_waiter()  # It may have been woken just before it was cancelled.
        raise
    pools.take(connection.transport)
    return connection


@CONNECTORS.around(BaseConnector, "_release")
def _release(
    release: Callable[..., None],
    connector: Any,
    key: Any,
    protocol: Any,
    *,
    is_late: bool = False,
    **options: Any,
) -> None:
    body = protocol._payload
    is_parsing = type(body) is StreamReader and body._eof and bool(body._eof_callbacks)
    if not pools.is_free(protocol.transport, is_in_use=is_parsing):
        pools.when_free(protocol.transport, partial(connector._release, key, protocol, **options))
        return
    if not is_late and (connector._waiters or key.proxy):
        again = partial(connector._release, key, protocol, is_late=True, **options)
        if connector._waiters and pools.after_the_batch(connector, again):
            return
        if key.proxy and key.is_ssl and not connector._loop.is_closed():
            connector._loop.call_soon(again)  # asyncio's own TLS may be about to resume reading.
            return
    timer = connector._cleanup_handle
    release(connector, key, protocol, **options)
    if timer is None:
        connector._cleanup_handle = pools.keep(connector, connector._cleanup_handle)
    _put_back(protocol)


@CONNECTORS.around(BaseConnector, "_close")
@CONNECTORS.around(TCPConnector, "_close")
def _close(close: Callable[..., Any], connector: Any, **options: Any) -> Any:
    if connector._acquired or getattr(connector, "_resolve_host_tasks", None):
        pools.recall()  # Not otherwise, since a task that comes home stays there.
    return close(connector, **options)


class _NoProtocol:
    """A body that has all arrived would go on telling its connection to resume reading."""

    connected = _reading_paused = False

    def resume_reading(self, **_: object) -> None:
        pass


_NO_PROTOCOL: Any = _NoProtocol()


def _put_back(protocol: Any) -> None:
    if protocol.transport is not None:
        protocol._drop_timeout()
        if type(protocol._payload) is StreamReader:
            protocol._payload._protocol = _NO_PROTOCOL
        pools.put_back(protocol.transport)


_STOCK = {
    "_request_class": aiohttp.ClientRequest,
    "_response_class": aiohttp.ClientResponse,
    "_ws_response_class": aiohttp.ClientWebSocketResponse,
}
SERIALISERS = "_json_serialize", "_json_serialize_bytes"
"""The session's functions that may be anybody's, and that get a verdict."""


def obstacle(session: ClientSession | None) -> str:
    """Say what keeps the users of a session at home, or nothing."""
    if session is None or session.closed:
        return "is closed"
    names, connector = vars(session), session.connector
    if names["_trace_configs"] or names["_middlewares"]:
        return "has trace configs or middlewares"
    if type(connector) not in (TCPConnector, aiohttp.UnixConnector) or _has_hooks(connector):
        return "has a connector, a resolver or a socket factory of its own"
    if not vars(connector)["_cleanup_closed_disabled"]:
        return "has enable_cleanup_closed set"
    jar = session.cookie_jar
    if type(jar) not in (CookieJar, aiohttp.DummyCookieJar) or _functions_of(jar):
        return "has a cookie jar of its own"
    if type(names["_timeout"]) is not aiohttp.ClientTimeout or not all(
        type(names[name]) in (aiohttp.BasicAuth, type(None))
        for name in ("_default_auth", "_default_proxy_auth")
    ):
        return "has settings of classes of its own"
    for name, function in _functions_of(session).items():
        if not (name in SERIALISERS or function is _STOCK.get(name) or _is_aiohttps(function)):
            return f"was given a function or a class as {name.lstrip('_')}"
    return ""


def _has_hooks(connector: Any) -> bool:
    resolver = vars(connector).get("_resolver")
    return _functions_of(connector).keys() != {"_factory"} or (
        resolver is not None
        and (type(resolver) is not aiohttp.ThreadedResolver or bool(_functions_of(resolver)))
    )


def _functions_of(owner: object) -> dict[str, Any]:
    return {name: each for name, each in vars(owner).items() if callable(each)}


def _is_aiohttps(function: object) -> bool:
    return type(function) is FunctionType and function.__globals__ is vars(aiohttp.client)

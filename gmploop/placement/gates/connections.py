"""What the gates must know of a task's connections, for its step to look as it does on asyncio."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from types import FrameType
from typing import Any

from gmploop.compat import asyncio_internals as internals
from gmploop.compat import cancels
from gmploop.compat.runtime import variables_of

_SERVERS = ("aiohttp", "asyncio", "gmploop", "uvicorn", "websockets")
"""Packages with objects that name the transport of the connection that they serve."""

_LIMITS: dict[str, Callable[[Any], tuple[object, ...]]] = {
    "aiohttp": lambda session: (session.connector.limit, session.connector.limit_per_host),
    "asyncpg": lambda pool: (pool.get_max_size(),),
    "httpx": lambda client: (client._transport._pool._max_connections,),
    "redis": lambda client: (
        client.connection_pool.max_connections,
        getattr(client, "single_connection_client", False),
    ),
    "sqlalchemy": lambda user: _limits_of_engine(getattr(user, "bind", user).engine),
}
"""For a package's client, the limits on the number of its connections."""


def _package_of(value: object) -> str:
    """For a frame, that of its code."""
    module = value.f_globals.get("__name__") if type(value) is FrameType else type(value).__module__
    return str(module).partition(".")[0]


def hold_own(task: asyncio.Task[Any], frame: FrameType | None) -> Callable[[], object]:
    """If the running task serves a connection, hold back its end. Return what lets that come.

    On asyncio nothing is read in mid-step, so the peer's end cannot overtake a reply, or data that
    has already come. Data is not held back, since a timer may be waiting for it.
    """
    first = getattr(asyncio.Task.get_coro(task), "cr_frame", None)
    while frame is not None:
        if _package_of(frame) in _SERVERS or (frame is first and cancels.serves_a_stream(task)):
            for value in variables_of(frame).values():
                transport = _package_of(value) in _SERVERS and getattr(value, "transport", None)
                if hold := getattr(internals.layers_of(transport)[-1], "hold_back", None):
                    return hold()  # type: ignore[no-any-return]
        frame = None if frame is first else frame.f_back
    return bool


def has_only_one(client: object, package: str) -> bool:
    """Say whether this is a client of that package's, with only one connection."""
    try:
        return package in _LIMITS and 1 in _LIMITS[package](client)
    except AttributeError:  # It is no client.
        return False


def _limits_of_engine(engine: Any) -> tuple[int]:
    return (engine.pool.size() if engine.pool._max_overflow == 0 else 0,)

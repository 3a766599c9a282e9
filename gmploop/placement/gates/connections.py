"""What the gates must know of a loop's connections, for a step to look as it does on asyncio."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from types import FrameType
from typing import Any

from gmploop.compat import asyncio_internals as internals
from gmploop.compat import cancels
from gmploop.compat.runtime import variables_of

Release = Callable[[], object]

_SERVERS = ("aiohttp", "asyncio", "gmploop", "uvicorn", "websockets")
"""Packages with objects that name the transport of the connection that they serve."""

_CLOSE_LAST = ("asyncpg",)
"""Packages whose pools wait for their borrowers as they close, and then for their connections."""

_LIMITS: dict[str, Callable[[Any], tuple[object, ...]]] = {
    "aiohttp": lambda session: (session.connector.limit, session.connector.limit_per_host),
    "asyncpg": lambda pool: (pool.get_max_size(),),
    "httpx": lambda client: (client._transport._pool._max_connections,),
    "redis": lambda user: (
        getattr(user, "connection_pool", user).max_connections,
        getattr(user, "single_connection_client", False),
    ),
    "sqlalchemy": lambda pool: (pool._max_overflow == 0 and pool.size(),),
}
"""For a package's client, the limits on the number of its connections."""


class Connections:
    """One for each loop. It belongs to home."""

    def __init__(self) -> None:
        self.in_line: set[str] = set()
        """Packages of which the program has a client with only one connection.

        That puts its users in order, so their replies may not seem to come later.
        """
        # For each task that is suspended in mid-step, what lets go of the ends that wait for it.
        self._held: dict[object, list[Release]] = {}

    def note_new(self, transport: Any, frame: FrameType | None) -> None:
        """For a connection that the program has made. Its client is among the callers."""
        while frame is not None:
            if (package := _package_of(frame)) in _LIMITS:
                self.note_call(frame)
            if frame.f_code.co_name == "greenlet_spawn":  # SQLAlchemy's pool is in that greenlet.
                greenlet = variables_of(frame).get("context")
                self.note_new(transport, getattr(greenlet, "gr_frame", None))
            if package in _CLOSE_LAST:
                transport.before_end = self._hold_for_all
            frame = frame.f_back

    def note_call(self, frame: FrameType) -> None:
        """Look whether a frame of such a package is a method of a client with one connection."""
        with suppress(AttributeError):  # It is no client.
            if 1 in _LIMITS[package := _package_of(frame)](variables_of(frame).get("self")):
                self.in_line.add(package)

    def hold(self, task: asyncio.Task[Any], frame: FrameType | None) -> None:
        """The running task is about to be suspended in mid-step.

        On asyncio nothing is read then, so the end of a connection that it serves cannot overtake
        a reply. Data is not held back, since a timer may be waiting for it.
        """
        held = self._held[task] = []
        if (server := _server_of(task, frame)) is not None:
            transport = internals.layers_of(server.transport)[-1]
            held.append(transport.hold_back())
            if "websocket" in type(protocol := server.transport.get_protocol()).__module__:
                held.append(_hold_goodbye(protocol, transport))

    def release(self, task: asyncio.Task[Any]) -> None:
        for release in self._held.pop(task, ()):
            release()

    def _hold_for_all(self, transport: Any) -> None:
        """A task that has returned its connection must end its step before the pool is closed.

        An end that the server has caused is told at once, or the pool would lend the connection.
        """
        if getattr(internals.protocol_above(transport), "is_closed", bool)():
            for held in self._held.values():
                held.append(transport.hold_back())


def _package_of(value: object) -> str:
    """For a frame, that of its code."""
    module = value.f_globals.get("__name__") if type(value) is FrameType else type(value).__module__
    return str(module).partition(".")[0]


def _server_of(task: asyncio.Task[Any], frame: FrameType | None) -> Any:
    """Find an object with the transport that the running task serves, or None."""
    first = getattr(asyncio.Task.get_coro(task), "cr_frame", None)
    while frame is not None:
        if _package_of(frame) in _SERVERS or (frame is first and cancels.serves_a_stream(task)):
            for value in variables_of(frame).values():
                transport = _package_of(value) in _SERVERS and getattr(value, "transport", None)
                if hasattr(internals.layers_of(transport)[-1], "hold_back"):
                    return value
        frame = None if frame is first else frame.f_back
    return None


def _hold_goodbye(protocol: Any, transport: Any) -> Release:
    """A websocket's end comes as data. Other data must pass, since a timer may wait for a pong."""
    receive, is_holding = protocol.data_received, False

    def look(data: bytes) -> None:
        nonlocal is_holding
        if is_holding := is_holding or _ends_with_close_frame(data):
            transport.receive_later(receive, data)
        else:
            receive(data)

    protocol.data_received = look
    return partial(vars(protocol).pop, "data_received", None)


def _ends_with_close_frame(data: bytes) -> bool:
    """A client's is 0x88, then 0x80 plus a size under 126, four bytes of mask, and the payload."""
    tail = data[-131:]
    return any(
        tail[at + 1] == 0x80 + len(tail) - at - 6 for at in range(len(tail) - 5) if tail[at] == 0x88
    )

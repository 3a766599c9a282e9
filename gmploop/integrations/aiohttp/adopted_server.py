"""Lets a `web.Server` count its requests and shut down with connections on other threads."""

from __future__ import annotations

import asyncio
import contextlib
import threading
import weakref
from typing import Any, TypeGuard

from aiohttp import web

from gmploop.integrations.aiohttp import connection
from gmploop.io.services import Service
from gmploop.io.task_loop import TaskLoop

_GRACE = 0.1  # Seconds for a connection on a P to end, once aiohttp has cancelled its handler.


class Manager:
    """One connection's view of its server, with a count of requests of its own."""

    __slots__ = ("request_factory", "request_handler", "requests_count", "server")

    def __init__(self, server: Any) -> None:
        self.server = server
        self.request_handler = server.request_handler
        self.request_factory = server.request_factory
        self.requests_count = 0  # The connection's G writes it, and any thread reads it.

    def __getattr__(self, name: str) -> Any:
        return getattr(self.server, name)

    def connection_made(self, handler: Any, transport: object) -> None:
        server = self.server
        server.managers.add(self)
        server.connection_made(handler, transport)
        if server.stopping and handler._gmp_listener.closed:  # Shutting down may have missed it.
            handler.force_close()

    def connection_lost(self, handler: object, error: BaseException | None = None) -> None:
        self.server.retire(self)
        with contextlib.suppress(KeyError):  # Home has just ended its shutdown.
            self.server.connection_lost(handler, error)


class Server(web.Server):
    """What a server becomes once adopted. Each connection shuts down where it is."""

    managers: set[Manager]  # Guarded by its atomic operations; removals also by _counting.
    services: weakref.WeakSet[Service]  # Home's.
    stopping: bool  # Set by home.
    _counting: threading.Lock
    _counted: int  # Guarded by _counting.
    _gmploop: TaskLoop

    @classmethod
    def take_over(cls, server: Any, loop: TaskLoop) -> None:
        counted = vars(server).pop("requests_count")
        vars(server).update(
            managers=set(),
            services=weakref.WeakSet(),
            stopping=False,
            _counting=threading.Lock(),
            _counted=counted,
            _gmploop=loop,
        )
        server.__class__ = cls

    @property
    def requests_count(self) -> int:
        with self._counting:
            return self._counted + sum(each.requests_count for each in self.managers.copy())

    @requests_count.setter
    def requests_count(self, count: int) -> None:
        with self._counting:
            self._counted = count - sum(each.requests_count for each in self.managers.copy())

    def retire(self, manager: Manager) -> None:
        with self._counting:
            self.managers.discard(manager)
            self._counted += manager.requests_count

    @property
    def connections(self) -> list[web.RequestHandler]:
        handlers, scheduler = list(self._connections.copy()), self._gmploop.scheduler
        if scheduler.ps and scheduler.is_home_thread():  # The caller may do anything to them.
            scheduler.recall(lambda g: g.origin is not None and g.origin.service.factory is self)
        return handlers

    def pre_shutdown(self) -> None:
        self._stop()
        for handler in self._connections.copy():
            if _is_away(handler):
                handler.call_in_place(handler.close)
            else:
                handler.close()

    async def shutdown(self, timeout: float | None = None) -> None:
        self._stop()
        await asyncio.gather(
            *(
                self._shut_down_away(handler, timeout)
                if _is_away(handler)
                else handler.shutdown(timeout)
                for handler in self._connections.copy()
            )
        )
        self._connections.clear()

    def _shut_down_away(self, handler: Any, timeout: float | None) -> asyncio.Future[None]:
        """aiohttp waits twice for a handler. One that is still blocked then is abandoned."""
        loop = self._gmploop
        ended = loop.create_future()

        def end() -> None:
            if not ended.done():
                ended.set_result(None)

        def begin() -> None:
            task = loop.create_staying_task(handler.shutdown(timeout))
            task.add_done_callback(lambda _: loop.scheduler.home.call(end))

        handler.call_in_place(begin)
        if timeout is not None and timeout > 0:
            limit = loop.call_later(2 * timeout + _GRACE, end)
            ended.add_done_callback(lambda _: limit.cancel())
        return ended

    def _stop(self) -> None:
        self.stopping = True
        for service in self.services:
            service.permit = None


def _is_away(handler: Any) -> TypeGuard[connection.RequestHandler]:
    return isinstance(handler, connection.RequestHandler) and not handler.is_here()

"""The service for one `web.Server`, which is what `web.run_app` and the runners make."""

from __future__ import annotations

import asyncio
import contextlib
import datetime
import threading
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, TypeGuard

import aiohttp
from aiohttp import web, web_log, web_protocol, web_server

from gmploop import integrations
from gmploop.compat import asyncio_internals as internals
from gmploop.compat import refcounts, runtime
from gmploop.integrations.aiohttp import connection, prompt, replies, routes
from gmploop.integrations.aiohttp.originals import is_aiohttps_own
from gmploop.integrations.aiohttp.router import Router
from gmploop.integrations.aiohttp.routes import Apps, HomeRoute, Route
from gmploop.io.services import Entry, HomeService, Service
from gmploop.isolation import catalogue

if TYPE_CHECKING:
    from gmploop.io.listeners import Listener
    from gmploop.loop import Loop

_GRACE = 0.1  # Seconds for a connection on a P to end, once aiohttp has cancelled its handler.


def adopt(loop: Loop, server: Any) -> Service:
    """Return the service for a `web.Server`. It stays home unless it works as aiohttp's own."""
    stock = web_protocol.RequestHandler
    hooks = [server.request_factory]
    app = getattr(server.request_handler, "__self__", None)
    if isinstance(app, web.Application):
        hooks.append(server.request_handler)
    else:
        app = None
    if (
        type(server) not in (web.Server, Server)
        or vars(web_server)["RequestHandler"] is not stock
        or not issubclass(connection.RequestHandler, stock)
        or not all(map(is_aiohttps_own, hooks))
    ):
        return HomeService(loop, server, "parts of it are not aiohttp's own", "use a middleware")
    if app is not None and not routes.routes_as_stock(app):
        why = "the app has a custom router or resource, or an old-style middleware"
        fix = "use aiohttp's own router, and mark middlewares with @web.middleware"
        return HomeService(loop, server, why, fix)
    return WebService(loop, server, app)


class WebService(Service):
    def __init__(self, loop: Loop, server: Any, app: Any) -> None:
        super().__init__(loop, server)
        self.server = server
        if type(server) is not Server:
            Server.take_over(server, loop)
        options = server._kwargs
        self._surroundings = {
            "access_log_class": options.get("access_log_class", web_log.AccessLogger),
            "loggers": (
                options.get("logger", aiohttp.log.server_logger),
                options.get("access_log", aiohttp.log.access_logger),
            ),
        }
        self.judged: list[Route] = []  # Those that have asked for a verdict. Home's.
        self._free: set[Route] = set()  # Those with a handler and a permit. Home's.
        # What every connection runs, whatever its requests: parsing, errors and logging.
        self.base = self._route("I/O", None, ())
        unknown = HomeRoute(self, "(replaced handler)", None, ())
        # Never changed after this. The keys are aiohttp's routes, and the apps around a 404.
        self.routes: dict[object, Route] = {}
        if app is None:
            self.routes[None] = self._route("(any request)", server.request_handler, ())
        for route, apps in routes.walk(app) if app is not None else ():
            self.routes[route or apps] = self._route(
                routes.name_of(route),
                route and route.handler,
                apps,
                expect_handler=route and route._expect_handler,
            )
        self.router = Router(app, self.routes, self.base, unknown)
        maker = getattr(server.request_factory, "__self__", None)  # The handler may be wrapped.
        self.replies_briefly = replies.suit(maker if isinstance(maker, web.Application) else app)
        refcounts.defer(self)

    def _route(self, name: str, handler: object, apps: Apps, **more: object) -> Route:
        return Route(self, name, handler, apps, **self._surroundings, **more)

    def prepare(self) -> None:
        catalogue.refresh()
        integrations.prepare_libraries()
        # A verdict relies on None staying None. This zone has expired already, so it is never used.
        if getattr(web_log.AccessLogger, "_cached_tz", ...) is None:
            web_log.AccessLogger._cached_tz = datetime.UTC
            web_log.AccessLogger._cached_tz_expires = 0.0

    def make_protocol(self, listener: Listener) -> Any:
        in_parallel = runtime.runs_in_parallel() and prompt.suits()
        protocol = prompt.RequestHandler if in_parallel else connection.RequestHandler
        options = self.server._kwargs
        try:
            return protocol(Manager(self.server), self, listener, loop=self.loop, **options)
        except TypeError:  # The server has its own way with options that it does not know.
            self.permit = None
            return self.server()

    def review(self) -> None:
        """No connection waits for this: one that starts at home can leave with its request."""
        if self._starts_free():
            self.base.review()

    def note_verdict(self, route: Route) -> None:
        (self._free.add if route.permit and route.handler else self._free.discard)(route)
        self._grant(self.base.permit if self._free and self._starts_free() else None)

    def _starts_free(self) -> bool:
        """With the GIL, a connection starts at home and leaves for the routes that gain by it."""
        gains = self.loop.decision.python_gains()
        return gains and internals.CURRENT_TASK_PER_THREAD and not self.server.stopping

    def entries(self) -> Iterable[Entry]:
        for route in self.routes.values():
            route.judge_now()
        return list(filter(None, (route.entry() for route in self.routes.values())))

    def judged_entries(self) -> Iterable[Entry]:
        return list(filter(None, (each.entry() for each in self.judged if each is not self.base)))


class Manager:
    """One connection's view of its server, with a count of requests of its own."""

    __slots__ = ("request_factory", "request_handler", "requests_count", "server")

    def __init__(self, server: Any) -> None:
        self.server = server
        self.request_handler = server.request_handler
        self.request_factory = server.request_factory
        self.requests_count = 0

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
    stopping: bool  # Set by home.
    _counting: threading.Lock
    _counted: int  # Guarded by _counting.
    _gmploop: Loop

    @classmethod
    def take_over(cls, server: Any, loop: Loop) -> None:
        counted = vars(server).pop("requests_count")
        vars(server).update(
            managers=set(),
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
        """aiohttp waits twice for a handler. One that is still blocked then is left behind."""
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
        for service in self._gmploop.services:
            if service.factory is self:
                service.permit = None


def _is_away(handler: Any) -> TypeGuard[connection.RequestHandler]:
    return isinstance(handler, connection.RequestHandler) and not handler.is_here()

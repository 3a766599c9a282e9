"""The service for one `web.Server`, which is what `web.run_app` and the runners make."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import aiohttp
from aiohttp import web, web_log, web_protocol, web_server

from gmploop import asyncio_internals as internals
from gmploop import interpreter, refcounts
from gmploop.adapters.aiohttp import connection, prompt, replies, routes
from gmploop.adapters.aiohttp.router import Router
from gmploop.adapters.aiohttp.routes import Apps, HomeRoute, Route
from gmploop.services import Entry, Service

if TYPE_CHECKING:
    from gmploop.loop import Loop
    from gmploop.serving import Listener

# Before 3.13 all threads would share one buffer for headers. Version 4 has not been read.
_VERSIONS = (3, 13), (4, 0)
_ROUTES_AT_A_TIME = 24  # A verdict takes a millisecond or two, and no client should wait for all.


def adopt(loop: Loop, factory: Any) -> WebService | None:
    """Return a service for a factory, if it is a `web.Server` that works as aiohttp's own does."""
    if (
        type(factory) not in (web.Server, Server)
        or not _VERSIONS[0] <= routes.version() < _VERSIONS[1]
    ):
        return None
    stock = web_protocol.RequestHandler
    ours = connection.RequestHandler
    if vars(web_server)["RequestHandler"] is not stock or not issubclass(ours, stock):
        return None
    hooks = [factory.request_factory, web.Server.__call__, stock._handle_request]
    app = getattr(factory.request_handler, "__self__", None)
    if isinstance(app, web.Application):
        hooks.append(factory.request_handler)
        if not routes.routes_as_stock(app):
            return None
    else:
        app = None
    return WebService(loop, factory, app) if all(map(routes.is_aiohttps_own, hooks)) else None


class WebService(Service):
    def __init__(self, loop: Loop, server: Any, app: Any) -> None:
        super().__init__(loop, server)
        self.app = app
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
        # What every connection runs, whatever its requests: parsing, errors and logging.
        self.base = self._route("I/O", None, ())
        unknown = HomeRoute(loop.scheduler, self.context, "(replaced handler)", None, ())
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
        in_parallel = interpreter.runs_in_parallel() and prompt.suits()
        self._protocol = prompt.RequestHandler if in_parallel else connection.RequestHandler
        refcounts.defer(self)
        self._unjudged = deque(self.routes.values())  # Home's.

    def _route(self, name: str, handler: object, apps: Apps, **more: object) -> Route:
        scheduler = self.loop.scheduler
        return Route(scheduler, self.context, name, handler, apps, **self._surroundings, **more)

    def make_protocol(self, listener: Listener) -> Any:
        options = self.server._kwargs
        try:
            return self._protocol(Manager(self.server), self, listener, loop=self.loop, **options)
        except TypeError:  # The server has its own way with options that it does not know.
            self.permit = None
            return self.server()

    def review(self) -> None:
        for _ in range(min(len(self._unjudged), _ROUTES_AT_A_TIME)):
            self._unjudged.popleft().review()
        if self._unjudged:
            return  # Meanwhile connections start at home, where a request has its route judged.
        self.base.review()
        # With the GIL, a connection starts at home and leaves for the routes that gain by it.
        starts_free = interpreter.runs_in_parallel() or not self.loop.scheduler.cost_rule
        if starts_free and internals.CURRENT_TASK_PER_THREAD and not self.server.stopping:
            self.permit = self.base.permit if self._has_free_routes() else None
        else:
            self.permit = None

    def _has_free_routes(self) -> bool:
        return any(route.permit and route.handler for route in self.routes.values())

    def entries(self) -> Iterable[Entry]:
        return [route.entry() for route in self.routes.values()]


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

    def connection_made(self, handler: object, transport: object) -> None:
        self.server.managers.add(self)
        self.server.connection_made(handler, transport)

    def connection_lost(self, handler: object, error: BaseException | None = None) -> None:
        self.server.retire(self)
        self.server.connection_lost(handler, error)


class Server(web.Server):
    """What a server becomes once adopted. Before it touches its connections, it recalls them."""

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
        handlers = list(self._connections.copy())
        self._recall()
        return handlers

    def pre_shutdown(self) -> None:
        self._stop()
        super().pre_shutdown()

    async def shutdown(self, timeout: float | None = None) -> None:
        self._stop()
        await super().shutdown(timeout)

    def _stop(self) -> None:
        self.stopping = True
        for service in self._gmploop.services:
            if service.factory is self:
                service.permit = None
        for listener in self._gmploop.listeners.values():
            if listener.service.factory is self:
                listener.recall()
        self._recall()

    def _recall(self) -> None:
        scheduler = self._gmploop.scheduler
        if scheduler.ps and scheduler.is_home_thread():
            scheduler.recall(lambda g: g.origin is not None and g.origin.service.factory is self)

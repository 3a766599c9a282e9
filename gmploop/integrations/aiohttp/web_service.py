"""The service for one `web.Server`, which is what `web.run_app` and the runners make."""

from __future__ import annotations

import datetime
from collections.abc import Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING, Any

import aiohttp
from aiohttp import web, web_log, web_protocol, web_server

from gmploop.compat import asyncio_internals as internals
from gmploop.compat import refcounts, runtime
from gmploop.integrations.aiohttp import connection, prepare_for_threads, prompt, replies
from gmploop.integrations.aiohttp.adopted_server import Manager, Server
from gmploop.integrations.aiohttp.apps import Apps, has_stock_routing, name_of, walk
from gmploop.integrations.aiohttp.dispatch import Dispatcher
from gmploop.integrations.aiohttp.holders import Baseline
from gmploop.integrations.aiohttp.originals import is_aiohttps_own
from gmploop.integrations.aiohttp.routes import HomeRoute, Route
from gmploop.io.services import Entry, HomeService, Service
from gmploop.isolation import catalogue

if TYPE_CHECKING:
    from gmploop.io.listeners import Listener
    from gmploop.io.task_loop import TaskLoop


def adopt(loop: TaskLoop, server: Any) -> Service:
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
    if app is not None and not has_stock_routing(app):
        why = "the app has a custom router or resource, or an old-style middleware"
        fix = "use aiohttp's own router, and mark middlewares with @web.middleware"
        return HomeService(loop, server, why, fix)
    return WebService(loop, server, app)


class WebService(Service):
    def __init__(self, loop: TaskLoop, server: Any, app: Any) -> None:
        super().__init__(loop, server)
        self.server, self.decision = server, loop.decision
        if type(server) is not Server:
            Server.take_over(server, loop)
        server.services.add(self)
        options = server._kwargs
        self._logging = {
            "access_log_class": options.get("access_log_class", web_log.AccessLogger),
            "loggers": (
                options.get("logger", aiohttp.log.server_logger),
                options.get("access_log", aiohttp.log.access_logger),
            ),
        }
        self.judged: list[Route] = []  # Those that have asked for a verdict. Home's.
        self._permitted: set[Route] = set()  # Those with a handler and a permit. Home's.
        # What every connection runs, whatever its requests: parsing, errors and logging.
        self.base = self._route("I/O", None, ())
        unknown = HomeRoute(self, "(replaced handler)", None, ())
        # Never changed after this. The keys are aiohttp's routes, and the apps around a 404.
        self.routes: dict[object, Route] = {}
        if app is None:
            self.routes[None] = self._route("(any request)", server.request_handler, ())
        for route, apps in walk(app) if app is not None else ():
            self.routes[route or apps] = self._route(
                name_of(route),
                route and route.handler,
                apps,
                expect_handler=route and route._expect_handler,
            )
        self.dispatcher = Dispatcher(app, self.routes, self.base, unknown)
        maker = getattr(server.request_factory, "__self__", None)  # The handler may be wrapped.
        self.replies_briefly = replies.suits(maker if isinstance(maker, web.Application) else app)
        refcounts.defer(self, self.decision, self.decision.trial)

    def _route(self, name: str, handler: object, apps: Apps, **more: object) -> Route:
        return Route(self, name, handler, apps, **self._logging, **more)

    def prepare(self) -> None:
        catalogue.refresh()
        prepare_for_threads()
        self.decision.judges.warm_up()
        # A verdict would go stale when aiohttp first replaces this None. So put in a time zone that
        # has expired already, which aiohttp never uses.
        if getattr(web_log.AccessLogger, "_cached_tz", ...) is None:
            web_log.AccessLogger._cached_tz = datetime.UTC
            web_log.AccessLogger._cached_tz_expires = 0.0

    def protocol_maker(self) -> Callable[[Listener], Any]:
        return partial(self._make_protocol, Baseline())  # TLS, for one, changes the counts.

    def _make_protocol(self, baseline: Baseline, listener: Listener) -> Any:
        in_parallel = runtime.runs_in_parallel() and prompt.suits()
        protocol = prompt.RequestHandler if in_parallel else connection.RequestHandler
        options = self.server._kwargs
        try:
            return protocol(
                Manager(self.server), self, listener, baseline, loop=self.loop, **options
            )
        except TypeError:  # An unknown option. aiohttp's server knows how to fall back.
            self.permit = None
            return self.server()

    def review(self) -> None:
        """No connection waits for this: one that starts at home can leave with its request."""
        if self._connections_start_on_ps():
            self.base.review()

    def note_verdict(self, route: Route) -> None:
        (self._permitted.add if route.permit and route.handler else self._permitted.discard)(route)
        self._grant(
            self.base.permit if self._permitted and self._connections_start_on_ps() else None
        )

    def _connections_start_on_ps(self) -> bool:
        """With the GIL, a connection starts at home and leaves for the routes that gain by it."""
        gains = self.decision.python_gains()
        return gains and internals.CURRENT_TASK_PER_THREAD and not self.server.stopping

    def entries(self) -> Iterable[Entry]:
        for route in self.routes.values():
            route.judge_now()
        return list(filter(None, (route.entry() for route in self.routes.values())))

    def judged_entries(self) -> Iterable[Entry]:
        return list(filter(None, (each.entry() for each in self.judged if each is not self.base)))

"""Finds a request's route before aiohttp would, since the route says where the request may run."""

from __future__ import annotations

from typing import Any

from aiohttp.hdrs import EXPECT
from aiohttp.web_urldispatcher import PlainResource, UrlMappingMatchInfo

from gmploop.compat import refcounts
from gmploop.integrations.aiohttp.routes import Handler, Route

_MOST_FIXED = 4096


class Dispatcher:
    def __init__(self, app: Any, routes: dict[object, Route], base: Route, unknown: Route) -> None:
        self._app = app
        self._resolve = None if app is None else app._router.resolve
        self._routes = routes
        self._base = base
        self._unknown = unknown
        # By path and method: what aiohttp has found among its routes without variables.
        # Guarded by dict's atomic operations.
        self._fixed: dict[tuple[str, str], tuple[Any, Route]] = {}
        refcounts.defer(self, routes, self._fixed)

    def resolve(self, request: Any, handler: Handler) -> tuple[Route, Handler]:
        """Do what `Application._handle` does before the middlewares, and return what comes next.

        In rare cases what comes next is `handler`, aiohttp's own, which resolves the request again.
        """
        app = self._app
        if app is None:
            route = self._routes[None]
            return route, route.chain
        if app._router.resolve != self._resolve:  # It has been patched since.
            return self._unknown, handler
        known = self._fixed.get((request._rel_url.path_safe, request._method))
        if not known or EXPECT in request._headers or known[1].handler is not known[0]._handler:
            return self._ask_aiohttp(request, handler)
        request._match_info = match = dict.__new__(UrlMappingMatchInfo)
        match._route, route = known
        match._apps, match._current_app, match._frozen = [app], app, True
        return route, route.chain

    def _ask_aiohttp(self, request: Any, handler: Handler) -> tuple[Route, Handler]:
        app = self._app
        try:
            app._router.resolve(request).send(None)
        except StopIteration as found:
            match = found.value
        except Exception:  # `handler` raises it again, where aiohttp expects it.
            return self._base, handler
        match.add_app(app)
        route = self._routes.get(match._route)
        if route is None:
            return self._routes[match.apps], handler
        if route.handler is not match._route._handler:
            return self._unknown, handler
        if EXPECT in request._headers:
            return route, handler
        if (
            type(match._route._resource) is PlainResource
            and len(match._apps) == 1
            and not app._router._matched_sub_app_resources  # Those look at the host.
            and len(self._fixed) < _MOST_FIXED
        ):
            self._fixed[request._rel_url.path_safe, request._method] = match._route, route
        match._frozen = True
        request._match_info = match
        return route, route.chain

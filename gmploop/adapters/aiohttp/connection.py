"""Takes a connection to wherever its next request may run."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable, Coroutine
from contextvars import Context
from functools import partial
from time import monotonic, sleep
from typing import TYPE_CHECKING, Any

from aiohttp import hdrs, web_protocol
from aiohttp.streams import EMPTY_PAYLOAD
from aiohttp.web_urldispatcher import PlainResource, UrlMappingMatchInfo

from gmploop import adapters, interpreter, permits
from gmploop import asyncio_internals as internals
from gmploop.adapters.aiohttp import replies
from gmploop.adapters.aiohttp.routes import Handler, Route
from gmploop.scheduler.g import G
from gmploop.scheduler.handles import AnyHandle, make_handle
from gmploop.scheduler.permits import Permit
from gmploop.tasks.hops import Hop, metered

if TYPE_CHECKING:
    from gmploop.adapters.aiohttp.server import WebService
    from gmploop.serving import Listener

Handling = Coroutine[Any, Any, Any]

_WORTH_A_MOVE = 0.00015  # Seconds of work in a request.
_FREE_MOVES = 32  # A connection may leave home so often before it has to show that this pays.
_STREAK = 16  # So many isolated requests in a row show it too.
_METER_EVERY = 32
_PATIENCE, _FREEING_TIME = 3, 0.002  # How often, and how long, to wait for garbage to be freed.

_MOST_FIXED = 4096

_EXPECT = hdrs.EXPECT
_Match: Any = UrlMappingMatchInfo
_new_match = dict.__new__
_handle: Callable[..., Handling] = web_protocol.RequestHandler._handle_request


class RequestHandler(web_protocol.RequestHandler):
    __slots__ = (
        "_gmp_here",
        "_gmp_listener",
        "_gmp_moves",
        "_gmp_patience",
        "_gmp_permit",
        "_gmp_service",
        "_gmp_streak",
    )  # fmt: skip

    def __init__(
        self, manager: Any, service: WebService, listener: Listener, **options: Any
    ) -> None:
        super().__init__(manager, **options)
        self._gmp_service = service
        self._gmp_listener = listener
        self._gmp_here = service.loop.scheduler.here
        self._gmp_permit: Permit | None = None  # Of the route whose terms its G has taken on.
        self._gmp_patience = 0
        self._gmp_moves = self._gmp_streak = 0

    def _handle_request(self, request: Any, start_time: float | None, handler: Handler) -> Handling:
        """Return the coroutine for a request. aiohttp makes a Task of it at once."""
        service = self._gmp_service
        route, chain = service.base, handler
        if handler is self._request_handler:  # Or the request could not be parsed.
            route, chain = self._resolve(request, handler)
        g = self._gmp_here.g
        if self._request_count == 1 and self._gmp_listener.holders is None:
            self._has_no_other_holders(request)  # No handler has seen it, so it sets the measure.
        if g.permit is None:
            if self._may_leave(route) and self._has_no_other_holders(request):
                return self._after(Hop(self._undock, route), request, start_time, chain)
            return self._handle_at_home(route, request, start_time, chain)
        if route.permit is self._gmp_permit is not None:
            return _handle(self, request, start_time, chain)
        return self._handle_on_other_terms(g, route, request, start_time, chain)

    def _resolve(self, request: Any, handler: Handler) -> tuple[Route, Handler]:
        """Do what `Application._handle` does before the middlewares, except in its rare cases."""
        service = self._gmp_service
        app = service.app
        if app is None:
            route = service.routes[None]
            return route, route.chain
        key = request._rel_url.path_safe, request._method
        known = service.fixed.get(key)
        if known and _EXPECT not in request._headers and known[1].handler is known[0]._handler:
            request._match_info = match = _new_match(_Match)
            match._route, route = known
            match._apps, match._current_app, match._frozen = [app], app, True
            return route, route.chain
        try:
            app._router.resolve(request).send(None)
        except StopIteration as found:
            match = found.value
        except Exception:  # It comes again, where aiohttp expects it.
            return service.base, handler
        match.add_app(app)
        route = service.routes.get(match._route)  # type: ignore[assignment]
        if route is None:
            return service.routes[match.apps], handler
        if route.handler is not match._route._handler:
            return service.unknown, handler
        if _EXPECT in request._message.headers:
            return route, handler
        if (
            type(match._route._resource) is PlainResource
            and len(match._apps) == 1
            and not app._router._matched_sub_app_resources  # Those look at the host.
            and len(service.fixed) < _MOST_FIXED
        ):
            service.fixed[key] = match._route, route
        match._frozen = True
        request._match_info = match
        return route, route.chain

    async def _after(self, hop: Hop, request: Any, start_time: float | None, chain: Handler) -> Any:
        await hop
        return await _handle(self, request, start_time, chain)

    async def finish_response(self, request: Any, response: Any, start_time: float | None) -> Any:
        brief = self._gmp_service.replies_briefly and not self._upgraded
        if not (brief and replies.is_plain(request, response)):
            return await super().finish_response(request, response, start_time)
        request._finish()
        try:
            replies.start(request, response)
            if self._paused:
                await request._payload_writer.drain()
        except ConnectionError:
            self.log_access(request, response, start_time)
            return response, True
        replies.end(response)
        self.log_access(request, response, start_time)
        return response, False

    # Away from home.

    def _handle_on_other_terms(
        self, g: G, route: Route, request: Any, start_time: float | None, chain: Handler
    ) -> Handling:
        scheduler, m = g.scheduler, self._gmp_here.m
        assert m is not None
        assert g.permit is not None
        if (own := route.permit) is not None:
            permit = permits.joined(own, g.permit, scheduler.turns) if g.permit.lasting else own
            if m.admit(g, permit) or not m.must_go_home():
                g.permit, self._gmp_permit = permit, own
                if m.permit is permit:
                    return _handle(self, request, start_time, chain)
                return self._after(Hop(scheduler.run_in_next_step), request, start_time, chain)
        return self._dock(route, request, start_time, chain)

    async def _dock(
        self, route: Route, request: Any, start_time: float | None, chain: Handler
    ) -> Any:
        scheduler = self._gmp_service.loop.scheduler
        self._gmp_patience = _PATIENCE
        scheduler.send_home()
        await Hop(scheduler.run_in_next_step)
        self._gmp_streak = 0
        return await self._handle_at_home(route, request, start_time, chain)

    # At home.

    def _handle_at_home(
        self, route: Route, request: Any, start_time: float | None, chain: Handler
    ) -> Handling:
        route.requests_at_home = count = route.requests_at_home + 1
        each = count <= _METER_EVERY or self._gmp_service.loop.scheduler.trace is not None
        if sampled := each or not count % _METER_EVERY:
            route.review()
        if chain is route.chain:
            chain = route.home_chain
        handling = _handle(self, request, start_time, chain)
        if not sampled:
            return handling
        return metered(handling, partial(route.note_step, 1 if each else _METER_EVERY))

    def _may_leave(self, route: Route) -> bool:
        if route.permit is None and not route.requests_at_home:
            route.review()
        listener, permit = self._gmp_listener, route.permit
        if permit is None:
            self._gmp_streak = 0
            return False
        self._gmp_streak += 1
        service = self._gmp_service
        scheduler = service.loop.scheduler
        if listener.closed or service.server.stopping or not self._move_pays(route):
            return False
        if (permit.reads and not scheduler.turns.pay()) or not service.loop.is_stock():
            return False
        route.review()  # Not at every move. The P checks the permit in any case.
        return route.permit is not None and scheduler.available()

    def _move_pays(self, route: Route) -> bool:
        cost = route.cost
        if (
            not cost.known()
            or cost.mean > _WORTH_A_MOVE
            or not self._gmp_service.loop.scheduler.cost_rule
        ):
            return True
        if not interpreter.runs_in_parallel():
            return False
        return self._gmp_moves < _FREE_MOVES or self._gmp_streak >= _STREAK

    def _has_no_other_holders(self, request: Any) -> bool:
        """Say whether only aiohttp and asyncio refer to the connection's objects.

        A handler at home may have stored them anywhere. No analysis can follow it there, but the
        objects have more references than those of a connection that has just been made.
        """
        if self.transport is None or self._messages or self._task_handler is None:
            return False
        listener = self._gmp_listener
        if listener.holders is None and self._request_count > 1:
            return False
        objects = (self, self._task_handler, *internals.layers_of(self.transport))
        expected = (request._payload is not EMPTY_PAYLOAD) + (self._keepalive_handle is not None)
        deadline = 0.0
        while True:
            counts = [sys.getrefcount(each) + weakref.getweakrefcount(each) for each in objects]
            counts[0] -= expected
            listener.holders = holders = list(map(min, listener.holders or counts, counts))
            if counts != holders and self._gmp_patience and not deadline:
                self._gmp_patience -= 1  # Requests that were served on a P may linger.
                self._gmp_service.loop.scheduler.free_garbage()
                self._gmp_service.loop.scheduler.threads.stir()
                deadline = monotonic() + _FREEING_TIME
            if counts == holders or monotonic() > deadline:
                return counts == holders
            sleep(0.00002)

    def _undock(self, route: Route, wake: AnyHandle) -> None:
        scheduler = self._gmp_service.loop.scheduler
        assert route.permit is not None
        adapters.prepare_libraries()
        g = self._gmp_listener.new_g(route.permit)
        self._gmp_permit = route.permit
        self._gmp_moves += 1
        internals.layers_of(self.transport)[-1].hand_to(g)
        if self._keepalive_handle is not None:  # aiohttp sets a new one after the request.
            self._keepalive_handle.cancel()
            self._keepalive_handle = None
        g.post(wake)
        # The connection's own task is still in its step.
        scheduler.home.ready.appendleft(
            make_handle(self._loop, scheduler.set_free, (g,), Context())
        )

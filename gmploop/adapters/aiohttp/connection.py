"""Takes a connection to wherever its next request may run."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable, Coroutine
from contextvars import Context
from functools import partial
from time import monotonic, sleep
from typing import TYPE_CHECKING, Any

from aiohttp import web_protocol
from aiohttp.streams import EMPTY_PAYLOAD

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

handle: Callable[..., Handling] = web_protocol.RequestHandler._handle_request


class RequestHandler(replies.RequestHandler):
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
        self._gmp_brief = service.replies_briefly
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
            route, chain = service.router.resolve(request, handler)
        g = self._gmp_here.g
        if self._request_count == 1 and self._gmp_listener.holders is None:
            self._has_no_other_holders(request)  # No handler has seen it, so it sets the measure.
        if g.permit is None:
            if self._may_leave(route) and self._has_no_other_holders(request):
                return self._after(Hop(self._undock, route), request, start_time, chain)
            return self._handle_at_home(route, request, start_time, chain)
        if route.permit is self._gmp_permit is not None:
            return handle(self, request, start_time, chain)
        return self._handle_on_other_terms(g, route, request, start_time, chain)

    async def _after(self, hop: Hop, request: Any, start_time: float | None, chain: Handler) -> Any:
        await hop
        return await handle(self, request, start_time, chain)

    # Away from home.

    def _handle_on_other_terms(
        self, g: G, route: Route, request: Any, start_time: float | None, chain: Handler
    ) -> Handling:
        scheduler, m = g.scheduler, self._gmp_here.m
        assert m is not None
        if (own := route.permit) is not None:
            permit = permits.for_next_code(g, own)
            if m.admit(g, permit) or not m.must_go_home():
                g.permit, self._gmp_permit = permit, own
                if m.permit is permit:
                    return handle(self, request, start_time, chain)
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
        handling = handle(self, request, start_time, chain)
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

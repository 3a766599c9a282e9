"""Takes a connection to wherever its next request may run."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Callable, Coroutine, Iterator
from contextvars import Context
from functools import partial
from typing import TYPE_CHECKING, Any

from gmploop.compat import asyncio_internals as internals
from gmploop.compat import runtime
from gmploop.integrations.aiohttp import replies
from gmploop.integrations.aiohttp.holders import Baseline, count_references
from gmploop.integrations.aiohttp.routes import Handler, Route
from gmploop.io import tls
from gmploop.placement import granting
from gmploop.placement.hops import Hop, metered
from gmploop.scheduler.g import G
from gmploop.scheduler.handles import AnyHandle, make_handle
from gmploop.scheduler.permit import Permit

if TYPE_CHECKING:
    from gmploop.integrations.aiohttp.web_service import WebService
    from gmploop.io.listeners import Listener

Handling = Coroutine[Any, Any, Any]

_FREE_MOVES = 32  # A connection may leave home this many times before the cost is weighed.
_STREAK = 16  # After this many isolated requests in a row, the cost is not weighed either.
_METER_EVERY = 32  # At home, a route's first requests are timed, and then one in this many.
_TRIES = 4  # A verdict may be stale again by the time that it is used.
_GARBAGE_WAITS = 3  # After a stay on a P, this many requests may wait for its garbage to be freed.


class RequestHandler(replies.RequestHandler):
    """Only the G that has the connection changes its fields. Any thread may read `_gmp_g`."""

    __slots__ = (
        "_gmp_baseline",
        "_gmp_g",
        "_gmp_here",
        "_gmp_listener",
        "_gmp_moves",
        "_gmp_permit",
        "_gmp_service",
        "_gmp_streak",
        "_gmp_waits_left",
    )

    def __init__(
        self,
        manager: Any,
        service: WebService,
        listener: Listener,
        baseline: Baseline,
        **options: Any,
    ) -> None:
        super().__init__(manager, **options)
        self._gmp_brief = service.replies_briefly
        self._gmp_service = service
        self._gmp_listener = listener
        self._gmp_baseline = baseline
        self._gmp_here = here = service.loop.scheduler.here
        self._gmp_g: G = here.g  # The last G to have the connection. Home writes it in `_undock`.
        self._gmp_permit: Permit | None = None  # The route's permit that its G last took on.
        self._gmp_waits_left = 0 if here.m is None else _GARBAGE_WAITS
        self._gmp_moves = self._gmp_streak = 0

    def is_here(self) -> bool:
        return self._gmp_g.current() is self._gmp_here.g

    def call_in_place(self, callback: Callable[[], object]) -> None:
        """Call something where the connection is, once it is between two steps."""
        if self.is_here():
            callback()
        else:
            self._gmp_g.call(self.call_in_place, callback)

    def _handle_request(self, request: Any, start_time: float | None, handler: Handler) -> Handling:
        """Return the coroutine for a request. aiohttp makes a Task of it at once."""
        service = self._gmp_service
        route, chain = service.base, handler
        if handler is self._request_handler:  # It is another if the request could not be parsed.
            route, chain = service.dispatcher.resolve(request, handler)
        g, decision = self._gmp_here.g, service.decision
        decision.trial.count()
        if self._gmp_baseline.counts is None and self._can_set_baseline():
            return self._place(route, request, start_time, chain)
        if g.permit is None:
            return self._handle_from_home(route, request, start_time, chain)
        if decision.trial.keeps_home(route.permit):
            return self._in_next_step(route, request, start_time, chain, dock=True)
        if route.permit is self._gmp_permit is not None:
            return super()._handle_request(request, start_time, chain)
        return self._handle_with_other_permit(route, request, start_time, chain)

    # Away from home.

    def _handle_with_other_permit(
        self, route: Route, request: Any, start_time: Any, chain: Handler, tries: int = _TRIES
    ) -> Handling:
        g, m = self._gmp_here.g, self._gmp_here.m
        if m is None:
            return self._handle_from_home(route, request, start_time, chain)
        if (own := route.permit) is not None:
            permit = granting.for_next_code(g, own)
            if m.switch_to(permit):
                self._gmp_permit = own
                if m.permit is permit:
                    return super()._handle_request(request, start_time, chain)
                return self._in_next_step(route, request, start_time, chain)
        is_judged = g.scheduler.turns.still_holds(own) if own else route.stays_home
        if is_judged or not tries:
            return self._in_next_step(route, request, start_time, chain, dock=True)
        return self._after_verdict(route, request, start_time, chain, tries - 1)

    async def _after_verdict(
        self, route: Route, request: Any, start_time: Any, chain: Handler, tries: int
    ) -> Any:
        """Wait on the P. At home, garbage of earlier requests could keep the connection there."""
        g, home = self._gmp_here.g, self._gmp_service.loop.scheduler.home

        def ask(wake: AnyHandle) -> None:
            if (wait := route.review()) is None:
                g.post(wake)
            else:
                wait.add_done_callback(lambda _: g.post(wake))

        with self._not_reading():
            await Hop(home.call, ask)
        return await self._handle_with_other_permit(route, request, start_time, chain, tries)

    async def _in_next_step(
        self, route: Route, request: Any, start_time: Any, chain: Handler, *, dock: bool = False
    ) -> Any:
        scheduler = self._gmp_service.loop.scheduler
        if dock:
            scheduler.send_home()
        await Hop(scheduler.run_in_next_step)
        if self._gmp_here.g is not scheduler.home:
            return await super()._handle_request(request, start_time, chain)
        return await self._handle_from_home(route, request, start_time, chain)

    # At home.

    def _handle_from_home(
        self, route: Route, request: Any, start_time: float | None, chain: Handler
    ) -> Handling:
        wait = route.review()
        self._gmp_streak = self._gmp_streak + 1 if route.permit else 0
        if wait is not None or self._may_leave(route):
            return self._place(route, request, start_time, chain)
        return self._handle_at_home(route, request, start_time, chain)

    def _handle_at_home(
        self, route: Route, request: Any, start_time: float | None, chain: Handler
    ) -> Handling:
        route.requests_at_home = count = route.requests_at_home + 1
        each = count <= _METER_EVERY or self._gmp_service.loop.scheduler.trace is not None
        handling = super()._handle_request(request, start_time, chain)
        if not each and count % _METER_EVERY:
            return handling
        return metered(handling, partial(route.note_step, 1 if each else _METER_EVERY))

    async def _place(self, route: Route, request: Any, start_time: Any, chain: Handler) -> Any:
        """Wait for the route's verdict if need be, and leave home if it says so."""
        scheduler = self._gmp_service.loop.scheduler
        scheduler.send_home()
        with self._not_reading():
            await Hop(scheduler.run_in_next_step)
            await self._try_to_leave(route, request)
        if self._gmp_here.g is scheduler.home:
            return await self._handle_at_home(route, request, start_time, chain)
        return await super()._handle_request(request, start_time, chain)

    async def _try_to_leave(self, route: Route, request: Any) -> None:
        scheduler, baseline = self._gmp_service.loop.scheduler, self._gmp_baseline
        count = partial(count_references, self, request)
        if baseline.counts is None and self._can_set_baseline():
            baseline.record(count())
        for _ in range(_TRIES):
            if (wait := route.review()) is not None:
                await asyncio.shield(wait)
                continue
            if not self._may_leave(route):
                return
            if not baseline.record(count()):
                if not self._gmp_waits_left:
                    return
                self._gmp_waits_left -= 1  # Requests that were served on a P may not be freed yet.
                if not await baseline.wait_to_reach(count, scheduler):
                    return
            await Hop(self._undock, route)
            if self._gmp_here.g is not scheduler.home:  # It is back if the P refused the permit.
                return

    @contextlib.contextmanager
    def _not_reading(self) -> Iterator[None]:
        """The client's next data, or its leaving, must not be seen before the handler starts."""
        socket = self.transport and internals.layers_of(self.transport)[-1]
        if socket is None or not socket.is_reading():
            yield
            return
        socket.pause_reading()
        try:
            yield
        finally:
            socket.resume_reading()

    def _can_set_baseline(self) -> bool:
        """No handler has seen a connection before its first request."""
        return internals.CURRENT_TASK_PER_THREAD and self._request_count == 1

    def _may_leave(self, route: Route) -> bool:
        if route.permit is None or self._gmp_service.server.stopping or self._messages:
            return False
        if self.transport is None or self._gmp_baseline.counts is None:
            return False
        # A connection that will stay away makes one trip for many requests.
        will_stay = self._gmp_moves < _FREE_MOVES or self._gmp_streak >= _STREAK
        is_trip_free = will_stay and runtime.runs_in_parallel()
        return route.should_leave(is_trip_free=is_trip_free) and tls.may_leave_home(self.transport)

    def _undock(self, route: Route, wake: AnyHandle) -> None:
        scheduler = self._gmp_service.loop.scheduler
        if route.permit is None or self._gmp_service.server.stopping:  # It changed meanwhile.
            scheduler.home.post(wake)
            return
        g = self._gmp_g = self._gmp_listener.new_g(route.permit)
        self._gmp_permit = route.permit
        self._gmp_moves += 1
        self._gmp_waits_left = _GARBAGE_WAITS
        internals.layers_of(self.transport)[-1].hand_to(g)
        if self._keepalive_handle is not None:  # aiohttp sets a new one after the request.
            self._keepalive_handle.cancel()
            self._keepalive_handle = None
        g.post(wake)
        # The request's task is still in its step.
        scheduler.home.ready.appendleft(
            make_handle(self._loop, scheduler.set_free, (g,), Context())
        )

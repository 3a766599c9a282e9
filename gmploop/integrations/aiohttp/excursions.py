"""Runs a route's handler on a P. Its connection and middlewares stay at home."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from contextvars import copy_context
from functools import partial
from typing import Any

from aiohttp import web

from gmploop import isolation
from gmploop.integrations.aiohttp import judging, stand_ins
from gmploop.io.judgement import Judgement
from gmploop.io.services import Service
from gmploop.isolation import Verdict
from gmploop.placement.excursion import Excursion
from gmploop.scheduler.cost import LIGHT_STEP, Cost

_PROBE_EVERY = 1024  # Requests, while a handler is too cheap to leave.
_BODY_PATIENCE = 0.25  # Seconds. With a slower body, the handler starts at home.
_REQUESTS = web.Request, web.BaseRequest


class Excursions:
    """Belongs to home."""

    def __init__(
        self,
        service: Service,
        name: str,
        handler: Any,
        apps: tuple[Any, ...],
        changed: Callable[[], object],
    ) -> None:
        """`changed` is called after each new verdict."""
        self._scheduler = service.loop.scheduler
        self._decision = service.loop.decision
        self._handler = handler
        self._step_cost = Cost(name)
        self._cost = Cost(name)  # Of all that a request does away from home.
        self._until_probe = 0
        judge = partial(judging.judge_route, handler, apps=apps, alone=True)
        judgement = partial(Judgement, service.loop, service.context, cost=self._step_cost)
        # The usual one is for a request in which the middlewares have stored nothing mutable.
        self.judgement = judgement(
            partial(judge, immutable_state=True),
            changed=lambda verdict: verdict and changed(),
        )
        self._with_mutable_state = judgement(judge, changed=bool)
        self.review = self.judgement.review

    def stand_in(self) -> Callable[..., Awaitable[Any]] | None:
        """Return what to call in place of the handler, if it may leave."""
        if (verdict := self.judgement.verdict) is None or not self._allows(verdict):
            return None
        handler, pays, run = self._handler, self._pays, self._run

        class StandIn:
            """Middlewares read the handler's attributes, such as a mark that asks for a login."""

            def __getattribute__(self, name: str) -> Any:
                return getattr(handler, name)

            def __call__(self, *args: Any, **options: Any) -> Any:
                usual = len(args) == 1 and not options and type(args[0]) in _REQUESTS
                return run(*args) if usual and pays() else handler(*args, **options)

        return StandIn()

    def note_step_at_home(self, seconds: float) -> None:
        if seconds > 2 * LIGHT_STEP:
            self._until_probe = 0

    def _allows(self, verdict: Verdict) -> bool:
        stays = verdict.uses_connection or verdict.spawns  # What it spawns would come home.
        return not (stays or self._decision.obstacle(verdict, alone=True))

    def _pays(self) -> bool:
        self._until_probe -= 1
        if self._until_probe < 0 or self._decision.is_worth_a_trip(self._cost):
            self._until_probe = _PROBE_EVERY
            return True
        return False

    def _may_start(self, verdict: Verdict, request: Any) -> bool:
        scheduler, task = self._scheduler, asyncio.current_task()
        if scheduler.here.g is not scheduler.home or task is None or task.cancelling():
            return False
        may_start = self._allows(verdict) and stand_ins.is_stock_request(request)
        return may_start and self._decision.should_leave(verdict)

    async def _go(self, coro: Any, verdict: Verdict) -> Any:
        permit = self._decision.permit_for(verdict, self._step_cost, copy_context(), coro)
        excursion = Excursion(self._scheduler, coro, permit)
        try:
            return await excursion
        finally:
            self._cost.record(excursion.g.spent)
            permit.holds = bool  # It gives False, and lets go of what the check held.

    async def _run(self, request: Any) -> Any:
        if not await _has_whole_body(request):
            return await self._handler(request)
        state = request._state
        is_immutable = all(map(isolation.is_immutable, state.values()))
        judgement = self.judgement if is_immutable else self._with_mutable_state
        if (wait := judgement.review()) is not None:
            await asyncio.shield(wait)
            if not all(map(isolation.is_immutable, state.values())):  # Others have run meanwhile.
                judgement = self._with_mutable_state
        if (verdict := judgement.verdict) is None:
            return await self._handler(request)
        understood = not verdict.uses_request_state or all(map(isolation.is_plain, state.values()))
        if not (understood and self._may_start(verdict, request)):
            return await self._handler(request)
        # Reading a body tells the connection to read on, and the connection is home's.
        body = request._payload
        if connection := getattr(body, "_protocol", None):
            body._protocol = _NO_CONNECTION
        try:
            return await self._go(_call(self._handler, request), verdict)
        finally:
            if connection:
                body._protocol = connection
                connection.resume_reading()


async def _call(handler: Any, request: Any) -> Any:
    return await handler(request)


async def _has_whole_body(request: Any) -> bool:
    body = request._payload
    size = request.content_length
    if not body.is_eof() and size and size <= request._client_max_size and not body.exception():
        if size > body._low_water:  # Or reading would pause before the end.
            body._low_water, body._high_water = size, 2 * size
            request.protocol.resume_reading()
        with contextlib.suppress(Exception):  # The handler meets the same error, if it reads.
            async with asyncio.timeout(_BODY_PATIENCE):
                await body.wait_eof()
    return bool(body.is_eof())


class _NoConnection:
    _reading_paused = False

    def resume_reading(self, **_: object) -> None:
        pass


_NO_CONNECTION = _NoConnection()

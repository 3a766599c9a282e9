"""Runs a route's handler on a P while its connection and its middlewares stay at home."""

from __future__ import annotations

import asyncio
import contextlib
from contextvars import copy_context
from functools import partial
from time import monotonic
from typing import Any

from gmploop import adapters, isolation, permits
from gmploop.isolation import Verdict
from gmploop.scheduler.permits import Cost
from gmploop.scheduler.scheduler import Scheduler
from gmploop.services import Judgement
from gmploop.tasks.excursion import Excursion

_WORTH_AN_EXCURSION = 0.00015  # Seconds. The trip costs home about half of this.
_PROBE_EVERY = 512  # Requests, while a handler is too cheap to leave.
_BODY_PATIENCE = 0.25  # Seconds. With a slower body, the handler starts at home.


class Excursions:
    """Belongs to home."""

    def __init__(
        self, scheduler: Scheduler, name: str, handler: Any, apps: tuple[Any, ...]
    ) -> None:
        self._scheduler = scheduler
        self._handler = handler
        self._step_cost = Cost(name)
        self._cost = Cost(name)
        self._until_probe = 0
        judge = partial(isolation.judge_route, handler, apps=apps, alone=True)
        # By whether all that the middlewares have stored in the request is immutable.
        self._judgements = {
            plain: Judgement(partial(judge, immutable_state=plain)) for plain in (False, True)
        }

    def verdict(self, *, immutable_state: bool = True) -> Verdict:
        judgement = self._judgements[immutable_state]
        judgement.renew()
        assert judgement.verdict is not None
        return judgement.verdict

    def are_possible(self) -> bool:
        return self._allows(self.verdict())

    def _allows(self, verdict: Verdict) -> bool:
        gains = not self._scheduler.cost_rule or (permits.can_gain(verdict) and not verdict.tiny)
        return (
            permits.may_leave(verdict) and gains and not (verdict.uses_connection or verdict.spawns)
        )

    def _pays(self) -> bool:
        if not self._cost.known() or self._cost.mean > _WORTH_AN_EXCURSION:
            return True
        self._until_probe -= 1
        return self._until_probe < 0 or not self._scheduler.cost_rule

    async def run(self, request: Any) -> Any:
        scheduler = self._scheduler
        if self._pays() and await _has_whole_body(request):
            self._until_probe = _PROBE_EVERY
            plain = all(map(isolation.is_immutable, request._state.values()))
            verdict = self.verdict(immutable_state=plain)
            if self._allows(verdict) and self._may_start(verdict):
                return await self._leave(request, verdict)
        started = monotonic()
        response = await self._handler(request)
        if scheduler.cost_rule and monotonic() - started > 8 * _WORTH_AN_EXCURSION:
            self._until_probe = min(self._until_probe, 4)
        return response

    def _may_start(self, verdict: Verdict) -> bool:
        scheduler, task = self._scheduler, asyncio.current_task()
        if scheduler.here.g is not scheduler.home or task is None or task.cancelling():
            return False
        if verdict.level is isolation.Level.READING and not scheduler.turns.pay():
            return False
        return bool(scheduler.loop.is_stock()) and scheduler.available()

    async def _leave(self, request: Any, verdict: Verdict) -> Any:
        adapters.prepare_libraries()
        permit = permits.permit_for(verdict, self._step_cost, copy_context())
        excursion = Excursion(self._scheduler, _call(self._handler, request), permit)
        # Reading a body tells the connection to read on, and the connection is home's.
        body = request._payload
        if connection := getattr(body, "_protocol", None):
            body._protocol = _NO_CONNECTION
        try:
            return await excursion
        finally:
            self._cost.record(excursion.g.spent)
            if connection:
                body._protocol = connection
                connection.resume_reading()


async def _call(handler: Any, request: Any) -> Any:
    return await handler(request)


async def _has_whole_body(request: Any) -> bool:
    body = request._payload
    size = request.content_length
    if not body.is_eof() and size and size <= request._client_max_size and not body.exception():
        if hasattr(body, "set_read_chunk_size"):  # Or reading would pause at 128 kB.
            body.set_read_chunk_size(size)
            request.protocol.resume_reading()
        with contextlib.suppress(Exception):  # The handler meets the same error, if it reads.
            async with asyncio.timeout(_BODY_PATIENCE):
                await body.wait_eof()
    return bool(body.is_eof())


class _NoConnection:
    def resume_reading(self, **_: object) -> None:
        pass


_NO_CONNECTION = _NoConnection()

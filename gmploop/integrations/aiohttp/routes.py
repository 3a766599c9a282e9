"""A verdict, a permit and a ready-made chain of middlewares for each route."""

from __future__ import annotations

from asyncio import Future
from collections.abc import Awaitable, Callable
from functools import cached_property, partial, update_wrapper
from typing import TYPE_CHECKING, Any

from gmploop import isolation
from gmploop.compat import asyncio_internals as internals
from gmploop.compat import refcounts
from gmploop.integrations.aiohttp import judging, stand_ins
from gmploop.integrations.aiohttp.apps import Apps, middlewares_of
from gmploop.integrations.aiohttp.excursions import Excursions
from gmploop.io.judgement import Judgement
from gmploop.io.services import Entry
from gmploop.isolation import Verdict
from gmploop.isolation.judges import code_of
from gmploop.placement.decision import is_allowed
from gmploop.placement.gates import waits
from gmploop.scheduler.cost import Cost
from gmploop.scheduler.permit import Permit

if TYPE_CHECKING:
    from gmploop.integrations.aiohttp.web_service import WebService

Handler = Callable[[Any], Awaitable[Any]]

# This many routes are judged at their first request. Any others are judged once they have taken
# as much of home's time as a few verdicts would.
_JUDGED_ON_SIGHT = 32
_WORTH_A_VERDICT = 0.01  # Seconds.


class Route:
    """Home writes the fields. Any thread reads `permit`, `chain` and the two flags."""

    def __init__(
        self, service: WebService, name: str, handler: Any, apps: Apps, **surroundings: Any
    ) -> None:
        self._service = service
        self._apps = apps
        self._surroundings = surroundings
        self.handler = handler
        self.cost = Cost(name)
        self.permit: Permit | None = None  # For the whole connection, during a request.
        self.uses_connection = True  # Written while there is no permit.
        self.stays_home = False  # Whether there is no permit, and none to wait for.
        self.requests_at_home = 0
        self.seconds_at_home = 0.0  # An estimate, from a sample of the requests.
        self.chain: Handler = _chain(handler, handler, middlewares_of(apps))
        self.home_chain: Handler = self.chain
        self._whole_permit: Permit | None = None  # What the verdict on the whole route allows.
        self._has_asked = False  # For a verdict.
        self._may_send_handler = False  # Whether the handler may leave without its connection.
        for middleware in middlewares_of(apps):
            if (caller := code_of(middleware)) and (callee := code_of(handler)):
                waits.note_handler(caller, callee)

    @cached_property
    def _judgement(self) -> Judgement:
        service, apps = self._service, self._apps
        self._has_asked = True
        service.judged.append(self)
        judge = partial(judging.judge_route, self.handler, apps=apps, **self._surroundings)
        judge = partial(judge, middlewares=middlewares_of(apps))
        return Judgement(service.loop, service.context, judge, self.cost, self._judged)

    @cached_property
    def _excursions(self) -> Excursions:
        return Excursions(self._service, self.cost.name, self.handler, self._apps, self._choose)

    def review(self) -> Future[None] | None:
        """Keep the verdicts up to date. Return what a request should wait for, if anything."""
        is_cold = not self._has_asked and self.seconds_at_home < _WORTH_A_VERDICT
        is_skipped = is_cold and len(self._service.judged) > _JUDGED_ON_SIGHT
        wait = None if is_skipped else self._judgement.review()
        self.stays_home = wait is None and self.permit is None
        return self._excursions.review() if self._may_send_handler and not wait else wait

    def should_leave(self, *, is_trip_free: bool) -> bool:
        """Decide for a connection that is at home, with a request for this route."""
        if self.permit is None or (verdict := self._judgement.verdict) is None:
            return False
        return self._service.loop.decision.should_leave(
            verdict, None if is_trip_free else self.cost
        )

    def _judged(self, verdict: Verdict | None) -> None:
        self._whole_permit, service = None, self._service
        if verdict is not None:
            free = internals.CURRENT_TASK_PER_THREAD and is_allowed(verdict)
            if free and not (decision := service.loop.decision).obstacle(verdict):
                self._whole_permit = permit = decision.permit_for(
                    verdict, self.cost, service.context
                )
                permit.lasting = frozenset([permit] if verdict.spawns else [])
                refcounts.defer(self, self.cost, self.chain, permit)
            self.uses_connection = verdict.uses_connection  # `permit` is None until `_choose`.
            # A handler that blocks should leave even when its connection has to stay.
            self._may_send_handler = bool(self.handler) and (verdict.may_block or not free)
        self._choose()

    def _choose(self) -> None:
        """Settle what leaves home: the connection, the handler alone, or nothing."""
        permit, chain = self._whole_permit, self.chain
        if self._may_send_handler:
            middlewares, alone = middlewares_of(self._apps), self._excursions.judgement.verdict
            stand_in = self._excursions.stand_in()
            if stand_in and (not middlewares or stand_ins.accepts_stand_in(middlewares[-1])):
                chain = _chain(stand_in, self.handler, middlewares)
            # Home waits for a reader, so a private handler should not block under one.
            is_private = alone and alone.level is isolation.Level.PRIVATE and alone.may_block
            if permit and permit.reads and (not alone or (is_private and chain is not self.chain)):
                permit = None
        self.stays_home, self.permit, self.home_chain = False, permit, chain
        self._service.note_verdict(self)

    def note_step(self, weight: int, started: float, seconds: float) -> None:
        self.seconds_at_home += seconds * weight
        if self.home_chain is not self.chain:
            self._excursions.note_step_at_home(seconds)
        elif self.permit is not None:
            self.cost.record(seconds)
        if (trace := self._service.loop.scheduler.trace) is not None:
            trace.step(self.cost.name, started, seconds)

    def judge_now(self) -> None:
        self._judgement.now()
        if self._may_send_handler:
            self._excursions.judgement.now()

    def entry(self) -> Entry | None:
        if (verdict := self._judgement.verdict) is None:
            return None
        entry = Entry(self.cost.name, verdict, self.seconds_at_home)
        if self.home_chain is self.chain or (alone := self._excursions.judgement.verdict) is None:
            return entry
        return entry._replace(handler_verdict=alone)


class HomeRoute(Route):
    """Stands for a handler that was put in after the server started, and so has no verdict."""

    def review(self) -> None:
        self.stays_home = True


def _chain(inner: Handler, handler: Any, middlewares: list[Any]) -> Handler:
    """As aiohttp builds it: each middleware sees the attributes of the route's handler."""
    for middleware in reversed(middlewares):
        inner = handler = update_wrapper(partial(middleware, handler=inner), handler)
    return inner

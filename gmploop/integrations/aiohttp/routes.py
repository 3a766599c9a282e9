"""A verdict, a permit and a ready-made chain of middlewares for each route."""

from __future__ import annotations

from asyncio import Future
from collections.abc import Awaitable, Callable
from functools import cached_property, partial, update_wrapper
from typing import TYPE_CHECKING, Any

from gmploop.compat import asyncio_internals as internals
from gmploop.compat import refcounts
from gmploop.integrations.aiohttp import judging
from gmploop.integrations.aiohttp.apps import Apps, middlewares_of
from gmploop.io.judgement import Judgement
from gmploop.io.services import Entry
from gmploop.isolation import Verdict
from gmploop.isolation.judges import code_of
from gmploop.placement.decision import is_allowed
from gmploop.placement.gates import gating, waits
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
    """Home writes the fields. Ms read `permit`, `chain`, `uses_connection` and `stays_home`."""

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
        self.chain: Handler = _chain(handler, middlewares_of(apps))
        # The thread that analyses writes these two, before it hands the verdict to home.
        self._blocks_privately = self._blocks_at_home = False
        self._has_asked = False  # For a verdict.
        for middleware in middlewares_of(apps):
            if (caller := code_of(middleware)) and (callee := code_of(handler)):
                waits.note_handler(caller, callee)

    @cached_property
    def _judgement(self) -> Judgement:
        service, self._has_asked = self._service, True
        service.judged.append(self)
        return Judgement(service.loop, service.context, self._judge, self.cost, self._judged)

    def _judge(self) -> Verdict:
        """This runs on the thread that analyses."""
        judge = partial(judging.judge_route, self.handler, apps=self._apps, **self._surroundings)
        verdict = judge(middlewares=(middlewares := middlewares_of(self._apps)))
        alone = judge() if middlewares and verdict.may_block and _shares(verdict) else None
        self._blocks_privately = alone is not None and alone.may_block and not _shares(alone)
        stays = not self._takes_connection(verdict)
        self._blocks_at_home = stays and gating.give_gates_to(self.handler)
        return verdict

    def _takes_connection(self, verdict: Verdict) -> bool:
        """Home waits for a reader, so a private handler should not block under one."""
        is_free = internals.CURRENT_TASK_PER_THREAD and is_allowed(verdict)
        stays = self._blocks_privately or self._service.decision.obstacle(verdict)
        return is_free and not stays

    def review(self) -> Future[None] | None:
        """Keep the verdicts up to date. Return what a request should wait for, if anything."""
        is_cold = not self._has_asked and self.seconds_at_home < _WORTH_A_VERDICT
        is_skipped = is_cold and len(self._service.judged) > _JUDGED_ON_SIGHT
        wait = None if is_skipped else self._judgement.review()
        self.stays_home = wait is None and self.permit is None
        return wait

    def should_leave(self, *, is_trip_free: bool) -> bool:
        """Decide for a connection that is at home, with a request for this route."""
        decision, verdict = self._service.decision, self._judgement.verdict if self.permit else None
        if verdict is None or decision.trial.keeps_home(self.permit):
            return False
        return decision.should_leave(verdict, None if is_trip_free else self.cost)

    def _judged(self, verdict: Verdict | None) -> None:
        self.stays_home, self.permit, service = False, None, self._service
        if verdict is not None:
            self.uses_connection = verdict.uses_connection
            if self._takes_connection(verdict):
                permit = service.decision.permit_for(verdict, self.cost, service.context)
                permit.lasting = frozenset([permit] if verdict.spawns else [])
                refcounts.defer(self, self.cost, self.chain, permit)
                self.permit = permit
            elif self._blocks_at_home:
                waits.keep_on()
        service.note_verdict(self)

    def note_step(self, weight: int, started: float, seconds: float) -> None:
        self.seconds_at_home += seconds * weight
        if self.permit is not None:
            self.cost.record(seconds)
        if (trace := self._service.loop.scheduler.trace) is not None:
            trace.step(self.cost.name, started, seconds)

    def judge_now(self) -> None:
        self._judgement.now()

    def entry(self) -> Entry | None:
        if (verdict := self._judgement.verdict) is None:
            return None
        return Entry(self.cost.name, verdict, self.seconds_at_home)


class HomeRoute(Route):
    """Stands for a handler that was put in after the server started, and so has no verdict."""

    def review(self) -> None:
        self.stays_home = True


def _shares(verdict: Verdict) -> bool:
    return verdict.level.name != "PRIVATE"


def _chain(handler: Any, middlewares: list[Any]) -> Handler:
    """As aiohttp builds it: each middleware sees the attributes of the route's handler."""
    for middleware in reversed(middlewares):
        handler = update_wrapper(partial(middleware, handler=handler), handler)
    return handler  # type: ignore[no-any-return]

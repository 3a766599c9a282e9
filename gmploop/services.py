"""A service is what a server runs on its connections. It says where they may run."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextvars import copy_context
from time import monotonic
from typing import TYPE_CHECKING, Any, NamedTuple

from gmploop import asyncio_internals as internals
from gmploop import permits, refcounts
from gmploop.scheduler.permits import Cost, Permit

if TYPE_CHECKING:
    from gmploop.isolation import Verdict
    from gmploop.loop import Loop
    from gmploop.serving import Listener


class Entry(NamedTuple):
    """One line of a report on where code runs."""

    name: str
    verdict: Verdict
    seconds_at_home: float = 0.0
    handler_verdict: Verdict | None = None
    """The verdict on a route's handler alone, if that can leave although its connection cannot."""
    leaves_later: bool = False
    """Whether the handler starts at home, and may leave after its last shared call."""


class Judgement:
    """A verdict that is renewed when it no longer holds, but not so often that this costs much."""

    def __init__(self, judge: Callable[[], Verdict]) -> None:
        self._judge = judge
        self.verdict: Verdict | None = None
        self._rest_until = 0.0

    def renew(self) -> bool:
        """Call this at home. Return whether there is a new verdict."""
        started = monotonic()
        if started < self._rest_until:
            return False
        stale = self.verdict is None or not self.verdict.holds()
        if stale:
            self.verdict = permits.judge_for_sharing(self._judge)
        self._rest_until = started + (monotonic() - started) * 100
        return stale


class Service:
    """Any protocol factory. All of its connections have one verdict."""

    def __init__(self, loop: Loop, factory: Callable[[], Any]) -> None:
        self.loop = loop
        self.factory = factory
        self.context = copy_context()
        self.permit: Permit | None = None
        """For new connections. None if they start at home. Written by home, read by listeners."""
        self._judgement = Judgement(self._judge)

    def fits_here(self) -> bool:
        """Say whether the caller's context variables are those that the service was judged with."""
        here = copy_context()
        return len(here) == len(self.context) and all(
            variable in here and here[variable] is value for variable, value in self.context.items()
        )

    def make_protocol(self, listener: Listener) -> Any:
        return self.factory()

    def review(self) -> None:
        """Bring `permit` up to date. Home calls this for each connection that it has to make."""
        if internals.CURRENT_TASK_PER_THREAD and self.context.run(self._judgement.renew):
            verdict = self._judgement.verdict
            assert verdict is not None
            free = permits.may_leave(verdict) and self._gains(verdict)
            cost = Cost(self._name())
            permit = permits.permit_for(verdict, cost, self.context) if free else None
            if permit is not None:
                refcounts.defer(self, cost, permit)
            self.permit = permit

    def entries(self) -> Iterable[Entry]:
        self.review()
        if self._judgement.verdict is not None:
            yield Entry(self._name(), self._judgement.verdict)

    def _gains(self, verdict: Verdict) -> bool:
        return permits.can_gain(verdict) or not self.loop.scheduler.cost_rule

    def _name(self) -> str:
        return str(getattr(self.factory, "__qualname__", type(self.factory).__qualname__))

    def _judge(self) -> Verdict:
        from gmploop import isolation  # Here, because many programs never need it.

        return isolation.judge_protocol(self.factory)

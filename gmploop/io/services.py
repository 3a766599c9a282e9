"""A service is what a server runs on its connections. It says where they may run."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextvars import Context, copy_context
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from gmploop.compat import asyncio_internals as internals
from gmploop.compat import refcounts
from gmploop.placement.decision import is_allowed, judge_for_sharing
from gmploop.scheduler.clock import monotonic
from gmploop.scheduler.cost import BLOCKING_STEP, Cost
from gmploop.scheduler.permit import Permit

if TYPE_CHECKING:
    from asyncio import Future

    from gmploop.io.listeners import Listener
    from gmploop.isolation import Verdict
    from gmploop.loop import Loop

_PATIENCE = 2.0  # Seconds for which code waits for a verdict, unless it is known to block.
_BLOCKING_PATIENCE = 10.0
_PROMPT_RENEWALS = 4  # Later ones are spaced out, and only code that blocks waits for them.
_REST = 100  # Times as long as a check took, or a late renewal.
_LONGEST_REST = 1.0  # Seconds.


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
    """A verdict that is reached in the background, and again when it no longer holds.

    It belongs to home. `changed` is told of each new verdict, and of None when one goes stale.
    """

    def __init__(
        self,
        loop: Loop,
        context: Context,
        judge: Callable[[], Verdict],
        cost: Cost,
        changed: Callable[[Verdict | None], object],
    ) -> None:
        self._loop = loop
        self._context = context
        self._judge = judge
        self._cost = cost
        self._changed = changed
        self.verdict: Verdict | None = None
        self._may_block = False  # By the last verdict that held.
        self._renewals = 0
        self._rest_until = 0.0
        self._wait: Future[None] | None = None  # Set while the judges have it.

    def review(self) -> Future[None] | None:
        """See that the verdict is kept up to date. Return what to wait for, if that is worth it.

        The future is shared, so shield it. Ask again afterwards: home goes on during an analysis.
        """
        cost = self._cost
        blocks = self._may_block and (not cost.known() or cost.mean > BLOCKING_STEP)
        if self._wait is None and ((now := monotonic()) >= self._rest_until or blocks):
            if self._holds():
                self._rest(now)
            elif self._loop.is_stock():
                self._ask(_BLOCKING_PATIENCE if blocks else _PATIENCE)
        if (wait := self._wait) is None or wait.done():
            return None
        return wait if blocks or self._renewals < _PROMPT_RENEWALS else None

    def now(self) -> Verdict:
        """For reports. Home waits for this one."""
        if not self._holds():
            self._take(None)
            self._take(self._context.copy().run(judge_for_sharing, self._judge))
        assert self.verdict is not None
        return self.verdict

    def _holds(self) -> bool:
        return self.verdict is not None and self._context.copy().run(self.verdict.holds)

    def _rest(self, since: float) -> None:
        now = monotonic()
        self._rest_until = now + min((now - since) * _REST, _LONGEST_REST)

    def _ask(self, patience: float) -> None:
        from gmploop.isolation import NOT_JUDGED

        def end_wait() -> None:
            if not wait.done():
                wait.set_result(None)

        def arrive(judged: Future[Verdict | None]) -> None:
            self._wait = None
            self._renewals += 1
            limit.cancel()
            end_wait()
            if self._renewals >= _PROMPT_RENEWALS:
                self._rest(started)
            try:
                self._take(judged.result() or NOT_JUDGED)
            except OSError:  # No descriptor was left for an import.
                self._rest_until = monotonic() + _LONGEST_REST

        self._take(None)
        started, loop = monotonic(), self._loop
        work = partial(judge_for_sharing, self._judge)
        judged = self._context.run(loop.decision.judges.in_background, work)
        wait = self._wait = loop.create_future()
        limit = loop.call_later(patience, end_wait, context=Context())
        judged.add_done_callback(arrive, context=Context())

    def _take(self, verdict: Verdict | None) -> None:
        self.verdict = verdict
        if verdict is not None and (is_allowed(verdict) or self._holds()):
            self._may_block = verdict.may_block and is_allowed(verdict)
        self._changed(verdict)


class Service:
    """Any protocol factory. All of its connections have one verdict."""

    def __init__(self, loop: Loop, factory: Callable[[], Any]) -> None:
        self.loop = loop
        self.factory = factory
        self.context = copy_context()
        self.permit: Permit | None = None
        """For new connections. None if they start at home. Written by home, read by listeners."""
        self._cost = Cost(str(getattr(factory, "__qualname__", type(factory).__qualname__)))
        self._judgement = Judgement(loop, self.context, self._judge, self._cost, self._judged)

    def fits_here(self) -> bool:
        """Say whether the caller's context variables are those that the service was judged with."""
        here = copy_context()
        return len(here) == len(self.context) and all(
            variable in here and here[variable] is value for variable, value in self.context.items()
        )

    def prepare(self) -> None:
        """Import the analyser now. Later a client would be waiting, or no descriptor be left."""
        if internals.CURRENT_TASK_PER_THREAD:
            from gmploop.isolation import catalogue

            catalogue.refresh()
            refcounts.defer(self._cost)

    def make_protocol(self, listener: Listener) -> Any:
        return self.factory()

    def review(self) -> Future[None] | None:
        """Home calls this for a connection that it has to place. Return what that must wait for."""
        return self._judgement.review() if internals.CURRENT_TASK_PER_THREAD else None

    def entries(self) -> Iterable[Entry]:
        """Judge all that has no verdict yet, while home waits."""
        if internals.CURRENT_TASK_PER_THREAD:
            self._judgement.now()
        return self.judged_entries()

    def judged_entries(self) -> Iterable[Entry]:
        verdict = self._judgement.verdict
        return [Entry(self._cost.name, verdict)] if verdict else []

    def _judge(self) -> Verdict:
        from gmploop import isolation  # Here, because many programs never need it.

        return isolation.judge_protocol(self.factory)

    def _judged(self, verdict: Verdict | None) -> None:
        permit = None
        if verdict and not self.loop.decision.obstacle(verdict):
            permit = self.loop.decision.permit_for(verdict, self._cost, self.context)
            refcounts.defer(self, permit)
        self._grant(permit)

    def _grant(self, permit: Permit | None) -> None:
        self.permit = permit
        for listener in list(self.loop.listeners.values()) if permit else ():
            if listener.service is self:
                listener.leave_if_it_may()


class HomeService(Service):
    """A server that is left as it is, for a reason that needs no analysis."""

    def __init__(self, loop: Loop, factory: Callable[[], Any], why: str, fix: str) -> None:
        from gmploop.isolation import Level, Reason, Verdict

        super().__init__(loop, factory)
        self.reason = Reason("", 0, "the server", f"stays home: {why}", fix=fix)
        self._entry = Entry("(any request)", Verdict(Level.HOME, self.reason))

    def prepare(self) -> None:
        pass

    def review(self) -> None:
        pass

    def entries(self) -> Iterable[Entry]:
        return [self._entry]

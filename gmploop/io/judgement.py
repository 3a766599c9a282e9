"""Keeps the verdict on a server's code up to date, without making home wait for it."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import Context
from functools import partial
from typing import TYPE_CHECKING

from gmploop.placement.decision import is_allowed, judge_for_sharing
from gmploop.scheduler.clock import monotonic
from gmploop.scheduler.cost import BLOCKING_STEP, Cost

if TYPE_CHECKING:
    from asyncio import Future

    from gmploop.io.task_loop import TaskLoop
    from gmploop.isolation import Verdict


_LONGEST_WAIT = 2.0  # Seconds for which code waits for a verdict, unless it is known to block.
_LONGEST_WAIT_IF_BLOCKING = 10.0
_IMMEDIATE_RENEWALS = 4  # Later ones are spaced out, and only code that blocks waits for them.
_REST = 100  # After a check or a late renewal, the next waits this many times as long as it took.
_LONGEST_REST = 1.0  # Seconds.


class Judgement:
    """A verdict that is reached in the background, and again when it no longer holds.

    It belongs to home. `changed` is told of each new verdict, and of None when one goes stale.
    """

    def __init__(
        self,
        loop: TaskLoop,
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
        self._may_block = False  # According to the last verdict that held.
        self._renewals = 0
        self._rest_until = 0.0
        self._wait: Future[None] | None = None  # Set while an analysis is under way.

    def review(self) -> Future[None] | None:
        """See that the verdict is kept up to date. Return what to wait for, if that is worth it.

        The future is shared, so shield it. Ask again afterwards: home goes on during an analysis.
        """
        cost = self._cost
        blocks = self._may_block and (not cost.known() or cost.mean > BLOCKING_STEP)
        if self._wait is None and ((now := monotonic()) >= self._rest_until or blocks):
            if self._holds():
                self._rest(now)
            elif self._loop.scheduler.is_stock():
                self._ask(_LONGEST_WAIT_IF_BLOCKING if blocks else _LONGEST_WAIT)
        if (wait := self._wait) is None or wait.done():
            return None
        return wait if blocks or self._renewals < _IMMEDIATE_RENEWALS else None

    def now(self) -> Verdict:
        """Reach the verdict on this thread, if it is missing or stale. Reports use this."""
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

    def _ask(self, longest_wait: float) -> None:
        from gmploop.isolation import NOT_JUDGED

        def end_wait() -> None:
            if not wait.done():
                wait.set_result(None)

        def arrive(judged: Future[Verdict | None]) -> None:
            self._wait = None
            self._renewals += 1
            limit.cancel()
            end_wait()
            if self._renewals >= _IMMEDIATE_RENEWALS:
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
        limit = loop.call_later(longest_wait, end_wait, context=Context())
        judged.add_done_callback(arrive, context=Context())

    def _take(self, verdict: Verdict | None) -> None:
        self.verdict = verdict
        if verdict is not None and (is_allowed(verdict) or self._holds()):
            self._may_block = verdict.may_block and is_allowed(verdict)
        self._changed(verdict)

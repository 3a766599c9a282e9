"""Times the statements between two awaits, and chooses those that leave home: a span."""

from __future__ import annotations

import sys
import threading
from collections.abc import Awaitable, Callable
from contextvars import copy_context
from functools import partial
from types import CodeType, FrameType
from typing import TYPE_CHECKING, Any

from gmploop.compat import asyncio_internals as internals
from gmploop.compat import recompiled
from gmploop.placement.background import Waiting
from gmploop.placement.decision import Decision, prepare_for_sharing
from gmploop.placement.gates import early, waits
from gmploop.placement.gates import statements as syntax
from gmploop.placement.gates import trip as trips
from gmploop.placement.gates.away import Away
from gmploop.placement.gates.waits import here
from gmploop.scheduler.clock import monotonic
from gmploop.scheduler.cost import Cost

if TYPE_CHECKING:
    from gmploop.isolation import Verdict
    from gmploop.isolation.judges import Conclusion
    from gmploop.isolation.spans import Span
    from gmploop.placement.gates.plans import Plan

_TIME_EVERY = 64  # Passes, while a run is light.
_WORTH_A_VERDICT = 0.02  # Seconds in heavy statements.
_WHILE_JUDGING = 2  # Passes between looks for a verdict.
_LATELY = 2.0  # Seconds.
_FORGIVEN = 0.8  # Of the waste, at each trip.
_LONGEST_REST = 1024  # Passes, after none of a run's spans could leave.
_WAITING = Waiting(looks_blocking=bool, other_timers=list)
_UNSTARTED = "it logs, and an earlier task may yet cancel its task"
_BETWEEN = "it neither follows a wait for the network nor ends a handler"

_switching = threading.RLock()  # Loops on several threads may share a run.


class Run:
    """Gated code calls this on any thread. Homes change its fields, and so does `_plan`, which runs
    on the thread that analyses.

    Except where a field says otherwise, a lost update changes placement at most. What concerns one
    pass through the statements is kept in `waits.here`.
    """

    def __init__(self, statements: syntax.Statements) -> None:
        self._statements = statements
        self._end = 2 * len(statements.body)
        # These two are written under _switching: a span that is away needs its gates to come back.
        self.is_used = False  # Whether its gates after the first have anything to do.
        self._has_left = False
        self._rest = 0  # Passes until it is looked at again. Below zero during such a pass.
        self._next_rest = 1
        self._waste = 0.0  # Grows with each span that had to be run again.
        self._plans: list[Plan] = []  # The likeliest first.
        self._cost = Cost("")
        self._seconds = [0.0] * len(statements.body)  # Of each statement, in this pass.
        self._heavy_seconds = 0.0  # Of the passes that were timed.
        self._position, self._since = 0, 0.0

    # The gates. True means "await move()".

    def begin(self) -> bool:
        assert here.decision is not None
        self._rest -= 1
        if self._rest < 0:
            return self._look(here.decision, sys._getframe(1))
        waits.clear()
        here.passes_left -= 1
        if here.passes_left < 0:
            here.passes_left, here.is_on = waits.TRIAL, monotonic() - here.last_heavy < _LATELY
        return False

    def reach(self, position: int) -> bool:
        if here.away is not None:
            return here.away.stops_at(position, sys._getframe(1))
        if here.timed is self:
            self._note_time(position)
        elif self._plans and self._rest < 0 and here.is_on and here.decision is not None:
            plans = [each for each in self._plans if each.start == position]
            return bool(plans) and self._leave(here.decision, sys._getframe(1), plans)
        return False

    def starts_at(self, position: int) -> bool:
        is_looking = self._rest < 0 and here.is_on
        return is_looking and any(each.start == position for each in self._plans[:1])

    def stops_at(self, position: int) -> bool:
        return here.away is not None and here.away.stops_at(position, sys._getframe(1))

    def end(self) -> bool:
        if here.timed is self:
            self.end_timing()
        return here.away is not None and here.away.frame is sys._getframe(1)

    @staticmethod
    def move() -> Awaitable[None]:
        return waits.take() if here.away is None else here.away.back()

    # Timing.

    def _look(self, decision: Decision, frame: FrameType) -> bool:
        spent = self._heavy_seconds
        if spent and decision.is_heavy(spent, least=_WORTH_A_VERDICT):
            self._ask_for_plans(decision, frame)
        elif not self._plans:
            with _switching:
                self.is_used, here.timed = True, self
            self._seconds = [0.0] * len(self._seconds)
            self._position, self._since = 0, monotonic()
        if self._plans and self._statements.starts_function:
            self._start_others(decision, frame.f_code)
        plans = [each for each in self._plans if not each.start]
        if plans and not self._plans[0].start % 2 and self._leave(decision, frame, plans):
            return True
        waits.clear()
        return False

    def _note_time(self, position: int) -> None:
        since, self._since = self._since, monotonic()
        self._seconds[min(self._position, self._end - 1) // 2] = self._since - since
        self._position = position

    def end_timing(self) -> None:
        decision, here.timed = here.decision, None
        self._note_time(self._end)
        if decision is None or not decision.is_heavy(seconds := sum(self._seconds)):
            self._heavy_seconds /= 2
            with _switching:
                self._rest, self.is_used = _TIME_EVERY, self._has_left
        else:
            self._heavy_seconds += seconds
            here.last_heavy = self._since

    def _ask_for_plans(self, decision: Decision, frame: FrameType) -> None:
        code, line = recompiled.original(frame.f_code), self._statements.body[0].lineno
        self._rest = _WHILE_JUDGING
        self._cost = Cost(f"{code.co_qualname}, line {line}")
        if decision.judges.load_analyser(_WAITING):
            work = partial(self._plan, code, frame.f_globals, self._seconds)
            decision.judges.while_waiting(_WAITING, work)

    def _plan(self, code: CodeType, namespace: dict[str, Any], times: list[float]) -> None:
        from gmploop.placement.gates.plans import make_plans  # Here, as it needs the analyser.

        self._plans = make_plans(self._statements, times, code, namespace)
        self._heavy_seconds, self._rest = 0.0, -1 if self._plans else _LONGEST_REST

    # Leaving.

    def _leave(self, decision: Decision, frame: FrameType, plans: list[Plan]) -> bool:
        """Try these plans, which all start here."""
        if not self._is_still_heavy(decision):
            self._plans, self._rest = [], _LONGEST_REST
            return False
        task = trips.task_that_may_leave(frame) if decision.has_other_work(self._cost) else None
        if task is None or frame.f_globals is not plans[0].span.namespace:  # A file may run twice.
            return False
        ends_step = self._statements.ends_function and waits.ends_in_a_wait(frame)
        for plan in plans:
            is_last = ends_step and plan.stop == self._end
            is_fresh = not plan.start and waits.is_fresh(frame, to_the_end=is_last)
            if not (is_fresh or is_last):
                decision.spans.setdefault(self._cost.name, (None, _BETWEEN))
                continue
            verdict = self._judge(decision, frame, plan.span)
            if verdict and verdict.level.name == "READING" and not is_last and plan.repeatable:
                verdict = self._judge(decision, frame, plan.repeatable)
            if verdict is None:
                return False
            held_by = _why_it_stays(verdict, is_first=is_fresh, is_last=is_last)
            if away := self._set_out(decision, frame, plan, verdict, held_by):
                away.what_it_reads, away.on_stale_read = verdict.what_it_reads, self._note_waste
                here.awaitable = trips.Trip(decision.scheduler, task, away)
                return True
        if plans[0].start % 2:  # It is tried first, as it may spare a reader's turn, but only once.
            self._plans = self._plans[1:]
        elif (is_fresh or ends_step) and plans[0].start == max(each.start for each in self._plans):
            self._back_off()
        return False

    def _start_others(self, decision: Decision, code: CodeType) -> None:
        """Give workers the beginnings of this function's tasks that are about to start."""
        scheduler, more = decision.scheduler, partial(self._start_others, decision, code)
        if scheduler.here.g is not scheduler.home or not self._is_still_heavy(decision):
            return
        for handle, task in early.waiting_tasks(scheduler, code):
            frame, context = task.get_coro().cr_frame, internals.call_of(handle)[1]
            for plan in self._plans:
                if plan.start or frame.f_globals is not plan.span.namespace:
                    continue
                if (verdict := context.copy().run(self._judge, decision, frame, plan.span)) is None:
                    return
                held_by = _why_it_stays(verdict, is_first=True, is_last=False)
                held_by = held_by or _UNSTARTED * verdict.is_visible
                leave = partial(self._set_out, decision, frame, plan, verdict, held_by)
                if not verdict.uses_context and (away := context.copy().run(leave)):
                    early.EarlyStart(scheduler, handle, away, more)
                    break
            else:
                self._back_off()
                return

    def _is_still_heavy(self, decision: Decision) -> bool:
        return not self._cost.known() or decision.is_heavy(self._cost.mean)

    def _set_out(
        self, decision: Decision, frame: FrameType, plan: Plan, verdict: Verdict, held_by: str
    ) -> Away | None:
        """None if the span stays."""
        leaves = not held_by and decision.should_leave(verdict)
        if leaves or plan is self._plans[0] or not decision.spans.get(self._cost.name, (None,))[0]:
            decision.spans[self._cost.name] = verdict, held_by or decision.obstacle(verdict)
        if not leaves:
            return None
        with _switching:
            self._next_rest, self._has_left, self.is_used = 1, True, True
        self._waste *= _FORGIVEN
        here.last_heavy = monotonic()
        if plan is not self._plans[0]:
            self._plans = [plan, *(each for each in self._plans if each is not plan)]
        permit = decision.permit_for(verdict, self._cost, context := copy_context(), frame)
        return Away(frame, plan.stop, permit, context)

    def _note_waste(self) -> None:
        self._waste = min(2 * self._waste + 1, _LONGEST_REST)
        self._rest = int(self._waste)

    def _back_off(self) -> None:
        self._rest, self._next_rest = self._next_rest, min(2 * self._next_rest, _LONGEST_REST)

    def _judge(self, decision: Decision, frame: FrameType, span: Span) -> Verdict | None:
        """None if the verdict is not there yet."""
        from gmploop.isolation import NOT_JUDGED

        def analyse(work: Callable[[], Conclusion]) -> Conclusion | None:
            return decision.judges.while_waiting(_WAITING, partial(_for_sharing, work))

        verdict = span.judge(waits.variables_of(frame), analyse)
        if verdict is NOT_JUDGED:
            self._rest = _WHILE_JUDGING
            return None
        return verdict


def _for_sharing(work: Callable[[], Conclusion]) -> Conclusion:
    prepare_for_sharing((known := work()).verdict)
    return known if known.verdict.holds() else work()


def _why_it_stays(verdict: Verdict, *, is_first: bool, is_last: bool) -> str:
    """Others run between a span and the rest of its step, so they must be unable to tell."""
    if is_first and is_last:
        return ""
    if verdict.level.name == "READING" and not (is_first and verdict.what_it_reads):
        return "it reads shared data, and other code of its step may write"
    if verdict.reads_clock and is_first:
        return "it reads a clock, and other code of its step may record the time"
    return "it blocks, and other code of its step may block too" if verdict.may_block else ""

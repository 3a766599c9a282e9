"""Decides, at each pass through a run's heavy statements, which of them leave home: a span."""

from __future__ import annotations

from asyncio import Task
from collections.abc import Callable
from contextvars import copy_context
from functools import partial
from math import inf
from time import thread_time
from types import CodeType, FrameType
from typing import TYPE_CHECKING, Any, TypeVar

from gmploop.compat import asyncio_internals as internals
from gmploop.compat import recompiled, runtime
from gmploop.placement import overruling
from gmploop.placement.background import Waiting
from gmploop.placement.decision import Decision, prepare_for_sharing
from gmploop.placement.gates import early, reads, waits
from gmploop.placement.gates import statements as syntax
from gmploop.placement.gates import trip as trips
from gmploop.placement.gates.away import Away
from gmploop.placement.gates.waits import here
from gmploop.scheduler.clock import monotonic
from gmploop.scheduler.cost import Cost

if TYPE_CHECKING:
    from gmploop.isolation.judges import Conclusion
    from gmploop.isolation.spans import Span, SpanVerdict
    from gmploop.placement.gates.plans import Plan
    from gmploop.placement.gates.runs import Run

T = TypeVar("T")

FREEZE = 0.05
"""Seconds. The verdict on a run that takes this long is worth waiting for."""
_WHILE_JUDGING = 2  # Passes between looks for a verdict.
_WORTH_A_LOOK = 0.002  # Seconds. A run that takes this long looks at every pass.
_LONGEST_PAUSE = 2.0  # Seconds.
_FORGIVEN = 0.8  # Of the waste, at each trip.
_MOST_CHECKING = 0.5  # For one check, as a share of the statements' own time.
_LONGEST_REST = 1024  # Passes, after none of a run's spans could leave.

_BETWEEN = "it neither directly follows a wait for I/O nor ends a web handler"
_BLOCKS = "it blocks, and other code of its step may block too"
_CLOCK = "it reads a clock, and other code of its step may record the time"
_READS = "it reads shared data, and other code of its step may write"
_UNSTARTED = "it may log or have other effects, and an earlier task may yet cancel its task"


class Departures:
    """Those of one run. Homes change its fields, and so does `_plan`, which runs on the thread that
    analyses. A lost update changes placement at most.
    """

    def __init__(self, run: Run) -> None:
        self._run = run
        self.plans: list[Plan] = []  # The likeliest first.
        self.may_block = False  # As a guess or a verdict has said.
        self._cost = Cost("")
        self._usual = 0.0  # The seconds that it took at home.
        self._next_rest = 1
        self._has_warned = False
        self._lacks_verdict = False  # In this pass.
        self._began = 0.0  # This pass.
        self._pause_until = 0.0
        self._waste = 0.0  # Grows with each span that had to be run again.

    def ask_for_plans(self, decision: Decision, frame: FrameType, seconds: list[float]) -> None:
        """`seconds` is what each statement takes."""
        code, line = recompiled.original(frame.f_code), self._run.statements.body[0].lineno
        self._cost = Cost(f"{code.co_qualname}, line {line}")
        self._usual = sum(seconds) if decision.weighs_costs and not self.may_block else inf
        self._cost.record(sum(seconds))
        self._cost.blocking = float(self.may_block)
        self._await_verdict()
        self._began = monotonic()
        waiting, statements = self._waiting(decision), self._run.statements
        if not (here.fresh == id(frame) or statements.starts_function or statements.ends_function):
            waiting = waiting._replace(until=0.0)  # This pass cannot leave in any case.
        if decision.judges.load_analyser(waiting):
            work = partial(self._plan, code, frame.f_globals, seconds)
            decision.judges.while_waiting(waiting, work)

    def _plan(self, code: CodeType, namespace: dict[str, Any], seconds: list[float]) -> None:
        from gmploop.placement.gates.plans import make_plans  # Here, as it needs the analyser.

        self.plans = make_plans(self._run.statements, seconds, code, namespace)
        self._lacks_verdict = bool(self.plans)
        self._run.heavy_seconds, self._run.rest = 0.0, -1 if self.plans else _LONGEST_REST

    # At the gates. True means that the span leaves.

    def begin(self, decision: Decision, frame: FrameType) -> bool:
        self._lacks_verdict, self._began = False, monotonic()
        if self._run.statements.starts_function:
            self._start_others(decision, frame.f_code)
        here.blocks_once = id(frame) if self.may_block and self._blocks_once(decision, frame) else 0
        if self._lacks_verdict and self.may_block:
            return False
        return not any(each.start % 2 for each in self.plans[:1]) and self.reach(decision, frame, 0)

    def reach(self, decision: Decision, frame: FrameType, position: int) -> bool:
        plans = [each for each in self.plans if each.start == position]
        if not plans or self._cost.is_resting():
            return False
        if not self._is_still_heavy(decision):
            self.plans, self._run.rest = [], _LONGEST_REST
            return False
        task = trips.task_that_may_leave(frame) if decision.has_other_work(self._cost) else None
        if task is None or frame.f_globals is not plans[0].span.namespace:  # A file may run twice.
            return False
        statements, blocks_once = self._run.statements, here.blocks_once == id(frame)
        ends_step = statements.ends_function and waits.ends_in_a_wait(frame)
        if self.may_block and ends_step:  # The other statements may not have been timed.
            plans.sort(key=lambda each: each.stop != statements.end)
        is_first = False
        for plan in plans:
            is_last = ends_step and plan.stop == statements.end
            is_first = not plan.start and waits.is_fresh(frame, to_the_end=is_last)
            if not (is_first or is_last or (blocks_once and self._may_cut(plan))):
                decision.spans.setdefault(self._cost.name, (None, _BETWEEN))
                continue
            if (verdict := self._judge_plan(decision, frame, plan, is_last=is_last)) is None:
                return False
            if is_first and is_last and blocks_once and _reads(verdict):
                # Home waits for a reader, so the call should rather leave without the reads.
                if any(self._may_cut(each) and each.start for each in self.plans):
                    continue
                if plan is not plans[-1]:
                    plans.append(plan)
                    continue
            held_by = _why_it_stays(verdict, is_first, is_last, blocks_once=blocks_once)
            if away := self._set_out(decision, frame, plan, verdict, held_by):
                is_cut = not (is_first or is_last)
                here.awaitable = trips.Trip(decision.scheduler, task, away, ends_its_step=is_cut)
                return True
            if blocks_once and (held_by or verdict.level.name == "HOME"):
                self._drop(plan)  # It has gone before others, so it gets only one try.
        if position % 2:
            self._drop(*plans)
            decision.spans.pop(self._cost.name, None)  # Another plan gives the reason.
        elif not any(each.start > position for each in self.plans):
            self._warn(decision, frame)
            if is_first or ends_step:
                self._back_off()
        return False

    def task_that_should_pause(self, frame: FrameType) -> Task[Any] | None:
        """A handler that would freeze the server waits for its verdict, for a while."""
        if not (self._lacks_verdict and self._is_urgent() and self._is_a_whole_step(frame)):
            return None
        self._pause_until = self._pause_until or monotonic() + _LONGEST_PAUSE
        return trips.task_that_may_leave(frame) if monotonic() < self._pause_until else None

    def _is_a_whole_step(self, frame: FrameType) -> bool:
        is_first = waits.is_fresh(frame, to_the_end=True)
        return is_first and self._run.statements.ends_function and waits.ends_in_a_wait(frame)

    def _drop(self, *plans: Plan) -> None:
        self.plans = [each for each in self.plans if each not in plans]
        if not self.plans:
            self._run.rest = _LONGEST_REST

    def _warn(self, decision: Decision, frame: FrameType) -> None:
        """Once, if the user has vouched for statements that their place keeps at home."""
        verdict, why = decision.spans.get(self._cost.name, (None, ""))
        body, is_held = self._run.statements.body, why in (_BETWEEN, _BLOCKS, _CLOCK, _READS)
        if verdict and verdict.reason and verdict.level.name == "HOME":
            is_held, why = True, f"its step {verdict.reason.why}"
        if is_held and not self._has_warned:
            self._has_warned, names = True, syntax.names_in(body)
            overruling.warn_of_span(frame.f_code, frame.f_globals, names, body[0].lineno, why)

    def _blocks_once(self, decision: Decision, frame: FrameType) -> bool:
        """Say whether the run is a handler's whole step, with at most one blocking call in it."""
        step = next((each.step for each in self.plans), None)
        if step is None or not self._is_a_whole_step(frame):
            return False
        verdict = self._judge(decision, frame, step)
        if verdict is None or verdict.level.name == "HOME" or not verdict.holds():
            return False
        if _reads(verdict) and (others := self.plans[0].reads):
            verdict = self._judge(decision, frame, others)
        here.only_updates = bool(verdict and verdict.level.name == "PRIVATE" and verdict.holds())
        return True

    def _may_cut(self, plan: Plan) -> bool:
        """What a step reads on one side of the call, it may rely on on the other."""
        return plan.may_be_a_wait and (here.only_updates or not plan.start)

    def _start_others(self, decision: Decision, code: CodeType) -> None:
        """Give workers the beginnings of this function's tasks that are about to start."""
        scheduler, more = decision.scheduler, partial(self._start_others, decision, code)
        is_resting = self._run.rest > 0 or self._cost.is_resting()
        if (
            scheduler.here.g is not scheduler.home
            or is_resting
            or not self._is_still_heavy(decision)
        ):
            return
        for handle, task in early.waiting_tasks(scheduler, code):
            frame, context = task.get_coro().cr_frame, internals.call_of(handle)[1]
            if (away := context.copy().run(self._set_out_early, decision, frame)) is None:
                return
            early.EarlyStart(scheduler, handle, away, more)

    def _set_out_early(self, decision: Decision, frame: FrameType) -> Away | None:
        for plan in self.plans:
            if plan.start or frame.f_globals is not plan.span.namespace:
                continue
            if (verdict := self._judge_plan(decision, frame, plan, is_last=False)) is None:
                return None
            held_by = _why_it_stays(verdict, True, False) or _UNSTARTED * verdict.is_visible
            if _reads(verdict) and not runtime.CATCHES_IN_LOOPS:  # It could not be given up.
                held_by = _READS
            if not verdict.uses_context and (
                away := self._set_out(decision, frame, plan, verdict, held_by)
            ):
                if plan.repeatable and verdict.what_it_owns:
                    away.repeat_on_failure(verdict.what_it_owns)
                return away
        self._back_off()
        return None

    def _set_out(
        self, decision: Decision, frame: FrameType, plan: Plan, verdict: SpanVerdict, held_by: str
    ) -> Away | None:
        """None if the span stays."""
        leaves = not held_by and decision.should_leave(verdict)
        if leaves and not reads.watch_files(verdict.opens_files, frame.f_code):
            leaves, held_by = False, _READS
        is_news = plan in self.plans[:1] or not decision.spans.get(self._cost.name, (None,))[0]
        if leaves or is_news:
            decision.spans[self._cost.name] = verdict, held_by or decision.obstacle(verdict)
        if not leaves:
            return None
        self._run.keep_gates()
        self._next_rest, self._waste, self._pause_until = 1, self._waste * _FORGIVEN, 0.0
        here.last_heavy = max(here.last_heavy, monotonic())
        if verdict.makes_blocking_call:
            waits.keep_on()
        if plan not in self.plans[:1]:
            self.plans = [plan, *(each for each in self.plans if each is not plan)]
        permit = decision.permit_for(verdict, self._cost, context := copy_context(), frame)
        away = Away(frame, plan.stop, permit, context)
        if verdict.what_it_reads is not None:
            away.reads = reads.Reads(partial(self._list_reads, verdict.what_it_reads))
            away.on_stale_read = self._note_waste
        return away

    # Resting.

    def _is_still_heavy(self, decision: Decision) -> bool:
        return not self._cost.known() or decision.is_heavy(self._cost.mean)

    def _weighed(self, check: Callable[[], T]) -> T:
        """Make a check of the span's data, on any thread. Rest if that takes too long to pay."""
        started, outcome = thread_time(), check()
        if (seconds := thread_time() - started) > self._usual * _MOST_CHECKING:
            self._cost.rest(seconds)
        return outcome

    def _list_reads(self, list_data: Callable[[], list[object] | None]) -> list[object] | None:
        """Without a list, the span is run again at home."""
        return None if self._cost.is_resting() else self._weighed(list_data)

    def _note_waste(self) -> None:
        self._waste = min(2 * self._waste + 1, _LONGEST_REST)
        self._run.rest = int(self._waste)

    def _back_off(self) -> None:
        self._run.rest, self._next_rest = self._next_rest, min(2 * self._next_rest, _LONGEST_REST)

    def _await_verdict(self) -> None:
        self._lacks_verdict = True
        is_long = self.may_block or self._cost.mean >= _WORTH_A_LOOK
        self._run.rest = -1 if is_long else _WHILE_JUDGING

    # Verdicts. None means that one is not there yet.

    def _is_urgent(self) -> bool:
        return self.may_block or self._cost.mean >= FREEZE

    def _waiting(self, decision: Decision) -> Waiting:
        until = inf if self.may_block else self._began + max(self._cost.mean, FREEZE)
        return Waiting(self._is_urgent, list, is_one_of_many=decision.is_crowded(), until=until)

    def _judge_plan(
        self, decision: Decision, frame: FrameType, plan: Plan, *, is_last: bool
    ) -> SpanVerdict | None:
        verdict = self._judge(decision, frame, plan.span)
        if verdict and _reads(verdict) and plan.repeatable and not is_last:
            verdict = self._judge(decision, frame, plan.repeatable)
        if verdict and verdict.makes_blocking_call:
            self.may_block = True
        return verdict

    def _judge(self, decision: Decision, frame: FrameType, span: Span) -> SpanVerdict | None:
        def analyse(work: Callable[[], Conclusion]) -> Conclusion | None:
            return decision.judges.while_waiting(
                self._waiting(decision), partial(_for_sharing, work)
            )

        verdict = self._weighed(
            lambda: span.judge(runtime.variables_of(frame), analyse, is_slow=self._is_urgent())
        )
        if verdict is None:
            self._await_verdict()
        return verdict


def _for_sharing(work: Callable[[], Conclusion]) -> Conclusion:
    prepare_for_sharing((known := work()).verdict)
    return known


def _reads(verdict: SpanVerdict) -> bool:
    return verdict.level.name == "READING"


def _why_it_stays(
    verdict: SpanVerdict, is_first: bool, is_last: bool, *, blocks_once: bool = False
) -> str:
    """Others run between a span and the rest of its step, so they must be unable to tell.

    A span that is neither the first nor the last of its step has to be a wait itself.
    """
    if is_first and is_last:
        return ""
    may_read = verdict.what_it_reads if is_first else is_last and verdict.reads_only_setup
    if _reads(verdict) and not may_read:
        return _READS
    if verdict.reads_clock and is_first:
        return _CLOCK
    if verdict.makes_blocking_call and not blocks_once:
        return _BLOCKS
    return "" if is_first or is_last or verdict.always_blocks else _BETWEEN

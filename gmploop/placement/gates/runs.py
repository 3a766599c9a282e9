"""The gates of the statements between two awaits. They time them, until some prove heavy."""

from __future__ import annotations

import sys
import threading
import types
from asyncio import Task
from collections.abc import Awaitable, Generator
from types import FrameType
from typing import Any

from gmploop.compat import runtime
from gmploop.placement import guesses
from gmploop.placement.decision import Decision
from gmploop.placement.gates import statements as syntax
from gmploop.placement.gates import waits
from gmploop.placement.gates.departures import FREEZE, Departures
from gmploop.placement.gates.trip import Pause
from gmploop.placement.gates.waits import here
from gmploop.scheduler.clock import monotonic

_TIME_EVERY = 64  # Passes, while a run is light.
_WORTH_A_VERDICT = 0.02  # Seconds in heavy statements.
_LATELY = 2.0  # Seconds.

_switching = threading.RLock()  # Loops on several threads may share a run.


class Run:
    """Gated code calls this on any thread. Homes change its fields, and so do its departures.

    Except where a field says otherwise, a lost update changes placement at most. What concerns one
    pass through the statements is kept in `waits.here`.
    """

    def __init__(self, statements: syntax.Statements) -> None:
        self.statements = statements
        # Cleared and set for good under _switching: a span that is away needs them to come back.
        self.is_used = False  # Whether its gates after the first have anything to do.
        self._keeps_gates = False
        self.rest = 0  # Passes until it is looked at again. Below zero during such a pass.
        self.heavy_seconds = 0.0  # Of the passes that were timed.
        self._was_light = False  # In the last of those.
        self._departures = Departures(self)
        self._seconds: list[float] = []  # Of each statement, in the last pass that was timed.
        self._position, self._since = 0, 0.0

    def keep_gates(self) -> None:
        with _switching:
            self._keeps_gates = self.is_used = True

    # The gates. True means "await move()".

    def begin(self) -> bool:
        assert here.decision is not None
        self.rest -= 1
        if self.rest < 0:
            return self._look(here.decision, sys._getframe(1))
        waits.clear()
        here.passes_left -= 1
        if here.passes_left < 0:
            here.passes_left = waits.TRIAL
            waits.switch(monotonic() - here.last_heavy < _LATELY)
        return False

    def reach(self, position: int) -> bool:
        if here.away is not None:
            return here.away.stops_at(position, sys._getframe(1))
        if here.timed is self:
            self._note_time(position)
        elif self.rest < 0 and here.is_on and here.decision is not None:
            return self._departures.reach(here.decision, sys._getframe(1), position)
        return False

    def starts_at(self, position: int) -> bool:
        is_looking = self.rest < 0 and here.is_on
        return is_looking and any(each.start == position for each in self._departures.plans[:1])

    def stops_at(self, position: int) -> bool:
        return here.away is not None and here.away.stops_at(position, sys._getframe(1))

    def end(self) -> bool:
        if here.timed is self:
            self.end_timing()
        elif here.blocks_once:
            here.blocks_once = 0
        return here.away is not None and here.away.stops_at(None, sys._getframe(1))

    @staticmethod
    def move() -> Awaitable[None]:
        return waits.take() if here.away is None else here.away.back()

    # Timing.

    def _look(self, decision: Decision, frame: FrameType) -> bool:
        departures, self.is_used = self._departures, True
        if not self._seconds and self.statements.ends_function and waits.ends_in_a_wait(frame):
            self._guess_times(frame)
        if not (departures.plans or self._is_worth_a_verdict(decision)):
            here.timed, self._seconds = self, [0.0] * len(self.statements.body)
            self._position, self._since = 0, monotonic()
        elif self._try_to_leave(decision, frame):
            return True
        elif task := departures.task_that_should_pause(frame):
            here.awaitable = self._leave_later(decision, frame, task)
            return True
        waits.clear()
        return False

    def _is_worth_a_verdict(self, decision: Decision) -> bool:
        return self.heavy_seconds > 0 and decision.is_heavy(self.heavy_seconds, _WORTH_A_VERDICT)

    def _try_to_leave(self, decision: Decision, frame: FrameType) -> bool:
        if self._is_worth_a_verdict(decision):
            self._departures.ask_for_plans(decision, frame, self._seconds)
        return bool(self._departures.plans) and self._departures.begin(decision, frame)

    @types.coroutine
    def _leave_later(
        self, decision: Decision, frame: FrameType, task: Task[Any] | None
    ) -> Generator[Any, None, None]:
        while task is not None:
            yield from Pause(task, frame).__await__()
            if self._try_to_leave(decision, frame):
                yield from waits.take().__await__()
                return
            task = self._departures.task_that_should_pause(frame)
        waits.clear()

    def _guess_times(self, frame: FrameType) -> None:
        """To time a handler that blocks would freeze the server once."""
        given = list(runtime.variables_of(frame).values())
        self._seconds = [
            FREEZE * guesses.names_blocking_call(syntax.words_in(each), frame.f_globals, given)
            for each in self.statements.body
        ]
        self.heavy_seconds = sum(self._seconds)
        self._departures.may_block = any(self._seconds)

    def _note_time(self, position: int) -> None:
        since, self._since = self._since, monotonic()
        self._seconds[min(self._position, self.statements.end - 1) // 2] = self._since - since
        self._position = position

    def end_timing(self) -> None:
        decision, here.timed = here.decision, None
        self._note_time(self.statements.end)
        if decision is None or not decision.is_heavy(seconds := sum(self._seconds)):
            self.heavy_seconds, self._was_light = self.heavy_seconds / 2, True
            with _switching:
                self.rest, self.is_used = _TIME_EVERY, self._keeps_gates
        elif self._was_light and seconds < FREEZE:  # The thread may only have lost its core.
            self._was_light = False
        else:
            if self.heavy_seconds:  # A first pass is slow in any case.
                here.last_heavy = max(here.last_heavy, self._since)
            self.heavy_seconds += seconds

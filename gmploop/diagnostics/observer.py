"""Connects the diagnostics to one loop: to its monitor's ticks, and to its rounds."""

from __future__ import annotations

import contextlib
import sys
import threading
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, ClassVar

from gmploop.diagnostics import schedtrace
from gmploop.diagnostics.cores import CoreWatch
from gmploop.diagnostics.hint import Hint
from gmploop.diagnostics.home_time import HomeTime
from gmploop.diagnostics.stalls import StallWatch
from gmploop.diagnostics.timeline import traced

if TYPE_CHECKING:
    from gmploop.diagnostics.trespass import TrespassCheck
    from gmploop.io.services import Service
    from gmploop.io.task_loop import TaskLoop
    from gmploop.scheduler.trace import Trace


class Observer:
    """Belongs to home, except for `_tick`."""

    trace: ClassVar[Trace | None] = None
    """The timeline of every loop that is made from now on."""

    def __init__(self, loop: TaskLoop, services: Collection[Service]) -> None:
        self._loop = loop
        self._scheduler = scheduler = loop.scheduler
        self.home_time = HomeTime(scheduler.home)
        self._cores = CoreWatch()
        self._stalls = StallWatch(scheduler.home)
        self._duties: list[Callable[[float], bool]] = [
            self.home_time.tick,
            self._cores.tick,
            self._stalls.tick,
            Hint(scheduler, services, self.home_time).tick,
            *schedtrace.duties_for(loop, self.home_time),
        ]
        self._check: TrespassCheck | None = None
        # The scheduler's `run_round`, without and with the debug check and the trace around it.
        self._plain_round = scheduler.run_round
        self._wrapped_round = scheduler.run_round  # The monitor reads it.
        self._wrapping_due = True  # Set by the monitor as it asks for that, and cleared by home.
        scheduler.trace = self.trace
        scheduler.monitor.duties.append(self._tick)

    def before_run(self) -> None:
        self.home_time.restart()
        self._stalls.native_thread = threading.get_native_id()
        self._cores.look()
        self._wrap_rounds()

    def close(self) -> None:
        if self.home_time.started:
            self._cores.look()
        self._end_check()

    def _tick(self, now: float) -> bool:
        if not self._wrapping_due and self._scheduler.run_round is not self._wrapped_round:
            self._wrapping_due = True  # `set_debug` has replaced it during the run.
            self._scheduler.home.call(self._wrap_rounds)
        needed = False
        for duty in self._duties:
            # The application's log filters run here. The monitor must outlive their errors.
            with contextlib.suppress(Exception):
                needed |= duty(now)
        return needed

    def _wrap_rounds(self) -> None:
        scheduler = self._scheduler
        if scheduler.run_round is not self._wrapped_round:
            self._plain_round = scheduler.run_round
        run_round = self._plain_round
        if not self._loop.get_debug():
            self._end_check()
        elif sys.version_info >= (3, 12):
            from gmploop.diagnostics.trespass import TrespassCheck

            self._check = self._check or TrespassCheck(scheduler)
            run_round = self._check.around(run_round)
        if scheduler.trace is not None:
            run_round = traced(run_round, scheduler.trace, scheduler.home)
        self._wrapped_round = scheduler.run_round = run_round
        self._wrapping_due = False

    def _end_check(self) -> None:
        if self._check is not None:
            self._check.close()
            self._check = None

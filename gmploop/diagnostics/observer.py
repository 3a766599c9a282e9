"""Connects the diagnostics to one loop.

The warnings run on the monitor thread: each has a `tick(now)`, which returns True if the monitor
must keep ticking while the loop is idle. The timeline and the verdict check wrap `run_round`, the
scheduler's function that runs one batch of ready callbacks.
"""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, ClassVar

from gmploop import registry
from gmploop.diagnostics import schedtrace
from gmploop.diagnostics.gil_warning import GilWarning
from gmploop.diagnostics.home_time import HomeTime
from gmploop.diagnostics.saturation_warning import SaturationWarning
from gmploop.diagnostics.stall_warning import StallWarning
from gmploop.diagnostics.timeline import traced
from gmploop.scheduler.clock import monotonic

if TYPE_CHECKING:
    from gmploop.diagnostics.sampler import Sampler
    from gmploop.diagnostics.verdict_check import VerdictCheck
    from gmploop.io.services import Service
    from gmploop.io.task_loop import TaskLoop
    from gmploop.scheduler.trace import Trace

_MEASURE_FOR = 600.0  # Seconds after the latest call of `gmploop.report()`.


class Observer:
    """The monitor calls `_tick`. Everything else runs at home."""

    trace: ClassVar[Trace | None] = None
    """Set by `gmploop run --trace`. Every loop that is made afterwards records its steps here."""
    sampler: Sampler | None = None
    """Set on the class by `gmploop run --report`, or on one observer by `gmploop.report()`."""

    def __init__(self, loop: TaskLoop, services: Collection[Service]) -> None:
        self._loop, self._services = loop, services
        self._scheduler = scheduler = loop.scheduler
        self.home_time = HomeTime(scheduler.home)
        self._gil_warning = GilWarning()
        self._stall_warning = StallWarning(scheduler.home)
        self._saturation_warning = SaturationWarning(loop, services, self.home_time)
        self._duties: list[Callable[[float], bool]] = [
            self.home_time.tick,
            self._gil_warning.tick,
            self._stall_warning.tick,
            *([] if self.sampler else [self._saturation_warning.tick]),  # Or a report is coming.
            *schedtrace.duties_for(loop, self.home_time),
        ]
        self._check: VerdictCheck | None = None
        # The scheduler's `run_round`, without and with the debug check and the trace around it.
        self._plain_round = scheduler.run_round
        self._wrapped_round = scheduler.run_round  # The monitor reads it.
        self._wrapping_due = True  # The monitor sets it when it asks home to wrap. Home clears it.
        scheduler.trace = self.trace
        scheduler.monitor.duties.append(self._tick)

    def before_run(self) -> None:
        self.home_time.restart()
        self._gil_warning.check()
        self._wrap_rounds()
        if self.sampler is not None:
            self.sampler.watch(self._loop, self._services)

    def measure(self) -> Sampler:
        """Start sampling this loop, or have that go on for longer."""
        from gmploop.diagnostics.sampler import Sampler  # Here, as few programs need it.

        if self.sampler is None or self.sampler.until < monotonic():
            self.sampler = Sampler(_MEASURE_FOR, _stop_listing_reasons)
            registry.wants_all_reasons = True
        self.sampler.until = max(self.sampler.until, monotonic() + _MEASURE_FOR)
        self.sampler.watch(self._loop, self._services)
        return self.sampler

    def close(self) -> None:
        self._saturation_warning.close()
        if self.sampler is not None and self.sampler is not Observer.sampler:
            self.sampler.stop()
            _stop_listing_reasons(self.sampler)
        if self.home_time.started:
            self._gil_warning.check()
        self._end_check()

    def _tick(self, now: float) -> bool:
        if not self._wrapping_due and self._scheduler.run_round is not self._wrapped_round:
            self._wrapping_due = True  # `set_debug` has replaced it during the run.
            self._scheduler.home.call(self._wrap_rounds)
        needed = False
        for duty in self._duties:
            # The application's log filters run here. Their errors must not end the monitor.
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
            from gmploop.diagnostics.verdict_check import VerdictCheck

            self._check = self._check or VerdictCheck(scheduler)
            run_round = self._check.around(run_round)
        if scheduler.trace is not None:
            run_round = traced(run_round, scheduler.trace, scheduler.home)
        self._wrapped_round = scheduler.run_round = run_round
        self._wrapping_due = False

    def _end_check(self) -> None:
        if self._check is not None:
            self._check.close()
            self._check = None


def _stop_listing_reasons(sampler: Sampler) -> None:
    registry.wants_all_reasons = False

"""Warns, once for a loop, of the line that keeps home saturated while the Ps are idle."""

from __future__ import annotations

import os
from collections.abc import Collection
from contextlib import suppress
from typing import TYPE_CHECKING

from gmploop.compat import runtime
from gmploop.diagnostics.escaping import printable
from gmploop.scheduler.scheduler import logger

if TYPE_CHECKING:
    from gmploop.diagnostics.home_time import HomeTime
    from gmploop.diagnostics.sampler import Sampler
    from gmploop.io.services import Service
    from gmploop.io.task_loop import TaskLoop

SATURATED_SECONDS = 2.0
_CHECKS = 8  # How often the load is checked within SATURATED_SECONDS.
_SATURATED = 0.8  # Home is saturated if it works for at least this share of the time.
_IDLE = 0.5  # The other threads are idle if they use less than this share of the other cores.
_MOST_TRIES = 5
_LEAST_LOOKS = 10  # With fewer samples, one of them could name the wrong line.


class SaturationWarning:
    """The monitor detects saturation. A sampler then looks for the cause.

    If it finds none, as with few samples on a busy machine, the next try looks twice as long.
    """

    def __init__(self, loop: TaskLoop, services: Collection[Service], home_time: HomeTime) -> None:
        self._loop, self._services, self._home_time = loop, services, home_time
        # The monitor writes these. Home reads the sampler once the monitor has stopped.
        self._next_check = 0.0
        self._start = (0.0, 0.0, 0.0)  # The time, and the seconds worked at home and on Ps by then.
        self._sampler: Sampler | None = None
        self._tries = 0
        self._may_try = True  # The monitor clears it, and then the sampler's thread may set it.

    def tick(self, now: float) -> bool:
        if now >= self._next_check and self._may_try:
            self._next_check = now + SATURATED_SECONDS / _CHECKS
            if runtime.runs_in_parallel():
                self._check_load(now)
        return False

    def close(self) -> None:
        if self._sampler is not None:
            self._sampler.stop()

    def _check_load(self, now: float) -> None:
        scheduler = self._loop.scheduler
        totals = now, self._home_time.working(now), sum(p.load.busy_time for p in scheduler.ps)
        seconds, at_home, away = (new - old for new, old in zip(totals, self._start, strict=True))
        spare = seconds * (scheduler.procs - 1)
        is_meant = scheduler.busy.running or self._loop.decision.trial.stays_home
        if at_home < seconds * _SATURATED or away >= spare * _IDLE or is_meant:
            self._start = totals
        elif seconds >= SATURATED_SECONDS:
            from gmploop.diagnostics.sampler import Sampler  # Here, as few programs need it.

            self._sampler = Sampler(SATURATED_SECONDS / 2 * 2**self._tries, self._warn)
            self._start, self._tries, self._may_try = totals, self._tries + 1, False
            self._sampler.watch(self._loop, self._services)

    def _warn(self, sampler: Sampler) -> None:
        """Runs on the sampler's thread, as do the application's log filters, which may fail."""
        with suppress(Exception):
            if not (cause := _cause(sampler, self._loop.scheduler.procs)):
                self._may_try = self._tries < _MOST_TRIES
                return
            logger.warning(
                "gmploop: one core is saturated while others idle. %s. `gmploop run --report` says"
                " what would free it.",
                printable(cause),
            )


def _cause(sampler: Sampler, procs: int) -> str:
    with runtime.importing():
        from gmploop.diagnostics import advice, findings, measuring

    found = measuring.findings_of(sampler)
    usage = findings.usage_in(found.samples.periods)
    lines = advice.hot_lines(found, may_judge=False)
    if not (usage and lines) or found.looks < _LEAST_LOOKS:
        return ""
    if usage.cores * (1 - usage.home_share) >= (procs - 1) * _IDLE:  # As by executor threads.
        return ""
    if sum(found.samples.blocked.values()) > usage.seconds / 2:  # That has a warning of its own.
        return ""
    hot = lines[0]
    place = f"{os.path.basename(hot.file)}:{hot.line}, in {hot.row}" if hot.file else hot.text
    whys = (f"; {os.path.basename(each.file)}:{each.line} {each.why}" for each in hot.blockers[:1])
    return f"The loop's thread spends most time in {place}{''.join(whys)}"

"""GMPLOOP_SCHEDTRACE=N prints a line of statistics to standard error every N milliseconds."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from gmploop.compat import runtime

if TYPE_CHECKING:
    from gmploop.diagnostics.home_time import HomeTime
    from gmploop.diagnostics.snapshot import Stats
    from gmploop.io.task_loop import TaskLoop

_LONGEST_PERIOD = 24 * 3600 * 1000


def period() -> float | None:
    """Return the seconds between two lines, or None if no lines are wanted."""
    milliseconds = runtime.number_from_environment("GMPLOOP_SCHEDTRACE", _LONGEST_PERIOD)
    return milliseconds and milliseconds / 1000


def duties_for(loop: TaskLoop, home_time: HomeTime) -> list[Callable[[float], bool]]:
    return [_Printer(loop, home_time, seconds).tick] if (seconds := period()) else []


class _Printer:
    """Runs on the monitor thread, so the lines keep coming while home is blocked."""

    def __init__(self, loop: TaskLoop, home_time: HomeTime, seconds: float) -> None:
        from gmploop.diagnostics.snapshot import take_snapshot  # Its records are slow to define.

        self._take_snapshot = partial(take_snapshot, loop, home_time)
        self._seconds = seconds
        self._due = 0.0
        self._last: Stats | None = None

    def tick(self, now: float) -> bool:
        if now >= self._due:
            late = now - self._due > self._seconds
            self._due = (now if late else self._due) + self._seconds
            last, self._last = self._last, self._take_snapshot()
            sys.stderr.write(_line(self._last, last) + "\n")
            sys.stderr.flush()
        return True  # Otherwise the monitor would sleep while the loop is idle.


def _line(now: Stats, last: Stats | None) -> str:
    share = now.home.share
    if last is not None and now.run_time > last.run_time:
        worked = now.home.share * now.run_time - last.home.share * last.run_time
        share = min(max(worked / (now.run_time - last.run_time), 0), 1)
    threads = " ".join(f"{state}={count}" for state, count in vars(now.threads).items())
    return (
        f"SCHED {now.run_time * 1000:.0f}ms: procs={now.procs} home={share:.0%} {threads}"
        f" steps={now.steps_away} steals={now.steals} handoffs={now.handoffs}"
        f" p99={now.latency.quantile(0.99) * 1e6:.0f}us"
        f" runqueue={now.global_queue} [{' '.join(str(p.queue) for p in now.ps)}]"
    )

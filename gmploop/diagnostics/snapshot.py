"""A frozen snapshot of a loop's scheduler.

The counters are read without locks while other threads update them, so they may disagree slightly.
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import accumulate
from time import monotonic
from typing import TYPE_CHECKING

from gmploop.compat import runtime

if TYPE_CHECKING:
    from gmploop.diagnostics.home_time import HomeTime
    from gmploop.io.task_loop import TaskLoop
    from gmploop.scheduler.p import P


@dataclass(frozen=True)
class PStats:
    """One P. Times are in seconds."""

    number: int
    idle: bool
    queue: int
    steps: int
    steals: int
    busy_time: float


@dataclass(frozen=True)
class ThreadStats:
    """The threads other than home and the monitor, by state."""

    running: int
    parked: int
    blocked: int
    busy: int
    executor: int
    cached: int


@dataclass(frozen=True)
class HomeStats:
    """The thread that runs the loop. The times cover the current run."""

    queue: int
    rounds: int
    awake_time: float
    waiting_time: float
    share: float


@dataclass(frozen=True)
class Latency:
    """How long steps waited in run queues. Each figure is the upper bound of a bucket."""

    buckets: tuple[tuple[float, int], ...]
    """Pairs of seconds and the number of steps that waited for less than that."""

    def quantile(self, share: float) -> float:
        """Return the seconds within which this share of the steps started."""
        if not 0 <= share <= 1:
            raise ValueError(f"a quantile is from 0 to 1, not {share!r}")
        total = self.buckets[-1][1] if self.buckets else 0
        return next((bound for bound, n in self.buckets if n and n >= share * total), 0.0)


@dataclass(frozen=True)
class Stats:
    """What `gmploop.stats()` returns. `docs/api.md` describes each field."""

    procs: int
    parallel: bool
    run_time: float
    steps_away: int
    steals: int
    handoffs: int
    global_queue: int
    waiting_for_thread: int
    ps: tuple[PStats, ...]
    threads: ThreadStats
    home: HomeStats
    latency: Latency


def take_snapshot(loop: TaskLoop, home_time: HomeTime) -> Stats:
    scheduler, now = loop.scheduler, monotonic()
    ps = [*scheduler.ps]
    of_ps = tuple(_of_p(p, idle=p in scheduler.idle) for p in ps)
    run_time = now - home_time.started if loop.is_running() else 0.0
    return Stats(
        procs=scheduler.procs,
        parallel=runtime.runs_in_parallel(),
        run_time=run_time,
        steps_away=sum(p.steps for p in of_ps),
        steals=sum(p.steals for p in of_ps),
        handoffs=scheduler.workers.handoffs,
        global_queue=len(scheduler.queue),
        waiting_for_thread=scheduler.blocked.count_waiting() + scheduler.busy.count_waiting(),
        ps=of_ps,
        threads=_of_threads(loop),
        home=_of_home(loop, home_time, now, run_time),
        latency=_latency(ps),
    )


def _of_p(p: P, *, idle: bool) -> PStats:
    return PStats(
        p.number, idle, len(p.queue) + len(p.runnext), p.load.steps, p.load.steals, p.load.busy_time
    )


def _of_threads(loop: TaskLoop) -> ThreadStats:
    scheduler = loop.scheduler
    parked = [m.p in scheduler.idle for m in scheduler.ms.copy() if m.has_p]
    return ThreadStats(
        running=parked.count(False),
        parked=parked.count(True),
        blocked=scheduler.blocked.running,
        busy=scheduler.busy.running,
        executor=sum(job.running() for job in loop.jobs.copy()),
        cached=scheduler.threads.idle_count(),
    )


def _of_home(loop: TaskLoop, time: HomeTime, now: float, run_time: float) -> HomeStats:
    home = loop.scheduler.home
    queue = sum(handle is not None for handle in home.ready.copy())
    if run_time <= 0:
        return HomeStats(queue, home.rounds, 0.0, 0.0, 0.0)
    return HomeStats(
        queue, home.rounds, time.awake(now), time.waiting, min(time.working(now) / run_time, 1.0)
    )


def _latency(ps: list[P]) -> Latency:
    """`waits[n]` counts the steps that waited for a number of microseconds with n bits."""
    counts = [sum(column) for column in zip(*(p.load.waits.copy() for p in ps), strict=True)]
    while counts and not counts[-1]:
        counts.pop()
    return Latency(tuple((2**n / 1e6, count) for n, count in enumerate(accumulate(counts))))

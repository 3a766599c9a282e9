"""Runs analyses on a thread of their own, and within a budget, so that home is not held up.

Home waits for a task's verdict only for as long as nobody could notice: while no timer is near, and
nothing has come from a descriptor or another thread. After that the task runs at home, the analysis
goes on, and its verdict is there for the next task.
"""

from __future__ import annotations

import asyncio
import atexit
import signal
import sys
import threading
import weakref
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from importlib import import_module
from math import inf
from time import thread_time
from typing import Any, Generic, NamedTuple, TypeVar

from gmploop.compat import asyncio_internals as internals
from gmploop.compat import refcounts, runtime
from gmploop.placement import overruling
from gmploop.scheduler import forking
from gmploop.scheduler.bell import Bell
from gmploop.scheduler.clock import monotonic
from gmploop.scheduler.handles import AnyHandle
from gmploop.scheduler.home import HomeAlarm
from gmploop.scheduler.scheduler import Scheduler
from gmploop.scheduler.timers import Timers

T = TypeVar("T")

_ALLOWANCE = 2.0  # Seconds of CPU time that a loop may spend on analysis in one go.
_SHARE = 0.05  # Of the time that passes, by which the allowance grows back.

# How long home waits, in seconds, if it has anything to look after.
_MOMENT = 0.005
_MOMENT_IF_BLOCKING = 0.05
_LONGEST_WAIT = 5.0
_SHARE_OF_A_DELAY = 0.1  # Of the time until the earliest timer.
_TOP_OF_A_HEAP = 63
_C_MODULES = "_bisect", "_ctypes", "_datetime", "_random", "grp", "pwd"  # The analyser needs them.


class Waiting(NamedTuple):
    """What decides how long home may wait for one task's verdict, beside home's own state."""

    looks_blocking: Callable[[], bool]
    other_timers: Callable[[], list[Timers]]
    """Those that are set, but not yet in home's heap."""
    has_a_client: Callable[[], bool] = bool
    """The task is about to wait for the network, so no sleeper can count on its pace."""
    is_one_of_many: bool = False
    """Home may as well run the task meanwhile, since others like it will use the verdict."""
    until: float = inf
    """The time by which the code would have ended at home."""


class _Job(Generic[T]):
    def __init__(self, work: Callable[[], T], future: asyncio.Future[T | None]) -> None:
        self.work: Callable[[], T] | None = partial(copy_context().run, work)
        self.future = future
        self.outcome: T | Exception | None = None  # Set before it leaves the queue.

    def settle(self) -> None:
        self.work = None  # It holds the program's objects, which must be freed at home.
        overruling.warn_of_verdicts()
        if self.future.done():
            return
        if isinstance(self.outcome, Exception):
            self.future.set_exception(self.outcome)
        else:
            self.future.set_result(self.outcome)


class Judges:
    """One loop's analyses, which run one at a time. Past the budget, each gives None."""

    def __init__(self, scheduler: Scheduler, *, has_budget: bool) -> None:
        self._scheduler = scheduler
        self._has_budget = has_budget
        self._lock = threading.Lock()
        self._jobs: deque[_Job[Any]] = deque()  # Guarded by _lock. The first is in progress.
        self._ended = Bell()  # Rings after each job.
        # Home's. When it last gave work to an empty queue, and what it has had to look after since.
        self._busy_since = 0.0
        self._earliest_timer = inf
        self._has_had_news = False
        # These two belong to whoever runs the first job.
        self._allowance = _ALLOWANCE
        self._counted_until = monotonic()

    def in_background(self, work: Callable[[], T]) -> asyncio.Future[T | None]:
        """For home, which goes on meanwhile. So a verdict may be stale when it arrives."""
        _note_running_modules()
        return self._add(work).future

    def is_idle(self) -> bool:
        """Say whether there is no work, and at least half of the budget is left."""
        regained = (monotonic() - self._counted_until) * _SHARE
        return not self._jobs and self._allowance + regained > _ALLOWANCE / 2

    def add_chore(self, work: Callable[[], object]) -> None:
        """For home. The work needs no analyser, and nobody needs its result."""
        self._add(work).future.cancel()

    def warm_up(self) -> None:
        """For home. Do what the first analysis would, before anybody waits for it."""
        _note_running_modules()
        self._start_loading()

    def load_analyser(self, waiting: Waiting) -> bool:
        """For home, if a task's first step is due. False while the import goes on."""
        if not _is_loaded():
            if not self._jobs:
                self._start_loading()
            self._wait_for_jobs(waiting)
        return _is_loaded()

    def _start_loading(self) -> None:
        """Without the GIL, a thread that loads a C module can stall until home stops computing."""
        for name in _C_MODULES:
            with suppress(ImportError, OSError):
                import_module(name)
        self.add_chore(_load)

    def while_waiting(self, waiting: Waiting, work: Callable[[], T]) -> T | None:
        """For home, if a task's first step is due. None if there is no outcome in time."""
        if not self._wait_for_jobs(waiting):
            return None
        _note_running_modules()
        job = self._add(work)
        job.future.cancel()
        if not self._wait_for_jobs(waiting):
            return None
        job.settle()
        return None if isinstance(job.outcome, Exception) else job.outcome

    def finish(self) -> None:
        """Let the jobs end, if they soon do."""
        until = monotonic() + _LONGEST_WAIT
        while self._jobs and not self._scheduler.forked and monotonic() < until:
            self._ended.wait(_MOMENT)

    def _wait_for_jobs(self, waiting: Waiting) -> bool:
        """Say whether they have all ended."""
        if self._has_budget and waiting.is_one_of_many and not waiting.looks_blocking():
            return not self._jobs
        home = self._scheduler.home
        with self._lock:
            queued = len(home.ready)

        def is_over() -> bool:
            with self._lock:
                if not self._jobs:
                    return True
                self._has_had_news |= len(home.ready) > queued
            until = waiting.until if self._has_budget else inf
            if (left := min(self._deadline(waiting), until) - monotonic()) > 0:
                self._ended.wait(min(left, _MOMENT))
            return left <= 0

        home.wait_until(is_over)
        return not self._jobs

    def _deadline(self, waiting: Waiting) -> float:
        """It counts from the first of the jobs, so that the waits of many tasks do not add up."""
        home, since = self._scheduler.home, self._busy_since
        heaps = [home.timers, *waiting.other_timers()]
        timer = self._earliest_timer = min(self._earliest_timer, *map(Timers.earliest, heaps))
        if alarm := signal.getitimer(signal.ITIMER_REAL)[0]:  # Its handler may raise in the task.
            timer = min(timer, monotonic() + alarm)
        self._has_had_news = self._has_had_news or home.has_events()
        if not self._has_budget or (timer == inf and not self._has_had_news):
            return inf
        least = _MOMENT
        if waiting.looks_blocking():
            # At home it would hold up sleepers and sockets too, and it may need home to serve it.
            timer, least = min(map(_earliest_timeout, heaps)), _MOMENT_IF_BLOCKING
        elif self._has_had_news:
            return since + least
        elif not alarm and waiting.has_a_client():
            timer = min(map(_earliest_timeout, heaps))
        return since + min(max((timer - since) * _SHARE_OF_A_DELAY, least), _LONGEST_WAIT)

    def _add(self, work: Callable[[], T]) -> _Job[T]:
        job = _Job(work, self._scheduler.loop.create_future())
        with self._lock:
            self._jobs.append(job)
            is_idle = len(self._jobs) == 1
        if is_idle:
            self._busy_since, self._earliest_timer = monotonic(), inf
            _used.add(self)
            if not self._scheduler.threads.start(self._work):
                self._work()
            self._has_had_news = any(map(_is_from_a_thread, self._scheduler.home.ready.copy()))
        return job

    def _work(self) -> None:
        more = True
        while more:
            job = self._jobs[0]
            job.outcome = self._run(job)
            with self._lock:
                self._jobs.popleft()
                more = bool(self._jobs)
                self._scheduler.home.call(job.settle)  # Here, or it could be taken for news.
            self._ended.ring()

    def _run(self, job: _Job[T]) -> T | Exception | None:
        since, self._counted_until = self._counted_until, monotonic()
        self._allowance = min(self._allowance + (self._counted_until - since) * _SHARE, _ALLOWANCE)
        if self._allowance < 0 and self._has_budget:
            return None
        assert job.work is not None
        started = thread_time()
        try:
            with forking.lock, runtime.importing():
                return job.work()
        except Exception as error:
            return error
        finally:
            self._allowance -= thread_time() - started


_used: weakref.WeakSet[Judges] = weakref.WeakSet()  # Guarded by its atomic operations.


@atexit.register
def _finish_all() -> None:
    """An exit freezes daemon threads. One that is in an import would keep a lock that it needs."""
    for judges in _used.copy():
        judges.finish()
    if _is_loaded():
        refcounts.flush_open_files()


def _earliest_timeout(timers: Timers) -> float:
    """The time of the first timer that may do more than end an `asyncio.sleep`."""
    times = [
        when
        for when, timer in timers.heap[:_TOP_OF_A_HEAP]
        if not (timer._cancelled or type(timer) is HomeAlarm)
        and not internals.arguments_of(timer, internals.end_sleep)
    ]
    return min(times, default=inf)


def _is_from_a_thread(handle: AnyHandle) -> bool:
    return bool(internals.arguments_of(handle, internals.run_unless_cancelled))


def _is_loaded() -> bool:
    """A module becomes an attribute of its package once its import has ended."""
    return "isolation" in vars(sys.modules["gmploop"])


def _load() -> None:
    from gmploop import isolation  # Here, because many programs never need it.

    isolation.judge_function(abs)  # The first analysis also reads the tables and the program.


def _note_running_modules() -> None:
    from gmploop import isolation

    isolation.note_running_modules()

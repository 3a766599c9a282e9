"""The default executor: jobs on the scheduler's cached threads, results to the G that asked."""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextlib
import os
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable
from typing import Any

from gmploop import asyncio_internals as internals
from gmploop import interpreter
from gmploop.scheduler.g import G
from gmploop.scheduler.scheduler import MAX_BLOCKED_THREADS, Scheduler, logger

# The future comes first, so that comparing two jobs never compares the program's objects.
_Job = tuple["asyncio.Future[Any]", Callable[..., object], tuple[object, ...], G]

# As many as asyncio's executor has.
_USUAL_THREADS = min(32, (getattr(os, "process_cpu_count", os.cpu_count)() or 1) + 4)
_REVIEW_SECONDS = 0.002


class Executor:
    """Has more threads than usual while jobs wait and the CPUs are idle: its threads block."""

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._start_afresh()
        # The rest belongs to the monitor.
        self._last_review: tuple[float, float] | None = None  # The time, and the CPU time used.
        self._warned = False
        scheduler.monitor.duties.append(self._review)
        _executors.add(self)

    def _start_afresh(self) -> None:
        self._lock = threading.Lock()
        self._finished = threading.Condition(self._lock)
        self._jobs: deque[_Job] = deque()  # Guarded by _lock. The monitor peeks without it.
        self.threads = 0  # Written under _lock: those that are taking jobs, or about to.

    def run(
        self, function: Callable[..., object], args: tuple[object, ...], future: asyncio.Future[Any]
    ) -> None:
        job = future, function, args, self._scheduler.here.g
        with self._lock:
            if _exiting.is_set():
                raise RuntimeError("cannot schedule new futures after interpreter shutdown")
            self._jobs.append(job)
            full = self.threads >= _USUAL_THREADS
            if not full:
                self.threads += 1
        if full:
            self._scheduler.monitor.hurry()
        elif not self._start_thread():
            with self._lock:
                if not self.threads and job in self._jobs:
                    self._jobs.remove(job)
                    raise RuntimeError("can't start new thread")

    def shutdown(self, wait: bool = True) -> None:
        if wait:
            with self._lock:
                self._finished.wait_for(lambda: not self.threads)

    def _start_thread(self) -> bool:
        """Start a thread that has been counted."""
        if self._scheduler.threads.start(self._work):
            return True
        with self._lock:
            self.threads -= 1
            self._finished.notify_all()
        return False

    def _work(self) -> None:
        with internals.passing_for_no_daemon():  # As asyncio's executor threads are.
            while (job := self._next_job()) is not None:
                _perform(*job)
                del job  # Or its arguments would live until the next job is taken.

    def _next_job(self) -> _Job | None:
        """Return None once the calling thread is no longer counted."""
        with self._lock:
            if self._jobs:
                return self._jobs.popleft()
            self.threads -= 1
            if not self.threads:
                self._finished.notify_all()
            return None

    def _review(self, now: float) -> bool:
        """A duty of the monitor: add threads if jobs wait while half of the CPUs are idle."""
        if not self._jobs:
            self._last_review = None
            return False
        used = time.process_time()
        if self._last_review is None:
            self._last_review = now, used
        since, used_then = self._last_review
        if now - since >= _REVIEW_SECONDS:
            self._last_review = now, used
            cores = self._scheduler.procs if interpreter.runs_in_parallel() else 1
            if used - used_then < (now - since) * cores / 2:
                self._grow()
        return True

    def _grow(self) -> None:
        """Double the threads, as far as there are jobs and room for them."""
        with self._lock:
            room = MAX_BLOCKED_THREADS - self.threads
            more = min(len(self._jobs), max(self.threads, 1), room)
            self.threads += more
        for _ in range(more):
            self._start_thread()
        if not room and not self._warned:
            self._warned = True
            message = "%d threads are running executor jobs, which is the cap: further jobs queue"
            logger.warning(message, MAX_BLOCKED_THREADS)


def _perform(
    future: asyncio.Future[Any], function: Callable[..., object], args: tuple[object, ...], g: G
) -> None:
    if future.cancelled():
        return
    try:
        result = function(*args)
    except BaseException as error:
        _report(g, future, _fail, error)
        del future  # It will hold the error, whose traceback holds this frame.
    else:
        _report(g, future, asyncio.Future.set_result, result)


def _fail(future: asyncio.Future[Any], error: BaseException) -> None:
    future.set_exception(internals.convert_executor_error(error))


def _report(g: G, future: asyncio.Future[Any], settle: Callable[..., None], outcome: Any) -> None:
    if not g.scheduler.closed:
        g.call(_unless_cancelled, future, settle, outcome)


def _unless_cancelled(
    future: asyncio.Future[Any], settle: Callable[..., None], outcome: Any
) -> None:
    if not future.cancelled():
        settle(future, outcome)


def follow(source: concurrent.futures.Future[Any], future: asyncio.Future[Any], g: G) -> None:
    """Tie a G's future to that of another executor. `wrap_future` would report to home."""

    def copy(future: asyncio.Future[Any], source: object) -> None:
        internals.copy_future_state(source, future)

    future.add_done_callback(lambda future: future.cancelled() and source.cancel())
    source.add_done_callback(lambda source: _report(g, future, copy, source))


_executors: weakref.WeakSet[Executor] = weakref.WeakSet()  # Guarded by its atomic operations.
_exiting = threading.Event()


def _after_fork_in_child() -> None:
    """The threads are gone, and the jobs are the parent's to do."""
    for executor in _executors:
        executor._start_afresh()


def _finish_jobs() -> None:
    """The cached threads are daemons, but a job that has been given must still be done."""
    _exiting.set()
    for executor in _executors.copy():
        executor.shutdown()


os.register_at_fork(after_in_child=_after_fork_in_child)
with contextlib.suppress(RuntimeError):  # The interpreter is already shutting down.
    internals.before_threads_are_joined(_finish_jobs)

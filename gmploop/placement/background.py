"""Runs analyses on a thread of their own, and within a budget, so that home is not held up."""

from __future__ import annotations

import asyncio
import threading
from collections import deque
from collections.abc import Callable
from contextvars import copy_context
from functools import partial
from math import inf
from time import thread_time
from typing import Any, Generic, TypeVar

from gmploop.scheduler import forking
from gmploop.scheduler.bell import Bell
from gmploop.scheduler.clock import monotonic
from gmploop.scheduler.scheduler import Scheduler

T = TypeVar("T")

_ALLOWANCE = 2.0  # Seconds of CPU time that a loop may spend on analysis in one go.
_SHARE = 0.05  # Of the time that passes, by which the allowance grows back.
_PATIENCE = 0.02  # Seconds for which home waits, if it has timers or descriptors to look after.


class _Job(Generic[T]):
    def __init__(self, work: Callable[[], T], future: asyncio.Future[T | None]) -> None:
        self.work: Callable[[], T] | None = partial(copy_context().run, work)
        self.future = future
        self.outcome: T | Exception | None = None  # Handed to home through `ended`.
        self.ended = Bell()

    def settle(self) -> None:
        self.work = None  # It holds the program's objects, which must be freed at home.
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
        self._has_begun = False  # Home's.
        # These two belong to whoever runs the first job.
        self._allowance = _ALLOWANCE
        self._counted_until = monotonic()

    def in_background(self, work: Callable[[], T]) -> asyncio.Future[T | None]:
        """For home, which goes on meanwhile. So a verdict may be stale when it arrives."""
        return self._add(work).future

    def while_waiting(self, work: Callable[[], T]) -> T | None:
        """For home, if a task's first step is due. None if the work goes on in the background.

        The first analysis also reads the program's modules. Home waits for that as for an import.
        """
        home = self._scheduler.home
        is_needed = len(home.watches) > 1 or home.timers.earliest() < inf
        is_patient = not (self._has_begun and is_needed and self._has_budget)
        if self._jobs and not is_patient:
            return None
        job, deadline = self._add(work), inf if is_patient else monotonic() + _PATIENCE
        job.future.cancel()
        home.wait_until(lambda: job.ended.wait(_PATIENCE / 4) or monotonic() > deadline)
        if job.outcome is not None:
            job.settle()
        return None if isinstance(job.outcome, Exception) else job.outcome

    def _add(self, work: Callable[[], T]) -> _Job[T]:
        from gmploop import isolation  # Here, because many programs never need it.

        isolation.note_running_modules()
        job, self._has_begun = _Job(work, self._scheduler.loop.create_future()), True
        with self._lock:
            self._jobs.append(job)
            is_idle = len(self._jobs) == 1
        if is_idle and not self._scheduler.threads.start(self._work):
            self._work()
        return job

    def _work(self) -> None:
        more = True
        while more:
            job = self._jobs[0]
            job.outcome = self._run(job)
            with self._lock:
                self._jobs.popleft()
                more = bool(self._jobs)
            self._scheduler.home.call(job.settle)
            job.ended.ring()

    def _run(self, job: _Job[T]) -> T | Exception | None:
        since, self._counted_until = self._counted_until, monotonic()
        self._allowance = min(self._allowance + (self._counted_until - since) * _SHARE, _ALLOWANCE)
        if self._allowance < 0 and self._has_budget:
            return None
        assert job.work is not None
        started = thread_time()
        try:
            with forking.lock:
                return job.work()
        except Exception as error:
            return error
        finally:
            self._allowance -= thread_time() - started

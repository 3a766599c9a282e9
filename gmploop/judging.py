"""Reaches verdicts on a thread of its own, and within a budget, so that home is not held up."""

from __future__ import annotations

import asyncio
import threading
import weakref
from collections import deque
from collections.abc import Callable
from contextvars import copy_context
from functools import partial
from time import thread_time
from typing import TYPE_CHECKING, Any

from gmploop import permits
from gmploop.scheduler import forking
from gmploop.scheduler.clock import monotonic
from gmploop.scheduler.scheduler import Scheduler

if TYPE_CHECKING:
    from gmploop.isolation import Verdict

_ALLOWANCE = 2.0  # Seconds of CPU time that a loop may spend on analysis in one go.
_SHARE = 0.05  # Of the time that passes, by which the allowance grows back.


class _Job:
    def __init__(self, judge: Callable[[], Verdict], future: asyncio.Future[Verdict]) -> None:
        self.judge: Callable[[], Verdict] | None = partial(copy_context().run, judge)
        self.future = future

    def settle(self, outcome: Verdict | Exception) -> None:
        self.judge = None  # It holds the program's objects, which must be freed at home.
        if self.future.cancelled():
            return
        if isinstance(outcome, Exception):
            self.future.set_exception(outcome)
        else:
            self.future.set_result(outcome)


class Judges:
    """One loop's analyses, which run one at a time."""

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = weakref.proxy(scheduler)
        self._lock = threading.Lock()
        self._jobs: deque[_Job] = deque()  # Guarded by _lock. The first is the one in progress.
        # These two belong to whoever runs the first job.
        self._allowance = _ALLOWANCE
        self._counted_until = monotonic()

    def add(self, job: _Job) -> None:
        with self._lock:
            self._jobs.append(job)
            idle = len(self._jobs) == 1
        if idle and not self._scheduler.threads.start(self._work):
            self._work()

    def _work(self) -> None:
        more = True
        while more:
            job = self._jobs[0]
            self._scheduler.home.call(job.settle, self._judge(job))
            with self._lock:
                self._jobs.popleft()
                more = bool(self._jobs)

    def _judge(self, job: _Job) -> Verdict | Exception:
        since, self._counted_until = self._counted_until, monotonic()
        self._allowance = min(self._allowance + (self._counted_until - since) * _SHARE, _ALLOWANCE)
        if self._allowance < 0:
            return _not_judged()
        assert job.judge is not None
        started = thread_time()
        try:
            with forking.lock:
                return permits.judge_for_sharing(job.judge)
        except Exception as error:
            return error
        finally:
            self._allowance -= thread_time() - started


def _not_judged() -> Verdict:
    from gmploop.isolation import Level, Reason, Verdict

    reason = Reason("", 0, "the analysis", "has not been judged yet: the analysis is over budget")
    return Verdict(Level.HOME, reason, holds=bool)


_judges: weakref.WeakKeyDictionary[Scheduler, Judges] = weakref.WeakKeyDictionary()  # Home's.


def in_background(loop: Any, judge: Callable[[], Verdict]) -> asyncio.Future[Verdict]:
    """Call this at home. Home goes on meanwhile, so the verdict may be stale when it arrives.

    Past the budget the verdict is HOME, and does not hold.
    """
    scheduler = loop.scheduler
    if scheduler not in _judges:
        _judges[scheduler] = Judges(scheduler)
    job = _Job(judge, loop.create_future())
    _judges[scheduler].add(job)
    return job.future

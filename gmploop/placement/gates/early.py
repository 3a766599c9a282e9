"""Runs the first statements of tasks that have yet to start.

In `result = work(n)`, then `print(result)`, nobody can tell when the work was done. So a worker
takes the coroutine up to the gate before `print`. The Task keeps its place in home's FIFO, and its
first step goes on from that gate.

Statements that read shared data need home to stand still. So home waits while workers run those of
several tasks at once. Each task then checks that what was read for it has not changed.
"""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from contextvars import Context
from functools import partial
from math import inf
from types import CodeType
from typing import Any

from gmploop.compat import asyncio_internals as internals
from gmploop.compat import cancels
from gmploop.placement.gates.away import Away
from gmploop.placement.gates.reads import StaleReadError
from gmploop.scheduler.bell import Bell
from gmploop.scheduler.clock import monotonic
from gmploop.scheduler.g import G
from gmploop.scheduler.handles import AnyHandle
from gmploop.scheduler.interrupts import Interrupted
from gmploop.scheduler.scheduler import Scheduler

_AHEAD = 8  # Places in home's FIFO, for each P.
# Data that an earlier task has yet to set up may keep a span in a loop for ever. So it is given up
# after this many times its usual length, but not before this many seconds.
_MOST_OVERRUN, _LEAST_PATIENCE = 16, 0.5


def _due_soon(scheduler: Scheduler) -> Iterator[AnyHandle]:
    with suppress(IndexError):
        for index in range(_AHEAD * scheduler.procs):
            if (handle := scheduler.home.ready[index]) is None:
                return
            yield handle


def waiting_tasks(scheduler: Scheduler, code: CodeType) -> Iterator[tuple[AnyHandle, Any]]:
    """Yield the first steps that are due soon and would run this code, each with its task."""
    for handle in _due_soon(scheduler):
        task = internals.task_of_first_step(handle)
        if task and getattr(task.get_coro(), "cr_code", None) is code:
            yield from [] if cancels.is_due(task) else [(handle, task)]


class EarlyStart:
    """Whoever takes `_claim` runs the span: a worker, or home if the task's turn comes first."""

    def __init__(
        self, scheduler: Scheduler, handle: AnyHandle, away: Away, more: Callable[[], object]
    ) -> None:
        """`more` starts further tasks early."""
        self._scheduler, self._away, self._more = scheduler, away, more
        self._task: asyncio.Task[Any] | None = internals.task_of_step(handle)
        self._own_step, self._context = internals.call_of(handle)
        self._claim = threading.Lock()
        self._thread, self._began = 0, inf  # The worker's. Home reads them as hints.
        self._is_over = False  # Set by the worker, which then rings.
        self._is_called_off = False  # Set by home: a worker that has not begun it must not.
        self._ended = Bell()
        self._g: G | None = None  # Home's. Set once the span has been given to the workers.
        internals.redirect(handle, self, Context())
        if away.reads is None:
            self._submit()

    def _submit(self) -> None:
        self._g = g = G(self._scheduler, self._away.permit, is_task=True)
        g.call(self._run)
        if g.release():
            self._scheduler.submit(g)

    def _run(self) -> None:
        """At home, this means that the permit has been refused."""
        if self._scheduler.here.m is None or self._is_called_off or not self._claim.acquire(False):
            return
        self._thread, self._began = threading.get_ident(), monotonic()
        loop, task = self._scheduler.loop, self._task
        assert task is not None
        coro: Any = task.get_coro()
        if internals.CURRENT_TASK_PER_THREAD:  # A log record names the task.
            internals.enter_task(loop, task)
        try:
            self._away.run(partial(coro.send, None))
        finally:
            if internals.CURRENT_TASK_PER_THREAD:
                internals.leave_task(loop, task)
            del task, coro
            self._is_over = True
            self._ended.ring()

    def __call__(self) -> None:
        """Stands in home's FIFO for the Task's first step."""
        try:
            if self._g is None and not cancels.is_due(self._task):
                self._read_with_others()
            if self._claim.acquire(False):
                self._away.end()
            else:
                self._more()
                self._scheduler.home.wait_until(self._has_ended, lambda: self._thread)
        except BaseException:  # The run is ending. The next one takes the step up.
            self._scheduler.home.call(self)
            raise
        own_step, context, self._task = self._own_step, self._context, None
        del self._own_step, self._context
        context.run(own_step)

    def _has_ended(self) -> bool:
        if self._is_over or self._ended.wait(0.1):
            return True
        if cancels.is_due(self._task):  # On asyncio it would not have started, and it may not end.
            self._away.interrupt(Interrupted)
        return False

    # Spans that read.

    def _read_with_others(self) -> None:
        scheduler = self._scheduler
        due = (internals.call_of(handle)[0] for handle in _due_soon(scheduler))
        others = [each for each in due if type(each) is EarlyStart and each._g is None]
        if not others:
            return
        window = [self, *others]
        patience = max(self._away.permit.cost.mean * _MOST_OVERRUN, _LEAST_PATIENCE)
        scheduler.turns.end_home()
        try:
            for each in window:
                each._submit()
            for each in window:
                # The first reads what it would on asyncio, and so may take as long as it likes.
                has_read = partial(each._has_read, monotonic(), patience, each is not self, window)
                scheduler.home.wait_until(has_read, lambda: self._thread)
        finally:
            scheduler.turns.begin_home()

    def _has_read(
        self, since: float, patience: float, is_ahead: bool, window: list[EarlyStart]
    ) -> bool:
        """False while the span runs, or soon will."""
        assert self._g is not None
        if self._is_over or self._g.successor:
            return True
        if not self._claim.locked() and (self._is_called_off or monotonic() > since + patience):
            for each in window:  # The workers have other things to do, or one span was stuck.
                each._is_called_off = True
            return not self._claim.locked()
        if self._ended.wait(0.01):
            return True
        if is_ahead and monotonic() > self._began + patience:
            assert self._away.reads is not None
            self._away.reads.is_void, self._began = True, monotonic()
            for each in window:
                each._is_called_off = True
            self._away.interrupt(StaleReadError)
        return False

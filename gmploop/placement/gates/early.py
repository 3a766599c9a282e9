"""Runs the first statements of tasks that have yet to start, if those are private.

In `result = work(n)`, then `print(result)`, nobody can tell when the work was done. So a worker
takes the coroutine up to the gate before `print`. The Task keeps its place in home's FIFO, and its
first step goes on from that gate.
"""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from contextvars import Context
from functools import partial
from types import CodeType
from typing import Any

from gmploop.compat import asyncio_internals as internals
from gmploop.compat import cancels
from gmploop.placement.gates.away import Away
from gmploop.scheduler.bell import Bell
from gmploop.scheduler.g import G
from gmploop.scheduler.handles import AnyHandle
from gmploop.scheduler.interrupts import Interrupted, raise_in
from gmploop.scheduler.scheduler import Scheduler

_AHEAD = 8  # Places in home's FIFO, for each P.


def waiting_tasks(scheduler: Scheduler, code: CodeType) -> Iterator[tuple[AnyHandle, Any]]:
    """Yield the first steps that are due soon and would run this code, each with its task."""
    with suppress(IndexError):
        for index in range(_AHEAD * scheduler.procs):
            if (handle := scheduler.home.ready[index]) is None:
                return
            task = internals.task_of_first_step(handle)
            if task and getattr(task.get_coro(), "cr_code", None) is code:
                yield from [] if cancels.is_due(task) else [(handle, task)]


class EarlyStart:
    """Whoever takes `_claim` runs the span: a worker, or home if the task's turn comes first."""

    def __init__(
        self, scheduler: Scheduler, handle: AnyHandle, away: Away, more: Callable[[], object]
    ) -> None:
        """`more` starts further tasks early."""
        self._scheduler, self._away = scheduler, away
        self._task: asyncio.Task[Any] | None = internals.task_of_step(handle)
        self._claim = threading.Lock()
        self._thread = 0  # The worker's. Home reads it as a hint.
        self._is_over = False  # Set by the worker, which then rings.
        self._ended = Bell()
        internals.redirect(
            handle, partial(self._start, *internals.call_of(handle), more), Context()
        )
        g = G(scheduler, away.permit, is_task=True)
        g.call(self._run)
        if g.release():
            scheduler.submit(g)

    def _run(self) -> None:
        """At home, this means that the permit has been refused."""
        if self._scheduler.here.m is None or not self._claim.acquire(False):
            return
        self._thread, loop, task = threading.get_ident(), self._scheduler.loop, self._task
        assert task is not None
        if internals.CURRENT_TASK_PER_THREAD:  # A log record names the task.
            internals.enter_task(loop, task)
        try:
            self._away.run(partial(task.get_coro().send, None))  # type: ignore[union-attr]
        finally:
            if internals.CURRENT_TASK_PER_THREAD:
                internals.leave_task(loop, task)
            del task
            self._is_over = True
            self._ended.ring()

    def _start(
        self, own_step: Callable[[], object], context: Context, more: Callable[[], object]
    ) -> None:
        """Stands in home's FIFO for the Task's first step."""
        try:
            if self._claim.acquire(False):
                self._away.end()
            else:
                more()
                self._scheduler.home.wait_until(self._has_ended, lambda: self._thread)
        except BaseException:  # The run is ending. The next one takes the step up.
            self._scheduler.home.call(self._start, own_step, context, more)
            raise
        self._task = None
        context.run(own_step)

    def _has_ended(self) -> bool:
        if self._is_over or self._ended.wait(0.1):
            return True
        if cancels.is_due(self._task):  # On asyncio it would not have started, and it may not end.
            raise_in(self._thread, Interrupted)
        return False

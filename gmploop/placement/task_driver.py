"""Drives a Task's whole coroutine, until it ends or is back at home."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable, Sequence
from contextvars import Context
from copy import copy
from functools import partial
from typing import Any

from gmploop.compat import asyncio_internals as internals
from gmploop.compat import cancels
from gmploop.placement.driver import Driver, cancelled_awaiters
from gmploop.placement.sites import Site
from gmploop.placement.task_locals import TaskLocals
from gmploop.scheduler.clock import monotonic
from gmploop.scheduler.g import G
from gmploop.scheduler.handles import AnyHandle, make_handle, raise_error
from gmploop.scheduler.home import HomeAlarm
from gmploop.scheduler.interrupts import Interrupted
from gmploop.scheduler.m import M
from gmploop.scheduler.permit import Permit
from gmploop.scheduler.threads import CpuClock

_GLANCE = 0.0002  # Seconds between looks at a step that is being cancelled.
_STANDSTILL = 0.1  # Seconds without a CPU, after which such a step is taken to be stuck.


class TaskDriver(Driver):
    """`own_step` is the callback by which the Task would have taken its first step."""

    def __init__(
        self,
        task: asyncio.Task[Any],
        own_step: Callable[[], object],
        context: Context,
        parent: G,
        permit: Permit,
        site: Site | None = None,
    ) -> None:
        coro: Any = task.get_coro()
        super().__init__(task, coro, context, parent, G(parent.scheduler, permit, is_task=True))
        self.site = site  # None for a task of `go`, which is in no batch.
        # These four are the parent's.
        self.in_order = site is not None
        self.rounds = 0  # Those that it has begun in a batch.
        self.rounds_due = 0  # Those that have a token in the parent's FIFO.
        self.alarm: HomeAlarm | None = None  # For its earliest timer, while it is in order.
        # Cleared once, on letting go of the Task. Whoever cancels reads it.
        self._own_step: Callable[[], object] | None = own_step
        self._passed_on_by: Sequence[asyncio.Task[Any]] = ()  # The parent's.
        self._locals = TaskLocals(coro, is_judged=site is not None)
        self._inherited = context.copy()  # So that no worker is the last to drop a value.
        self._is_counted = False  # In its site's `life`.
        self._must_end_cancelled = False  # The parent's. Set once `cancel` has said that it will.
        cancels.watch(task, self._cancelled_directly)
        # asyncio's C code looks the method up on the instance too.
        task.cancel = partial(self._cancel, task)  # type: ignore[method-assign]
        task.get_coro = partial(self._get_coro, task)  # type: ignore[method-assign]
        if cancels.is_due(task):  # By a signal handler, a moment ago.
            self.interrupt(None)

    # Timers, while it is in order.

    def cancel_alarm(self) -> None:
        if self.alarm is not None:
            self.alarm.cancel()
            self.alarm = None

    def sleeps(self, handle: AnyHandle) -> bool:
        """Say whether this is the timer of the `asyncio.sleep` that the coroutine is in."""
        arguments = internals.arguments_of(handle, internals.end_sleep)
        return bool(arguments) and arguments[0] is self._waiter

    def end_sleep(self, handle: AnyHandle) -> list[AnyHandle] | None:
        """Do what such a timer does, and return what it would schedule. None for other handles."""
        if not self.sleeps(handle):
            return None
        if not self._waiter.remove_done_callback(self._wake):
            return []  # It has been cancelled.
        internals.end_sleep(*internals.arguments_of(handle, internals.end_sleep))
        return [make_handle(self.scheduler.loop, self._wake, (self._waiter,), Context())]

    # Cancellation.

    def _cancel(self, task: asyncio.Task[Any], msg: object = None) -> bool:
        self.come_back()
        if self.site is not None:
            self._let_step_end()
        if self._own_step is None:
            return asyncio.Task.cancel(task, msg)
        if not cancels.count(task):
            return False
        if self.site is not None:
            self._must_end_cancelled = True
        elif self.g.current() is not self.scheduler.here.g:
            self._passed_on_by = cancelled_awaiters(task)
        self.interrupt(msg)
        return True

    def _let_step_end(self) -> None:
        """On asyncio nobody can cancel a task in mid-step, and the step may be its last.

        A step that has stopped computing is not waited for, since it may be waiting for home.
        """
        scheduler, g = self.scheduler, self.g
        if self.round is not None or scheduler.here.g is not scheduler.home:
            return
        for m in scheduler.ms.copy() if g.is_running() else ():
            if m.g is g and m.clock is not None:
                scheduler.home.wait_until(partial(self._stops_computing, m, copy(m.clock)))
        self.come_back()

    def _stops_computing(self, m: M, clock: CpuClock) -> bool:
        clock.stood_still(0)
        until = monotonic() + _STANDSTILL
        while monotonic() < until:
            if not self.g.is_running() or m.lane is self.scheduler.blocked:
                return True
            time.sleep(_GLANCE)
        return clock.stood_still(_STANDSTILL)

    def _cancelled_directly(self, message: object) -> None:
        self.come_back()
        self.interrupt(message)

    def forgo_cancellation(self, message: object) -> bool:
        """On asyncio the step would have ended first, and dropping its result could lose an item.

        A task that awaits this one may have passed its own cancellation on. It gets that back.
        A plain task whose `cancel` said True was in a blocking call, which is like an awaited one.
        """
        if self._must_end_cancelled:
            return False
        for task in self._passed_on_by:  # These run after this task ends, before its callbacks.
            self.scheduler.loop.call_soon(cancels.repeat, task, message)
        return True

    # Giving the Task back.

    def _get_coro(self, task: asyncio.Task[Any]) -> Any:
        """Whoever asks, as `asyncio.format_call_graph` does, will walk the coroutine's frames."""
        if self.scheduler.here.g is self.scheduler.home and self.scheduler.is_home_thread():
            self.scheduler.bring_home(self.g.current())
        return asyncio.Task.get_coro(task)

    def advance(self, error: BaseException | None) -> None:
        """Back at home, the Task's own steps are quicker, and keep a CancelledError whole."""
        try:
            if self.g.current() is self.scheduler.home and self._may_hand_back(error):
                self._hand_back(error)
            else:
                self._locals.begin_step()
                super().advance(error)
                self._locals.end_step(has_children=self.g.tasks_inside or bool(self.g.successor))
        finally:
            del error

    def _hand_back(self, error: BaseException | None) -> None:
        own_step, task = self._own_step, self.task
        assert own_step is not None
        self._let_go()
        cancels.set_message(task, error.args[0] if error is not None and error.args else None)
        del self.task, self.coro, error
        try:
            own_step()
        finally:
            if not cancels.is_due(task) and not task.cancelled():
                cancels.set_message(task, self.cancel_message)  # A cancelled `gather` reads it.
            del task, own_step

    def _may_hand_back(self, error: BaseException | None) -> bool:
        """A Task that ended by itself would not wait for workers to free its locals."""
        if error is None and self._locals.may_hold_a_resource(self.coro):
            return False
        return self._task_would_throw(error)

    def _task_would_throw(self, error: BaseException | None) -> bool:
        """Say whether the Task's own step would throw just this error, or likewise none."""
        if not cancels.is_due(self.task):
            return error is None
        return type(error) is asyncio.CancelledError and len(error.args) < 2

    def _finish(self) -> None:
        """Its site learns at once what a task costs, while home may still be starting others."""
        if self.site is not None and (m := self.scheduler.here.m) is not None:
            self.site.life.record(self.g.spent + monotonic() - m.started)
            self._is_counted = True
        super()._finish()

    def conclude(self, result: object, error: BaseException | None) -> None:
        if error is None:  # Or its traceback has them.
            self._locals.wait_until_freed()
        self._let_go()
        cancels.set_message(self.task, self.cancel_message)
        # A Task refuses these calls; the Future that it is does not.
        if error is None:
            asyncio.Future.set_result(self.task, result)
        elif isinstance(error, asyncio.CancelledError | Interrupted):
            asyncio.Future.cancel(self.task, *error.args[:1])
        else:
            asyncio.Future.set_exception(self.task, error)
            if isinstance(error, SystemExit | KeyboardInterrupt):
                raising = make_handle(self.scheduler.loop, raise_error, (error,))
                self.scheduler.here.ready.appendleft(raising)

    def _let_go(self) -> None:
        cancels.stop_watching(self.task)
        self.cancel_alarm()
        del self.task.cancel, self.task.get_coro, self._inherited
        self._locals.let_go()
        assert self.g.permit is not None
        self.g.permit.holds = bool  # It gives False, and lets go of what the check held.
        self._own_step, self._passed_on_by = None, ()
        if self.site is not None and not self._is_counted:
            self.site.life.record(self.g.spent)

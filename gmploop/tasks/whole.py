"""Drives a Task's whole coroutine, until it ends or is back at home."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Sequence
from contextvars import Context
from functools import partial
from typing import TYPE_CHECKING, Any

from gmploop.scheduler.g import G
from gmploop.scheduler.handles import AnyHandle, make_handle, raise_error
from gmploop.scheduler.permits import Permit
from gmploop.scheduler.stopping import Interrupted
from gmploop.tasks import cancels
from gmploop.tasks.driver import Driver

if TYPE_CHECKING:
    from gmploop.tasks.sites import Site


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
        super().__init__(task, coro, context, parent, permit)
        self.site = site  # None for a task of `go`, which is in no batch.
        # These two are the parent's, while the task keeps its order.
        self.handles: list[AnyHandle] = []  # Those of its next round.
        self.rounds = 0
        # Cleared once, on letting go of the Task. Whoever cancels reads it.
        self._own_step: Callable[[], object] | None = own_step
        self._passed_on_by: Sequence[asyncio.Task[Any]] = ()  # The parent's.
        cancels.watch(task, self._cancelled_directly)
        # asyncio's C code looks the method up on the instance too.
        task.cancel = partial(self._cancel, task)  # type: ignore[method-assign]
        if cancels.is_due(task):  # By a signal handler, a moment ago.
            self.interrupt(None)

    # Cancellation.

    def _cancel(self, task: asyncio.Task[Any], msg: object = None) -> bool:
        self.come_back()
        if self._own_step is None:
            return asyncio.Task.cancel(task, msg)
        if not cancels.count(task):
            return False
        if self.g.current() is not self.scheduler.here.g:
            self._passed_on_by = _cancelled_awaiters(task)
        self.interrupt(msg)
        return True

    def _cancelled_directly(self, message: object) -> None:
        self.come_back()
        self.interrupt(message)

    def forgo_cancellation(self, message: object) -> bool:
        """On asyncio the step would have ended first, and dropping its result could lose an item.

        A task that awaits this one may have passed its own cancellation on. It gets that back.
        """
        for task in self._passed_on_by:  # These run after this task ends, before its callbacks.
            self.scheduler.loop.call_soon(cancels.repeat, task, message)
        return True

    # Giving the Task back.

    def advance(self, error: BaseException | None) -> None:
        """Back at home, the Task's own steps are quicker, and keep a CancelledError whole."""
        try:
            if self.g.current() is self.scheduler.home and self._task_would_throw(error):
                self._hand_back(error)
            else:
                super().advance(error)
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

    def _task_would_throw(self, error: BaseException | None) -> bool:
        """Say whether the Task's own step would throw just this error, or likewise none."""
        if not cancels.is_due(self.task):
            return error is None
        return type(error) is asyncio.CancelledError and len(error.args) < 2

    def conclude(self, result: object, error: BaseException | None) -> None:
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
        del self.task.cancel
        self._own_step, self._passed_on_by = None, ()
        if self.site is not None:
            self.site.life.record(self.g.spent)


def _cancelled_awaiters(task: asyncio.Task[Any]) -> list[asyncio.Task[Any]]:
    owners = [each.task if isinstance(each, Driver) else each for each in cancels.awaiters_of(task)]
    return [each for each in owners if isinstance(each, asyncio.Task) and each.cancelling()]

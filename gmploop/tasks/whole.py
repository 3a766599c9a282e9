"""Drives a Task's whole coroutine."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from contextvars import Context
from functools import partial
from typing import TYPE_CHECKING, Any

from gmploop.scheduler.g import G
from gmploop.scheduler.handles import AnyHandle, make_handle, raise_error
from gmploop.scheduler.permits import Permit
from gmploop.scheduler.stopping import Interrupted
from gmploop.tasks.driver import Driver

if TYPE_CHECKING:
    from gmploop.tasks.sites import Site


class TaskDriver(Driver):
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
        self.site = site
        self.handles: list[AnyHandle] = []  # Its next round, while it keeps its creator's order.
        self.rounds = 0
        self._own_step: Callable[[], object] | None = own_step
        # asyncio's C code looks the method up on the instance too.
        task.cancel = partial(self._cancel, task)  # type: ignore[method-assign]

    def _cancel(self, task: asyncio.Task[Any], msg: object = None) -> bool:
        self.come_back()
        if not asyncio.Task.cancel(task, msg):
            return False
        self._own_step = None  # It would deliver this cancellation a second time.
        self.interrupt(msg)
        return True

    def yield_turn(self) -> None:
        if self._own_step is None or self.g.successor is not self.scheduler.home:
            super().yield_turn()
        else:  # Back at home, the Task's own steps are quicker.
            step = make_handle(self.scheduler.loop, self._own_step, (), self.context)
            self.scheduler.home.ready.append(step)
            self._let_go()

    def conclude(self, result: object, error: BaseException | None) -> None:
        self._let_go()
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
        del self.task.cancel
        self._own_step = None
        if self.site is not None:
            self.site.record_life(self.g.spent)

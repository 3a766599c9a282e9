"""Drives one coroutine that a Task awaits. It shares the Task, context and cancellations."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Generator
from contextvars import Context
from typing import Any

from gmploop.compat import asyncio_internals as internals
from gmploop.placement.driver import Driver
from gmploop.scheduler.g import G
from gmploop.scheduler.handles import make_handle
from gmploop.scheduler.permit import Permit
from gmploop.scheduler.scheduler import Scheduler


class Excursion(Driver, internals.ForeignFuture):
    """Await it at home. `coro` needs only `send` and `throw`."""

    def __init__(self, scheduler: Scheduler, coro: Any, permit: Permit) -> None:
        task = asyncio.current_task()
        assert task is not None
        super().__init__(task, coro, Context(), scheduler.home, G(scheduler, permit))
        # These two are home's.
        self._wake_task: Callable[[Excursion], object] | None = None
        self._outcome: tuple[object, BaseException | None] | None = None

    def __await__(self) -> Generator[Excursion, None, Any]:
        yield self
        assert self._outcome is not None
        (result, error), self._outcome = self._outcome, None
        if error is None:
            return result
        try:
            raise error
        finally:
            del error

    def conclude(self, result: object, error: BaseException | None) -> None:
        assert self._wake_task is not None
        self._outcome = result, error
        wake, self._wake_task = self._wake_task, None
        self.scheduler.home.ready.append(
            make_handle(self.scheduler.loop, wake, (self,), self.context)
        )

    # What the Task calls.

    def get_loop(self) -> object:
        return self.scheduler.loop

    def add_done_callback(self, wake: Callable[[Excursion], object], *, context: Context) -> None:
        self._wake_task, self.context = wake, context
        # Only once this step has ended, and left the context.
        start = make_handle(self.scheduler.loop, self.start, (), Context())
        self.scheduler.home.ready.appendleft(start)

    def cancel(self, msg: object = None) -> bool:
        if self._outcome is not None:
            return False
        self.interrupt(msg)
        if not self.scheduler.running:  # The program is ending, perhaps without this step.
            self.scheduler.bring_home(self.g)
            if any(m.left_behind and m.g is self.g for m in self.scheduler.ms.copy()):
                asyncio.Future.cancel(self.task)  # Its context is in use, so it cannot be woken.
        return True

    def result(self) -> None:
        pass

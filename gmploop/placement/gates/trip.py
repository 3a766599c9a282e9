"""Takes a span to a worker and back. The Task stays at home, and waits for the trip."""

from __future__ import annotations

import asyncio
import inspect
import sys
import types
from collections.abc import Callable, Generator
from contextvars import Context
from functools import partial
from types import FrameType
from typing import Any

from gmploop.compat import cancels
from gmploop.placement import hops
from gmploop.placement.excursion import Excursion
from gmploop.placement.gates.away import Away
from gmploop.placement.gates.waits import here
from gmploop.scheduler.handles import AnyHandle, make_handle
from gmploop.scheduler.scheduler import Scheduler

_DEADLINES = ("aiohttp.helpers", "anyio._backends._asyncio", "async_timeout")
"""Modules whose timers cancel a task."""


def task_that_may_leave(frame: FrameType | None) -> asyncio.Task[Any] | None:
    """Return the current task, if resuming its coroutine would run no code before this frame's."""
    task = asyncio.current_task()
    if type(task) is not asyncio.Task or task.cancelling() or sys.exception() is not None:
        return None
    outermost = getattr(asyncio.Task.get_coro(task), "cr_frame", None)
    while frame is not None and frame is not outermost:
        frame = frame.f_back
        if frame and not (frame.f_code.co_flags & inspect.CO_COROUTINE or hops.is_meter(frame)):
            return None
    has_driver = type(task.cancel) is not types.BuiltinMethodType
    return None if frame is None or has_driver else task


class Trip(Excursion):
    """A worker resumes the task's coroutine, which runs from one gate to the next."""

    def __init__(self, scheduler: Scheduler, task: asyncio.Task[Any], away: Away) -> None:
        super().__init__(scheduler, task.get_coro(), away.permit)
        self._away, self._waiting_task = away, task
        self._away.releases, here.releases, here.fresh = here.releases, [], 0
        self._away.on_return = self._take_cancellations
        # Home's. The messages of cancellations that come at once, and how to put others off.
        self._messages: list[object] = []
        self._timeouts: list[Callable[[], object]] = []

    def __await__(self) -> Generator[Trip, None, None]:
        try:
            yield self
        except BaseException:  # The coroutine is being closed.
            self._away.end()
            raise

    def _take_cancellations(self) -> None:
        for put_off in self._timeouts:
            put_off()
        if self._messages and self._waiting_task.cancelling():
            raise asyncio.CancelledError(*[] if self._messages[-1] is None else self._messages[-1:])

    def cancel(self, msg: object = None) -> bool:
        """The cancellation comes at the end of the span, as if it had struck the wait before.

        A timeout's comes after the whole step, as on asyncio.
        """
        caller, loop = sys._getframe(1), self.scheduler.loop
        task = self._waiting_task
        if timeout := cancels.expiring_timeout(caller):
            self._timeouts.append(partial(cancels.postpone, timeout, task))
        elif caller.f_globals.get("__name__") in _DEADLINES and not asyncio.current_task(loop):
            self._timeouts.append(partial(loop.call_soon, cancels.repeat, task, msg))
        else:
            self._messages.append(msg)
        super().cancel(msg)
        return True

    def interrupt(self, message: object) -> None:
        pass

    def next_step(self, error: BaseException | None = None) -> AnyHandle:
        resume = partial(self.advance, None)
        return make_handle(self.scheduler.loop, self._away.run, (resume,), Context())

    def _wait_for(self, yielded: Any) -> None:
        self._finish()

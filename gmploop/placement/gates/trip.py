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

from gmploop.compat import asyncio_internals as internals
from gmploop.compat import cancels
from gmploop.placement import hops
from gmploop.placement.driver import Driver, cancelled_awaiters
from gmploop.placement.gates.away import Away
from gmploop.placement.gates.waits import here
from gmploop.scheduler.g import G
from gmploop.scheduler.handles import AnyHandle, make_handle
from gmploop.scheduler.scheduler import Scheduler

_PAUSE = 0.005  # Seconds.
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


class _Delay(internals.ForeignFuture):
    """Suspends a task where the program has no `await`. Its fields are home's.

    With `ends_its_step`, no cancellation comes before the end of the step.
    """

    def __init__(
        self, task: asyncio.Task[Any], frame: FrameType, *, ends_its_step: bool = False
    ) -> None:
        self._waiting_task, self._ends_its_step = task, ends_its_step
        self._messages: list[object] = []  # Of the cancellations that come at the delay's end.
        self._later: list[Callable[[], object]] = []  # Each puts another off until the step's.
        assert here.decision is not None
        self._connections = here.decision.connections
        self._connections.hold(task, frame)

    def _end_delay(self) -> None:
        self._connections.release(self._waiting_task)
        for put_off in self._later:
            put_off()
        if self._messages and self._waiting_task.cancelling():
            raise asyncio.CancelledError(*[] if self._messages[-1] is None else self._messages[-1:])

    def _on_cancel(self) -> None:
        pass

    # What the Task calls.

    def get_loop(self) -> asyncio.AbstractEventLoop:
        return self._waiting_task.get_loop()

    def cancel(self, msg: object = None) -> bool:
        """The cancellation comes at the end of the delay, as if it had struck the wait before.

        A timeout's comes after the whole step, as on asyncio.
        """
        caller, loop, task = sys._getframe(1), self.get_loop(), self._waiting_task
        is_library = caller.f_globals.get("__name__") in _DEADLINES
        is_deadline = is_library and not (asyncio.current_task(loop) or cancelled_awaiters(task))
        if timeout := cancels.expiring_timeout(caller):
            self._later.append(partial(cancels.postpone, timeout))
        elif self._ends_its_step or is_deadline or cancels.is_wait_for(caller):
            self._later.append(partial(loop.call_soon, cancels.repeat, task, msg))
        else:
            self._messages.append(msg)
            self._connections.release(task)  # A shutdown must not wait for a blocked call.
        self._on_cancel()
        return True

    def result(self) -> None:
        pass


class Pause(_Delay):
    """Makes the wait that a task has just had a little longer."""

    def __await__(self) -> Generator[Pause, None, None]:
        kept = here.fresh, here.wait, here.releases
        here.fresh, here.releases = 0, []
        try:
            yield self
        finally:
            here.fresh, here.wait, here.releases = kept
        self._end_delay()

    def add_done_callback(self, wake: Callable[[Pause], object], *, context: Context) -> None:
        self.get_loop().call_later(_PAUSE, wake, self, context=context)


class Trip(Driver, _Delay):
    """A worker resumes the task's coroutine, which runs from one gate to the next."""

    def __init__(
        self, scheduler: Scheduler, task: asyncio.Task[Any], away: Away, *, ends_its_step: bool
    ) -> None:
        coro: Any = task.get_coro()
        Driver.__init__(self, task, coro, Context(), scheduler.home, G(scheduler, away.permit))
        _Delay.__init__(self, task, away.frame, ends_its_step=ends_its_step)
        self._away = away
        away.releases, here.releases, here.fresh = here.releases, [], 0
        away.on_return = self._end_delay
        self._wake_task: Callable[[Trip], object] | None = None  # Home's.

    def __await__(self) -> Generator[Trip, None, None]:
        try:
            yield self
        except BaseException:  # The coroutine is being closed.
            self._connections.release(self._waiting_task)
            self._away.end()
            raise

    def add_done_callback(self, wake: Callable[[Trip], object], *, context: Context) -> None:
        self._wake_task, self.context = wake, context
        # Only once this step has ended, and left the context.
        start = make_handle(self.scheduler.loop, self.start, (), Context())
        self.scheduler.home.ready.appendleft(start)

    def _on_cancel(self) -> None:
        scheduler = self.scheduler
        if self._wake_task and not scheduler.running:  # The program is ending, perhaps without it.
            scheduler.bring_home(self.g)
            if any(m.left_behind and m.g is self.g for m in scheduler.ms.copy()):
                asyncio.Future.cancel(self.task)  # Its coroutine is running, so it cannot be woken.

    # What the driver calls.

    def next_step(self, error: BaseException | None = None) -> AnyHandle:
        resume = partial(self.advance, None)
        return make_handle(self.scheduler.loop, self._away.run, (resume,), Context())

    def _wait_for(self, yielded: Any) -> None:
        self._finish()

    def conclude(self, result: object, error: BaseException | None) -> None:
        assert self._wake_task is not None
        wake, self._wake_task = self._wake_task, None
        self.parent.post(make_handle(self.scheduler.loop, wake, (self,), self.context))

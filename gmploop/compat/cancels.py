"""Reads and intercepts the cancellations of a Task whose coroutine gmploop steps in its place."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any


def is_due(task: Any) -> bool:
    """Say whether the Task's own next step would throw a CancelledError."""
    return bool(task._must_cancel)


def set_message(task: Any, message: object) -> None:
    task._cancel_message = message


def awaiters_of(task: Any) -> Iterator[object]:
    """Yield the owners of the Task's done-callbacks. A task that awaits it is among them."""
    for callback, _ in task._callbacks or ():
        yield getattr(callback, "__self__", None)


class _CancelDetector:
    """Stored as a Task's cancellation message. `Task.cancel` overwrites that, so `__del__` runs."""

    __slots__ = ("on_cancel", "task")

    def __init__(self, task: Any, on_cancel: Callable[[object], object] | None) -> None:
        self.task = task
        self.on_cancel = on_cancel

    def __del__(self) -> None:
        # If the message is still this object, it was not replaced: the task itself is garbage.
        if self.on_cancel is not None and (message := self.task._cancel_message) is not self:
            watch(self.task, self.on_cancel)
            self.on_cancel(message)


def watch(task: Any, on_cancel: Callable[[object], object]) -> None:
    """Have asyncio's own `cancel` call `on_cancel(message)`.

    Overriding the method on the instance is not enough: `call_later(1, task.cancel)` may have
    looked it up earlier, and `Task.cancel(task)` never does.
    """
    task._cancel_message = _CancelDetector(task, on_cancel)


def stop_watching(task: Any) -> None:
    if type(detector := task._cancel_message) is _CancelDetector:
        detector.on_cancel = task._cancel_message = None


def count(task: Any) -> bool:
    """Add one to `cancelling()` without calling `on_cancel`. False if the task is done."""
    return asyncio.Task.cancel(task, task._cancel_message)


def repeat(task: asyncio.Task[Any], message: object, earlier_requests: int = 0) -> None:
    """Deliver a request that had no effect once more, unless it has been withdrawn."""
    if task.cancelling() > earlier_requests and task.cancel(message):
        task.uncancel()  # The same request, so it must not count twice.


def expiring_timeout(caller: FrameType) -> asyncio.Timeout | None:
    """Return the timeout whose timer this frame is running, if it is."""
    is_timer = caller.f_code is asyncio.Timeout._on_timeout.__code__  # type: ignore[attr-defined]
    return caller.f_locals["self"] if is_timer else None


def is_wait_for(caller: FrameType) -> bool:
    """Before Python 3.12, `wait_for` cancels its task itself, and still takes a late result."""
    return caller.f_code is asyncio.tasks._cancel_and_wait.__code__  # type: ignore[attr-defined]


def postpone(timeout: Any) -> None:
    """Take back a timeout's cancellation. It expires again after this step, unless it has ended."""
    timeout._state = type(timeout._state).ENTERED
    task: Any = timeout._task
    while isinstance(task, asyncio.Task):  # Each has passed it on to the task that it awaits.
        task.uncancel()
        task = task._fut_waiter  # type: ignore[attr-defined]
    # As a timer, it comes after what this step schedules. `reschedule` would put it before that.
    loop = asyncio.get_running_loop()
    timeout._timeout_handler = loop.call_at(timeout.when(), timeout._on_timeout)


def serves_a_stream(task: Any) -> bool:
    """Say whether `asyncio.start_server` has made this task for one of its connections."""
    modules = (getattr(callback, "__module__", None) for callback, _ in task._callbacks or ())
    return "asyncio.streams" in modules

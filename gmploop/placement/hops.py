"""Awaitables that get between a Task and its steps."""

from __future__ import annotations

import asyncio
import threading
import types
from collections.abc import Callable, Coroutine, Generator
from contextvars import Context
from typing import Any, TypeVar

from gmploop.compat import asyncio_internals as internals
from gmploop.scheduler.clock import monotonic
from gmploop.scheduler.handles import make_handle

T = TypeVar("T")


class Hop(internals.ForeignFuture):
    """Suspends a Task, and calls `place(*args, handle)` with the handle that resumes it."""

    def __init__(self, place: Callable[..., object], *args: object) -> None:
        self._place = place
        self._args = args

    def __await__(self) -> Generator[Hop, None, None]:
        yield self

    # What the Task calls.

    def get_loop(self) -> object:
        return asyncio.get_running_loop()

    def add_done_callback(self, wake: Callable[[Hop], object], *, context: Context) -> None:
        self._place(*self._args, make_handle(self.get_loop(), wake, (self,), context))
        del self._place, self._args

    def cancel(self, msg: object = None) -> bool:
        return False  # So the Task cancels its next step instead.

    def result(self) -> None:
        pass


async def metered(coro: Coroutine[Any, Any, T], record: Callable[[float, float], object]) -> T:
    """Await a coroutine, and report the start and the length of each of its steps."""
    return await _steps(coro, record)  # type: ignore[no-any-return]


def is_meter(frame: types.FrameType) -> bool:
    return frame.f_code is _steps.__code__


@types.coroutine
def _steps(coro: Coroutine[Any, Any, Any], record: Callable[[float, float], object]) -> Any:
    error: BaseException | None = None
    thread = threading.get_ident()
    while True:
        started = monotonic()
        try:
            yielded = coro.send(None) if error is None else coro.throw(error)
        except StopIteration as stop:
            return stop.value
        finally:
            error = None
            if threading.get_ident() == thread:  # Or the step was a span, away from home.
                record(started, monotonic() - started)
        try:
            yield yielded
        except GeneratorExit:
            coro.close()
            raise
        except BaseException as thrown:
            error = thrown

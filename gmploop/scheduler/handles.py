"""Callbacks, and the one loop that runs them on every thread."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Callable
from contextvars import Context, copy_context
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias, TypeVar

from gmploop.compat import asyncio_internals as internals
from gmploop.scheduler.clock import monotonic

if TYPE_CHECKING:
    from gmploop.scheduler.timers import Timers

# Private attributes of handles are not in the stubs.
AnyHandle: TypeAlias = Any

Ready: TypeAlias = "deque[AnyHandle]"
"""A thread's FIFO of handles. `None` in it marks the end of a round."""

new = object.__new__


class Handle(asyncio.Handle):
    """A handle without debug information, whose makers fill in its slots directly."""

    __slots__ = ()
    _source_traceback = None
    _repr = None

    def cancel(self: AnyHandle) -> None:
        self._cancelled = True
        self._callback = self._args = None


class TimerHandle(asyncio.TimerHandle):
    """Knows its heap, which is not always the loop's."""

    __slots__ = ("timers",)
    timers: Timers | None

    # The heap compares timers that tie, and asyncio's `==` would compare the program's arguments.
    __eq__ = object.__eq__
    __hash__ = asyncio.TimerHandle.__hash__

    def cancel(self: AnyHandle) -> None:
        if self._cancelled:
            return
        if self._source_traceback:
            asyncio.Handle.cancel(self)
        else:
            self._cancelled = True
            self._callback = self._args = None
        if self.timers is not None:
            self.timers.note_cancelled()


def make_handle(
    loop: object,
    callback: Callable[..., object],
    args: tuple[object, ...] = (),
    context: Context | None = None,
) -> AnyHandle:
    handle: AnyHandle = new(Handle)
    handle._callback = callback
    handle._args = args
    handle._context = copy_context() if context is None else context
    handle._loop = loop
    handle._cancelled = False
    return handle


def run_round(ready: Ready) -> None:
    """Run the handles that are ready now, but none that they schedule."""
    take = ready.popleft
    ready.append(None)
    while (handle := take()) is not None:
        if handle._cancelled:
            continue
        try:
            # Spelling out the two common cases saves building a tuple.
            if not (args := handle._args):
                handle._context.run(handle._callback)
            elif len(args) == 1:
                handle._context.run(handle._callback, args[0])
            else:
                handle._context.run(handle._callback, *args)
        except (SystemExit, KeyboardInterrupt):
            raise
        except BaseException as error:
            internals.report_callback_error(handle, error)
    args = None  # A traceback may keep this frame.


F = TypeVar("F")
_never_slow: list[object] = []  # Filled only as modules are imported.


def runs_other_handles(callback: F) -> F:
    """Mark a callback that debug mode must not call slow, since it reports those handles."""
    _never_slow.append(callback)
    return callback


def run_round_in_debug_mode(ready: Ready) -> None:
    ready.append(None)
    while (handle := ready.popleft()) is not None:
        if not handle._cancelled:
            started = monotonic()
            internals.run_as_current_handle(handle)
            if (elapsed := monotonic() - started) >= handle._loop.slow_callback_duration:
                function = getattr(handle._callback, "__func__", None)
                if not any(function is each for each in _never_slow):
                    internals.report_slow_callback(handle, elapsed)


def raise_error(error: BaseException) -> NoReturn:
    raise error


def drop_marks(ready: Ready) -> None:
    """Forget the ends of rounds that were cut short. Other threads may add at either end."""
    marks = sum(handle is None for handle in ready.copy())
    kept = []
    try:
        while marks:  # Not by index: the monitor may put a handle in front.
            if (handle := ready.popleft()) is None:
                marks -= 1
            else:
                kept.append(handle)
    finally:
        ready.extendleft(reversed(kept))

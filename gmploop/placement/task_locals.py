"""Frees the locals of a task that has left home by the time it ends, as asyncio does.

Without the GIL, only the thread that made an object can free it. That matters twice. Judging a
coroutine gives it a frame object of home's, which takes over the locals when the coroutine ends.
And a local may be made on one worker and dropped on another.
"""

from __future__ import annotations

import asyncio
import sys
from math import inf
from types import CoroutineType, FrameType
from typing import Any

from gmploop.scheduler import threads
from gmploop.scheduler.clock import monotonic

_HOLDERS_OF_A_FRAME = 3  # Two lists, and the call that counts.


class TaskLocals:
    """Belongs to whoever has the task's G."""

    __slots__ = ("_again", "_dropped", "_frames", "_kept", "_makers")

    def __init__(self, coro: Any, *, is_judged: bool) -> None:
        self._kept: list[object] = []  # Arguments, so that no worker is the last to drop one.
        self._frames: list[FrameType] = []  # The coroutine's, then those of any that it was given.
        # The same, by references of a worker's. They keep the count of an ended frame exact, and
        # when home drops them it gives up the frame, so that a traceback can free it anywhere.
        self._again: list[FrameType] = []
        self._makers: set[threads.CachedThread | None] = set()  # They may have locals to free.
        self._dropped = inf  # When the locals were, if that is known.
        self._add(coro, is_judged)

    def _add(self, coro: Any, is_judged: bool) -> None:
        from gmploop.isolation.facts import coroutines, finalisers  # Not all programs need them.

        if (frame := getattr(coro, "cr_frame", None)) is None or frame in self._frames:
            return
        if threads.MAKERS_FREE:
            self._frames.append(frame)
        variables, replaced = frame.f_locals, finalisers.replaced_parameters(frame.f_code)
        for name, value in variables.items():
            if is_judged and threads.MAKERS_FREE and coroutines.is_new(value):
                self._add(value, is_judged)
            elif name not in replaced or (not is_judged and finalisers.may_run([value])):
                self._kept.append(value)  # A judge has seen that the others have no finaliser.
        if sys.version_info < (3, 13):
            variables.clear()  # It is a copy, which would keep the arguments for the frame's life.

    def begin_step(self) -> None:
        if self._frames:
            self._makers.add(threads.this.thread)
            self._again[:] = self._frames

    def end_step(self, *, has_children: bool = False) -> None:
        """Empty the frames that nothing else holds: no coroutine, no traceback, not the program."""
        frames = self._again
        if len(frames) == 1 and sys.getrefcount(frames[0]) > _HOLDERS_OF_A_FRAME:
            return  # As after nearly every step.
        callers: list[int] = []  # The ids of the frames that emptied ones still refer to.
        for index in reversed(range(len(frames))):
            holders = _HOLDERS_OF_A_FRAME + callers.count(id(frames[index]))
            if sys.getrefcount(frames[index]) == holders:
                frames[index].clear()
                callers.append(id(frames[index].f_back))
                del self._frames[index]
                if not index:
                    self._makers.discard(threads.this.thread)
                    self._dropped = monotonic()
        if has_children:  # They may run the other coroutines.
            del self._frames[1:]
        frames[:] = self._frames

    def wait_until_freed(self) -> None:
        """Call this when the coroutine has returned."""
        self.end_step()
        self._drop_frames()
        if self._makers:
            threads.wait_for_frees(self._makers, min(self._dropped, monotonic()))

    def let_go(self) -> None:
        self._drop_frames()
        self._kept.clear()

    def _drop_frames(self) -> None:
        self._frames.clear()
        self._again.clear()

    def may_hold_a_resource(self, coro: Any) -> bool:
        """Say whether a local is something like a file, which a worker may have made."""
        while any(self._makers) and type(coro) is CoroutineType and coro.cr_frame is not None:
            if any(map(_is_resource, set(map(type, coro.cr_frame.f_locals.values())))):
                return True
            coro = coro.cr_await
        return False


def _is_resource(cls: type) -> bool:
    if cls is CoroutineType or asyncio.Future in cls.__mro__:
        return False
    return cls is memoryview or any("__del__" in vars(each) for each in cls.__mro__)

"""What a span carries while it is away from home, however it got there."""

from __future__ import annotations

import sys
import threading
import types
from collections.abc import Callable, Generator
from contextlib import suppress
from contextvars import Context
from functools import partial
from types import CodeType, FrameType
from typing import Any

from gmploop.compat import probes, runtime
from gmploop.placement.gates import waits
from gmploop.placement.gates.reads import Reads, StaleReadError
from gmploop.placement.gates.waits import here
from gmploop.scheduler.interrupts import raise_in
from gmploop.scheduler.permit import Permit

_UNSET = object()


class Away:
    """Belongs to whoever runs the frame, except for `interrupt`."""

    def __init__(self, frame: FrameType, stop: int, permit: Permit, context: Context) -> None:
        self.frame, self._stop, self.permit = frame, stop, permit
        self.context = context.copy()  # Another task may have the same one as this.
        self._context_before = context.copy()
        self._held = runtime.variables_of(frame)  # So that no worker is the last to drop them.
        self.releases: list[object] = []  # The locks that it has yet to release.
        self.on_return: Callable[[], object] = bool
        # Set for a span that reads shared data, if the rest of its step may write.
        self.reads: Reads | None = None
        self.on_stale_read: Callable[[], object] = bool
        self._own: Reads | None = None
        self._error: type[BaseException] | None = None  # Set by home. The worker raises it.
        # The worker, until it is at the last gate. It clears this, and then waits for the lock.
        self._thread = 0
        self._raising = threading.RLock()  # Held by home while it looks at that, and raises.

    def repeat_on_failure(self, list_own: Callable[[dict[str, Any]], list[object] | None]) -> None:
        """An earlier task may yet remove the cause, such as a limit of the interpreter."""
        self._own = Reads(partial(list_own, self._held))

    def stops_at(self, position: int | None, frame: FrameType) -> bool:
        """None is the end of the run, where a span stops in any case."""
        if frame is not self.frame or position not in (None, self._stop):
            return False
        with suppress(StaleReadError):  # An interruption may be on its way.
            self._thread = 0
            with self._raising:
                pass
        return True

    def interrupt(self, kind: type[BaseException]) -> None:
        """For home: raise an error in the span, and in nothing after it. Repeat until it ends.

        From Python 3.14 on, an error from outside can strike `with lock:` just after the lock has
        been taken, which then stays locked. So the worker raises it itself, in a loop or a call.
        """
        if sys.version_info >= (3, 14) and probes.are_available():
            self._error = kind
            probes.watch_everything(_at_jump_or_start)
        elif self._raising.acquire(False):
            if (thread := self._thread) and self.frame.f_lineno != self.frame.f_code.co_firstlineno:
                raise_in(thread, kind)
            self._raising.release()

    def raise_if_interrupted(self) -> None:
        if self._error is not None and self._thread:
            raise self._error

    def run(self, resume: Callable[[], object]) -> None:
        for each in filter(None, (self.reads, self._own)):
            self.context.run(each.begin)
        here.away, self._thread = self, threading.get_ident()
        try:
            self.context.run(resume)
        finally:
            here.away = None

    @types.coroutine
    def back(self) -> Generator[None, None, None]:
        """Await this on the worker. It returns at home."""
        on_return, variables = self.on_return, self._held
        has_failed = isinstance(sys.exception(), Exception)
        try:
            yield
            is_stale = self.reads is not None and self.reads.are_stale()
            is_stale |= has_failed and self._own is not None and not self._own.are_stale()
        finally:
            self.end()
        if is_stale:
            on_return()
            self.on_stale_read()
            raise StaleReadError(variables)
        for variable, value in self.context.items():
            if self._context_before.get(variable, _UNSET) is not value:
                variable.set(value)
        on_return()

    def end(self) -> None:
        if self._error is not None:
            probes.watch_everything(None)
        self.permit.holds = bool  # It gives False, and lets go of what the check held.
        del self.frame, self._held, self.on_return, self.reads, self._own
        here.releases += self.releases
        waits.clear()


def _at_jump_or_start(code: CodeType, offset: int, target: int | None = None) -> None:
    """A library's function or a special method may be about to release something. It is let be."""
    if (away := here.away) is None or runtime.is_ours(code.co_filename):
        return
    if target is None:
        is_plain = code is not away.frame.f_code and not code.co_name.startswith("__")
        if is_plain and runtime.is_applications(code.co_filename):
            away.raise_if_interrupted()
    elif target < offset:
        away.raise_if_interrupted()

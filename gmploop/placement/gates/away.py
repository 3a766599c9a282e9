"""What a span carries while it is away from home, however it got there."""

from __future__ import annotations

import types
from collections.abc import Callable, Generator
from contextvars import Context
from operator import is_not
from types import FrameType

from gmploop.placement.gates import waits
from gmploop.placement.gates.waits import here
from gmploop.scheduler.permit import Permit

_UNSET = object()


class StaleReadError(BaseException):
    """What a span read has changed since. Gated code catches this, and runs the span again."""


class Away:
    """Belongs to whoever runs the frame."""

    def __init__(self, frame: FrameType, stop: int, permit: Permit, context: Context) -> None:
        self.frame, self._stop, self.permit = frame, stop, permit
        self.context = context.copy()  # Another task may have the same one as this.
        self._context_before = context.copy()
        self._held = waits.variables_of(frame)  # So that no worker is the last to drop them.
        self.releases: list[object] = []  # The locks that it has yet to release.
        self.on_return: Callable[[], object] = bool
        # Set for a span that reads shared data, if the rest of its step may write.
        self.what_it_reads: Callable[[], list[object] | None] | None = None
        self.on_stale_read: Callable[[], object] = bool
        self._read: list[object] | None = None

    def stops_at(self, position: int, frame: FrameType) -> bool:
        return position == self._stop and frame is self.frame

    def run(self, resume: Callable[[], object]) -> None:
        if self.what_it_reads is not None:
            self._read = self.context.run(self.what_it_reads)
        here.away = self
        try:
            self.context.run(resume)
        finally:
            here.away = None

    @types.coroutine
    def back(self) -> Generator[None, None, None]:
        """Await this on the worker. It returns at home."""
        on_return = self.on_return
        try:
            yield
            is_stale = self._is_stale()
        finally:
            self.end()
        if is_stale:
            on_return()
            self.on_stale_read()
            raise StaleReadError
        for variable, value in self.context.items():
            if self._context_before.get(variable, _UNSET) is not value:
                variable.set(value)
        on_return()

    def _is_stale(self) -> bool:
        if self.what_it_reads is None:
            return False
        then, now = self._read, self.what_it_reads()
        return then is None or now is None or len(then) != len(now) or any(map(is_not, then, now))

    def end(self) -> None:
        self.permit.holds = bool  # It gives False, and lets go of what the check held.
        del self.frame, self._held, self.on_return, self.what_it_reads, self._read
        here.releases += self.releases
        waits.clear()

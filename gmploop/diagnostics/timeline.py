"""Records home's steps for `gmploop run --trace`. Worker threads record their own."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from gmploop.compat import asyncio_internals as internals
from gmploop.scheduler.clock import monotonic

if TYPE_CHECKING:
    from gmploop.scheduler.handles import AnyHandle, Ready
    from gmploop.scheduler.home import Home
    from gmploop.scheduler.trace import Trace


def traced(run_round: Callable[[Any], None], trace: Trace, home: Home) -> Callable[[Ready], None]:
    def run_traced_round(ready: Ready) -> None:
        if ready is not home.ready:
            run_round(ready)
            return
        timed = _TimedQueue(ready, trace)
        try:
            run_round(timed)
        finally:
            timed.end_step()

    return run_traced_round


class _TimedQueue:
    """Wraps the ready queue for one round. A step lasts until the next handle is taken."""

    def __init__(self, ready: Ready, trace: Trace) -> None:
        self._ready = ready
        self._trace = trace
        self._name = ""
        self._started = 0.0
        self.append = ready.append

    def popleft(self) -> AnyHandle:
        self.end_step()
        handle = self._ready.popleft()
        if handle is not None and not handle.cancelled():
            self._name, self._started = _name_of(handle), monotonic()
        return handle

    def end_step(self) -> None:
        if self._name:
            self._trace.step(self._name, self._started, monotonic() - self._started)
            self._name = ""


def _name_of(handle: AnyHandle) -> str:
    task = internals.task_of_step(handle)
    subject: object = internals.call_of(handle)[0] if task is None else task.get_coro()
    while isinstance(subject, partial):
        subject = subject.func
    name = getattr(subject, "__qualname__", None)
    return name if isinstance(name, str) else type(subject).__qualname__

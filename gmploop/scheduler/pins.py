"""Calls that must resume on the thread where they began, as under Go's `LockOSThread`.

Such a call takes a `Pin`, and runs each of its pieces through it. Two rules make that right,
wherever its G goes meanwhile:

- A thread that has pins stays alive, and takes no other job once it has ended as an M.
- A piece that falls due on another thread is an *errand*. The pin's thread runs it between two
  steps, in the name of the caller, which waits. So to everybody else, the caller has run it.

Three more make errands rare and brief:

- A G with a pin is not stolen, and is sent back to the P whose M has its thread.
- A thread that has pins begins no step that may be slow. It leaves its P and that G to a new M.
- It loses its P in a step only if that blocks, or computes for very long.
"""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from gmploop.compat import asyncio_internals as internals
from gmploop.scheduler import finalizers, threads
from gmploop.scheduler.bell import Bell
from gmploop.scheduler.cost import LONG_STEP
from gmploop.scheduler.interrupts import GRACE_SECONDS

if TYPE_CHECKING:
    from gmploop.scheduler.g import G
    from gmploop.scheduler.m import M
    from gmploop.scheduler.p import P
    from gmploop.scheduler.permit import Permit, Section
    from gmploop.scheduler.scheduler import Scheduler


class Pin:
    """Belongs to whoever has the G of its call. Release it when the call has ended."""

    __slots__ = ("_g", "_scheduler", "thread")

    def __init__(self, scheduler: Scheduler, *, must_be_here: bool) -> None:
        self._scheduler = scheduler
        self._g = g = scheduler.here.g
        self.thread = scheduler.threads.pin(self, must_be_here=must_be_here)
        g.pins += 1
        g.pinned_to = self.thread

    @classmethod
    def take(cls, *, must_be_here: bool = False) -> Pin | None:
        """None if the caller is not an M. What begins at home stays there.

        An errand lets go of the lock on written data. Say so if the first piece must not.
        """
        scheduler = finalizers.this_thread.scheduler
        return None if scheduler is None else cls(scheduler, must_be_here=must_be_here)

    def is_here(self) -> bool:
        return threads.this.thread is self.thread

    def release(self) -> None:
        self._g.pins -= 1
        self.thread.unpin(self)

    def run(self, function: Callable[..., Any], *args: object) -> Any:
        """Call something on the pin's thread."""
        if threads.this.thread is self.thread:
            return function(*args)
        m = self._scheduler.here.m
        if m is None or m.permit is None or (section := m.permit.section) is None:
            return _Errand(self._scheduler, function, args).send_to(self.thread)
        section.leave()  # The other thread may be waiting to enter.
        try:
            errand = _Errand(self._scheduler, _within, (section, function, *args))
            return errand.send_to(self.thread)
        finally:
            section.enter()


def _within(section: Section, function: Callable[..., Any], *args: object) -> Any:
    section.enter()
    try:
        return function(*args)
    finally:
        section.leave()


class _Errand:
    """The sender's, except from when the other thread takes it until `_outcome` is set."""

    def __init__(
        self, scheduler: Scheduler, function: Callable[..., Any], args: tuple[object, ...]
    ) -> None:
        self._scheduler = scheduler
        self._call = function, args
        self._sender = _whereabouts(scheduler)
        self._own_thread = own = threads.this.thread
        self._bell = Bell() if own is None else own.bell
        self._outcome: tuple[Any, BaseException | None] | None = None

    def send_to(self, thread: threads.CachedThread) -> Any:
        thread.errands.append(self)
        thread.stir()
        try:
            while self._outcome is None:
                if self._own_thread is not None:  # The other thread may be waiting for this one.
                    self._own_thread.run_errands()
                if self._outcome is None and not (
                    self._bell.wait(GRACE_SECONDS) or thread.is_alive()
                ):
                    raise RuntimeError("the thread on which this call began has ended")
        except BaseException:
            try:
                thread.errands.remove(self)
            except ValueError:  # It has begun, and uses what the caller is about to go on with.
                if self._outcome is None:
                    self._bell.wait(GRACE_SECONDS)
            raise
        (result, error), self._outcome = self._outcome, (None, None)
        if error is None:
            return result
        try:
            raise error
        finally:
            del error

    def __call__(self) -> None:
        function, args = self._call
        del self._call
        try:
            with _in_place_of(self._scheduler, self._sender):
                result = function(*args)
        except BaseException as error:
            self._outcome = None, error
        else:
            self._outcome = result, None
        self._bell.ring()


def _whereabouts(scheduler: Scheduler) -> tuple[Any, ...]:
    """All that the loop knows of the calling thread."""
    here, loop = scheduler.here, internals.running_loop()
    task = loop and asyncio.current_task(loop)
    return loop, task, here.g, here.ready, here.m, here.task, finalizers.this_thread.scheduler


def _assume(scheduler: Scheduler, whereabouts: tuple[Any, ...]) -> None:
    here, (loop, task, *_) = scheduler.here, _whereabouts(scheduler)
    if task is not None and internals.CURRENT_TASK_PER_THREAD:
        internals.leave_task(loop, task)
    loop, task, here.g, here.ready, here.m, here.task, finalizers.this_thread.scheduler = (
        whereabouts
    )
    internals.set_running_loop(loop)
    if task is not None and internals.CURRENT_TASK_PER_THREAD:
        internals.enter_task(loop, task)


@contextlib.contextmanager
def _in_place_of(scheduler: Scheduler, sender: tuple[Any, ...]) -> Iterator[None]:
    own = _whereabouts(scheduler)
    _assume(scheduler, sender)
    is_home = scheduler.here.g is scheduler.home
    try:
        with internals.as_thread_of(scheduler.loop) if is_home else contextlib.nullcontext():
            yield
    finally:
        _assume(scheduler, own)


def place_of(g: G) -> P | None:
    """Return the P on which a G with a pin needs no errands, if there is one."""
    m = None if (thread := g.pinned_to) is None else thread.m
    return m.p if m is not None and m.has_p else None


def is_slow(permit: Permit) -> bool:
    """Say whether a step on these terms could keep a thread from its errands."""
    cost = permit.cost
    may_block = permit.may_block and (cost.sometimes_blocks() or not cost.known())
    return may_block or cost.mean > LONG_STEP


class NextM:
    """Stands in for a barrier: the G that it turns away waits for the P's next M."""

    def __init__(self, m: M) -> None:
        self._m = m

    def wait(self, g: G) -> None:
        m = self._m
        m.is_retiring = True
        g.pinned_to = None  # Or it would be sent back here.
        if g.end_wait():
            m.p.runnext.appendleft(g)
            m.scheduler.wake(m.p)

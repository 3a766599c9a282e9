"""Steps a coroutine on a G of its own, on behalf of a Task that stays where it was made.

A Task is locked for the whole of each step that it takes itself, so whoever asked it `done()` would
wait for the step. It also calls its done-callbacks on the thread that finishes it. So the Task
takes no step. A driver does, and the Task learns the outcome once the G has merged into its parent.
"""

from __future__ import annotations

import asyncio
import sys
from collections import deque
from collections.abc import Coroutine
from contextvars import Context
from typing import Any

from gmploop.compat import asyncio_internals as internals
from gmploop.compat import cancels
from gmploop.scheduler.g import G
from gmploop.scheduler.handles import AnyHandle, make_handle
from gmploop.scheduler.ordered import OrderedRound

_UNCANCEL_RESCINDS = sys.version_info >= (3, 13)


class Driver:
    """Unless a field says otherwise, it belongs to whoever has `g`."""

    def __init__(
        self,
        task: asyncio.Task[Any],
        coro: Coroutine[Any, Any, Any],
        context: Context,
        parent: G,
        g: G,
    ) -> None:
        self.task = task
        self.coro = coro
        self.context = context
        self.parent = parent
        self.scheduler = parent.scheduler
        self.g = g
        self.round: OrderedRound | None = None  # The parent's. Set while it waits for a round.
        # Messages of cancellations from other Gs. Guarded by deque's atomic operations.
        self._requests: deque[object] = deque()
        self._cancellation: asyncio.CancelledError | None = None  # For the next step.
        self.cancel_message: object = None  # What the Task would keep: one that no waiter took.
        self._waiter: Any = None  # The future that the coroutine waits for.
        self._result: object = None
        self._error: BaseException | None = None

    def next_step(self, error: BaseException | None = None) -> AnyHandle:
        return make_handle(self.scheduler.loop, self._step, (error,), self.context)

    def start(self) -> None:
        """Set the G free, with the first step in its queue. The parent calls this."""
        if self.g.successor is not None:  # It has been cancelled or recalled already.
            self.scheduler.here.ready.appendleft(self.next_step())
            return
        self.g.post(self.next_step())
        if self.g.release():
            self.scheduler.submit(self.g)

    def conclude(self, result: object, error: BaseException | None) -> None:
        """Pass the outcome on. The G has merged into its parent by now."""
        raise NotImplementedError

    def forgo_cancellation(self, message: object) -> bool:
        """Say whether the outcome stands, although a cancellation came during the last step."""
        return False

    # Cancellation. Any thread may call these two.

    def come_back(self) -> None:
        """If the parent is asking, rejoin it: from now on, things happen in asyncio's order."""
        asking = self.scheduler.here.g
        if self.round is None and not self.g.successor and asking is self.parent.current():
            self.g.leave_for(asking)
            self.g.merge_here()  # If it is in a step, it merges when that ends.

    def interrupt(self, message: object) -> None:
        """Cancel what the coroutine waits for, or else its next step, as `Task.cancel` does."""
        self._requests.append(message)
        if self.g.current() is self.scheduler.here.g:
            self._take_requests()
        else:
            self.g.call(self._take_requests)

    def _take_requests(self) -> None:
        while self._requests:
            message = self._requests.popleft()
            if self._waiter is None or not self._waiter.cancel(msg=message):
                arguments = () if message is None else (message,)
                self._cancellation = asyncio.CancelledError(*arguments)
                self.cancel_message = message

    def _due_cancellation(self) -> asyncio.CancelledError | None:
        self._take_requests()
        cancellation, self._cancellation = self._cancellation, None
        return None if _UNCANCEL_RESCINDS and not self.task.cancelling() else cancellation

    # Steps.

    def _step(self, error: BaseException | None) -> None:
        self._waiter = None
        if self._requests or self._cancellation:
            cancellation = self._due_cancellation()
            if cancellation and not isinstance(error, asyncio.CancelledError):
                error = cancellation
        try:
            self.advance(error)
        finally:
            error = cancellation = None  # A traceback may keep this frame, here and below.

    def advance(self, error: BaseException | None) -> None:
        """Take one step of the coroutine."""
        here, loop, task = self.scheduler.here, self.scheduler.loop, self.task
        as_current_task = internals.CURRENT_TASK_PER_THREAD or here.m is None
        if as_current_task:
            internals.enter_task(loop, task)
        here.task = task
        try:
            yielded = self.coro.send(None) if error is None else self.coro.throw(error)
        except StopIteration as stop:
            self._result = stop.value
            self._finish()
        except BaseException as raised:
            self._error = without_catching_frame(raised)
            self._finish()
        else:
            self._wait_for(yielded)
        finally:
            if as_current_task:
                internals.leave_task(loop, task)
            here.task = None
            del task, error

    def _wait_for(self, yielded: Any) -> None:
        if yielded is None:
            self.scheduler.here.ready.append(self.next_step())
        elif (complaint := self._complaint(yielded)) is not None:
            self.scheduler.here.ready.append(self.next_step(RuntimeError(complaint)))
        else:
            internals.note_awaited(yielded, self.task)
            # Not in the task's context: another thread may run the callback, under `go`.
            yielded.add_done_callback(self._wake, context=Context())
            self._waiter = yielded
            if self._cancellation and (cancellation := self._due_cancellation()):
                self.interrupt(cancellation.args[0] if cancellation.args else None)

    def _complaint(self, yielded: Any) -> str | None:
        """Say, in asyncio's words, why a Task would refuse to wait for this."""
        if not internals.claim_future(yielded):
            return f"Task got bad yield: {yielded!r}"
        if internals.loop_of(yielded) is not self.scheduler.loop:
            return f"Task {self.task!r} got Future {yielded!r} attached to a different loop"
        if yielded is self.task:
            return f"Task cannot await on itself: {self.task!r}"
        return None

    def _wake(self, future: Any) -> None:
        if self.g.current() is not self.scheduler.here.g:
            self.g.call(self._wake, future)
            return
        internals.note_woken(future, self.task)
        try:
            self.context.run(self._step, _error_of(future))
        finally:
            del future

    def _finish(self) -> None:
        """The coroutine has ended. Take its outcome to the parent."""
        if self.g.successor is not None:
            self._arrive()
        else:
            g, scheduler = self.g, self.scheduler
            g.end_in(self.parent, self._arrive)
            if g.is_task and g.permit and g.permit.reads and not g.ordered:
                scheduler.turns.ending.extend([g] if self.parent is scheduler.home else [])
            self.scheduler.cut_short()

    def _arrive(self) -> None:
        result, error = self._result, self._error
        self._result = self._error = None
        self._waiter = None
        if self._requests and self.forgo_cancellation(self._requests[-1]):
            self._requests.clear()
        if self._requests or self._cancellation:
            cancellation = self._due_cancellation()
            error = cancellation if error is None else error
        try:
            self.conclude(result, error)
        finally:
            del self.task, self.coro  # Garbage on another thread may hold the driver for a while.


def _error_of(future: Any) -> BaseException | None:
    try:
        future.result()
    except BaseException as error:
        return without_catching_frame(error)
    return None


def without_catching_frame(error: BaseException) -> BaseException:
    """Take the frame that has just caught an error out of its traceback."""
    return error.with_traceback(error.__traceback__ and error.__traceback__.tb_next)


def cancelled_awaiters(task: asyncio.Task[Any]) -> list[asyncio.Task[Any]]:
    """The tasks that may have passed their own cancellation on to this one."""
    owners = [each.task if isinstance(each, Driver) else each for each in cancels.awaiters_of(task)]
    return [each for each in owners if isinstance(each, asyncio.Task) and each.cancelling()]

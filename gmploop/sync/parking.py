"""How a task or a plain thread waits for one of several channel operations.

A waiter puts a ticket in the queue of every operation it waits for. Whoever settles it first
decides the outcome: a peer, `close`, the timeout, or the waiter itself when it gives up. The item
is handed over in the same step, so the waiter always learns what really happened.

Lock order: channel locks by ascending `id`, then one waiter's lock. A waiter is woken under a
channel's lock, so that the peer keeps its item if the waiter's loop turns out to be closed.

A finalizer or a signal handler can break in at any call, and use the same channel. So the locks are
reentrant, and a channel looks at its waiters again once a ticket has been added.
"""

import asyncio
import enum
import math
import random
import threading
from collections import OrderedDict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Final, NamedTuple

from gmploop.compat.asyncio_internals import running_loop
from gmploop.sync.caller import post_here, task_here
from gmploop.sync.late_cancellation import postpone, postponed


class Status(enum.Enum):
    """What an operation yields in place of an item."""

    SENT = enum.auto()
    CLOSED = enum.auto()
    NOT_READY = enum.auto()


SENT: Final = Status.SENT
CLOSED: Final = Status.CLOSED
NOT_READY: Final = Status.NOT_READY

Outcome = tuple[int, Any]
"""The index of the operation that won, and its item or status."""

GAVE_UP: Final[Outcome] = (-1, NOT_READY)

# Not the module's generator: select must not disturb a program's seeded sequence.
_shuffle = random.Random().shuffle


class Waiter:
    """One wait of one task or thread."""

    __slots__ = ("_lock", "_outcome", "_wake")

    def __init__(self, wake: Callable[[], object]) -> None:
        self._wake = wake
        self._lock = threading.RLock()
        self._outcome: Outcome | None = None  # Guarded by _lock.

    def settle(self, outcome: Outcome) -> bool:
        """Decide the wait and wake the waiter, from any thread. False if it is too late."""
        with self._lock:
            if self._outcome is not None:
                return False
            self._outcome = outcome
            try:
                self._wake()
            except RuntimeError:  # Its loop is closed, so it can never resume.
                self._outcome = GAVE_UP
                return False
            return True

    def leave(self, operations: Sequence["Operation"]) -> Outcome:
        """End the wait, take back its tickets and return what happened."""
        with self._lock:
            outcome = self._outcome = self._outcome or GAVE_UP
        for index, lock, queue, _, _, _ in operations:
            if (self, index) in queue:  # Nobody else adds this ticket, so once gone it stays gone.
                with lock:
                    queue.pop((self, index), None)
        return outcome


WaitQueue = OrderedDict[tuple[Waiter, int], Any]
"""Tickets, oldest first, each with the item on offer. Any of them can be removed in O(1)."""


class Operation(NamedTuple):
    """A send or a receive, as the waiting code sees it."""

    position: int
    lock: "threading.RLock"
    queue: WaitQueue
    attempt: Callable[[], Any]  # Call it with the lock held. It returns an item or a Status.
    serve_waiters: Callable[[], None]  # The same, after adding a ticket.
    item: Any


def attempt(operations: Sequence[Operation], waiter: Waiter | None = None) -> Outcome:
    """Perform one ready operation, picked at random. If none is, queue `waiter` for them all."""
    if len(operations) == 1:
        with operations[0].lock:
            return _attempt_locked(operations, waiter)
    shuffled = list(operations)
    _shuffle(shuffled)
    held = []
    try:
        for lock in sorted({operation.lock for operation in operations}, key=id):
            lock.acquire()
            held.append(lock)
        return _attempt_locked(shuffled, waiter)
    finally:
        for lock in held:
            lock.release()


def _attempt_locked(operations: Sequence[Operation], waiter: Waiter | None) -> Outcome:
    for operation in operations:
        result = operation.attempt()
        if result is not NOT_READY:
            return operation.position, result
    if waiter is not None:
        for operation in operations:
            operation.queue[waiter, operation.position] = operation.item
            operation.serve_waiters()
    return GAVE_UP


async def park_task(
    operations: Sequence[Operation],
    timeout: float | None = None,
    undo: Callable[[], object] | None = None,
) -> Outcome:
    """Perform one of the operations, suspending until one is ready or the timeout passes.

    A cancellation that comes after the operation took effect is postponed to the task's next wait.
    If the operation can be reversed, `undo` is called and the cancellation goes ahead instead.
    """
    task = task_here()
    while task in postponed:
        # Take the postponed cancellation first, or a quick peer could postpone it for ever.
        await asyncio.sleep(0)
    earlier_requests = task.cancelling() if task else 0
    loop = asyncio.get_running_loop()
    future = loop.create_future()
    waiter = Waiter(partial(post_here(), _resume, future))
    outcome = attempt(operations, waiter)
    if outcome is not GAVE_UP:
        return outcome
    timer = None
    try:
        try:
            if timeout is not None:
                timer = loop.call_later(timeout, _resume, future)
            await future
        finally:
            outcome = waiter.leave(operations)
            if timer is not None:
                timer.cancel()
    except asyncio.CancelledError as error:
        if outcome is GAVE_UP or outcome[1] is CLOSED:
            raise
        if undo is not None:
            undo()
            raise
        postpone(task, earlier_requests, error)
    return outcome


def _resume(future: asyncio.Future[None]) -> None:
    if not future.done():
        future.set_result(None)


def park_thread(operations: Sequence[Operation], timeout: float | None) -> Outcome:
    """Perform one of the operations, blocking until one is ready or the timeout passes."""
    check_timeout(timeout)
    if running_loop() is not None:
        raise RuntimeError(
            "a blocking channel operation would stall the event loop running on this thread; "
            "await send(), recv() or select() instead"
        )
    woken = threading.Lock()
    woken.acquire()
    waiter = Waiter(woken.release)
    try:
        outcome = attempt(operations, waiter)
        if outcome is not GAVE_UP:
            return outcome
        seconds = -1 if timeout is None else min(max(timeout, 0), threading.TIMEOUT_MAX)
        woken.acquire(timeout=seconds)
    finally:
        outcome = waiter.leave(operations)
    return outcome


def check_timeout(timeout: float | None) -> None:
    """Refuse anything but None or a number. As in asyncio, a negative one has already passed."""
    if timeout is None:
        return
    if not isinstance(timeout, int | float):
        raise TypeError(f"timeout must be a number of seconds or None, not {timeout!r}")
    if math.isnan(timeout):
        raise ValueError("timeout must not be NaN")

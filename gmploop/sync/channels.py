"""Go's channels, for tasks on any thread or loop and for plain threads."""

import asyncio
import threading
from collections import OrderedDict, deque
from functools import partial
from typing import Generic, Self, TypeVar

from gmploop.sync.bound import SCALARS, bound_object_in
from gmploop.sync.caller import scheduler_if_away
from gmploop.sync.late_cancellation import come_home
from gmploop.sync.parking import (
    CLOSED,
    NOT_READY,
    SENT,
    Operation,
    Status,
    WaitQueue,
    park_task,
    park_thread,
)

T = TypeVar("T")


class ChanClosed(Exception):
    """A send on a closed channel, or a receive on one that is closed and drained."""


class ChanFull(asyncio.QueueFull):
    """`send_nowait` found neither a waiting receiver nor room in the buffer."""


class ChanEmpty(asyncio.QueueEmpty):
    """`recv_nowait` found neither a buffered item nor a waiting sender."""


class Chan(Generic[T]):
    """A FIFO channel that buffers up to `capacity` items. With 0, a send waits for its receiver.

    A send that returns was delivered, and one that raises was not. A receive that raises took
    nothing. This holds under cancellation too.

    Once it has carried an object that is bound to the loop's thread, such as a future, the tasks
    that use it move to that thread.
    """

    def __init__(self, capacity: int = 0) -> None:
        if not isinstance(capacity, int) or isinstance(capacity, bool):
            raise TypeError(f"capacity must be an int, not {capacity!r}")
        if capacity < 0:
            raise ValueError(f"capacity must be 0 or more, not {capacity}")
        self._capacity = capacity
        # The class name of a bound object that was sent, if any. It needs no lock: a sender sets
        # it before sending the item, and nobody clears it.
        self._bound = ""
        self._lock = threading.RLock()  # Guards every field below.
        self._buffer: deque[T] = deque()
        self._senders: WaitQueue = OrderedDict()
        self._receivers: WaitQueue = OrderedDict()
        self._closed = False

    @property
    def capacity(self) -> int:
        """The most items the buffer holds."""
        return self._capacity

    @property
    def closed(self) -> bool:
        """Whether `close` was called. Buffered items may remain."""
        with self._lock:
            return self._closed

    def __len__(self) -> int:
        with self._lock:
            return len(self._buffer)

    def __bool__(self) -> bool:
        # Otherwise __len__ would make `if chan:` mistake an empty channel for None.
        return True

    def __repr__(self) -> str:
        return f"<Chan {len(self)}/{self._capacity}{' closed' if self.closed else ''}>"

    async def send(self, item: T) -> None:
        """Hand `item` to a receiver or the buffer, waiting until one can take it."""
        if type(item) not in SCALARS and self._note_if_bound(item):
            await come_home()
        with self._lock:
            status = self._put(item)
        if status is NOT_READY:
            _, status = await park_task((self._sending(item),))
        if status is CLOSED:
            raise send_error(status)

    def send_nowait(self, item: T) -> None:
        """Send `item` now, or raise ChanFull."""
        if type(item) not in SCALARS and self._note_if_bound(item):
            self._refuse_away("send")
        with self._lock:
            status = self._put(item)
        if status is not SENT:
            raise send_error(status)

    def send_blocking(self, item: T, timeout: float | None = None) -> None:
        """Send from a thread that runs no event loop. Raises TimeoutError if time runs out."""
        self._note_if_bound(item)
        _, status = park_thread((self._sending(item),), timeout)
        if status is NOT_READY:
            raise TimeoutError(f"the channel took no item within {timeout} seconds")
        if status is CLOSED:
            raise send_error(status)

    async def recv(self) -> T:
        """Return the next item, waiting for one. Raises ChanClosed once closed and drained."""
        with self._lock:
            item = self._take()
        if item is NOT_READY:
            _, item = await park_task((self._receiving(),))
        if self._bound:
            await come_home()
        return _unwrap(item)

    def recv_nowait(self) -> T:
        """Return the next item now, or raise ChanEmpty."""
        with self._lock:
            if self._bound:
                self._refuse_away("recv")
            item = self._take()
        return _unwrap(item)

    def recv_blocking(self, timeout: float | None = None) -> T:
        """Receive on a thread that runs no event loop. Raises TimeoutError if time runs out."""
        item: T | Status = park_thread((self._receiving(),), timeout)[1]
        if item is NOT_READY:
            raise TimeoutError(f"the channel gave no item within {timeout} seconds")
        return _unwrap(item)

    def close(self) -> None:
        """Refuse further sends and wake every waiter. Closing again does nothing."""
        with self._lock:
            self._closed = True
            for queue in self._receivers, self._senders:
                while queue:
                    (waiter, position), _ = queue.popitem(last=False)
                    waiter.settle((position, CLOSED))

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> T:
        try:
            return await self.recv()
        except ChanClosed:
            raise StopAsyncIteration from None

    def _note_if_bound(self, item: T) -> bool:
        """Note and say whether an item that is about to be sent is bound to the loop's thread."""
        if name := bound_object_in(item):
            self._bound = name
        return bool(name)

    def _refuse_away(self, method: str) -> None:
        if scheduler_if_away():
            raise RuntimeError(
                f"this channel carries an object that is bound to the loop's thread ({self._bound})"
                f": use `await {method}()`, which moves the task there, or pass a gmploop.Chan"
            )

    def _sending(self, item: T, position: int = 0) -> Operation:
        put = partial(self._put, item)
        return Operation(position, self._lock, self._senders, put, self._serve_waiters, item)

    def _receiving(self, position: int = 0) -> Operation:
        return Operation(
            position, self._lock, self._receivers, self._take, self._serve_waiters, None
        )

    def _serve_waiters(self) -> None:
        """Code that broke in may have changed the channel, just before a waiter was queued."""
        while len(self._buffer) < self._capacity and self._senders and not self._closed:
            self._admit_sender()
        if self._receivers and self._buffer:
            (waiter, position), _ = self._receivers.popitem(last=False)
            if not waiter.settle((position, item := self._buffer.popleft())):
                self._buffer.appendleft(item)
        if self._closed:
            self.close()

    def _admit_sender(self) -> bool:
        """Move the oldest sender's item into the buffer. False if that sender has given up."""
        (waiter, position), item = self._senders.popitem(last=False)
        if is_sent := waiter.settle((position, SENT)):
            self._buffer.append(item)
        return is_sent

    def _put(self, item: T) -> Status:
        """Try to send. The caller holds the lock."""
        if self._closed:
            return CLOSED
        while self._receivers:
            (waiter, position), _ = self._receivers.popitem(last=False)
            if waiter.settle((position, item)):
                return SENT
        if len(self._buffer) < self._capacity:
            self._buffer.append(item)
            return SENT
        return NOT_READY

    def _take(self) -> T | Status:
        """Try to receive. The caller holds the lock."""
        # The oldest sender's item goes behind the buffered ones, into the slot about to be freed.
        while self._senders and not self._admit_sender():
            pass
        if self._buffer:
            return self._buffer.popleft()
        return CLOSED if self._closed else NOT_READY


def send_error(status: Status) -> Exception:
    """Return the exception for a send that did not happen."""
    if status is CLOSED:
        return ChanClosed("send on a closed channel")
    return ChanFull("the channel has no waiting receiver and no room")


def _unwrap(item: T | Status) -> T:
    if item is CLOSED:
        raise ChanClosed("receive on a closed and drained channel")
    if item is NOT_READY:
        raise ChanEmpty("the channel has no item and no waiting sender")
    return item  # type: ignore[return-value]  # A receive never yields SENT.

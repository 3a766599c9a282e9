"""Sockets. The common read and write are lean; every other case is asyncio's own code."""

from __future__ import annotations

import asyncio
import mmap
import threading
from collections.abc import Callable, Iterable
from contextvars import Context, copy_context
from typing import TYPE_CHECKING, Any

from gmploop.compat import asyncio_internals as internals
from gmploop.io import lending
from gmploop.scheduler.handles import AnyHandle, make_handle

if TYPE_CHECKING:
    from gmploop.io.base_loop import BaseLoop
    from gmploop.netpoller import Poller
    from gmploop.scheduler.g import G
    from gmploop.scheduler.outbox import Outbox

_LARGEST_READ: int = internals.SocketTransport.max_size
_LARGEST_JOIN = 65536  # Bytes. Copying fewer is quicker than gathering them.


class _Scratch(threading.local):
    """Reading into this saves allocating, and then shrinking, the largest read every time."""

    def __init__(self) -> None:
        self.buffer = mmap.mmap(-1, _LARGEST_READ, mmap.MAP_PRIVATE)
        self.view = memoryview(self.buffer)


scratch = _Scratch()


def _is_small_buffer(data: object) -> bool:
    if type(data) is memoryview:
        return data.c_contiguous and data.nbytes <= _LARGEST_JOIN
    return type(data) is bytearray and len(data) <= _LARGEST_JOIN


class SocketTransport(internals.SocketTransport):  # type: ignore[misc]
    # What an outbox could not send, and why, if not for want of room. Guarded by its lock.
    _left = b""
    _send_error: OSError | None = None
    _shelf: lending.Shelf | None = None  # Set by the owner, when it first puts the transport back.
    _holds = 0  # The owner's. See `hold_back`.
    _held: tuple[AnyHandle, ...] = ()  # The owner's: what has been put off for those.
    _is_broken = False  # The owner's: an error has closed it. What was read before still counts.
    before_end: Callable[[SocketTransport], None] | None = None
    """Home sets it, and calls it once before the protocol is told of the end, to hold that back."""

    def __init__(self, loop: BaseLoop, *args: Any, **kwargs: Any) -> None:
        self.owner: G = loop.scheduler.here.g  # Written by the owner, to hand the transport over.
        self._here = loop.scheduler.here
        # Has a reply, or has left some. Set by the owner, and cleared under the outbox's lock.
        self._outbox: Outbox | None = None
        super().__init__(loop, *args, **kwargs)
        self._buffer: Any = ()  # An empty deque would be a fifth of an idle connection's memory.

    def _with_buffer(self) -> Any:
        """Return asyncio's transport, for a write that may have to be queued."""
        if self._buffer == ():
            self._buffer = internals.WriteBuffer()
        return super()

    def set_protocol(self, protocol: asyncio.BaseProtocol) -> None:
        super().set_protocol(protocol)
        self._buffered = isinstance(protocol, asyncio.BufferedProtocol)

    def _read_ready(self) -> None:
        if self._conn_lost:
            return
        if self._buffered:
            self._read_ready__get_buffer()
            return
        buffer = scratch.buffer
        try:
            size = self._sock.recv_into(buffer, min(self.max_size, _LARGEST_READ))
        except (BlockingIOError, InterruptedError):
            return
        except (SystemExit, KeyboardInterrupt):
            raise
        except BaseException as error:
            self._fatal_error(error, "Fatal read error on socket transport")
            return
        if not size:
            self._read_ready__on_eof()
            return
        try:
            self._protocol.data_received(buffer[:size])
        except (SystemExit, KeyboardInterrupt):
            raise
        except BaseException as error:
            self._fatal_error(error, "Fatal error: protocol.data_received() call failed.")

    def write(self, data: bytes | bytearray | memoryview) -> None:
        if self._shelf is not None and self._shelf.is_used and self._here.m is not None:
            self.take()  # A reader is saying goodbye to an idle connection, as TLS does.
        if self._outbox is not None:
            self._catch_up()
        m = self._here.m
        if type(data) is not bytes and _is_small_buffer(data):
            data = bytes(data)
        is_plain = (
            type(data) is bytes
            and data
            and not (self._buffer or self._conn_lost or self._eof or self._empty_waiter)
        )
        if m and m.sweep.holds:
            outbox = m.p.outbox
            # With more than the high-water mark, a slow peer could pause the writer at once.
            if is_plain and not self._closing and len(data) <= self._high_water:
                self._outbox = outbox
                outbox.replies.append((self, bytes(data), copy_context()))
                return
            outbox.flush()
        if is_plain:
            try:
                sent = self._sock.send(data)
            except (BlockingIOError, InterruptedError):
                sent = 0
            except (SystemExit, KeyboardInterrupt):
                raise
            except BaseException as error:
                self._fatal_error(error, "Fatal write error on socket transport")
                return
            if sent == len(data):
                return
            data = memoryview(data)[sent:]
        self._with_buffer().write(data)

    def writelines(self, list_of_data: Iterable[bytes | bytearray | memoryview]) -> None:
        if (
            type(list_of_data) in (tuple, list)
            and not (self._buffer or self._conn_lost or self._eof or self._empty_waiter)
            and all(type(data) is bytes for data in list_of_data)
            and sum(map(len, list_of_data)) <= _LARGEST_JOIN
        ):
            self.write(b"".join(list_of_data))
        else:
            self._catch_up()
            self._with_buffer().writelines(list_of_data)

    # While a task is away in mid-step.

    def hold_back(self) -> Callable[[], None]:
        """Keep the connection's end from the protocol, until the returned function is called."""
        self._holds += 1
        return self._release

    def receive_later(self, receive: Callable[[bytes], object], data: bytes) -> None:
        """During a hold, keep some data from the protocol too, and read no more."""
        self._put_off(lambda: (self._is_broken or not self._closing) and receive(data))
        self._read_later()

    def after_holds(self, callback: Callable[..., object], *args: object) -> None:
        """Call something now, or else once the connection's end is no longer held back."""
        if self._holds or self._held:
            self._put_off(callback, *args)
        else:
            callback(*args)

    def _release(self) -> None:
        self._holds -= 1
        if self._held and not self._holds:
            self.owner.call(self._run_held)

    def _run_held(self) -> None:
        while self._held and not self._holds:  # The task may have left again in the same step.
            handle, self._held = self._held[0], self._held[1:]
            internals.run_unless_cancelled(handle)

    def _put_off(self, callback: Callable[..., object], *args: object) -> None:
        self._held += (make_handle(self.owner.scheduler.loop, callback, args),)

    def _read_ready__on_eof(self) -> None:
        if self._holds or self._held:
            self._read_later()
        else:
            super()._read_ready__on_eof()

    def _read_later(self) -> None:
        if self._loop._remove_reader(self._sock_fd):
            self._put_off(self._read_again)

    def _read_again(self) -> None:
        if self.is_reading():
            self._add_reader(self._sock_fd, self._read_ready)

    def _call_connection_lost(self, error: BaseException | None) -> None:
        if self.before_end is not None and self._here.g is self.owner.scheduler.home:
            self.before_end(self)
            self.before_end = None
        self.after_holds(super()._call_connection_lost, error)

    # A reply that waits in an outbox.

    def send_held(self, data: bytes) -> bool:
        try:
            sent = self._sock.send(data)
        except (BlockingIOError, InterruptedError):
            sent = 0
        except OSError as error:  # The kernel reports it only once.
            self._send_error = error
            return False
        if sent == len(data):
            self._outbox = None
            return True
        self._left = data[sent:]
        return False

    def finish_later(self, context: Context) -> None:
        self.owner.post(make_handle(self.owner.scheduler.loop, self._catch_up, (), context))

    def _catch_up(self) -> None:
        if (outbox := self._outbox) is not None:
            outbox.flush()
            left, self._left, self._outbox = self._left, b"", None
            if (error := self._send_error) is not None:
                self._send_error = None
                self._fatal_error(error, "Fatal write error on socket transport")
            elif left:
                self._with_buffer().write(left)

    def get_write_buffer_size(self) -> int:
        if (outbox := self._outbox) is not None:  # No more than this: `repr` asks from any thread.
            outbox.flush()
        return int(super().get_write_buffer_size()) + len(self._left)

    def set_write_buffer_limits(self, high: int | None = None, low: int | None = None) -> None:
        self._catch_up()
        super().set_write_buffer_limits(high, low)

    def write_eof(self) -> None:
        self._catch_up()
        super().write_eof()

    def _make_empty_waiter(self) -> Any:
        self._catch_up()
        return super()._make_empty_waiter()

    def _force_close(self, error: BaseException | None) -> None:
        self.take()
        self._catch_up()
        self._is_broken = error is not None and not self._closing
        super()._force_close(error)

    def hand_to(self, g: G) -> None:
        """Move to a G that the caller holds, with the descriptor's callbacks."""
        owner, self.owner = self.owner.current(), g
        lending.move(self._sock_fd, owner, g)

    # A pool's connection. See `lending`.

    def put_back(self) -> None:
        g = self._here.g
        if self.owner is g or self.owner.current() is g:
            if self._outbox is not None:
                self._catch_up()
            if not self._closing:
                self.owner = home = g.scheduler.home
                if self._shelf is None:
                    self._shelf = lending.Shelf(home, self._sock_fd)
                self._shelf.put(g, self._here.ready)

    def take(self) -> None:
        """A finalizer on another thread may not, nor code without a reader's turn."""
        if self._shelf is not None and not self._closing:
            g, m = self._here.g, self._here.m
            if m is None:
                may_take = g is g.scheduler.home and not g.scheduler.closed
            else:
                may_take = m.in_step and (permit := m.admission.permit) is not None and permit.reads
            if may_take and self._shelf.take(g):
                self.owner = g

    def is_idle_in(self, poller: Poller) -> bool:
        return self._shelf is not None and self._shelf.poller is poller

    # A finalizer may close a transport, and the garbage collector runs finalizers on any thread.

    def close(self) -> None:
        if self._is_mine():
            self._catch_up()
            super().close()
        else:
            self.owner.call(self.close)

    def abort(self) -> None:
        if self._is_mine():
            super().abort()
        else:
            self.owner.call(self.abort)

    def _is_mine(self) -> bool:
        self.take()
        scheduler = self.owner.scheduler
        return self.owner.current() is scheduler.here.g or scheduler.closed


class DatagramTransport(internals.DatagramTransport):  # type: ignore[misc]
    def _read_ready(self) -> None:
        if self._conn_lost or self.max_size != _LARGEST_READ:
            super()._read_ready()
            return
        buffer = scratch.buffer
        try:
            size, address = self._sock.recvfrom_into(buffer)
        except (BlockingIOError, InterruptedError):
            pass
        except OSError as error:
            self._protocol.error_received(error)
        else:
            self._protocol.datagram_received(buffer[:size], address)

"""Stream sockets. The common read and write are lean; every other case is asyncio's own code."""

from __future__ import annotations

import asyncio
import mmap
import threading
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from gmploop import asyncio_internals as internals
from gmploop.netpoller import READ, WRITE
from gmploop.scheduler.handles import make_handle

if TYPE_CHECKING:
    from gmploop.base_loop import BaseLoop
    from gmploop.scheduler.g import G

_LARGEST_READ: int = internals.SocketTransport.max_size
_LARGEST_JOIN = 65536  # Bytes. Copying fewer is quicker than gathering them.


class _Scratch(threading.local):
    """Reading into this saves allocating, and then shrinking, the largest read every time."""

    def __init__(self) -> None:
        self.buffer = mmap.mmap(-1, _LARGEST_READ, mmap.MAP_PRIVATE)


_scratch = _Scratch()


class SocketTransport(internals.SocketTransport):  # type: ignore[misc]
    def __init__(self, loop: BaseLoop, *args: Any, **kwargs: Any) -> None:
        self.owner: G = loop.scheduler.here.g  # Written by the owner, to hand the transport over.
        super().__init__(loop, *args, **kwargs)

    def set_protocol(self, protocol: asyncio.BaseProtocol) -> None:
        super().set_protocol(protocol)
        self._buffered = isinstance(protocol, asyncio.BufferedProtocol)

    def _read_ready(self) -> None:
        if self._buffered or self._conn_lost:
            super()._read_ready()
            return
        buffer = _scratch.buffer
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
        if (
            type(data) is bytes
            and data
            and not (self._buffer or self._conn_lost or self._eof or self._empty_waiter)
        ):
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
        super().write(data)

    def writelines(self, list_of_data: Iterable[bytes | bytearray | memoryview]) -> None:
        if (
            type(list_of_data) in (tuple, list)
            and not (self._buffer or self._conn_lost or self._eof or self._empty_waiter)
            and all(type(data) is bytes for data in list_of_data)
            and sum(map(len, list_of_data)) <= _LARGEST_JOIN
        ):
            self.write(b"".join(list_of_data))
        else:
            super().writelines(list_of_data)

    def hand_to(self, g: G) -> None:
        """Move to a G that the caller holds, with the descriptor's callbacks."""
        owner = self.owner.current()
        self.owner = g
        for event in READ, WRITE:
            if (old := owner.watch(self._sock_fd, self._sock_fd, event, None)) is not None:
                callback, context = internals.call_of(old)
                old.cancel()  # It may be in the old owner's queue.
                g.watch(
                    self._sock_fd,
                    self._sock_fd,
                    event,
                    make_handle(self._loop, callback, (), context),
                )

    # A finalizer may close a transport, and the garbage collector runs finalizers on any thread.

    def close(self) -> None:
        if self._is_mine():
            super().close()
        else:
            self.owner.call(self.close)

    def abort(self) -> None:
        if self._is_mine():
            super().abort()
        else:
            self.owner.call(self.abort)

    def _is_mine(self) -> bool:
        scheduler = self.owner.scheduler
        return self.owner.current() is scheduler.here.g or scheduler.closed

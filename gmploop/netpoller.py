"""Descriptors in, ready events out. Home has one poller, and so has each P."""

from __future__ import annotations

import contextlib
import os
import select
import selectors
import socket
import threading
from asyncio import Handle
from typing import Any

READ = selectors.EVENT_READ
WRITE = selectors.EVENT_WRITE

# An event is a descriptor and a mask in epoll's terms. An error or a hang-up sets other bits, and
# must reach both the reader and the writer.
Event = tuple[int, int]
READABLE = ~select.POLLOUT
WRITABLE = ~select.POLLIN
ONLY_READABLE = select.POLLIN

_NATIVE = {READ: select.POLLIN, WRITE: select.POLLOUT, READ | WRITE: select.POLLIN | select.POLLOUT}
_LONGEST_WAIT = 24 * 3600.0  # The system calls overflow on much longer ones.


class Watch:
    """The callbacks that one owner has for one descriptor. Guarded by the owner's lock."""

    __slots__ = ("events", "fd", "file", "owner", "queued_for", "reader", "since", "writer")

    def __init__(self, owner: Any, fd: int, file: object) -> None:
        self.owner = owner
        self.fd = fd
        self.file = file
        self.reader: Handle | None = None
        self.writer: Handle | None = None
        self.events = 0  # What the kernel has been asked for.
        self.since = 0  # The last poll that began before `events` changed.
        self.queued_for = -1  # The owner's count of starts when an event was last queued.

    def wanted(self) -> int:
        return (READ if self.reader else 0) | (WRITE if self.writer else 0)


class Poller:
    """Level-triggered, like asyncio's selector. Any thread may call `update` and `wake`."""

    wake_fd: int

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self.watches: dict[int, Watch] = {}  # Written under _lock; read by single lookups.
        self.polls = 0  # Written by the one thread that is polling.

    def update(self, watch: Watch, events: int) -> bool:
        """Ask for these events, or for none. False if the descriptor was closed meanwhile."""
        fd = watch.fd
        with self._lock:
            known = self.watches.get(fd)
            if known is not watch and watch.events:
                watch.events = 0
                return False  # Its number has been reused, and belongs to another watch now.
            watch.since = self.polls
            if known is watch and events:
                try:
                    self._modify(fd, events)
                except (FileNotFoundError, KeyError):  # Its number is another file's by now.
                    self._register(fd, events)
                watch.events = events
                return True
            alive = True
            if known is not None and (known is watch or events):
                watch.events = 0
                try:
                    self._unregister(fd)
                except OSError:
                    alive = known is not watch
                del self.watches[fd]
            if events:
                self._add(watch, events)
            return alive

    def _add(self, watch: Watch, events: int) -> None:
        """The watch comes first: a thread that is woken for an unknown descriptor would spin."""
        self.watches[watch.fd] = watch
        try:
            self._register(watch.fd, events)
        except BaseException:
            del self.watches[watch.fd]
            raise
        watch.events = events

    def restore(self, watch: Watch) -> None:
        """Put back a watch that was in no poller for a while.

        If its descriptor was closed meanwhile it has no more events, as on asyncio. Above all, it
        does not displace the watch of a file that has been given the same number.
        """
        with self._lock, contextlib.suppress(OSError):
            known = self.watches.get(watch.fd, watch)
            if known is watch or not self._is_open(known):
                self.update(watch, watch.wanted())

    def _is_open(self, watch: Watch) -> bool:
        try:
            self._modify(watch.fd, watch.events)
        except (OSError, KeyError):
            return False
        return True

    def poll(self, timeout: float | None, limit: int) -> list[Event]:
        """Wait for about `limit` events at most. A wake-up is an event on `wake_fd`."""
        raise NotImplementedError

    def wake(self) -> None:
        """End the current poll, or the next one."""
        raise NotImplementedError

    def clear_wake(self) -> None:
        with contextlib.suppress(BlockingIOError):
            os.read(self.wake_fd, 4096)

    def close(self) -> None:
        raise NotImplementedError

    def _register(self, fd: int, events: int) -> None:
        raise NotImplementedError

    def _modify(self, fd: int, events: int) -> None:
        raise NotImplementedError

    def _unregister(self, fd: int) -> None:
        raise NotImplementedError


class EpollPoller(Poller):
    def __init__(self) -> None:
        super().__init__()
        self._epoll = select.epoll()
        # As a file object, so that a late wake-up cannot write to a reused descriptor number.
        self._waker = open(os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC), "r+b", 0)  # noqa: SIM115
        self.wake_fd = self._waker.fileno()
        self._epoll.register(self.wake_fd, select.EPOLLIN)

    def poll(self, timeout: float | None, limit: int) -> list[Event]:
        self.polls += 1
        if timeout and timeout > _LONGEST_WAIT:
            timeout = _LONGEST_WAIT
        return self._epoll.poll(timeout, limit)

    def wake(self) -> None:
        try:  # noqa: SIM105 (a hot path)
            os.eventfd_write(self._waker.fileno(), 1)
        except (OSError, ValueError):
            pass  # Closed, so nobody is left to wake.

    def close(self) -> None:
        self._epoll.close()
        self._waker.close()
        self.watches.clear()

    def _register(self, fd: int, events: int) -> None:
        self._epoll.register(fd, _NATIVE[events])

    def _modify(self, fd: int, events: int) -> None:
        self._epoll.modify(fd, _NATIVE[events])

    def _unregister(self, fd: int) -> None:
        self._epoll.unregister(fd)


class SelectorPoller(Poller):
    """For systems without epoll. Not every selector notices a change made during its wait."""

    def __init__(self) -> None:
        super().__init__()
        self._selector = selectors.DefaultSelector()
        self._wake_reader, self._wake_writer = socket.socketpair()
        self._wake_reader.setblocking(False)
        self._wake_writer.setblocking(False)
        self.wake_fd = self._wake_reader.fileno()
        self._selector.register(self.wake_fd, READ)
        self._waiting = False  # Written by the polling thread; a stale True costs a wake-up.

    def update(self, watch: Watch, events: int) -> bool:
        alive = super().update(watch, events)
        if self._waiting:
            self.wake()
        return alive

    def poll(self, timeout: float | None, limit: int) -> list[Event]:
        self.polls += 1
        self._waiting = True
        try:
            found = self._selector.select(timeout and min(timeout, _LONGEST_WAIT))
        finally:
            self._waiting = False
        return [(key.fd, _NATIVE[events]) for key, events in found if events]

    def wake(self) -> None:
        with contextlib.suppress(OSError):  # Full or closed: either way there is no need.
            self._wake_writer.send(b"\0")

    def close(self) -> None:
        self._selector.close()
        self._wake_reader.close()
        self._wake_writer.close()
        self.watches.clear()

    def _register(self, fd: int, events: int) -> None:
        self._selector.register(fd, events)

    def _modify(self, fd: int, events: int) -> None:
        self._selector.modify(fd, events)  # If it fails, the selector forgets the descriptor.

    def _unregister(self, fd: int) -> None:
        with contextlib.suppress(KeyError):
            self._selector.unregister(fd)


DefaultPoller: type[Poller] = EpollPoller if hasattr(select, "epoll") else SelectorPoller

"""Lends a pool's connections to one G after another.

A transport is lent or idle. A lent one belongs to its borrower's G, like any other transport. An
idle one is on a *shelf*, and belongs to home, but its descriptor stays in the poller of the P that
used it last. So the next borrower on that P needs no system call. An event on an idle transport
runs no code on the P: it moves the descriptor to home's poller, which finds the event again.

Only home and readers take a transport. So home's callbacks never run beside a borrower's.

Lock order: a pool's, a shelf's, then a G's.
"""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING

from gmploop.compat import asyncio_internals as internals
from gmploop.netpoller import Poller, Watch
from gmploop.scheduler.handles import AnyHandle, make_handle

if TYPE_CHECKING:
    from gmploop.scheduler.g import G


class Shelf:
    """Holds one transport's watch while that is idle. To a P it looks like a G that never runs."""

    __slots__ = ("_fd", "_home", "_lock", "_watch", "is_used", "poller")
    permit = None

    def __init__(self, home: G, fd: int) -> None:
        self._home = home
        self._fd = fd
        self._lock = threading.RLock()
        # These three are written under _lock. Without `_watch`, any watch is home's.
        self.is_used = False
        self._watch: Watch | None = None
        self.poller = home.poller()

    def put(self, g: G) -> None:
        """For the G that has the descriptor."""
        with self._lock:
            self.is_used, self.poller = True, g.poller()
            if g is not self._home and (watch := _take_from(g, self._fd)) is not None:
                self._watch = _renewed(watch, self)
                _swap(watch, self.poller, self._watch, self.poller)

    def take(self, g: G) -> bool:
        """For the G that is to have the descriptor. False if the shelf is empty."""
        with self._lock:
            if not self.is_used:
                return False
            self.is_used = False
            if self._watch is not None:
                self._hand_to(g)
            elif g is not self._home:
                move(self._fd, self._home, g)
            return True

    def deliver(self, watch: Watch, *_: object) -> bool:
        with self._lock:
            if watch is self._watch:
                self._hand_to(self._home)
        return False

    def _hand_to(self, g: G) -> None:
        watch, self._watch = self._watch, None
        assert watch is not None
        _give(watch, self.poller, g)
        self.poller = g.poller()


def move(fd: int, old: G, new: G) -> None:
    """Move a descriptor's callbacks between two Gs, neither of which another thread is running."""
    if (watch := _take_from(old, fd)) is not None:
        _give(watch, old.poller(), new)


def _take_from(g: G, fd: int) -> Watch | None:
    with g.lock:
        return g.watches.pop(fd, None)


def _give(watch: Watch, source: Poller, g: G) -> None:
    new, target = _renewed(watch, g), g.poller()
    with g.lock:
        g.watches[watch.fd] = new
        _swap(watch, source, new, target)


def _renewed(watch: Watch, owner: object) -> Watch:
    """The old watch may be in a poll's results, and its handles in a queue. They now do nothing."""
    new = Watch(owner, watch.fd, watch.file)
    new.reader = watch.reader and _replacement(watch.reader)
    new.writer = watch.writer and _replacement(watch.writer)
    return new


def _replacement(handle: AnyHandle) -> AnyHandle:
    callback, context = internals.call_of(handle)
    new = make_handle(handle._loop, callback, handle._args, context)
    handle.cancel()
    return new


def _swap(old: Watch, source: Poller, new: Watch, target: Poller) -> None:
    if source is not target or not source.replace(old, new):
        source.update(old, 0)
        target.restore(new)

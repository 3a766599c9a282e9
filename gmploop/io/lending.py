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
from gmploop.netpoller import READ, Poller, Watch
from gmploop.scheduler.handles import AnyHandle, Ready, make_handle

if TYPE_CHECKING:
    from gmploop.scheduler.g import G


class Shelf:
    """Holds one transport's watch while that is idle. To a P it looks like a G that never runs.

    A watch that changes hands within a poller gets a new `since`, so that nobody acts on what an
    earlier poll has found.
    """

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

    def put(self, g: G, ready: Ready) -> None:
        """For the G that has the descriptor, in a step with these handles left."""
        with self._lock:
            self.is_used = True
            self.poller = poller = g.poller()
            if g is self._home:
                return
            with g.lock:
                if (watch := g.watches.pop(self._fd, None)) is None:
                    return
                if watch.events == READ and not (ready and watch.reader in ready):
                    watch.owner = self  # First: a poll that still finds the G is then too early.
                    watch.since = poller.polls
                else:
                    poller.update(watch, 0)
                    poller.restore(watch := _renewed(watch, self))
            self._watch = watch

    def take(self, g: G) -> bool:
        """For the G that is to have the descriptor. False if the shelf is empty."""
        with self._lock:
            if not self.is_used:
                return False
            watch, self._watch, self.is_used = self._watch, None, False
            if watch is None:
                if g is not self._home:
                    move(self._fd, self._home, g)
            elif (poller := self.poller) is not g.poller():
                _give(watch, poller, g)
            else:
                with g.lock:
                    g.watches[self._fd] = watch
                    watch.since, watch.queued_for = poller.polls, -1
                    watch.owner = g
            return True

    def deliver(self, watch: Watch, _: int, __: object, poll: int) -> bool:
        with self._lock:
            if watch is self._watch and watch.since < poll:
                _give(watch, self.poller, self._home)
                self._watch, self.poller = None, self._home.poller()
        return False

    def start_swept(self, *_: object) -> bool:
        return False


def move(fd: int, old: G, new: G) -> None:
    """Move a descriptor's callbacks between two Gs, neither of which another thread is running."""
    with old.lock:
        watch = old.watches.pop(fd, None)
    if watch is not None:
        _give(watch, old.poller(), new)


def _give(watch: Watch, source: Poller, g: G) -> None:
    source.update(watch, 0)
    new, target = _renewed(watch, g), g.poller()
    with g.lock:
        g.watches[new.fd] = new
        target.restore(new)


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

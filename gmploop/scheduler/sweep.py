"""A sweep: the light Gs that one poll found readable. They run back to back, and skip the queue.

Nobody else knows of these events, and nobody needs to: a poller reports an event until it has been
consumed. So if a step turns out slow, the next poll of the P finds the rest, and ends the sweep.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from gmploop.netpoller import ONLY_READABLE, Watch
from gmploop.scheduler.g import IDLE, RUNNING, G

if TYPE_CHECKING:
    from gmploop.scheduler.handles import Ready
    from gmploop.scheduler.p import P


class Sweep:
    """Belongs to one M."""

    __slots__ = ("_p", "_poll", "answering", "watches")

    def __init__(self, p: P) -> None:
        self._p = p
        self.watches: list[Watch] = []  # The next one is the last.
        self._poll = 0  # The number of the poll that found them.
        self.answering: Watch | None = None  # Its socket's reply may wait in the P's outbox.

    def begin(self, poll: int, watches: list[Watch]) -> None:
        watches.reverse()
        self._poll, self.watches = poll, watches

    def start_next(self, ready: Ready) -> G | None:
        """Make the next G RUNNING, with its reader in `ready`."""
        p, watches = self._p, self.watches
        while watches:
            watch = watches.pop()
            g = watch.owner
            with g.lock:
                if not (p.poller.polls == self._poll > watch.since and g.p is p):
                    continue  # Old news: the event may have been consumed.
                if g.state != IDLE:
                    g.deliver(watch, ONLY_READABLE)
                    continue
                g.state = RUNNING
                watch.turn = g.turn
                g.turn += 1
            ready.append(watch.reader)
            # With a second socket, what the G sends there could overtake its reply.
            together = (watches or p.outbox.replies) and len(g.watches) == 1
            self.answering = watch if together else None
            return g
        return None

    def dissolve(self) -> None:
        """Put the remaining Gs in the P's queue, where a peer can steal them."""
        p, watches = self._p, self.watches
        self.answering = None
        while watches:
            watch = watches.pop()
            g = watch.owner
            with g.lock:
                news = p.poller.polls == self._poll > watch.since and g.p is p
                queued = news and g.deliver(watch, ONLY_READABLE)
            if queued:
                p.push(g)

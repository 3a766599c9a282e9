"""A sweep: light Gs that run back to back. Those that a poll has found readable skip the queue, and
come first.

Nobody else knows of their events, and nobody needs to: a poller reports an event until it has been
consumed. So if a step turns out slow, the next poll of the P finds the rest, and queues them.

Sweeps make aiohttp's hello world 1.5 times as fast.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from gmploop.netpoller import ONLY_READABLE, Watch
from gmploop.scheduler import pins
from gmploop.scheduler.p import take

if TYPE_CHECKING:
    from gmploop.scheduler.g import G
    from gmploop.scheduler.handles import Ready
    from gmploop.scheduler.p import P


def can_join(g: G) -> bool:
    """Say whether a G from a queue may be part of a sweep."""
    is_light = g.permit is not None and g.permit.is_light()
    return is_light and g.ordered is None and not (g.pins and pins.place_of(g) not in (None, g.p))


class Sweep:
    """Belongs to one M."""

    __slots__ = ("_p", "_poll", "holds", "watches")

    def __init__(self, p: P) -> None:
        self._p = p
        self.watches: list[Watch] = []  # The next one is the last.
        self._poll = 0  # The number of the poll that found them.
        self.holds = False  # Whether what the running step writes may wait in the P's outbox.

    def begin(self, poll: int, watches: list[Watch]) -> None:
        watches.reverse()
        self._poll, self.watches = poll, watches

    def start_next(self, ready: Ready) -> G | None:
        """Make the next G RUNNING, with its handles in `ready`."""
        p, poll, watches = self._p, self._poll, self.watches
        while watches:
            watch = watches.pop()
            g: G = watch.owner
            if not g.start_swept(watch, p, poll):
                continue
            ready.append(watch.reader)
            return self.note_start(g)
        if p.queue and not p.scheduler.queue:
            for g in take(p.queue, 1):
                if not can_join(g):
                    p.queue.appendleft(g)
                elif g.start(ready, p, 0):
                    return self.note_start(g)
        return None

    def note_start(self, g: G) -> G:
        """What a G sends by other means than a transport could overtake what is held. So it may
        have only one socket, but for the connections of shared clients, which only readers use.
        """
        p, permit = self._p, g.permit
        is_plain = len(g.watches) == 1 or (permit is not None and permit.reads)
        self.holds = is_plain and bool(self.watches or p.queue or p.outbox.replies)
        return g

    def send_replies(self) -> None:
        """Hold no more until the next G starts."""
        self.holds = False
        if self._p.outbox.replies:
            self._p.outbox.flush()

    def dissolve(self) -> None:
        """Put the remaining Gs in the P's queue, where a peer can steal them."""
        while self.watches:
            watch = self.watches.pop()
            if watch.owner.deliver(watch, ONLY_READABLE, self._p, self._poll):
                self._p.push(watch.owner)

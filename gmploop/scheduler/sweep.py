"""A sweep: the light Gs that one poll found readable. They run back to back, and skip the queue.

Nobody else knows of these events, and nobody needs to: a poller reports an event until it has been
consumed. So if a step turns out slow, the next poll of the P finds the rest, and queues them.

Sweeps make aiohttp's hello world 1.5 times as fast.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from gmploop.netpoller import ONLY_READABLE, Watch

if TYPE_CHECKING:
    from gmploop.scheduler.g import G
    from gmploop.scheduler.handles import AnyHandle, Ready
    from gmploop.scheduler.p import P


class Sweep:
    """Belongs to one M."""

    __slots__ = ("_p", "_poll", "answering", "reader", "watches")

    def __init__(self, p: P) -> None:
        self._p = p
        self.watches: list[Watch] = []  # The next one is the last.
        self._poll = 0  # The number of the poll that found them.
        self.answering = -1  # A descriptor whose reply may wait in the P's outbox.
        self.reader: AnyHandle = None  # That descriptor's, if there is one.

    def begin(self, poll: int, watches: list[Watch]) -> None:
        watches.reverse()
        self._poll, self.watches = poll, watches

    def start_next(self, ready: Ready) -> G | None:
        """Make the next G RUNNING, with its reader in `ready`."""
        p, poll, watches = self._p, self._poll, self.watches
        while watches:
            watch = watches.pop()
            g: G = watch.owner
            if not g.start_swept(watch, p, poll):
                continue
            ready.append(watch.reader)
            # With a second socket, what the G sends there could overtake its reply.
            if (watches or p.outbox.replies) and len(g.watches) == 1:
                self.answering, self.reader = watch.fd, watch.reader
            else:
                self.answering = -1
            return g
        return None

    def send_replies(self) -> None:
        """Hold no more until the next G starts."""
        self.answering, self.reader = -1, None
        if self._p.outbox.replies:
            self._p.outbox.flush()

    def dissolve(self) -> None:
        """Put the remaining Gs in the P's queue, where a peer can steal them."""
        while self.watches:
            watch = self.watches.pop()
            if watch.owner.deliver(watch, ONLY_READABLE, self._p, self._poll):
                self._p.push(watch.owner)

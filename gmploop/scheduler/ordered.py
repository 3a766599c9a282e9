"""One round of a G that keeps its place in its creator's FIFO."""

from __future__ import annotations

from gmploop.scheduler.bell import Bell
from gmploop.scheduler.g import HELD, RUNNING, G
from gmploop.scheduler.handles import AnyHandle, Ready


class OrderedRound:
    """An M runs exactly these handles, and hands the G back with whatever they scheduled."""

    __slots__ = ("delays", "dropped", "g", "handles", "ran", "settled", "thread")

    def __init__(self, g: G, handles: list[AnyHandle]) -> None:
        self.g = g
        # Belongs to whoever has the G. Afterwards: what the round did not get to, then None if
        # there was any, then what it scheduled.
        self.handles = handles
        # The timers of `call_later`, each with the time of that call. Belongs to whoever has the G.
        self.delays: list[tuple[AnyHandle, float]] = []
        self.ran = False  # Guarded by g.lock.
        self.dropped = False  # Guarded by g.lock.
        self.thread = 0  # Set by the M that runs it.
        self.settled = Bell()  # Rung when `ran` is set.

    def finish(self, left: Ready) -> bool:
        """Hand the G back to its creator. False if that has stopped waiting for it."""
        g = self.g
        with g.lock:
            if self.dropped:
                return False
            self._settle(list(left))
        left.clear()
        return True

    def withdraw(self) -> None:
        """End a round that has not begun. Hold the G's lock."""
        self._settle([*self.handles, None])

    def _settle(self, handles: list[AnyHandle]) -> None:
        self.handles = handles
        self.ran = True
        self.g.ordered = None
        self.g.state = HELD
        self.settled.ring()

    def drop(self) -> bool:
        """Stop waiting for a round that has begun, and set the G free. False if it has ended."""
        with self.g.lock:
            if not self.ran:
                self.dropped = True
                self.g.ordered = None
                if self.g.state != RUNNING:  # It was turned away just now, and has run nothing.
                    self.g.inbox[:0] = self.handles
            return self.dropped

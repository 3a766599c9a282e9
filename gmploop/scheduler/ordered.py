"""One round of a G that keeps its place in home's FIFO."""

from __future__ import annotations

from gmploop.scheduler.bell import Bell
from gmploop.scheduler.handles import AnyHandle


class OrderedRound:
    """An M runs exactly these handles, and gives the G back to home with what they scheduled."""

    __slots__ = (
        "delays", "dropped", "earlier", "handles", "is_first", "put_off", "ran", "settled", "thread"
    )  # fmt: skip

    def __init__(self, handles: list[AnyHandle]) -> None:
        # These three belong to whoever has the G. Afterwards `handles` holds what the round did not
        # get to, then None if there was any, then what it scheduled.
        self.handles = handles
        self.delays: list[tuple[AnyHandle, float]] = []  # Each `call_later`, with its time.
        self.put_off: list[AnyHandle] = []  # Until all the rounds before it have been committed.
        # These two are written by home.
        self.is_first = False  # Those rounds have been, so it need put nothing off.
        self.earlier: list[AnyHandle] = []  # What was scheduled by a round that this one finishes.
        # These three are written under the G's lock.
        self.thread = 0  # That of the M which is running it.
        self.ran = False
        self.dropped = False  # Home has stopped waiting for it.
        self.settled = Bell()  # Rung when `ran` is set.

    def settle(self, handles: list[AnyHandle]) -> None:
        self.handles = handles
        self.ran = True
        self.settled.ring()

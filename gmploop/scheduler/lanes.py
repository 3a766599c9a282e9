"""Caps on the threads that run steps without a P."""

from __future__ import annotations

import threading
from collections import Counter, deque
from typing import TYPE_CHECKING

from gmploop.scheduler.g import WAITING, G
from gmploop.scheduler.permits import Cost

if TYPE_CHECKING:
    from gmploop.scheduler.scheduler import Scheduler


class Lane:
    """A count of threads, and the Gs that wait for one.

    Each route or function, known by its `Cost`, has a queue of its own, so that one which is
    overloaded holds up no other. It may always have one thread, and a thread that comes free goes
    to whichever has fewest.
    """

    def __init__(self, scheduler: Scheduler, cap: int) -> None:
        self._scheduler = scheduler
        self.cap = cap
        self._lock = threading.RLock()
        # These three are guarded by _lock. Neither mapping keeps an empty entry.
        self.running = 0
        self._threads = Counter[Cost | None]()
        self.queues: dict[Cost | None, deque[G]] = {}

    def count_waiting(self) -> int:
        return sum(map(len, self.queues.copy().values()))

    def _has_room_for(self, cost: Cost | None) -> bool:
        return self.running < self.cap or cost not in self._threads

    def enter(self, cost: Cost | None, *, in_turn: bool = True) -> bool:
        """Take a place. A G that has not waited for it may not pass those that have."""
        with self._lock:
            if not self._has_room_for(cost) or (cost in self.queues and not in_turn):
                return False
            self.running += 1
            self._threads[cost] += 1
            return True

    def leave(self, cost: Cost | None) -> None:
        with self._lock:
            self.running -= 1
            self._threads[cost] -= 1
            if not self._threads[cost]:
                del self._threads[cost]
        self.rouse_one()

    def forget_threads(self) -> None:
        """Call this only while no M is running."""
        with self._lock:
            self.running = 0
            self._threads.clear()

    def wait(self, g: G) -> None:
        """Call `rouse_one` afterwards: a place may have come free meanwhile."""
        assert g.permit is not None
        with self._lock:
            queue = self.queues.setdefault(g.permit.cost, deque())
            if g.refusals > 1:
                queue.appendleft(g)
            else:
                queue.append(g)

    def rouse_one(self) -> None:
        while self.queues:
            with self._lock:
                cost = min(self.queues, key=self._threads.__getitem__, default=None)
                if cost not in self.queues or not self._has_room_for(cost):
                    return
                g = self.queues[cost].popleft()
                if not self.queues[cost]:
                    del self.queues[cost]
            if g.rouse(from_state=WAITING):
                self._scheduler.enqueue(g)
                return

"""Caps on the threads that run steps without a P."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable

from gmploop.scheduler.barrier import Barrier
from gmploop.scheduler.cost import Cost
from gmploop.scheduler.g import G


class Lane(Barrier):
    """A barrier that counts threads.

    Each route or function, known by its `Cost`, has a queue of its own, so that one which is
    overloaded holds up no other. It may always have one thread, and a thread that comes free goes
    to whichever has fewest.
    """

    def __init__(self, enqueue: Callable[[G], None], cap: int) -> None:
        super().__init__(enqueue)
        self.cap = cap
        self.running = 0  # Written under _lock.
        self._threads = Counter[Hashable]()  # Guarded by _lock. By cost, and never zero.

    def enter(self, cost: Cost | None, *, may_overtake: bool = True) -> bool:
        with self._lock:
            if not self._has_room_for(cost) or (cost in self.queues and not may_overtake):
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
        self.wake()

    def forget_steps(self) -> None:
        """Call this only while no M is running."""
        with self._lock:
            self.running = 0
            self._threads.clear()

    def _has_room_for(self, cost: Hashable) -> bool:
        return self.running < self.cap or cost not in self._threads

    def _queue_for(self, g: G) -> Hashable:
        return g.permit and g.permit.cost

    def _open_queues(self) -> list[Hashable]:
        return sorted(filter(self._has_room_for, self.queues), key=self._threads.__getitem__)

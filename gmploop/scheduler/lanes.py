"""Caps on the threads that run steps without a P."""

from __future__ import annotations

import threading
from collections import deque
from typing import TYPE_CHECKING

from gmploop.scheduler.g import WAITING, G

if TYPE_CHECKING:
    from gmploop.scheduler.scheduler import Scheduler


class Lane:
    """A count of threads, and the Gs that wait for one, oldest first."""

    def __init__(self, scheduler: Scheduler, cap: int) -> None:
        self._scheduler = scheduler
        self.cap = cap
        self._lock = threading.RLock()
        self.running = 0  # Guarded by _lock. Home may reset it while no M is running.
        self.waiting: deque[G] = deque()  # Guarded by _lock.

    def enter(self, *, in_turn: bool = True) -> bool:
        """Take a place. A G that has not waited for it may not pass those that have."""
        with self._lock:
            if self.running >= self.cap or (self.waiting and not in_turn):
                return False
            self.running += 1
            return True

    def leave(self) -> None:
        with self._lock:
            self.running -= 1
        self.rouse_one()

    def wait(self, g: G) -> None:
        """Call `rouse_one` afterwards: a place may have come free meanwhile."""
        with self._lock:
            if g.refusals > 1:
                self.waiting.appendleft(g)
            else:
                self.waiting.append(g)

    def rouse_one(self) -> None:
        while self.waiting:
            with self._lock:
                if self.running >= self.cap or not self.waiting:
                    return
                g = self.waiting.popleft()
            if g.rouse(from_state=WAITING):
                self._scheduler.enqueue(g)
                return

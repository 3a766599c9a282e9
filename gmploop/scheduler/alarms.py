"""A P's heap of Gs, each at the time of its earliest timer. Any thread may use it."""

from __future__ import annotations

import threading
from math import inf
from typing import TYPE_CHECKING

from gmploop.scheduler.timers import Timers

if TYPE_CHECKING:
    from gmploop.scheduler.g import G


class Alarm:
    __slots__ = ("_cancelled", "_lock", "_when", "g", "timers")

    def __init__(self, when: float, g: G, lock: threading.RLock) -> None:
        self._when = when
        self._lock = lock
        # The rest is guarded by _lock, which is that of its heap.
        self._cancelled = False
        self.g: G | None = g
        self.timers: Timers | None = None  # None once it has rung.

    def __lt__(self, other: Alarm) -> bool:
        return False

    def cancel(self) -> None:
        with self._lock:
            self._cancelled = True
            self.g = None
            if self.timers is not None:
                self.timers.note_cancelled()


class Alarms:
    __slots__ = ("_lock", "earliest", "timers")

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self.timers = Timers()  # Written under _lock.
        self.earliest = inf  # Written under _lock. Never later than the earliest alarm.

    def add(self, when: float, g: G) -> tuple[Alarm, bool]:
        """Return the new alarm, and whether it is now the earliest."""
        alarm = Alarm(when, g, self._lock)
        with self._lock:
            self.timers.add(alarm)
            is_earliest = when < self.earliest
            if is_earliest:
                self.earliest = when
        return alarm, is_earliest

    def take_due(self, now: float) -> list[G]:
        with self._lock:
            due = [alarm.g for alarm in self.timers.take_due(now)]
            self.earliest = self.timers.earliest()
        return due

"""Measures how long the home thread has worked, waited and slept in the loop's current run."""

from __future__ import annotations

from typing import TYPE_CHECKING

from gmploop.scheduler.clock import monotonic

if TYPE_CHECKING:
    from gmploop.scheduler.home import Home


class HomeTime:
    """Home writes the fields between runs, and the monitor during them. Anyone reads them."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self.started = 0.0
        self.waiting = 0.0  # Seconds spent waiting for Ms, estimated from the monitor's ticks.
        self._parked_before = 0.0
        self._waiting_at = 0.0  # The time of the last tick, if home was waiting then.

    def restart(self) -> None:
        self.started = monotonic()
        self._parked_before = self._home.parked_time
        self.waiting = self._waiting_at = 0.0

    def tick(self, now: float) -> bool:
        if self._waiting_at:
            self.waiting += now - self._waiting_at
        self._waiting_at = now if self._home.waits_for_steps else 0.0
        return False

    def awake(self, now: float) -> float:
        """Return the seconds for which home has not been parked."""
        parked = self._home.parked_time - self._parked_before
        return max((self._home.parked_since or now) - self.started - parked, 0.0)

    def working(self, now: float) -> float:
        return max(self.awake(now) - self.waiting, 0.0)

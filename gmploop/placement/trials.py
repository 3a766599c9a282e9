"""Finds out by trial whether some light work gets done faster at home.

Brief connections and shared clients cost up to twice as much CPU on a worker. Whether that pays
depends on the cores that the kernel, the clients and the databases leave.
"""

from gmploop.scheduler.clock import monotonic

_FIRST_PATIENCE, _MOST_PATIENCE = 2, 64  # Periods before the other way is tried.


class Trial:
    """Belongs to whoever calls `review`. Others read `stays_home` as a hint."""

    def __init__(self, period: float, least_rate: float, needed_gain: float) -> None:
        """The work leaves home if it then goes `needed_gain` times as fast."""
        self._period, self._least_rate, self._needed_gain = period, least_rate, needed_gain
        self.stays_home = False
        self._since, self._count = monotonic(), 0
        self._patience = self._left = _FIRST_PATIENCE
        self._rate_before = 0.0  # Set while the other way is being tried.

    def is_due(self) -> bool:
        return monotonic() - self._since >= self._period

    def review(self, count: int, *, is_in_doubt: bool = True) -> bool:
        """Given how much work has ended so far, say whether there was enough to go by.

        Unless it is in doubt, work that is away is left there.
        """
        now, before = monotonic(), self._rate_before
        rate = (count - self._count) / (now - self._since)
        self._since, self._count, self._rate_before = now, count, 0.0
        if rate < self._least_rate:
            self.stays_home ^= bool(before)
            return False
        self._left -= self.stays_home or is_in_doubt
        if before:
            at_home, away = (rate, before) if self.stays_home else (before, rate)
            tried, self.stays_home = self.stays_home, away < at_home * self._needed_gain
            again = _FIRST_PATIENCE if self.stays_home == tried else self._patience
            self._patience = self._left = min(4 * again, _MOST_PATIENCE)
        elif self._left <= 0:
            self.stays_home, self._rate_before = not self.stays_home, rate
        return True

    def forget(self) -> None:
        self.stays_home, self._patience, self._left = False, _FIRST_PATIENCE, _FIRST_PATIENCE

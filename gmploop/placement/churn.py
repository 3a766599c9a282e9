"""Finds out by trial whether a flood of brief connections is served faster at home.

Such a connection is accepted on one thread and served on another, for a single request. That pays
only if there are cores to spare beside the clients' and the kernel's work.
"""

from gmploop.scheduler.clock import monotonic

_PERIOD = 0.1  # Seconds.
_FLOOD = 500  # Connections that end in a second.
_FIRST_PATIENCE, _MOST_PATIENCE = 2, 64  # Periods before the other way is tried.
_CLEAR_GAIN = 1.1


class Churn:
    """Belongs to a listener's G, except where a field says otherwise."""

    def __init__(self) -> None:
        self.ended = 0  # Any thread counts, without a lock. A lost one changes placement at most.
        self.stays_home = False  # Whether new connections start there. Home reads it as a hint.
        self._since = monotonic()
        self._patience = self._left = _FIRST_PATIENCE
        self._rate_before = 0.0  # Set while the other way is being tried.

    def review(self) -> None:
        if (seconds := (now := monotonic()) - self._since) < _PERIOD:
            return
        rate, before = self.ended / seconds, self._rate_before
        self.ended, self._since, self._rate_before = 0, now, 0.0
        self._left -= 1
        if rate < _FLOOD:
            self.stays_home, self._patience, self._left = False, _FIRST_PATIENCE, _FIRST_PATIENCE
        elif before:
            at_home, away = (rate, before) if self.stays_home else (before, rate)
            tried, self.stays_home = self.stays_home, away < at_home * _CLEAR_GAIN
            again = _FIRST_PATIENCE if self.stays_home == tried else self._patience
            self._patience = self._left = min(4 * again, _MOST_PATIENCE)
        elif self._left <= 0:
            self.stays_home, self._rate_before = not self.stays_home, rate

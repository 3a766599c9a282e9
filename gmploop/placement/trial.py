"""Finds out by trial whether light requests are served faster at home.

A request costs more on a P than at home. That pays only if there are cores to spare beside the
work of the clients, the databases and the kernel. So while the loop is busy and yet gets little
more than one core, it tries the other way now and then, and keeps whichever serves more.
"""

from time import process_time

from gmploop.scheduler.scheduler import Scheduler

_PERIOD = 0.1  # Seconds.
_SETTLING = 0.04  # Seconds in which connections move, and nothing is measured.
_LEAST_RATE = 500  # Requests in a second. With fewer, a period is too short to tell.
_BUSY, _PAYS = 0.6, 1.55  # Cores. If the loop uses more, home could not keep up.
_LEAST_PATIENCE, _MOST_PATIENCE = 2, 128  # Busy periods before the other way is tried.
_CLEAR_GAIN = 1.03


class Trial:
    """A duty of the monitor, to which it belongs, except where a field says otherwise."""

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler, self._here = scheduler, scheduler.here
        self.served = 0  # Home's count. Each P has its own.
        self.stays_home = False  # Any thread reads it as a hint.
        self._start = 0.0, 0.0, 0  # The time, the CPU time and the count, as this period began.
        self._is_settling = self._is_trying = False
        self._usual_rate = 0.0  # A running mean.
        self._patience = self._left = _LEAST_PATIENCE

    def count(self) -> None:
        """Any thread calls this, for a request or for a connection that has ended."""
        m = self._here.m
        (self if m is None else m.p.load).served += 1

    def tick(self, now: float) -> bool:
        since, cpu_before, served_before = self._start
        if (seconds := now - since) >= (_SETTLING if self._is_settling else _PERIOD):
            served = self.served + sum(p.load.served for p in self._scheduler.ps)
            self._start = now, (cpu := process_time()), served
            was_settling, stayed_home = self._is_settling, self.stays_home
            if self._scheduler.ps and not was_settling:
                self._review((served - served_before) / seconds, (cpu - cpu_before) / seconds)
            self._is_settling = self.stays_home != stayed_home
        return False

    def _review(self, rate: float, cores: float) -> None:
        if self._is_trying:
            self._conclude(rate)
        elif rate < _LEAST_RATE or not _BUSY < cores < _PAYS:
            self._usual_rate, self._left = 0.0, max(self._left, _LEAST_PATIENCE)
        else:
            self._usual_rate = max((self._usual_rate + rate) / 2, rate)
            self._left -= 1
            if self._left <= 0:
                self._is_trying, self.stays_home = True, not self.stays_home

    def _conclude(self, rate: float) -> None:
        tried_home, usual = self.stays_home, self._usual_rate
        at_home, away = (rate, usual) if tried_home else (usual, rate)
        self._is_trying, self.stays_home = False, at_home > away * _CLEAR_GAIN
        earlier = _LEAST_PATIENCE if self.stays_home == tried_home else self._patience
        self._patience = self._left = min(4 * earlier, _MOST_PATIENCE)

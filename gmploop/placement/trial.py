"""Finds out by trial whether light requests are served faster at home.

A request costs more on a P than at home. That pays only if there are cores to spare beside the
work of the clients, the databases and the kernel. So while the loop is busy and yet gets well
under two cores, it tries the other way now and then, and keeps whichever serves more.
"""

from time import process_time

from gmploop.scheduler.scheduler import Scheduler

_PERIOD = 0.1  # Seconds.
# Seconds in which connections move, and nothing is measured. Leaving home takes longer.
_ARRIVING, _LEAVING = 0.06, 0.2
_LEAST_RATE = 500  # Requests in a second. With fewer, a period is too short to tell.
_BUSY, _PAYS = 0.6, 1.6  # Cores. If the loop uses more, home could not keep up.
_LEAST_PATIENCE, _MOST_PATIENCE = 4, 128  # Busy periods before the other way is tried.
_CLEAR_GAIN = 1.1  # A period is noisy, and staying home by mistake costs more than the reverse.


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
        self._last_busy = 0.0

    def count(self) -> None:
        """Any thread calls this, for a request or for a connection that has ended."""
        m = self._here.m
        (self if m is None else m.p.load).served += 1

    def tick(self, now: float) -> bool:
        since, cpu_before, served_before = self._start
        settling = _ARRIVING if self.stays_home else _LEAVING
        if (seconds := now - since) >= (settling if self._is_settling else _PERIOD):
            served = self.served + sum(p.load.served for p in self._scheduler.ps)
            self._start = now, (cpu := process_time()), served
            was_settling, stayed_home = self._is_settling, self.stays_home
            if self._scheduler.ps and not was_settling:
                self._review(now, (served - served_before) / seconds, (cpu - cpu_before) / seconds)
            self._is_settling = self.stays_home != stayed_home
        return False

    def _review(self, now: float, rate: float, cores: float) -> None:
        if self._is_trying:
            self._conclude(rate)
        elif rate < _LEAST_RATE or not _BUSY < cores < _PAYS:
            self._usual_rate, self._left = 0.0, max(self._left, _LEAST_PATIENCE)
            if cores > _BUSY or now - self._last_busy > _MOST_PATIENCE * _PERIOD:
                self.stays_home = False  # This is not the load that was tried.
        else:
            self._last_busy = now
            mean = ((self._usual_rate or rate) + rate) / 2
            self._usual_rate = mean if self.stays_home else max(mean, rate)
            self._left -= 1
            if self._left <= 0:
                self._is_trying, self.stays_home = True, not self.stays_home

    def _conclude(self, rate: float) -> None:
        tried_home, usual = self.stays_home, self._usual_rate
        at_home, away = (rate, usual) if tried_home else (usual, rate)
        self._is_trying, self.stays_home = False, at_home > away * _CLEAR_GAIN
        is_new = tried_home and self.stays_home  # Then it is soon checked again.
        self._patience = _LEAST_PATIENCE if is_new else min(4 * self._patience, _MOST_PATIENCE)
        self._left, self._usual_rate = self._patience, 0.0

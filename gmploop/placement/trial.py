"""Finds out whether brief work is done faster at home, and undoes a move that does not pay.

A step costs more on a P than at home. That pays only if there are cores to spare beside the work of
the clients, the databases and the kernel, and if the threads do not slow each other too much. So
while the loop is busy on few cores, it tries the other way now and then, and keeps whichever serves
more requests.

A connection that only exchanges messages could not leave home again, so nothing is tried with it.
It is sent home for good if it gets too few cores to pay, because other processes want them.
"""

import resource
from time import process_time
from typing import NamedTuple

from gmploop.scheduler.permit import Permit
from gmploop.scheduler.scheduler import Scheduler

_PERIOD = 0.1  # Seconds.
# Seconds in which connections move, and nothing is measured. Leaving home takes longer.
_ARRIVING, _LEAVING = 0.06, 0.2
_LEAST_RATE = 500  # Events in a second. With fewer, a period is too short to tell.
_BUSY, _PAYS = 0.6, 2.5  # Cores. If the loop uses more, home could not keep up.
_LEAST_PATIENCE, _MOST_PATIENCE = 4, 128  # Busy periods before the other way is tried.
_CLEAR_GAIN = 1.05  # A period is noisy, and staying home by mistake costs more than the reverse.
_CLEAR_LOSS, _SATURATED = 0.8, 0.9  # Only a loop that used a whole core has lost for sure.
_FADING = 0.98
_BRIEF_READ = 0.002  # Seconds. Threads that loop over the same shared objects slow each other.
# What a P adds to a step: about so many seconds, but no more than this share of it.
_OVERHEAD, _MOST_OVERHEAD = 0.000015, 0.4


class _Totals(NamedTuple):
    """Counts since the loop began, or their rates."""

    seconds: float
    cpu: float
    served: float
    steps: float
    preemptions: float


class Trial:
    """A duty of the monitor, to which it belongs, except where a field says otherwise."""

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler, self._here = scheduler, scheduler.here
        self.served = 0  # Home's count. Each P has its own.
        self.stays_home = False  # Any thread reads it as a hint.
        self._start = _Totals(0, 0, 0, 0, 0)  # As this period began.
        self._is_settling = False
        self._tries = 0  # Periods that the other way has left to prove itself.
        self._usual_rate = 0.0  # The best of late, since a period may have a pause in it.
        self._patience = self._left = _LEAST_PATIENCE
        self._last_busy = self._stay_until = 0.0
        self._wasted = 0  # Periods in a row in which messages were better at home.

    def count(self) -> None:
        """Any thread calls this, for a request or for a connection that has ended."""
        m = self._here.m
        (self if m is None else m.p.load).served += 1

    def keeps_home(self, permit: Permit | None) -> bool:
        """Say whether requests or connections on these terms should keep to home for now."""
        if permit is None:
            return False
        if not self.stays_home or permit.may_block:
            return bool(permit.cost.rest_until) and permit.cost.is_resting()
        is_brief = permit.is_light() or (permit.reads and 0 < permit.cost.mean < _BRIEF_READ)
        return is_brief or permit.cost.is_resting()

    def tick(self, now: float) -> bool:
        settling = _ARRIVING if self.stays_home else _LEAVING
        if now - self._start.seconds >= (settling if self._is_settling else _PERIOD):
            before, self._start = self._start, self._totals(now)
            was_settling, stayed_home = self._is_settling, self.stays_home
            if self._scheduler.ps and not was_settling:
                pairs, seconds = zip(self._start, before, strict=True), now - before.seconds
                self._review(now, _Totals(*((new - old) / seconds for new, old in pairs)))
            self._is_settling = self.stays_home != stayed_home
        return False

    def _totals(self, now: float) -> _Totals:
        loads = [p.load for p in self._scheduler.ps]
        served = self.served + sum(load.served for load in loads)
        steps = sum(load.steps for load in loads)
        return _Totals(now, process_time(), served, steps, _preemptions())

    def _review(self, now: float, rates: _Totals) -> None:
        is_busy = _BUSY < rates.cpu < _PAYS and not self._scheduler.busy.running
        if self._tries:
            self._conclude(rates)
        elif is_busy and rates.served >= _LEAST_RATE:
            self._last_busy = now
            self._usual_rate = max(self._usual_rate * _FADING, rates.served)
            self._left -= 1
            if self._left <= 0:
                self._tries, self.stays_home = 2, not self.stays_home
        else:
            self._usual_rate, self._left = 0.0, max(self._left, _LEAST_PATIENCE)
            self._review_messages(now, rates)
            is_other_load = rates.cpu > _BUSY or now - self._last_busy > _MOST_PATIENCE * _PERIOD
            if is_other_load and now > self._stay_until:
                self.stays_home = False

    def _conclude(self, rates: _Totals) -> None:
        tried_home, usual, rate = self.stays_home, self._usual_rate, rates.served
        at_home, away = (rate, usual) if tried_home else (usual, rate)
        home_wins = at_home > away * _CLEAR_GAIN
        is_lost = rate < usual * _CLEAR_LOSS and rates.cpu > _SATURATED
        self._tries = 0 if is_lost or home_wins == tried_home else self._tries - 1
        if self._tries:
            return
        self.stays_home = home_wins
        if tried_home and self.stays_home:  # That is news, so it is soon checked again.
            self._patience = _LEAST_PATIENCE
        elif is_lost:
            self._patience = _MOST_PATIENCE
        else:
            self._patience = min(4 * self._patience, _MOST_PATIENCE)
        self._left, self._usual_rate = self._patience, 0.0

    def _review_messages(self, now: float, rates: _Totals) -> None:
        useful = max(rates.cpu - rates.steps * _OVERHEAD, rates.cpu * (1 - _MOST_OVERHEAD))
        is_held_back = rates.cpu > 1 and min(rates.steps, rates.preemptions) > _LEAST_RATE
        self._wasted = self._wasted + 1 if is_held_back and useful < 1 else 0
        if self._wasted >= _LEAST_PATIENCE - 1:
            self.stays_home, self._stay_until = True, now + _MOST_PATIENCE * _PERIOD
            self._scheduler.home.call(self._recall_connections)

    def _recall_connections(self) -> None:
        """At home."""
        away = self._scheduler.away()
        self._scheduler.bring_home(*(g for g in away if g.origin and self.keeps_home(g.permit)))


def _preemptions() -> int:
    """How often one of our threads has had to give up its core."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_nivcsw

"""Uses fewer Ps while the process gets fewer cores than it has busy Ps.

That happens if `procs` is too high, or in a container that may use every core only while its
neighbours do not. A thread that has lost its core may hold a lock or a reader's turn, and home
then waits for it.
"""

from __future__ import annotations

import math
from time import process_time
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gmploop.scheduler.scheduler import Scheduler

_TICKS = 5  # Of the monitor, over which the use of the cores is measured.
_RETRY = 1.0  # Seconds after which more Ps are tried.
_CROWDED = 1.5  # Busy Ps for each core in use.
_FEWEST = 2


class Crowding:
    """A duty of the monitor, to which it belongs."""

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._since = self._cpu_since = self._changed = 0.0
        self._busy: list[int] = []  # At each tick since then.

    def tick(self, now: float) -> bool:
        scheduler = self._scheduler
        if scheduler.procs <= _FEWEST:
            return False
        self._busy.append(len(scheduler.ps) - len(scheduler.idle))
        if len(self._busy) >= _TICKS:
            self._review(now)
        return False

    def _review(self, now: float) -> None:
        scheduler, cpu, seconds = self._scheduler, process_time(), now - self._since
        cores, busy = (cpu - self._cpu_since) / seconds, sum(self._busy) / _TICKS
        if busy > max(_CROWDED * cores, _FEWEST) and seconds < _RETRY:
            scheduler.usable_ps = min(max(math.ceil(cores), _FEWEST), scheduler.usable_ps)
            self._changed = now
        elif now - self._changed > _RETRY:
            scheduler.usable_ps = min(math.ceil(scheduler.usable_ps * 1.25), scheduler.procs)
            self._changed = now
        self._since, self._cpu_since, self._busy = now, cpu, []

"""The one hint: which route keeps home saturated while the Ps have nothing to do."""

from __future__ import annotations

from collections.abc import Collection
from typing import TYPE_CHECKING

from gmploop.compat import runtime
from gmploop.diagnostics.text import printable
from gmploop.placement import granting
from gmploop.placement.decision import is_allowed
from gmploop.scheduler.scheduler import Scheduler, logger

if TYPE_CHECKING:
    from gmploop.diagnostics.home_time import HomeTime
    from gmploop.io.services import Entry, Service

SATURATED_SECONDS = 2.0
_LOOKS = 8  # Within SATURATED_SECONDS.
_SATURATED = 0.8  # The least share of the time for which a saturated home works.
_IDLE = 0.5  # Idle Ps use less than this share of the cores that home leaves them.
_TO_BLAME = 0.05  # The least share of the time that a route must take to be named.


class Hint:
    """The monitor finds that home is saturated. Home, which owns the verdicts, finds the cause."""

    def __init__(
        self, scheduler: Scheduler, services: Collection[Service], home_time: HomeTime
    ) -> None:
        self._scheduler = scheduler
        self._services = services
        self._home_time = home_time
        # The monitor's.
        self._next_look = 0.0
        self._start = (0.0, 0.0, 0.0)  # The time, and the seconds worked at home and on Ps by then.
        self._halfway = False
        self._patience = SATURATED_SECONDS
        # Home's. The monitor reads `_given` too, and at worst looks once more than it need.
        self._before: dict[tuple[int, int], float] = {}  # Each route's seconds at home, halfway.
        self._given = False

    def tick(self, now: float) -> bool:
        if now >= self._next_look and not self._given:
            self._next_look = now + SATURATED_SECONDS / _LOOKS
            if self._services and runtime.runs_in_parallel():
                self._look(now)
        return False

    def _look(self, now: float) -> None:
        scheduler = self._scheduler
        totals = now, self._home_time.working(now), sum(p.load.busy_time for p in scheduler.ps)
        seconds, at_home, away = (new - old for new, old in zip(totals, self._start, strict=True))
        spare = seconds * (scheduler.procs - 1)
        if at_home < seconds * _SATURATED or away >= spare * _IDLE or scheduler.busy.running:
            self._start, self._halfway = totals, False
        elif not self._halfway and seconds >= self._patience / 2:
            self._halfway = True
            scheduler.home.call(self._note_times)
        elif seconds >= self._patience:
            self._start, self._halfway = totals, False
            self._patience *= 2  # If no route is to blame, there is no hurry to ask again.
            scheduler.home.call(self._blame, seconds / 2)

    def _entries(self) -> dict[tuple[int, int], Entry]:
        return {
            (id(service), index): entry
            for service in list(self._services)
            for index, entry in enumerate(service.judged_entries())
        }

    def _note_times(self) -> None:
        self._before = {key: entry.seconds_at_home for key, entry in self._entries().items()}

    def _blame(self, seconds: float) -> None:
        suspects = [
            (entry.seconds_at_home - self._before.get(key, 0.0), entry.name, entry.verdict.reason)
            for key, entry in self._entries().items()
            if entry.verdict.reason is not None and not is_allowed(entry.verdict)
        ]
        if suspects and not self._given:
            spent, name, reason = max(suspects, key=lambda suspect: suspect[0])
            if spent >= seconds * _TO_BLAME:
                self._given = True
                logger.warning(
                    "gmploop: one core is saturated while others idle. %s stays home: %s",
                    printable(name),
                    printable(granting.describe(reason)),
                )

"""Warns, once for a loop, of the route that keeps home saturated while the Ps are idle."""

from __future__ import annotations

from collections.abc import Collection
from typing import TYPE_CHECKING

from gmploop.compat import runtime
from gmploop.diagnostics.escaping import printable
from gmploop.placement import granting
from gmploop.placement.decision import is_allowed
from gmploop.scheduler.scheduler import Scheduler, logger

if TYPE_CHECKING:
    from gmploop.diagnostics.home_time import HomeTime
    from gmploop.io.services import Entry, Service

SATURATED_SECONDS = 2.0
_CHECKS = 8  # How often the load is checked within SATURATED_SECONDS.
_SATURATED = 0.8  # Home is saturated if it works for at least this share of the time.
_IDLE = 0.5  # The Ps are idle if they use less than this share of the other cores.
_SIGNIFICANT = 0.05  # A route is named only if it takes at least this share of the time.


class SaturationWarning:
    """The monitor detects saturation. Home, which owns the verdicts, then finds the route.

    Home must stay saturated for a whole window. The route named is the one that took most time
    in the second half of that window.
    """

    def __init__(
        self, scheduler: Scheduler, services: Collection[Service], home_time: HomeTime
    ) -> None:
        self._scheduler = scheduler
        self._services = services
        self._home_time = home_time
        # Only the monitor uses these four.
        self._next_check = 0.0
        self._start = (0.0, 0.0, 0.0)  # The time, and the seconds worked at home and on Ps by then.
        self._halfway = False
        self._window = SATURATED_SECONDS
        # Home writes these two. A stale `_warned` only costs the monitor one more check.
        self._before: dict[tuple[int, int], float] = {}  # Each route's seconds at home, halfway.
        self._warned = False

    def tick(self, now: float) -> bool:
        if now >= self._next_check and not self._warned:
            self._next_check = now + SATURATED_SECONDS / _CHECKS
            if self._services and runtime.runs_in_parallel():
                self._check_load(now)
        return False

    def _check_load(self, now: float) -> None:
        scheduler = self._scheduler
        totals = now, self._home_time.working(now), sum(p.load.busy_time for p in scheduler.ps)
        seconds, at_home, away = (new - old for new, old in zip(totals, self._start, strict=True))
        spare = seconds * (scheduler.procs - 1)
        if at_home < seconds * _SATURATED or away >= spare * _IDLE or scheduler.busy.running:
            self._start, self._halfway = totals, False
        elif not self._halfway and seconds >= self._window / 2:
            self._halfway = True
            scheduler.home.call(self._note_times)
        elif seconds >= self._window:
            self._start, self._halfway = totals, False
            self._window *= 2  # If no route is found, check less often.
            scheduler.home.call(self._warn_of_busiest_route, seconds / 2)

    def _entries(self) -> dict[tuple[int, int], Entry]:
        return {
            (id(service), index): entry
            for service in list(self._services)
            for index, entry in enumerate(service.judged_entries())
        }

    def _note_times(self) -> None:
        self._before = {key: entry.seconds_at_home for key, entry in self._entries().items()}

    def _warn_of_busiest_route(self, seconds: float) -> None:
        candidates = [
            (entry.seconds_at_home - self._before.get(key, 0.0), entry.name, entry.verdict.reason)
            for key, entry in self._entries().items()
            if entry.verdict.reason is not None and not is_allowed(entry.verdict)
        ]
        if candidates and not self._warned:
            spent, name, reason = max(candidates, key=lambda each: each[0])
            if spent >= seconds * _SIGNIFICANT:
                self._warned = True
                logger.warning(
                    "gmploop: one core is saturated while others idle. %s stays home: %s",
                    printable(name),
                    printable(granting.describe(reason)),
                )

"""The turns that home takes with Gs that read shared data.

Home may write anything, so it runs callbacks only while no reader is in a step. Readers never
block a thread: one that is turned away waits as a G. Home waits for the steps that have begun,
and briefly for those that waited for it. On asyncio they would have run before it anyway.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import TYPE_CHECKING

from gmploop.scheduler.bell import Bell
from gmploop.scheduler.clock import monotonic
from gmploop.scheduler.g import WAITING, G

if TYPE_CHECKING:
    from gmploop.scheduler.permits import Permit
    from gmploop.scheduler.scheduler import Scheduler

_LONGEST_TURN = 0.005  # While the other side waits.
_SWITCH_COST = 0.0003  # Roughly what the cores lose each time that the turn changes hands.
_TURNS_PER_REVIEW = 24
_NEGLIGIBLE = 0.1  # A share of the time.
# How long readers stay at home once turns have not paid. It doubles while they still do not.
_SHORTEST_REST, _LONGEST_REST = 0.1, 1.6


class Turns:
    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._lock = threading.Lock()
        self._readers = 0  # Guarded by _lock.
        self.home_waits = False  # Written under _lock.
        self._drained = Bell()  # Rung for home by the last reader to begin, and the last to end.
        self.waiting: list[G] = []  # Guarded by _lock.
        self._waiting_since = 0.0  # Guarded by _lock.
        # Odd while home has or wants the turn. Written by home, under _lock.
        self.epoch = 1
        self.home_has_it = True  # Home's: the epoch is odd, and no reader is left.
        # The even epoch in which a check last passed. Guarded by dict's atomic operations.
        self._passed: dict[Callable[[], bool], int] = {}
        self._expected = 0  # Guarded by _lock: readers that waited for this turn, yet to begin.
        self._readers_since = 0.0  # Home's.
        # These are guarded by _lock, and count from the last review.
        self._saved = 0.0  # Seconds, by readers that overlapped.
        self._lost = 0.0  # Seconds, to changes of turn and the checks that follow them.
        self._turns = 0  # Home's turns that followed a reader's.
        self._was_read = False  # Since home's last turn.
        self._since = 0.0  # The first of those turns.
        self._rest = _SHORTEST_REST  # Home's.
        self._rest_until = 0.0  # Written by home.

    def pay(self) -> bool:
        """Say whether readers should run away from home at present."""
        return not self._rest_until or monotonic() > self._rest_until

    def still_holds(self, permit: Permit) -> bool:
        """Check a permit, unless home has not run since the last check."""
        epoch = self.epoch
        if permit.checked == epoch:
            return True
        started = monotonic()
        if not ((permit.common is None or self._passes(permit.common, epoch)) and permit.holds()):
            return False
        if self._scheduler.cost_rule and not permit.cost.affords_check(monotonic() - started):
            return False
        if not epoch & 1:
            permit.checked = epoch
        if permit.reads:
            with self._lock:
                self._lost += 1.5 * (monotonic() - started)  # Half of it may pass for saved.
        return True

    def _passes(self, check: Callable[[], bool], epoch: int) -> bool:
        if self._passed.get(check) == epoch:
            return True
        if (passed := check()) and not epoch & 1:
            self._passed[check] = epoch
        return passed

    # For readers.

    def begin_reading(self) -> bool:
        with self._lock:
            if self.epoch & 1:
                return False
            self._readers += 1
            if self._expected:
                self._expected -= 1
                if not self._expected:
                    self._drained.ring()
            return True

    def end_reading(self, seconds: float) -> None:
        with self._lock:
            self._readers -= 1
            self._saved += seconds * self._readers / (self._readers + 1)
            self._was_read = True
            if self.home_waits and not self._readers:
                self.home_waits = False
                self._drained.ring()

    def wait(self, g: G) -> None:
        with self._lock:
            if self.epoch & 1:
                if not self.waiting:
                    self._waiting_since = monotonic()
                self.waiting.append(g)
                return
        self._rouse([g])

    # For home.

    def begin_home(self) -> None:
        if self.home_has_it:
            return
        if self._expected:
            self._scheduler.home.wait_until(self._readers_have_begun)
        if self._passed:
            self._passed.clear()
        with self._lock:
            self.epoch |= 1
            self._expected = 0
            if self._was_read:
                self._review()
            self.home_waits = bool(self._readers)
        if self.home_waits:
            self._scheduler.home.wait_until(self._readers_have_ended)
        self.home_has_it = True

    def _readers_have_begun(self) -> bool:
        left = self._readers_since + _LONGEST_TURN - monotonic()
        if not self._expected or left <= 0:
            return True
        self._drained.wait(left)
        return False

    def _readers_have_ended(self) -> bool:
        if not self._readers or self._scheduler.abandoned is not None:
            return True
        self._drained.wait(0.1)
        return False

    def end_home(self) -> None:
        self.home_has_it = False
        with self._lock:
            self.epoch += self.epoch & 1
            if not self.waiting:
                return
            waiting, self.waiting = self.waiting, []
            self._expected, self._readers_since = len(waiting), monotonic()
        self._rouse(waiting)

    def forget_readers(self) -> None:
        """Call this only while no M is running."""
        with self._lock:
            self._readers = 0

    def overdue(self) -> bool:
        return monotonic() - self._waiting_since > _LONGEST_TURN

    def _review(self) -> None:
        now = monotonic()
        if not self._turns or self._since < self._rest_until < now:
            self._since, self._turns = now, 0
        self._turns += 1
        self._lost += _SWITCH_COST
        self._was_read = False
        if self._turns < _TURNS_PER_REVIEW:
            return
        if self._lost - self._saved < (now - self._since) * _NEGLIGIBLE:
            self._rest_until, self._rest = 0.0, max(self._rest / 2, _SHORTEST_REST)
        else:
            self._rest_until, self._rest = now + self._rest, min(self._rest * 2, _LONGEST_REST)
        self._turns, self._saved, self._lost = 0, 0.0, 0.0

    def _rouse(self, gs: list[G]) -> None:
        for g in gs:
            if g.rouse(from_state=WAITING):
                self._scheduler.enqueue(g)

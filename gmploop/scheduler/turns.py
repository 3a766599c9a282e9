"""The turns that home takes with Gs that read shared data.

Home may write anything, so it runs callbacks only while no reader is in a step. Home waits for the
steps that have begun, and briefly for those that waited for it. On asyncio they would have run
before it anyway.

Only home changes what a permit rests on. So a permit is checked once in each of the readers' turns.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING

from gmploop.scheduler.barrier import Barrier
from gmploop.scheduler.bell import Bell
from gmploop.scheduler.clock import monotonic
from gmploop.scheduler.g import G

if TYPE_CHECKING:
    from gmploop.scheduler.permit import Permit
    from gmploop.scheduler.scheduler import Scheduler

_LONGEST_TURN = 0.005  # Seconds, while the other side waits.
_SWITCH_COST = 0.0003  # Roughly what the cores lose each time that the turn changes hands.
_TURNS_PER_REVIEW = 24
_NEGLIGIBLE = 0.1  # A share of the time.
# How long readers stay at home once turns have not paid. It doubles while they still do not.
_SHORTEST_REST, _LONGEST_REST = 0.1, 1.6


class Turns(Barrier):
    """A barrier that is open to readers while home neither has nor wants the turn."""

    def __init__(self, scheduler: Scheduler) -> None:
        super().__init__(scheduler.enqueue)
        self._scheduler = scheduler
        # Counts the changes of turn: odd while the barrier is shut. Written by home, under _lock.
        self.epoch = 1
        self.home_has_it = True  # Home's: the barrier is shut, and no reader is left.
        self.home_waits = False  # Written under _lock: the barrier is shut, and some are left.
        self._readers = 0  # Guarded by _lock.
        self._expected = 0  # Guarded by _lock: readers that waited for this turn, yet to begin.
        self._news = Bell()  # Rung for home by the last of those to begin, and the last to end.
        self._waiting_since = 0.0  # Written under _lock.
        self._opened = 0.0  # Home's: when it last opened the barrier to readers that waited.
        # The epoch in which a common check last passed. Guarded by dict's atomic operations.
        self._passed: dict[Callable[[], bool], int] = {}
        # Tasks that have ended in the readers' turn. Guarded by deque's atomic operations.
        self.ending: deque[G] = deque()
        self._account = _Account()  # Written under _lock.

    def are_worthwhile(self) -> bool:
        """Say whether readers gain by running away from home at present."""
        return not self._account.rest_until or monotonic() > self._account.rest_until

    # Checking permits. Any thread may do so.

    def still_holds(self, permit: Permit) -> bool:
        epoch = self.epoch
        if permit.checked == epoch:
            return True
        if (started := monotonic()) < permit.cost.rest_until:
            return False
        if not ((permit.common is None or self.passes(permit.common)) and permit.holds()):
            return False
        permit.cost.record_check(seconds := monotonic() - started, started)
        if not permit.pays(permit.cost):
            permit.cost.rest(seconds)
            return False
        if not epoch & 1:
            permit.checked = epoch
        if permit.reads:
            with self._lock:
                # It is part of a step, so up to half of it will also be counted as saved.
                self._account.lost += 1.5 * seconds
        return True

    def passes(self, check: Callable[[], bool]) -> bool:
        """Make a check, unless it has been passed in this turn of the readers."""
        if self._passed.get(check) == (epoch := self.epoch):
            return True
        if (passed := check()) and not epoch & 1:
            self._passed[check] = epoch
        return passed

    # For readers.

    def enter(self) -> bool:
        with self._lock:
            if self.epoch & 1:
                return False
            self._readers += 1
            return True

    def note_arrival(self) -> None:
        """A G that had to wait has tried again. It may share a turn, or no longer want one."""
        with self._lock:
            if self._expected:
                self._expected -= 1
                if not self._expected:
                    self._news.ring()

    def leave(self, seconds: float) -> None:
        with self._lock:
            self._readers -= 1
            self._account.saved += seconds * self._readers / (self._readers + 1)
            self._account.was_read = True
            if self.home_waits and not self._readers:
                self.home_waits = False
                self._news.ring()

    def _queue_for(self, g: G) -> Hashable:
        if not self.queues:
            self._waiting_since = monotonic()
        return None

    def _open_queues(self) -> list[Hashable]:
        return [] if self.epoch & 1 else list(self.queues)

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
            self._account.count_turn()
            self.home_waits = bool(self._readers)
        if self.home_waits:
            self._scheduler.home.wait_until(self._readers_have_ended)
        self.home_has_it = True
        while self.ending:  # Whoever sees what a task's last step wrote must find the task done.
            self._scheduler.bring_home(self.ending.popleft())

    def _readers_have_begun(self) -> bool:
        left = self._opened + _LONGEST_TURN - monotonic()
        if not self._expected or left <= 0:
            return True
        self._news.wait(left)
        return False

    def _readers_have_ended(self) -> bool:
        if not self._readers or self._scheduler.abandoned is not None:
            return True
        self._news.wait(0.1)
        return False

    def end_home(self, fresh: Permit | None = None) -> None:
        """Open the barrier. `fresh` is a permit whose facts home has just found to be true."""
        self.home_has_it = False
        with self._lock:
            opens, self.epoch = self.epoch & 1, self.epoch + (self.epoch & 1)
            if fresh is not None:
                fresh.checked = self.epoch
            if not (opens and self.queues):
                return
            self._expected = waiting = self.count_waiting()
            self._opened = monotonic()
        self.wake(waiting)

    def is_overdue(self) -> bool:
        """Say whether the readers that wait should have the turn now."""
        return monotonic() - self._waiting_since > _LONGEST_TURN

    def forget_steps(self) -> None:
        """Call this only while no M is running."""
        with self._lock:
            self._readers = 0


class _Account:
    """Compares the time that overlapping readers save with what changes of turn lose."""

    def __init__(self) -> None:
        self.saved = self.lost = 0.0  # Seconds, since the last review.
        self.was_read = False  # Since home's last turn.
        self.rest_until = 0.0  # Readers stay at home until then.
        self._rest = _SHORTEST_REST
        self._turns = 0  # Home's turns that followed a reader's, since the last review.
        self._since = 0.0  # The first of those.

    def count_turn(self) -> None:
        if not self.was_read:
            return
        now, self.was_read = monotonic(), False
        if not self._turns or self._since < self.rest_until < now:
            self._since, self._turns = now, 0
        self._turns += 1
        self.lost += _SWITCH_COST
        if self._turns < _TURNS_PER_REVIEW:
            return
        if self.lost - self.saved < (now - self._since) * _NEGLIGIBLE:
            self.rest_until, self._rest = 0.0, max(self._rest / 2, _SHORTEST_REST)
        else:
            self.rest_until, self._rest = now + self._rest, min(self._rest * 2, _LONGEST_REST)
        self._turns, self.saved, self.lost = 0, 0.0, 0.0

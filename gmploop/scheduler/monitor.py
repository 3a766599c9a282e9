"""The monitor: takes Ps from steps that last too long, and reports what holds home up."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import TYPE_CHECKING

from gmploop.scheduler.balance import LONGEST_STEP_WITH_P, computes_for_long, only_long_steps
from gmploop.scheduler.bell import Bell
from gmploop.scheduler.clock import monotonic
from gmploop.scheduler.cost import LONG_STEP, Cost
from gmploop.scheduler.p import take

if TYPE_CHECKING:
    from gmploop.scheduler.m import M
    from gmploop.scheduler.p import P
    from gmploop.scheduler.scheduler import Scheduler

_SHORTEST_TICK = 0.001
_LONGEST_TICK = 0.01
_HOME_ONLY_TICK = 0.025
_SLOW_STEP = 0.0002  # While a step is younger, its P's other Gs can wait for it.
_QUIET_SECONDS = 0.2  # After this long without work, the monitor gives its thread back.
_STIR_EVERY = 0.005  # Seconds.
_MOST_STIRRED = 16  # Idle threads, each time.


class Monitor:
    """Has a thread only while the loop has work."""

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._lock = threading.RLock()
        self.asleep = True  # Written under _lock.
        self._wanted = False  # Guarded by _lock.
        self._tick = _SHORTEST_TICK  # A hint; anyone may shorten it.
        self._often = False  # A hint: whether `_tick` is in use.
        self._nudge = Bell()  # Cuts a tick short.
        # A plain lock, since Ctrl-C or a finalizer in the middle of `Event.set` would jam an Event.
        self._busy = threading.Lock()  # Replaced under _lock. Held while a thread is in use.
        # Each is called on every tick, with the time. It returns True if it needs more ticks.
        self.duties: list[Callable[[float], bool]] = []
        self._seen: dict[M, tuple[float, float]] = {}

    def wake(self) -> None:
        with self._lock:
            if not self.asleep or not self._scheduler.running:
                return
            self.asleep, self._wanted = False, True
            self._busy = busy = threading.Lock()
            busy.acquire()
        if not self._scheduler.threads.start(self._run, busy.release):
            self.asleep = True
            busy.release()

    def hurry(self) -> None:
        """Look often for a while: steps of unknown length are about to begin."""
        if self.asleep:
            self._tick = _SHORTEST_TICK
            self.wake()
        elif self._tick > 2 * _SHORTEST_TICK or not self._often:
            self._tick, self._often = _SHORTEST_TICK, True
            self._nudge.ring()

    def stop(self, timeout: float | None = None) -> None:
        """A timeout is for when `wake` may have been interrupted before it started the thread."""
        with self._lock:
            self._wanted = False
            busy = self._busy
        self._nudge.ring()
        if busy.acquire(timeout=-1 if timeout is None else timeout):
            busy.release()
        else:
            self._busy = threading.Lock()
        self.asleep = True

    def _run(self) -> None:
        try:
            self._watch()
        except BaseException as error:
            self._scheduler.fail(error)

    def _watch(self) -> None:
        scheduler = self._scheduler
        progress, active, needed = -1, monotonic(), [False]
        busy, stirred = self._busy, active
        while self._wanted and busy is self._busy:
            self._often = bool(scheduler.ms) or any(needed) or self._tick == _SHORTEST_TICK
            if self._nudge.wait(self._tick if self._often else _HOME_ONLY_TICK):
                continue
            now = monotonic()
            acted = self._watch_ps(now)
            needed = [duty(now) for duty in self.duties]
            self._tick = _SHORTEST_TICK if acted else min(self._tick * 1.1, _LONGEST_TICK)
            if progress != (progress := scheduler.progress()) or any(needed):
                active = now
            elif now - active > _QUIET_SECONDS:
                # Say so first, then look once more, as a P does before it parks.
                with self._lock:
                    self.asleep = True
                    if not scheduler.at_work():
                        break
                    self.asleep = False
                active = now
            if now - stirred > _STIR_EVERY:
                stirred = now
                if scheduler.threads.stir(_MOST_STIRRED) and scheduler.ps and scheduler.home.parked:
                    scheduler.home.poller().wake()  # What they free may hold objects of home's.
        scheduler.free_garbage()

    def _watch_ps(self, now: float) -> bool:
        scheduler = self._scheduler
        acted = False
        seen, self._seen = self._seen, {}
        for m in scheduler.ms.copy():
            started = m.p.load.step_started if m.has_p else -1.0
            if not started or m.clock is None or (m.lane is scheduler.blocked):
                continue
            if m.has_p and now - started < _SLOW_STEP:
                continue
            m.p.outbox.flush()
            same_step, since = seen.get(m, (0.0, now))
            if not m.has_p and same_step == started and now - since < 2 * _LONGEST_TICK:
                self._seen[m] = (started, since)
                continue
            is_still = m.clock.stood_still(now - since) and same_step == started
            may_block = (permit := m.permit) is not None and permit.may_block
            blocked = is_still and may_block and not m.clock.is_runnable()  # Or it awaits a CPU.
            self._seen[m] = (started, now)
            computes_on = not is_still and now - started > LONGEST_STEP_WITH_P
            if m.has_p and m.pins and not (blocked or computes_on):
                acted |= self._share(m.p)  # The next M would only wait for this one's errands.
            elif m.has_p:
                acted |= self._relieve(m, now - started, blocked=blocked)
            elif blocked and scheduler.blocked.enter(cost := _cost_of(m)):
                scheduler.workers.change_lane(m, scheduler.blocked, cost)
        return acted

    def _relieve(self, m: M, elapsed: float, *, blocked: bool) -> bool:
        scheduler, permit = self._scheduler, m.permit
        may_block = permit is not None and permit.may_block
        lane = scheduler.blocked if blocked else scheduler.busy
        if blocked or (elapsed > 2 * LONG_STEP and not self._may_keep_p(m, elapsed)):
            if permit is not None and blocked:
                permit.cost.blocking = 1.0
            if lane.enter(cost := _cost_of(m)) and scheduler.workers.hand_off(m, lane, cost):
                return True
            if permit is not None and not permit.cost.samples:
                permit.cost.record(elapsed)  # Or more such steps would take the remaining Ps.
        return self._share(m.p) or may_block

    def _may_keep_p(self, m: M, elapsed: float) -> bool:
        """Say whether a long step holds up nothing but others like it."""
        scheduler = self._scheduler
        if elapsed > LONGEST_STEP_WITH_P or not (
            computes_for_long(m.permit) and only_long_steps(scheduler)
        ):
            return False
        self._gather(m.p)
        return all(computes_for_long(g.permit) for g in m.p.queue.copy() + scheduler.queue.copy())

    def _share(self, p: P) -> bool:
        """Have an idle P steal the Gs that wait behind a slow step."""
        scheduler = self._scheduler
        if (not scheduler.idle and len(scheduler.ps) == scheduler.procs) or not self._gather(p):
            return False
        scheduler.offer(p.backlog(monotonic()))
        return True

    def _gather(self, p: P) -> bool:
        """Put all that waits for a P in its queue, and say whether there is anything."""
        p.queue.extend(take(p.runnext, 1))
        if p.alarms.earliest <= monotonic():
            p.ring_alarms()
        if p.polling.acquire(False):
            try:
                p.poll(0)
            finally:
                p.polling.release()
        if not p.queue:
            return False
        self._scheduler.wake(p)  # Its step may have ended meanwhile.
        return True


def _cost_of(m: M) -> Cost | None:
    permit = m.permit
    return None if permit is None else permit.cost

"""M: a thread's tenure of a P. It finds Gs and runs them, until it loses the P or is not needed."""

from __future__ import annotations

import os
import threading
from math import inf
from typing import TYPE_CHECKING

from gmploop.interpreter import runs_in_parallel
from gmploop.scheduler import slices, threads
from gmploop.scheduler.balance import worth_evening_out, worth_stealing
from gmploop.scheduler.clock import monotonic
from gmploop.scheduler.g import G
from gmploop.scheduler.interrupts import Interrupted
from gmploop.scheduler.p import QUEUE_SIZE, P, take
from gmploop.scheduler.steps import Stepper
from gmploop.scheduler.sweep import Sweep

if TYPE_CHECKING:
    from gmploop.scheduler.scheduler import Scheduler

GLOBAL_TICK = 61  # A prime, so that it falls in step with no pattern in the program.
RUNNEXT_IN_A_ROW = 3
_POLL_INTERVAL = 0.01
_COMPARE_EVERY = 0.005
_SPINS = 4
_BRIEF_REST = 0.0001  # Seconds. After such a park, the next is likely to be as short.
_WASTE = 0.1  # The share of its time that an M may lose by yielding to others than its clients.


class M(Stepper):
    def __init__(self, scheduler: Scheduler, p: P) -> None:
        super().__init__(scheduler, p)
        self.ended = False  # Guarded by the scheduler's lock.
        self._unclaimed = threading.Lock()  # Locked by the M's thread, or by whoever dismisses it.
        self.clock: threads.CpuClock | None = None  # Set by this M, for the monitor.
        self._ticks = 0  # How often it has turned to the queues.
        self._runnext_streak = 0
        self._polled = self._compared = 0.0
        self._last_events = 0
        self._rested = inf  # In the last park.
        self._spin_from = 0.0

    def run(self) -> None:
        if not self._unclaimed.acquire(False):
            return
        scheduler = self.scheduler
        self.thread = threading.get_ident()
        try:
            self.clock = threads.CpuClock()
            with scheduler.staff.thread_set_up(self, self._ready):
                self._schedule()
        except BaseException as error:
            if type(error) is not Interrupted and not scheduler.closed:
                scheduler.fail(error)
            self._abandon()
        if self.lane is scheduler.busy:  # This thread is next to take over from a long step.
            slices.ask_for(slices.SHORT)

    def _schedule(self) -> None:
        scheduler, monitor = self.scheduler, self.scheduler.monitor
        while self.has_p and scheduler.running and (work := self._find_work()) is not None:
            if scheduler.searching or scheduler.queue or monitor.asleep:
                self._pass_on_the_watch()
            self._execute(work)
            del work  # Or a parked M would keep its last G's listener and server alive.

    def dismiss(self) -> bool:
        """Make sure that an M whose thread has not begun never does. False if it has."""
        return self._unclaimed.acquire(False)

    def _pass_on_the_watch(self) -> None:
        """A step may take any time. Leave nothing behind that relies on this M to look."""
        p, scheduler = self.p, self.scheduler
        searched = p in scheduler.searching
        if searched:
            scheduler.searching.discard(p)
        if scheduler.queue or (searched and p.queue):
            scheduler.wake_one()
        if scheduler.monitor.asleep:
            scheduler.monitor.wake()

    def _execute(self, work: G | Sweep) -> None:
        if self.p.number >= self.scheduler.usable_ps:
            self._pass_on(work)
        elif type(work) is G:
            if self._start(work):
                self._run(work, work.queued_at, sweeping=False)
        elif self._has_a_taker():
            self.sweep.dissolve()
        elif (g := self.sweep.start_next(self._ready)) is not None:
            self._run(g, self._polled, sweeping=True)
            self._polled = self._now  # The queue has its turn before the next poll.
        if self.has_p and len(self.p.queue) > 1:
            self.scheduler.share(self.p)

    def _pass_on(self, work: G | Sweep) -> None:
        if type(work) is G:
            other = self.scheduler.ps[self.p.number % self.scheduler.usable_ps]
            other.push(work)
            self.scheduler.wake(other)
        else:
            self.sweep.dissolve()

    # Finding work.

    def _find_work(self) -> G | Sweep | None:
        p, scheduler, sweep = self.p, self.scheduler, self.sweep
        while True:
            now = self._now
            if p.next_alarm <= now:
                p.ring_alarms()
                scheduler.share(p)
            if sweep.watches:
                return sweep
            tick = self._ticks % GLOBAL_TICK
            self._ticks += 1
            try:
                if tick == 0 and scheduler.queue:
                    return scheduler.queue.popleft()
                if (p.queue or p.runnext) and (tick == 1 or now - self._polled > _POLL_INTERVAL):
                    self._poll(0)  # Or Gs that are always ready would starve those with I/O.
                if p.runnext:
                    self._runnext_streak += 1
                    if self._runnext_streak <= RUNNEXT_IN_A_ROW:
                        return p.runnext.popleft()
                    p.push(p.runnext.popleft())
                self._runnext_streak = 0
                if p.queue:
                    return p.queue.popleft()
            except IndexError:
                continue  # A peer was quicker.
            if not self._search():
                return None

    def _search(self) -> bool:
        """Fill the local queue, parking if need be. False if this M should end."""
        p, scheduler = self.p, self.scheduler
        if self._take_from_global() or (self._last_events > 1 and self._poll(0)):
            return True
        if self._rested < _BRIEF_REST and p not in scheduler.searching and self._spin():
            return True
        # Say so first, then look once more: whoever adds work later is bound to see this P idle.
        scheduler.searching.discard(p)
        scheduler.idle.add(p)
        try:
            if p.queue or p.runnext or self._take_from_global() or self._steal():
                return True
            return scheduler.running and self._park()
        finally:
            scheduler.idle.discard(p)

    def _spin(self) -> bool:
        """Offer the core to others a few times before parking, and say whether work has come.

        A thread that is woken preempts its waker, which is often the client. The two would then
        trade the core for every request.
        """
        started = self._now
        if started < self._spin_from or self.scheduler.busy.running or not runs_in_parallel():
            return False
        self.p.load.note(started, parked=True)
        for _ in range(_SPINS):
            os.sched_yield()
            if self._poll(0) or self.p.queue or self._now > started + _BRIEF_REST:
                break
        self.p.load.note(self._now, parked=False)
        wasted = self._now - started - (self._last_events + 1) * _BRIEF_REST
        self._spin_from = self._now + wasted / _WASTE
        return bool(self._last_events)

    def _take_from_global(self) -> bool:
        scheduler = self.scheduler
        if not scheduler.queue:
            return False
        share = (len(scheduler.queue) - 1) // scheduler.procs + 1
        self.p.queue.extend(take(scheduler.queue, min(share, QUEUE_SIZE // 2)))
        return True

    def _steal(self) -> bool:
        p, now = self.p, monotonic()
        for victim in self.scheduler.peers(p):
            if worth_stealing(p, victim.backlog(now)) and p.steal_from(victim):
                return True
        return False

    def _park(self) -> bool:
        p, scheduler = self.p, self.scheduler
        started = monotonic()
        p.load.note(started, parked=True)
        # Even with descriptors to watch: they may be recalled, and the thread should then expire.
        self._poll(min(max(p.next_alarm - started, 0), threads.IDLE_SECONDS))
        p.load.note(self._polled, parked=False)
        self._rested = self._polled - started
        return self._rested < threads.IDLE_SECONDS or not scheduler.staff.retire(p)

    def _poll(self, timeout: float) -> int:
        p = self.p
        with p.polling:
            count, woken = p.poll(timeout, self.sweep)
        # A wake-up is left for the poll that parks, which would otherwise sleep through it.
        if woken and timeout:
            p.poller.clear_wake()
        self._polled = self._now = monotonic()
        self._last_events = count
        if len(p.queue) > 1:
            self.scheduler.share(p)
        return count

    def _has_a_taker(self) -> bool:
        """Say whether an idle peer should have some of the Gs of this sweep."""
        p, count = self.p, len(self.sweep.watches)
        if count < 2 or self._now - self._compared < _COMPARE_EVERY:
            return False
        self._compared = self._now
        return worth_evening_out(p, count * p.step_cost)

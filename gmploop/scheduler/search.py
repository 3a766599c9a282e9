"""How an M finds its next work, as Go's `findRunnable` does, and how it parks without any."""

from __future__ import annotations

import os
from math import inf
from typing import TYPE_CHECKING

from gmploop.compat.runtime import runs_in_parallel
from gmploop.scheduler import pins, threads
from gmploop.scheduler.balance import worth_evening_out, worth_stealing
from gmploop.scheduler.clock import monotonic
from gmploop.scheduler.p import QUEUE_SIZE, P, take

if TYPE_CHECKING:
    from gmploop.scheduler.g import G
    from gmploop.scheduler.scheduler import Scheduler
    from gmploop.scheduler.sweep import Sweep

GLOBAL_TICK = 61  # A prime, so that it falls in step with no pattern in the program.
RUNNEXT_IN_A_ROW = 3
_POLL_INTERVAL = 0.01
_COMPARE_EVERY = 0.005
_SPINS = 4
_BRIEF_REST = 0.0001  # Seconds. After such a park, the next is likely to be as short.
_WASTE = 0.1  # The share of its time that an M may lose by yielding to others than its clients.


class Search:
    """Belongs to one M."""

    def __init__(self, scheduler: Scheduler, p: P, sweep: Sweep) -> None:
        self._scheduler = scheduler
        self._p = p
        self._sweep = sweep
        self.now = monotonic()  # As the last step or poll ended.
        self.polled = 0.0  # Other threads read it as a hint.
        self._worked = self.now  # When its last step ended.
        self._ticks = 0  # How often it has looked at the queues.
        self._runnext_streak = 0
        self._compared = 0.0  # When it last compared its load with its peers'.
        self._last_events = 0
        self._rested = inf  # Seconds, in the last park.
        self._spin_from = 0.0

    def find_runnable(self) -> G | Sweep | None:
        """Return a QUEUED G or a sweep, parking until there is one. None if the M should end."""
        p, scheduler, sweep = self._p, self._scheduler, self._sweep
        self._worked = self.now
        thread = threads.this.thread
        while True:
            if thread is not None and thread.errands:
                thread.run_errands()
            if p.alarms.earliest <= self.now:
                p.ring_alarms()
                scheduler.share(p)
            is_surplus = p.number >= scheduler.usable_ps
            if sweep.watches:
                if not (is_surplus or self._peer_needs_work()):
                    return sweep
                sweep.dissolve()
                scheduler.share(p)
            try:
                g = self._take_queued()
            except IndexError:
                continue  # A peer was quicker.
            if g is None:
                if not (sweep.watches or self._fill_queue()):
                    return None
                continue
            place = pins.place_of(g) if g.pins else None
            if place is None and is_surplus:
                place = scheduler.ps[p.number % scheduler.usable_ps]
            if place is None or place is p:
                return g
            place.push(g)
            scheduler.wake(place)

    def wake_others(self) -> None:
        """A step may take any time. Leave nothing behind that relies on this M to look."""
        p, scheduler = self._p, self._scheduler
        searched = p in scheduler.searching
        if searched:
            scheduler.searching.discard(p)
        if scheduler.queue or (searched and p.queue):
            scheduler.wake_one()
        if scheduler.monitor.asleep:
            scheduler.monitor.wake()

    def _take_queued(self) -> G | None:
        p, tick = self._p, self._ticks % GLOBAL_TICK
        self._ticks += 1
        if tick == 0 and self._scheduler.queue:
            return self._scheduler.queue.popleft()
        if (p.queue or p.runnext) and (tick == 1 or self.now - self.polled > _POLL_INTERVAL):
            self._poll(0)  # Or Gs that are always ready would starve those with I/O.
        if p.runnext:
            self._runnext_streak += 1
            if self._runnext_streak <= RUNNEXT_IN_A_ROW:
                return p.runnext.popleft()
            p.push(p.runnext.popleft())
        self._runnext_streak = 0
        return p.queue.popleft() if p.queue else None

    def _fill_queue(self) -> bool:
        """Look in the global queue, the poller and the peers' queues, and then park."""
        p, scheduler = self._p, self._scheduler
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
        started, load = self.now, self._p.load
        if started < self._spin_from or self._scheduler.busy.running or not runs_in_parallel():
            return False
        load.note(started, parked=True)
        for _ in range(_SPINS):
            os.sched_yield()
            if self._poll(0) or self._p.queue or self.now > started + _BRIEF_REST:
                break
        load.note(self.now, parked=False)
        wasted = self.now - started - (self._last_events + 1) * _BRIEF_REST
        self._spin_from = self.now + wasted / _WASTE
        return bool(self._last_events)

    def _take_from_global(self) -> bool:
        scheduler = self._scheduler
        if not scheduler.queue:
            return False
        share = (len(scheduler.queue) - 1) // scheduler.usable_ps + 1
        self._p.queue.extend(take(scheduler.queue, min(share, QUEUE_SIZE // 2)))
        return True

    def _steal(self) -> bool:
        p, now = self._p, monotonic()
        for victim in self._scheduler.peers(p):
            if worth_stealing(p, victim.backlog(now)) and p.steal_from(victim):
                return True
        return False

    def _park(self) -> bool:
        """False if the P has long had nothing to do, so that its thread should expire."""
        p, started = self._p, monotonic()
        p.load.note(started, parked=True)
        # Even with descriptors to watch there is a limit, since they may be recalled.
        self._poll(min(max(p.alarms.earliest - started, 0), threads.IDLE_SECONDS))
        p.load.note(self.polled, parked=False)
        self._rested = self.polled - started
        has_expired = self.now - self._worked >= threads.IDLE_SECONDS
        return not has_expired or p.has_gs() or bool(self._scheduler.queue)

    def _poll(self, timeout: float) -> int:
        p = self._p
        with p.polling:
            count, woken = p.poll(timeout, self._sweep)
        # A wake-up is left for the poll that parks, which would otherwise sleep through it.
        if woken and timeout:
            p.poller.clear_wake()
        self.polled = self.now = monotonic()
        self._last_events = count
        if len(p.queue) > 1:
            self._scheduler.share(p)
        return count

    def _peer_needs_work(self) -> bool:
        """Say whether an idle peer should have some of the Gs of this sweep."""
        count = len(self._sweep.watches)
        if count < 2 or self.now - self._compared < _COMPARE_EVERY:
            return False
        self._compared = self.now
        return worth_evening_out(self._p, count * self._p.load.step_cost)

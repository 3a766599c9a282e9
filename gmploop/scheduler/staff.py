"""Gives Ps their Ms: at first, after a handoff, and when the system refuses a thread."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from gmploop.scheduler import finalizers
from gmploop.scheduler.clock import monotonic
from gmploop.scheduler.handles import Ready
from gmploop.scheduler.lanes import Lane
from gmploop.scheduler.m import M
from gmploop.scheduler.p import P, take
from gmploop.scheduler.permits import Cost

if TYPE_CHECKING:
    from gmploop.scheduler.scheduler import Scheduler
    from gmploop.scheduler.steps import Stepper

logger = logging.getLogger("gmploop")

EnterLoop = Callable[[], contextlib.AbstractContextManager[object]]


class Staff:
    """Any thread may call it. It writes the scheduler's `ms` and each P's `m`."""

    def __init__(self, scheduler: Scheduler, enter_loop: EnterLoop) -> None:
        self._scheduler = scheduler
        self._enter_loop = enter_loop
        self._stranded = False  # Set with a call of `_rescue`, which clears it.
        self._warned = False  # Guarded by the scheduler's lock.

    def man(self, p: P) -> bool:
        scheduler = self._scheduler
        with scheduler.lock:
            return p.m is not None or (scheduler.running and self._start_m(p))

    def man_ps(self) -> None:
        scheduler = self._scheduler
        for p in scheduler.ps:
            if p.m is None and p.has_gs():
                self.man(p)
        if scheduler.queue:
            scheduler.wake_one()

    def _start_m(self, p: P) -> bool:
        scheduler = self._scheduler
        p.m = m = M(scheduler, p)
        scheduler.ms.add(m)
        scheduler.idle.discard(p)
        if scheduler.threads.start(m.run, lambda: self.end_m(m)):
            scheduler.monitor.hurry()
            return True
        p.m = None
        scheduler.ms.discard(m)
        scheduler.idle.add(p)
        if not self._stranded:
            self._stranded = True
            scheduler.home.call(self._rescue)
        return False

    def _rescue(self) -> None:
        """The system refuses threads. Bring home the Gs that no M would come to."""
        scheduler = self._scheduler
        self._stranded = False
        manned = [p for p in scheduler.ps if p.m is not None]
        stranded = [] if manned else take(scheduler.queue, len(scheduler.queue))
        for p in scheduler.ps:
            if p in manned:
                scheduler.wake(p)  # For the global queue.
            elif p.has_gs():
                stranded += take(p.runnext, 1) + take(p.queue, len(p.queue))
                stranded += [g for g in scheduler.away() if g.p is p]
        for g in stranded:
            g.leave_for(scheduler.home)
            g.merge_here()  # If it is in a step, it merges when that ends.

    def retire(self, p: P) -> bool:
        """Say whether the M of a P that has long been idle should end."""
        return not p.has_gs() and not self._scheduler.queue

    def end_m(self, m: M) -> None:
        scheduler = self._scheduler
        with scheduler.lock:
            m.ended = True
            scheduler.ms.discard(m)
            lane, m.lane = m.lane, None
            if m.p.m is m:
                m.p.m = None
            if m.p.m is None:
                scheduler.searching.discard(m.p)
                scheduler.idle.add(m.p)
            scheduler.m_ended.notify_all()
        if lane is not None:
            lane.leave(m.lane_cost)
        if m.p.m is None:
            self.man_ps()

    def hand_off(self, m: Stepper, lane: Lane, cost: Cost | None) -> bool:
        """Give the P of an M that is in a step to a new M. The caller has a place in `lane`."""
        scheduler = self._scheduler
        with scheduler.lock:
            if scheduler.running and self._take_p(m):
                m.lane, m.lane_cost = lane, cost
                scheduler.handoffs += 1
                self._start_m(m.p)
                if scheduler.trace is not None:
                    scheduler.trace.mark("handoff", {"P": m.p.number}, m.thread)
                return True
        lane.leave(cost)
        return False

    def leave_behind(self, m: M) -> None:
        """Let a run of the loop end although this M is still in a step."""
        scheduler = self._scheduler
        with scheduler.lock:
            if self._take_p(m):
                m.p.m = None
                scheduler.idle.add(m.p)
            m.left_behind = not m.has_p

    def _take_p(self, m: Stepper) -> bool:
        if not m.grip.acquire(False):
            return False
        m.has_p = False
        m.p.busy_time += monotonic() - m.p.step_started
        m.p.step_started = 0.0
        return True

    def change_lane(self, m: Stepper, lane: Lane, cost: Cost | None, in_turn: bool = True) -> bool:
        """Move an M that has no P to another place. False if there is no room."""
        if not lane.enter(cost, in_turn=in_turn):
            return False
        with self._scheduler.lock:
            if m.lane is not None:
                m.lane, m.lane_cost, lane, cost = lane, cost, m.lane, m.lane_cost
        lane.leave(cost)
        return True

    def warn_of_thread_cap(self) -> None:
        scheduler = self._scheduler
        if scheduler.blocked.running < scheduler.blocked.cap:
            return
        with scheduler.lock:
            warned, self._warned = self._warned, True
        if not warned:
            message = "%d threads are in blocking calls, which is the cap: further calls queue"
            scheduler.home.call(logger.warning, message, scheduler.blocked.cap)

    @contextlib.contextmanager
    def thread_set_up(self, m: M, ready: Ready) -> Iterator[None]:
        scheduler = self._scheduler
        here = scheduler.here
        here.m, here.ready = m, ready
        finalizers.this_thread.scheduler = scheduler
        try:
            with self._enter_loop():
                yield
        finally:
            finalizers.this_thread.scheduler = None
            here.m, here.ready, here.g = None, scheduler.home.ready, scheduler.home

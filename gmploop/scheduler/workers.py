"""Gives Ps their Ms: at first, after a handoff, and when the system refuses a thread."""

from __future__ import annotations

import contextlib
import logging
import threading
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from gmploop.scheduler import finalizers, slices, steps, threads
from gmploop.scheduler.interrupts import Interrupted
from gmploop.scheduler.m import M
from gmploop.scheduler.p import P, take

if TYPE_CHECKING:
    from gmploop.scheduler.cost import Cost
    from gmploop.scheduler.lanes import Lane
    from gmploop.scheduler.scheduler import Scheduler

logger = logging.getLogger("gmploop")

EnterLoop = Callable[[], contextlib.AbstractContextManager[object]]


class Workers:
    """Any thread may call it. Only it writes the scheduler's `ms` and each P's `m`."""

    def __init__(self, scheduler: Scheduler, enter_loop: EnterLoop) -> None:
        self._scheduler = scheduler
        self._enter_loop = enter_loop
        self.handoffs = 0  # Written under the scheduler's lock.
        self._warned = False  # Guarded by the scheduler's lock.
        self._rescue_is_due = False  # Set with a call of `_rescue`, which clears it.

    # The life of an M.

    def start_m(self, p: P) -> bool:
        """See that a P has an M. False if the loop is not running, or no thread is to be had."""
        scheduler = self._scheduler
        with scheduler.lock:
            return p.m is not None or (scheduler.running and self._new_m(p))

    def start_ms(self) -> None:
        """Do so for all the work that waits."""
        scheduler = self._scheduler
        for p in scheduler.ps:
            if p.m is None and p.has_gs():
                self.start_m(p)
        if scheduler.queue:
            scheduler.wake_one()

    def _new_m(self, p: P) -> bool:
        scheduler = self._scheduler
        p.m = m = M(scheduler, p)
        scheduler.ms.add(m)
        scheduler.idle.discard(p)
        if scheduler.threads.start(lambda: self._run_m(m), lambda: self.end_m(m)):
            scheduler.monitor.hurry()
            return True
        p.m = None
        scheduler.ms.discard(m)
        scheduler.idle.add(p)
        if not self._rescue_is_due:
            self._rescue_is_due = True
            scheduler.home.call(self._rescue)
        return False

    def _run_m(self, m: M) -> None:
        if not m.claim():
            return
        try:
            with self.thread_set_up(m):
                steps.schedule(m)
        except BaseException as error:
            if type(error) is not Interrupted and not self._scheduler.closed:
                self._scheduler.fail(error)
            steps.recover(m)
        if m.lane is self._scheduler.busy:  # This thread is next to take over from a long step.
            slices.ask_for(slices.SHORT)

    @contextlib.contextmanager
    def thread_set_up(self, m: M) -> Iterator[None]:
        scheduler, here = self._scheduler, self._scheduler.here
        m.thread, m.clock = threading.get_ident(), threads.CpuClock()
        before = here.g, here.ready
        here.m, here.g, here.ready = m, scheduler.outside, scheduler.outside.ready
        threads.run_as(m)
        finalizers.this_thread.scheduler = scheduler
        try:
            with self._enter_loop():
                yield
        finally:
            finalizers.this_thread.scheduler = None
            threads.run_as(None)
            here.m, (here.g, here.ready) = None, before

    def end_m(self, m: M) -> None:
        scheduler = self._scheduler
        with scheduler.lock:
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
            self.start_ms()

    # Steps that go on without their P.

    def hand_off(self, m: M, lane: Lane, cost: Cost | None) -> bool:
        """Give the P of an M that is in a step to a new M. The caller has a place in `lane`."""
        scheduler = self._scheduler
        with scheduler.lock:
            if scheduler.running and m.take_p():
                m.lane, m.lane_cost = lane, cost
                self.handoffs += 1
                self._new_m(m.p)
                if scheduler.trace is not None:
                    scheduler.trace.mark("handoff", {"P": m.p.number}, m.thread)
                return True
        lane.leave(cost)
        return False

    def change_lane(self, m: M, lane: Lane, cost: Cost | None) -> None:
        """Move an M that has no P. The caller has a place in `lane`."""
        with self._scheduler.lock:
            if m.lane is not None:
                m.lane, m.lane_cost, lane, cost = lane, cost, m.lane, m.lane_cost
        lane.leave(cost)

    def leave_behind(self, m: M) -> None:
        """Let a run of the loop end although this M is still in a step."""
        scheduler = self._scheduler
        with scheduler.lock:
            if m.take_p():
                m.p.m = None
                scheduler.idle.add(m.p)
            m.left_behind = not m.has_p

    # Running out of threads.

    def warn_of_thread_cap(self) -> None:
        scheduler = self._scheduler
        if self._warned or scheduler.blocked.running < scheduler.blocked.cap:
            return
        with scheduler.lock:
            warned, self._warned = self._warned, True
        if not warned:
            message = "%d threads are in blocking calls, which is the cap: further calls queue"
            scheduler.home.call(logger.warning, message, scheduler.blocked.cap)

    def _rescue(self) -> None:
        """The system refuses threads. Bring home the Gs that no M would come to."""
        scheduler = self._scheduler
        self._rescue_is_due = False
        served = [p for p in scheduler.ps if p.m is not None]
        stranded = [] if served else take(scheduler.queue, len(scheduler.queue))
        for p in scheduler.ps:
            if p in served:
                scheduler.wake(p)  # For the global queue.
            elif p.has_gs():
                stranded += take(p.runnext, 1) + take(p.queue, len(p.queue))
                stranded += [g for g in scheduler.away() if g.p is p]
        for g in stranded:
            g.leave_for(scheduler.home)
            g.merge_here()  # If it is in a step, it merges when that ends.

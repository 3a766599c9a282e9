"""How an M runs the Gs that it has found: the terms of a step, the step, and what it teaches."""

from __future__ import annotations

import resource
import threading
from collections import deque
from time import thread_time
from typing import TYPE_CHECKING

from gmploop.scheduler import forking, slices
from gmploop.scheduler.balance import can_take_turns, only_long_steps
from gmploop.scheduler.clock import monotonic
from gmploop.scheduler.g import HELD, QUEUED, RUNNING, WAITING, G
from gmploop.scheduler.handles import AnyHandle, Ready, raise_error
from gmploop.scheduler.interrupts import Interrupted
from gmploop.scheduler.permits import BLOCKING_STEP, LONG_STEP, Cost, Permit
from gmploop.scheduler.sweep import Sweep

if TYPE_CHECKING:
    from gmploop.scheduler.lanes import Lane
    from gmploop.scheduler.p import P
    from gmploop.scheduler.scheduler import Scheduler
    from gmploop.scheduler.turns import Turns

_ROUNDS_IN_A_STEP = 4  # Enough for a request to be read and answered.
_LONGEST_RUN = 0.002  # Seconds of light steps that keep one outbox and one reader's turn.
_REFUSALS = 8  # A reader that misses this many turns in a row moves home.
_THIS_THREAD = getattr(resource, "RUSAGE_THREAD", None)


class Stepper:
    """The half of an M that runs steps."""

    def __init__(self, scheduler: Scheduler, p: P) -> None:
        self.scheduler = scheduler
        self.p = p
        # Unlocked during a step. Whoever locks it then, other than to end the step, takes the P.
        self.grip = threading.Lock()
        self.grip.acquire()
        self.has_p = True  # Cleared by whoever takes it.
        # These three are guarded by the scheduler's lock.
        self.lane: Lane | None = None
        self.lane_cost: Cost | None = None  # For which it has its place there.
        self.left_behind = False  # By the end of a run of the loop.

        # Written by this M. The monitor reads them as hints.
        self.thread = 0
        self.in_step = False
        self.permit: Permit | None = None
        self.started = 0.0  # When the step began.
        self.g: G = scheduler.home  # The one in its step, or about to be released.

        self.sweep = Sweep(p)
        self._ready: Ready = deque()
        self._reading_since = 0.0  # Zero without a reader's turn.
        self._sleeps = -1  # The thread's count of them as the step began, if it may block.
        self._cpu_began = 0.0  # The thread's CPU time then, if the step may be slow otherwise.
        self._steps = 0  # Since the last `_run` began.
        self._refused_by: Lane | Turns | None = None
        self._cut_short = False
        self._now = monotonic()  # As the last step or poll ended.

    def _start(self, g: G) -> bool:
        """Make a G from a queue RUNNING. False if it was recalled meanwhile."""
        with g.lock:
            if g.state != QUEUED:
                return False
            g.state = RUNNING
            g.turn += 1
            if (ordered := g.ordered) is None:
                inbox, g.inbox = g.inbox, []  # In one go: a finalizer may post at any call.
                self._ready.extend(inbox)
            else:
                self._ready.extend(ordered.handles)
                ordered.thread = self.thread
        if g.p is not self.p:
            g.move_to(self.p)
        return True

    def _run(self, g: G, ready_since: float, *, sweeping: bool) -> None:
        """Take a step of a RUNNING G, and of those that may follow it in a sweep."""
        p, scheduler, ready, ordered = self.p, self.scheduler, self._ready, g.ordered
        self.permit, self._cut_short, self._cpu_began = None, False, 0.0
        self.g, self._steps = g, 0
        p.step_started = self.started = began = monotonic()
        cpu_began = thread_time() if sweeping else 0.0
        self.grip.release()
        try:
            self.in_step = True
            while scheduler.paused:
                self.in_step = False
                with forking.lock:
                    self.in_step = True
            self._take_steps(g, began + _LONGEST_RUN if sweeping and not scheduler.trace else 0.0)
        except (SystemExit, KeyboardInterrupt) as error:
            self._refused_by = None
            if type(error) is not Interrupted and g.successor is None:
                scheduler.home.call(raise_error, error)
        self.in_step = False
        elapsed = monotonic() - self.started
        if self.grip.acquire(False):
            p.step_started = 0.0
        else:
            self.has_p = False
        g = self.g
        scheduler.here.g = scheduler.home
        g.spent += elapsed
        self._end_reading()
        self.sweep.send_replies()
        self._now = monotonic()
        waited, seconds = self.started - ready_since, self._now - began
        p.count_steps(self._steps, waited, seconds if self.has_p else None)
        if sweeping and elapsed > BLOCKING_STEP and not self._cpu_began:  # Preempted, most likely.
            self._cpu_began = cpu_began + self.started - began
        self._learn(elapsed)
        if self._refused_by is not None:
            self._make_wait(g, self._refused_by)
        elif (ordered is None or not ordered.finish(ready)) and g.release(ready):
            p.push(g)
            if not self.has_p:
                scheduler.wake(p)
        self.g, self.permit = scheduler.home, None  # Or they would stay alive.

    def _take_steps(self, g: G, until: float) -> None:
        """Sweep on until then, or until a step is eventful. The last G stays RUNNING."""
        p, scheduler, ready, sweep = self.p, self.scheduler, self._ready, self.sweep
        here, turns = scheduler.here, scheduler.turns
        in_order = g.ordered is not None  # Its creator collects its timers.
        now = self.started
        while True:
            self._steps += 1
            here.g = self.g = g
            started = now
            permit = g.permit
            admitted = permit is None or (permit is self.permit and permit.checked == turns.epoch)
            if not (admitted or self.admit(g, permit)):  # type: ignore[arg-type]
                if self._refused_by is None:
                    g.leave_for(scheduler.home)
                    ready.append(None)
                return
            heap, rounds = g.timers.heap, 1 if in_order else _ROUNDS_IN_A_STEP
            while True:
                if heap and heap[0][0] <= now and not in_order:
                    ready.extend(g.timers.take_due(now))
                scheduler.run_round(ready)
                now = monotonic()
                if not ready:
                    break
                if self._cut_short or not (rounds := rounds - 1):
                    until = 0.0
                    break
            self._refused_by = None  # One within the step is repeated as the next one begins.
            if now > until or now - started > BLOCKING_STEP or self._cut_short or turns.home_waits:
                return
            if not (self.has_p and scheduler.running and (following := sweep.start_next(ready))):
                return
            g.spent += now - started
            if g.release():
                p.push(g)
            g = following
            p.step_started = self.started = now

    def take_ready(self) -> list[AnyHandle]:
        """For home, once it has given up on this M's step: all that the step has yet to run."""
        handles = self._ready.copy()
        self._ready.appendleft(None)
        self._cut_short = True
        return list(filter(None, handles))

    def _abandon(self) -> None:
        """Tidy up after an exception that has struck the scheduler's own code."""
        self.in_step = False
        self._end_reading()
        g = self.g
        if g is self.scheduler.home or g.state != RUNNING:
            return
        if g.ordered is None or not g.ordered.finish(self._ready):
            g.release(self._ready)  # The next run queues it.

    def admit(self, g: G, permit: Permit) -> bool:
        """Meet the terms of a permit, before or during a step. If not, its code must not run."""
        scheduler = self.scheduler
        turns = scheduler.turns
        self._refused_by, self._cpu_began = None, 0.0
        if permit.reads and not self._reading_since:
            if g.refusals > _REFUSALS or not (turns.pay() or g.ordered):
                return False
            if not turns.begin_reading():
                self._refused_by = turns
                return False
            self._reading_since = monotonic()
        if permit.checked != turns.epoch and not turns.still_holds(permit):
            return False
        if (permit.may_block or not permit.cost.light) and not self._make_room(g, permit):
            return False
        if not permit.reads:
            self._end_reading()
        if g.refusals:
            g.refusals = 0
            scheduler.rouse_lanes()
        self.permit = permit
        return True

    def _make_room(self, g: G, permit: Permit) -> bool:
        """See that a step which may be slow holds up nothing else. False if it has to wait."""
        scheduler, p, cost = self.scheduler, self.p, permit.cost
        self.sweep.send_replies()
        if self.sweep.watches:
            self.sweep.dissolve()
            scheduler.wake(p)  # It may be another M's by now.
            scheduler.offer(p.backlog(monotonic()))
        blocks = cost.blocking > 0.5
        if can_take_turns(permit) and only_long_steps(scheduler):
            for _ in range(scheduler.busy.count_waiting()):  # Or each would wait out a whole queue.
                scheduler.busy.rouse_one()
        elif blocks or cost.mean > LONG_STEP:
            lane = scheduler.blocked if blocks else scheduler.busy
            if not self._enter(lane, cost, in_turn=g.refusals > 0):
                self._refused_by = lane
                return False
        if not permit.may_block:
            self._cpu_began = thread_time()
        elif _THIS_THREAD is not None:
            self._sleeps = resource.getrusage(_THIS_THREAD).ru_nvcsw
        return True

    def _enter(self, lane: Lane, cost: Cost, *, in_turn: bool) -> bool:
        """Go on without a P, in a place of this lane. False if it has none free."""
        staff = self.scheduler.staff
        if not self.has_p:
            is_there = self.lane is lane and self.lane_cost is cost
            return is_there or staff.change_lane(self, lane, cost, in_turn)
        if not lane.enter(cost, in_turn=in_turn):
            return False
        if staff.hand_off(self, lane, cost) and lane is self.scheduler.busy:
            slices.ask_for(slices.USUAL)
        return True

    def _end_reading(self) -> None:
        if since := self._reading_since:
            self._reading_since = 0.0
            self.scheduler.turns.end_reading(monotonic() - since)

    def must_go_home(self) -> bool:
        """After a refusal in `admit`: say whether waiting would be no use."""
        return self._refused_by is None

    def cut_short(self) -> None:
        """End the step as soon as the current handle returns."""
        if not self._cut_short:
            self._cut_short = True
            self._ready.appendleft(None)

    def _learn(self, elapsed: float) -> None:
        permit = self.permit
        if (trace := self.scheduler.trace) is not None:
            trace.step(permit.cost.name if permit else "I/O", self.started, elapsed)
        if self._refused_by is None and not can_take_turns(permit):
            self.p.load.last_short_step = self._now
        if permit is None:
            return
        if self._cpu_began and not permit.may_block:  # Waiting for a core is not the step's cost.
            elapsed = max(thread_time() - self._cpu_began, 0)
        elif not permit.may_block:  # It may have waited all that time. If not, the next is timed.
            elapsed = min(elapsed, LONG_STEP)
        slow = elapsed > BLOCKING_STEP
        # Every P would fight over the cache line if each short step of a busy route wrote its cost.
        if slow or not permit.cost.light or not self.p.steps & 15:
            permit.cost.record(elapsed)
        if permit.may_block:
            if slow and _THIS_THREAD is not None:
                slow = resource.getrusage(_THIS_THREAD).ru_nvcsw > self._sleeps
            permit.cost.record_blocking(slow)

    def _make_wait(self, g: G, gate: Lane | Turns) -> None:
        self._refused_by = None
        g.refusals += 1
        with g.lock:
            if g.ordered is None:
                g.inbox[:0] = self._ready
                g.turn -= 1  # The events that were queued for this turn still are.
            else:
                g.ordered.thread = 0
            # A G that was asked to leave while it ran need not wait for that.
            successor = g.leaving
            g.state = WAITING if successor is None or g.ordered else HELD
            waits = g.state == WAITING
        self._ready.clear()
        if waits:
            if gate is self.scheduler.blocked:
                self.scheduler.staff.warn_of_thread_cap()
            gate.wait(g)
        elif successor is not None:
            successor.call(g.merge_here)
        self.scheduler.rouse_lanes()

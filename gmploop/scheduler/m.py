"""M: a thread's tenure of a P. It finds Gs and runs them, until it loses the P or is not needed."""

from __future__ import annotations

import resource
import threading
from collections import deque
from time import monotonic
from typing import TYPE_CHECKING

from gmploop.scheduler import slices, threads
from gmploop.scheduler.g import HELD, QUEUED, RUNNING, WAITING, G
from gmploop.scheduler.handles import Ready, raise_error
from gmploop.scheduler.p import QUEUE_SIZE, P, take
from gmploop.scheduler.permits import LONG_STEP, Cost, Permit
from gmploop.scheduler.stopping import Interrupted

if TYPE_CHECKING:
    from gmploop.scheduler.lanes import Lane
    from gmploop.scheduler.scheduler import Scheduler
    from gmploop.scheduler.turns import Turns

GLOBAL_TICK = 61  # A prime, so that it falls in step with no pattern in the program.
RUNNEXT_IN_A_ROW = 3
_ROUNDS_IN_A_STEP = 4  # Enough for a request to be read and answered.
_POLL_INTERVAL = 0.01
_BLOCKING_STEP = 0.0003  # A shorter sleep is not worth another thread.
_REFUSALS = 8  # A reader that misses this many turns in a row moves home.
_THIS_THREAD = getattr(resource, "RUSAGE_THREAD", None)


def _is_light(cost: Cost) -> bool:
    return cost.known() and 2 * cost.mean < _BLOCKING_STEP


class M:
    def __init__(self, scheduler: Scheduler, p: P) -> None:
        self.scheduler = scheduler
        self.p = p
        # Unlocked during a step. Whoever locks it then, other than to end the step, takes the P.
        self.grip = threading.Lock()
        self.grip.acquire()
        self.has_p = True  # Cleared by whoever takes it.
        self.lane: Lane | None = None  # Guarded by the scheduler's lock.
        self.ended = False  # Guarded by the scheduler's lock.
        self._unclaimed = threading.Lock()  # Locked by the M's thread, or by whoever dismisses it.

        # Written by this M. The monitor reads them as hints.
        self.thread = 0
        self.in_step = False
        self.clock: threads.CpuClock | None = None
        self.permit: Permit | None = None

        self._ready: Ready = deque()
        self._reading = False
        self._sleeps = -1  # The thread's count of them as the step began, if it may block.
        self._refused_by: Lane | Turns | None = None
        self._cut_short = False
        self._runnext_streak = 0
        self._polled = 0.0
        self._now = monotonic()  # As the last step or poll ended.
        self._last_events = 0

    def run(self) -> None:
        if not self._unclaimed.acquire(False):
            return
        scheduler, monitor = self.scheduler, self.scheduler.monitor
        self.thread = threading.get_ident()
        self.clock = threads.CpuClock()
        with scheduler.staff.thread_set_up(self, self._ready):
            while self.has_p and scheduler.running and (g := self._find_work()) is not None:
                if scheduler.searching or scheduler.queue or monitor.asleep:
                    self._pass_on_the_watch()
                try:
                    self._execute(g)
                except Interrupted:  # It came too late for the step that it was meant for.
                    self._abandon(g)
                del g  # Or a parked M would keep its last G's listener and server alive.
        if self.lane is scheduler.busy:  # This thread is next to take over from a long step.
            slices.ask_for(slices.SHORT)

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

    def _abandon(self, g: G) -> None:
        self.in_step = False
        if self._reading:
            self._reading = False
            self.scheduler.turns.end_reading(0.0)
        if g.state == RUNNING and (g.ordered is None or not g.ordered.finish(self._ready)):
            g.release(self._ready)  # The next run queues it.

    # Finding work.

    def _find_work(self) -> G | None:
        p, scheduler = self.p, self.scheduler
        while True:
            now = self._now
            if p.next_alarm <= now:
                p.ring_alarms()
                self._share_backlog(now)
            try:
                if (tick := p.steps % GLOBAL_TICK) == 0 and scheduler.queue:
                    return scheduler.queue.popleft()
                if tick == 1 or now - self._polled > _POLL_INTERVAL:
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
        # Say so first, then look once more: whoever adds work later is bound to see this P idle.
        scheduler.searching.discard(p)
        scheduler.idle.add(p)
        try:
            if p.queue or p.runnext or self._take_from_global() or self._steal():
                return True
            return scheduler.running and self._park()
        finally:
            scheduler.idle.discard(p)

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
            if self.scheduler.worth_stealing(p, victim.backlog(now)) and p.steal_from(victim):
                return True
        return False

    def _park(self) -> bool:
        p, scheduler = self.p, self.scheduler
        started = monotonic()
        worked = started - self._polled
        # Even with descriptors to watch: they may be recalled, and the thread should then expire.
        self._poll(min(max(p.next_alarm - started, 0), threads.IDLE_SECONDS))
        rested = self._polled - started
        weight = min((worked + rested) * 50, 1)  # The mean covers some 20 ms.
        p.idle_share += (rested / (worked + rested + 1e-9) - p.idle_share) * weight
        return rested < threads.IDLE_SECONDS or not scheduler.staff.retire(p)

    def _poll(self, timeout: float) -> int:
        p = self.p
        with p.polling:
            count, woken = p.poll(timeout)
        # A wake-up is left for the poll that parks, which would otherwise sleep through it.
        if woken and timeout:
            p.poller.clear_wake()
        self._polled = self._now = now = monotonic()
        self._last_events = count
        if count > 1:
            self._share_backlog(now)
        return count

    def _share_backlog(self, now: float) -> None:
        scheduler = self.scheduler
        if scheduler.idle or len(scheduler.ps) < scheduler.procs:
            scheduler.idle.discard(self.p)
            scheduler.offer(self.p.backlog(now))

    # Running a G.

    def _execute(self, g: G) -> None:
        p, scheduler, ready = self.p, self.scheduler, self._ready
        with g.lock:
            if g.state != QUEUED:
                return  # It was recalled while in the queue.
            g.state = RUNNING
            g.turn += 1
            if (ordered := g.ordered) is None:
                inbox, g.inbox = g.inbox, []  # In one go: a finalizer may post at any call.
                ready.extend(inbox)
                del inbox
            else:
                ready.extend(ordered.handles)
                ordered.thread = self.thread
        if g.p is not p:
            g.move_to(p)
        p.steps += 1
        p.step_started = started = monotonic()
        p.waits[int((started - g.queued_at) * 1e6).bit_length()] += 1
        heap = g.timers.heap if ordered is None else None  # Or its creator collects the timers.

        here, permit = scheduler.here, g.permit
        here.g = g
        cleared = permit is None or (permit.cleared == scheduler.turns.epoch and not g.refusals)
        self.permit = permit if cleared else None
        self._cut_short = False
        self.grip.release()
        try:
            self.in_step = True
            if cleared or self.admit(g, permit):  # type: ignore[arg-type]
                rounds = _ROUNDS_IN_A_STEP if ordered is None else 1
                now = started
                while True:
                    if heap and heap[0][0] <= now:
                        ready.extend(g.timers.take_due(now))
                    if not ready:
                        break
                    scheduler.run_round(ready)
                    rounds -= 1
                    if not (ready and rounds) or self._cut_short:
                        break
                    now = monotonic()
                self._refused_by = None  # One within the step is repeated as the next one begins.
            elif self._refused_by is None:
                g.leave_for(scheduler.home)
                ready.append(None)
        except (SystemExit, KeyboardInterrupt) as error:
            self._refused_by = None
            if type(error) is not Interrupted:
                scheduler.home.call(raise_error, error)
        self.in_step = False
        self._now = now = monotonic()
        elapsed = now - started
        g.spent += elapsed
        if self.grip.acquire(False):
            p.step_started = 0.0
            cost = p.step_cost  # One long step may only have lost its CPU, so it counts for less.
            p.step_cost = cost + (elapsed - cost) / 8 if elapsed < 8 * cost else 2 * cost + 1e-5
            p.busy_time += elapsed
        else:
            self.has_p = False

        if self._reading:
            self._reading = False
            scheduler.turns.end_reading(elapsed)
        # Every P would fight over the cache line if each short step of a busy route wrote its cost.
        if self.permit is not None and (
            not cleared or elapsed > _BLOCKING_STEP or not p.steps & 15
        ):
            self._learn(self.permit, elapsed)
        if scheduler.trace is not None:
            scheduler.trace.step(self.permit.cost.name if self.permit else "I/O", started, elapsed)
        here.g = scheduler.home  # Or the G would stay alive.

        if self._refused_by is not None:
            self._make_wait(g, self._refused_by)
        elif (ordered is None or not ordered.finish(ready)) and g.release(ready):
            p.push(g)
            if not self.has_p:
                scheduler.wake(p)
            elif len(p.queue) > 1:
                self._share_backlog(now)

    def admit(self, g: G, permit: Permit) -> bool:
        """Meet the terms of a permit, before or during a step. If not, its code must not run."""
        scheduler = self.scheduler
        turns = scheduler.turns
        cost = permit.cost
        self._refused_by = None
        if permit.reads and not self._reading:
            if g.refusals > _REFUSALS or not (turns.pay() or g.ordered):
                return False
            if not turns.begin_reading():
                self._refused_by = turns
                return False
            self._reading = True
        if permit.checked != turns.epoch and not turns.still_holds(permit):
            return False
        if permit.may_block or cost.mean > LONG_STEP:
            blocks = cost.blocking > 0.5
            if (blocks or cost.mean > LONG_STEP) and self.has_p:
                lane = scheduler.blocked if blocks else scheduler.busy
                if not lane.enter(in_turn=g.refusals > 0):
                    self._refused_by = lane
                    return False
                if scheduler.staff.hand_off(self, lane) and not blocks:
                    slices.ask_for(slices.USUAL)
            if permit.may_block and _THIS_THREAD is not None:
                self._sleeps = resource.getrusage(_THIS_THREAD).ru_nvcsw
        elif permit.cleared != permit.checked and not permit.reads and _is_light(cost):
            permit.cleared = permit.checked
        if g.refusals:
            g.refusals = 0
            scheduler.rouse_lanes()
        self.permit = permit
        return True

    def must_go_home(self) -> bool:
        """After a refusal in `admit`: say whether waiting would be no use."""
        return self._refused_by is None

    def cut_short(self) -> None:
        """End the step as soon as the current handle returns."""
        if not self._cut_short:
            self._cut_short = True
            self._ready.appendleft(None)

    def _learn(self, permit: Permit, elapsed: float) -> None:
        cost = permit.cost
        if elapsed > _BLOCKING_STEP or not self.p.steps & 15 or not _is_light(cost):
            cost.record(elapsed)
            if not _is_light(cost):
                permit.cleared = -1
        if permit.may_block:
            slept = elapsed > _BLOCKING_STEP
            if slept and _THIS_THREAD is not None:
                slept = resource.getrusage(_THIS_THREAD).ru_nvcsw > self._sleeps
            permit.cost.record_blocking(slept)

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

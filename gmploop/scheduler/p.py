"""P: a run queue of Gs, a timer heap and a poller. An M needs one to start a step."""

from __future__ import annotations

import threading
from collections import deque
from math import inf
from typing import TYPE_CHECKING

from gmploop import netpoller
from gmploop.netpoller import ONLY_READABLE
from gmploop.scheduler.balance import Load
from gmploop.scheduler.clock import monotonic
from gmploop.scheduler.g import IDLE, QUEUED, G
from gmploop.scheduler.outbox import Outbox
from gmploop.scheduler.timers import Timers

if TYPE_CHECKING:
    from gmploop.scheduler.m import M
    from gmploop.scheduler.scheduler import Scheduler
    from gmploop.scheduler.sweep import Sweep

QUEUE_SIZE = 256


class Alarm:
    """Has a P wake a G for its earliest timer."""

    __slots__ = ("_cancelled", "_lock", "_when", "g", "timers")

    def __init__(self, when: float, g: G, lock: threading.RLock) -> None:
        self._when = when
        self._lock = lock
        # The rest is guarded by _lock, which is the P's.
        self._cancelled = False
        self.g: G | None = g
        self.timers: Timers | None = None

    def __lt__(self, other: Alarm) -> bool:
        return False

    def cancel(self) -> None:
        with self._lock:
            self._cancelled = True
            self.g = None
            if self.timers is not None:
                self.timers.note_cancelled()


class P:
    def __init__(self, scheduler: Scheduler, number: int) -> None:
        self.scheduler = scheduler
        self.number = number
        self.poller = netpoller.DefaultPoller()
        self.polling = threading.Lock()  # Held for a poll, by the P's M or by the monitor.
        self.outbox = Outbox()
        self.m: M | None = None  # Written under the scheduler's lock.

        # Guarded by deque's atomic operations. Anyone pushes, and anyone takes from the front.
        self.queue: deque[G] = deque()
        # The G that a step has just made ready. It runs next, on a warm cache, and is not stolen.
        self.runnext: deque[G] = deque()

        self._timer_lock = threading.RLock()
        self._alarms = Timers()  # Guarded by _timer_lock.
        self.next_alarm = inf  # Written under _timer_lock. Never later than the earliest alarm.

        # Written by the P's M. Peers, the monitor and statistics read them as hints.
        self.step_started = 0.0  # Zero between steps.
        self.step_cost = 0.0  # A running mean.
        self.load = Load()
        self.steps = 0
        self.steals = 0
        self.busy_time = 0.0
        # Entry n counts the steps that waited in a queue for under 2**n microseconds, and no less
        # than half of that.
        self.waits = [0] * 64

    def push(self, g: G) -> None:
        g.queued_at = monotonic()
        self.queue.append(g)
        if len(self.queue) > QUEUE_SIZE:
            self._overflow()

    def _overflow(self) -> None:
        self.scheduler.queue.extend(take(self.queue, QUEUE_SIZE // 2))
        self.scheduler.wake_one()

    def count_steps(self, steps: int, waited: float, seconds: float | None) -> None:
        """`seconds` is None if the last of the steps lost the P."""
        self.steps += steps
        self.waits[int(waited * 1e6).bit_length()] += steps
        if seconds is not None:
            self.busy_time += seconds
            cost, each = self.step_cost, seconds / steps
            # One long step may only have lost its CPU, so it counts for less.
            self.step_cost = cost + (each - cost) / 8 if each < 8 * cost else 2 * cost + 1e-5

    def backlog(self, now: float) -> float:
        """Estimate how many seconds the last G in the queue has yet to wait."""
        if not self.queue:
            return 0.0
        started = self.step_started
        if not started:
            return (len(self.queue) - 1) * self.step_cost
        return now - started + len(self.queue) * self.step_cost  # A step is half done, say.

    def steal_from(self, victim: P) -> bool:
        stolen = take(victim.queue, (len(victim.queue) + 1) // 2)
        if stolen:
            self.queue.extend(stolen)
            self.steals += 1
            self.load.rebalanced = victim.load.rebalanced = monotonic()
            if (trace := self.scheduler.trace) is not None:
                trace.mark("steal", {"from": victim.number, "to": self.number, "Gs": len(stolen)})
        return bool(stolen)

    def poll(self, timeout: float | None, sweep: Sweep | None = None) -> tuple[int, bool]:
        """Put the Gs that have events in the queue, or light ones in a sweep. Hold `polling`.

        Return their count, and whether the poller was woken.
        """
        poller = self.poller
        events = poller.poll(timeout, max(QUEUE_SIZE // 2, 2))
        find, this_poll = poller.watches.get, poller.polls
        count, woken, now, queue = 0, False, monotonic(), self.queue
        light_mask, swept = -1 if sweep is None else ONLY_READABLE, []
        for fd, mask in events:
            watch = find(fd)
            if watch is None:
                woken = woken or fd == poller.wake_fd
                continue
            g = watch.owner
            permit = g.permit
            if mask == light_mask and permit and permit.cost.light and not permit.may_block:
                swept.append(watch)
            elif g.deliver(watch, mask, self, this_poll):
                g.queued_at = now
                queue.append(g)
                count += 1
        if len(queue) > QUEUE_SIZE:
            self._overflow()
        if sweep is not None:
            sweep.begin(this_poll, swept)
        return count + len(swept), woken

    def set_alarm(self, when: float, g: G) -> Alarm:
        alarm = Alarm(when, g, self._timer_lock)
        with self._timer_lock:
            self._alarms.add(alarm)
            sooner = when < self.next_alarm
            if sooner:
                self.next_alarm = when
        if sooner:
            self.scheduler.wake(self)
        return alarm

    def ring_alarms(self) -> None:
        with self._timer_lock:
            due = [alarm.g for alarm in self._alarms.take_due(monotonic())]
            self.next_alarm = self._alarms.earliest()
        for g in due:
            if g.rouse(from_state=IDLE):
                self.push(g)
            elif g.state != QUEUED:
                g.call(int)  # Its owner may have seen the alarm still set, and be about to let go.

    def has_gs(self) -> bool:
        return bool(self.queue or self.runnext or self.poller.watches or self._alarms.heap)

    def close(self) -> None:
        self.queue.clear()
        self.runnext.clear()
        self._alarms.clear()
        self.poller.close()


def take(queue: deque[G], count: int) -> list[G]:
    """Take up to `count` Gs from the front of a queue that others may be emptying."""
    taken = []
    try:
        for _ in range(count):
            taken.append(queue.popleft())
    except IndexError:
        pass
    return taken

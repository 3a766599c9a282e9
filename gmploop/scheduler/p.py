"""P: a run queue of Gs, a heap of alarms and a poller. An M needs one to start a step.

Everything here may be used by any thread. What only the P's own M writes is in `Load`, `Search` and
`Sweep`.
"""

from __future__ import annotations

import contextlib
import threading
from collections import deque
from typing import TYPE_CHECKING

from gmploop import netpoller
from gmploop.netpoller import ONLY_READABLE
from gmploop.scheduler.alarms import Alarm, Alarms
from gmploop.scheduler.clock import monotonic
from gmploop.scheduler.g import G
from gmploop.scheduler.load import Load
from gmploop.scheduler.outbox import Outbox

if TYPE_CHECKING:
    from gmploop.scheduler.m import M
    from gmploop.scheduler.scheduler import Scheduler
    from gmploop.scheduler.sweep import Sweep

QUEUE_SIZE = 256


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

        self.alarms = Alarms()
        self.load = Load()
        self.rebalanced = 0.0  # When it last stole or was stolen from. Any thief writes it.

    def push(self, g: G) -> None:
        self.queue.append(g)
        if len(self.queue) > QUEUE_SIZE:
            self._overflow()

    def _overflow(self) -> None:
        self.scheduler.queue.extend(take(self.queue, QUEUE_SIZE // 2))
        self.scheduler.wake_one()

    def backlog(self, now: float) -> float:
        """Estimate how many seconds the last G in the queue has yet to wait."""
        if not self.queue:
            return 0.0
        started, cost = self.load.step_started, self.load.step_cost
        if not started:
            return (len(self.queue) - 1) * cost
        return now - started + len(self.queue) * cost  # The step is taken to be half done.

    def steal_from(self, victim: P) -> bool:
        stolen = _take_unpinned(victim.queue, (len(victim.queue) + 1) // 2)
        if stolen:
            self.queue.extend(stolen)
            self.load.steals += 1
            self.rebalanced = victim.rebalanced = monotonic()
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
        count, woken, queue = 0, False, self.queue
        light_mask, swept = -1 if sweep is None else ONLY_READABLE, []
        for fd, mask in events:
            watch = find(fd)
            if watch is None:
                woken = woken or fd == poller.wake_fd
                continue
            g: G = watch.owner
            permit = g.permit
            if mask == light_mask and permit and permit.cost.light and not permit.may_block:
                swept.append(watch)
            elif g.deliver(watch, mask, self, this_poll):
                queue.append(g)
                count += 1
        if len(queue) > QUEUE_SIZE:
            self._overflow()
        if sweep is not None:
            sweep.begin(this_poll, swept)
        return count + len(swept), woken

    def set_alarm(self, when: float, g: G) -> Alarm:
        alarm, is_earliest = self.alarms.add(when, g)
        if is_earliest:
            self.scheduler.wake(self)
        return alarm

    def ring_alarms(self) -> None:
        for g in self.alarms.take_due(monotonic()):
            if g.ring():
                self.push(g)

    def has_gs(self) -> bool:
        return bool(self.queue or self.runnext or self.poller.watches or self.alarms.timers.heap)

    def close(self) -> None:
        self.queue.clear()
        self.runnext.clear()
        self.alarms.timers.clear()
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


def _take_unpinned(queue: deque[G], count: int) -> list[G]:
    gs = queue.copy()
    if not any(g.pins for g in gs):
        return take(queue, count)
    taken = []
    for g in [g for g in gs if not g.pins][:count]:
        with contextlib.suppress(ValueError, IndexError):  # Somebody else was quicker.
            queue.remove(g)
            taken.append(g)
    return taken

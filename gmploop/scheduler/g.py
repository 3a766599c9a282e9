"""G: a serial unit of work, with its own callbacks, timers and descriptors."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable
from math import inf
from typing import TYPE_CHECKING, Any, Final

from gmploop.netpoller import READ, READABLE, WRITABLE, Poller, Watch
from gmploop.scheduler.handles import AnyHandle, Ready, make_handle
from gmploop.scheduler.timers import Timers

if TYPE_CHECKING:
    from gmploop.scheduler.ordered import OrderedRound
    from gmploop.scheduler.p import Alarm, P
    from gmploop.scheduler.permits import Permit
    from gmploop.scheduler.scheduler import Scheduler

# The states of a G. Small integers, because looking up an enum's members is slow.
IDLE: Final = 0  # Has nothing to run.
QUEUED: Final = 1  # Is in a run queue.
WAITING: Final = 2  # Has work, but waits for a reader's turn or a spare thread.
HELD: Final = 3  # Is in another G's hands: being made, run in order, or on its way to a merge.
RUNNING: Final = 4
MERGED: Final = 5  # Has given all it had to `successor`, for good.


class G:
    """Only the thread that runs or holds a G, its owner, may touch the unguarded fields."""

    __slots__ = (
        "__weakref__", "alarm", "inbox", "leaving", "lock", "may_dock", "muted", "on_arrival",
        "ordered", "origin", "p", "permit", "queued_at", "refusals", "scheduler",
        "serves_a_client", "since", "spent", "state", "successor", "tasks_inside", "timers", "turn",
        "watches",
    )  # fmt: skip

    def __init__(self, scheduler: Scheduler, permit: Permit | None = None) -> None:
        self.scheduler = scheduler
        self.lock = threading.RLock()
        self.state: int = HELD  # Guarded by lock.
        self.inbox: list[AnyHandle] = []  # Guarded by lock.
        self.turn = 0  # Guarded by lock: how many times it has been started.
        self.since = 0  # Guarded by lock: its P's last poll that began before it was released.
        self.watches: dict[int, Watch] = {}  # Written by the owner, under lock.
        self.muted = False  # Guarded by lock: some watch was taken out of the poller.
        self.p: P | None = None  # Written by the owner, under lock: has its watches and alarm.
        self.successor: G | None = None  # Written once, under lock.
        self.leaving: G | None = None  # Written by anyone, under lock: the G to merge into.
        self.tasks_inside = False  # Only ever set; home reads it to learn whom to recall.
        self.on_arrival: Callable[[], object] | None = None
        self.permit = permit
        self.serves_a_client = True  # If not, a run of the loop waits for its steps to end.
        self.may_dock = False  # Whether it should go home to spread the tasks that it makes.
        self.origin: Any = None  # The listener, if this is a connection. Set before it runs.
        self.queued_at = 0.0  # Written by whoever puts it in a run queue.
        self.refusals = 0
        self.spent = 0.0  # Seconds in steps.
        self.ordered: OrderedRound | None = None
        self.timers = Timers()
        self.alarm: Alarm | None = None
        scheduler.gs.add(weakref.ref(self, scheduler.forget))

    def current(self) -> G:
        """Return the G that now has what this one had."""
        g = self
        while g.successor is not None:
            g = g.successor
        return g

    # From any thread.

    def post(self, handle: AnyHandle) -> None:
        with self.lock:
            state = self.state
            if state != MERGED:
                self.inbox.append(handle)
                if state != IDLE:
                    return
                self.state = QUEUED
        if state == IDLE:
            self.scheduler.enqueue(self)
        else:  # Link by link, so that it cannot overtake what a merge is passing on.
            assert self.successor is not None
            self.successor.post(handle)

    def call(self, callback: Callable[..., object], *args: object) -> None:
        self.post(make_handle(self.scheduler.loop, callback, args))

    def rouse(self, *, from_state: int) -> bool:
        """Move to QUEUED if in the given state. If it returns True, put the G in a run queue."""
        with self.lock:
            if self.state != from_state:
                return False
            self.state = QUEUED
            return True

    def deliver(self, watch: Watch, mask: int, p: P, poll: int) -> bool:
        """Queue the callbacks for an event. If it returns True, put the G in a run queue."""
        with self.lock:
            # The G may have consumed the event by now, or it may be about an older socket with the
            # same number. If not, the next poll reports it again.
            if self.p is not p or self.since >= poll or watch.since >= poll:
                return False
            state = self.state
            if state > QUEUED:
                # Nobody can consume the event yet, so the poller would report it without pause.
                if watch.events:
                    p.poller.update(watch, 0)
                    self.muted = True
                return False
            if watch.turn != self.turn:
                watch.turn = self.turn
                if mask & READABLE and watch.reader is not None:
                    self.inbox.append(watch.reader)
                if mask & WRITABLE and watch.writer is not None:
                    self.inbox.append(watch.writer)
            self.state = QUEUED
            return state == IDLE

    def wake(self, turn: int) -> bool:
        """Take hold of a G again after `sleep`. False if it has been given work meanwhile."""
        with self.lock:
            if self.state != IDLE or self.turn != turn:
                return False
            self.state = HELD
            return True

    def take_from_step(self, scheduled: list[AnyHandle]) -> None:
        """Take hold of a G whose step has been given up, with what that step has scheduled."""
        with self.lock:
            if self.state == RUNNING:
                self.state = HELD
                self.inbox[:0] = scheduled

    def leave_for(self, successor: G) -> None:
        """Merge into another G instead of running again. Home is never turned down for another."""
        with self.lock:
            if self.leaving is not self.scheduler.home:
                self.leaving = successor

    # From the owner.

    def poller(self) -> Poller:
        if self.p is None:
            self.p = self.scheduler.next_p()
        return self.p.poller

    def watch(self, fd: int, file: object, event: int, handle: AnyHandle | None) -> AnyHandle:
        """Set or remove the reader or the writer of a descriptor, and return the previous one."""
        watch = self.watches.get(fd)
        if handle is None and not (watch and (watch.reader if event == READ else watch.writer)):
            return None
        if watch is None:
            watch = Watch(self, fd, file)
        poller = self.poller()
        with self.lock:
            others = watch.wanted() & ~event
            events = others if handle is None else others | event
            if not poller.update(watch, events) and events:
                poller.update(watch, events)
            if event == READ:
                previous, watch.reader = watch.reader, handle
            else:
                previous, watch.writer = watch.writer, handle
            if events:
                self.watches[fd] = watch
            else:
                del self.watches[fd]
        return previous

    def take_inbox(self) -> list[AnyHandle]:
        """Take what has been posted to the G while it was held."""
        with self.lock:
            inbox, self.inbox = self.inbox, []
        return inbox

    def sleep(self) -> bool:
        """End a hold, but leave the G's timers to its holder. False if it has something to do."""
        with self.lock:
            if self.state != HELD or self.inbox or self.leaving is not None:
                return False
            self.state = IDLE
            return True

    def move_to(self, p: P) -> None:
        """Take the descriptors and timers along to another P."""
        self._disarm()
        with self.lock:
            old, self.p, self.since = self.p, p, 0
            if old is not None:
                for watch in self.watches.values():
                    if old.poller.update(watch, 0):
                        p.poller.restore(watch)
        if old is not None:
            old.outbox.flush()  # A merge would not look there.

    def release(self, unfinished: Ready | None = None) -> bool:
        """End a run or a hold. If it returns True, put the G in a run queue."""
        heap = self.timers.heap
        if heap:
            if self.alarm is None or heap[0][0] < self.alarm._when or self.alarm.timers is None:
                self._arm()
        elif self.alarm is not None and not self.watches:
            self._disarm()
        with self.lock:
            if self.state == MERGED:  # It was recalled while it was held.
                return False
            if (p := self.p) is not None:
                self.since = p.poller.polls
            if unfinished:
                self.inbox[:0] = filter(None, unfinished)
                unfinished.clear()
            successor = self.leaving
            if successor is not None:
                self.state = HELD
            else:
                self.state = state = QUEUED if self.inbox else IDLE
                if not self.muted:
                    return state == QUEUED
                self.muted = False
                for watch in self.watches.values():
                    if not watch.events:
                        self.poller().restore(watch)
        if successor is not None:
            successor.call(self.merge_here)
            return False
        if p is not None and p.m is None:  # It had nothing left to watch.
            self.scheduler.wake(p)
        return state == QUEUED

    def merge_here(self) -> bool:
        """Merge into the G that the calling thread is running. False while this one runs."""
        here = self.scheduler.here
        successor = here.g
        with self.lock:
            if self.state >= RUNNING:
                return self.state == MERGED
            if self.ordered is not None:
                self.ordered.withdraw()
            self.successor = successor
            self.state = MERGED
            inbox, self.inbox = self.inbox, []
            watches = [w for w in self.watches.values() if self.poller().update(w, 0)]
            self.watches.clear()
            successor.tasks_inside |= self.tasks_inside
            # The successor's poller reports the events again. The rest goes under the lock, or
            # what is posted next could overtake it.
            events = {id(each) for watch in watches for each in (watch.reader, watch.writer)}
            here.ready.extend([each for each in inbox if id(each) not in events])
        self._disarm()
        if self.p is not None:  # The successor may do anything, even end the process.
            self.p.outbox.flush()
        if self.refusals:
            self.scheduler.rouse_lanes()
        for watch in watches:
            successor.adopt(watch)
        for timer in self.timers.take_due(inf):
            successor.timers.add(timer)
        if (arrived := self.on_arrival) is not None:
            self.on_arrival = None
            arrived()
        return True

    def adopt(self, watch: Watch) -> None:
        """Take over the callbacks of a watch that is in no poller."""
        with self.lock:
            own = self.watches.setdefault(watch.fd, Watch(self, watch.fd, watch.file))
            own.reader, own.writer = own.reader or watch.reader, own.writer or watch.writer
            if self.state == HELD and not own.events:
                self.muted = True
            else:
                self.poller().restore(own)

    def _arm(self) -> None:
        self._disarm()
        if (when := self.timers.earliest()) < inf:
            if self.p is None:
                self.p = self.scheduler.next_p()
            self.alarm = self.p.set_alarm(when, self)

    def _disarm(self) -> None:
        if self.alarm is not None:
            self.alarm.cancel()
            self.alarm = None

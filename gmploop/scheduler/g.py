"""G: a serial unit of work, with its own callbacks, timers and descriptors.

A G's state changes only in the methods below:

    IDLE, by post, deliver or ring ......... QUEUED     HELD, by begin_round ...... QUEUED
    IDLE, by start_swept ................... RUNNING    HELD, by sleep ............ IDLE
    IDLE, by wake .......................... HELD       WAITING, by end_wait ...... QUEUED
    QUEUED, by start ....................... RUNNING    RUNNING, by turn_away ..... WAITING
    RUNNING or HELD, by release ............ IDLE or QUEUED, or HELD if another G is to have it
    any but RUNNING, by merge_here ......... MERGED
"""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable, Iterable
from math import inf
from typing import TYPE_CHECKING, Any, Final

from gmploop.netpoller import ONLY_READABLE, READ, READABLE, WRITABLE, Poller, Watch
from gmploop.scheduler.clock import monotonic
from gmploop.scheduler.handles import AnyHandle, Ready, make_handle
from gmploop.scheduler.ordered import OrderedRound
from gmploop.scheduler.timers import Timers

if TYPE_CHECKING:
    from gmploop.scheduler.alarms import Alarm
    from gmploop.scheduler.p import P
    from gmploop.scheduler.permit import Permit
    from gmploop.scheduler.scheduler import Scheduler
    from gmploop.scheduler.threads import CachedThread

# The states of a G. Small integers, because looking up an enum's members is slow.
IDLE: Final = 0  # Has nothing to run.
QUEUED: Final = 1  # Is in a run queue.
WAITING: Final = 2  # Has work, but waits at a barrier.
HELD: Final = 3  # Is in another G's hands: being made, run in order, or on its way to a merge.
RUNNING: Final = 4
MERGED: Final = 5  # Has given all it had to `successor`, for good.


class G:
    """Only the thread that runs or holds a G, its owner, may touch the unguarded fields."""

    __slots__ = (
        "__weakref__", "_on_arrival", "alarm", "inbox", "is_task", "leaving", "lock", "muted",
        "ordered", "origin", "p", "permit", "pinned_to", "pins", "queued_at", "refusals",
        "scheduler", "since", "spent", "starts", "state", "successor", "tasks_inside", "timers",
        "watches",
    )  # fmt: skip

    def __init__(
        self,
        scheduler: Scheduler,
        permit: Permit | None = None,
        *,
        p: P | None = None,
        origin: Any = None,
        is_task: bool = False,
        state: int = HELD,
    ) -> None:
        self.scheduler = scheduler
        self.origin = origin  # The listener, if this is a connection.
        self.is_task = is_task  # If not, it serves a client.
        self.lock = threading.RLock()
        self.state = state  # Guarded by lock.
        self.inbox: list[AnyHandle] = []  # Guarded by lock.
        self.starts = 0  # Guarded by lock: how many times it has been started.
        self.since = 0  # Guarded by lock: its P's last poll that began before it was released.
        self.watches: dict[int, Watch] = {}  # Written by the owner, under lock.
        self.muted = False  # Guarded by lock: some watch was taken out of the poller.
        self.p = p  # Written by the owner, under lock. It has the G's watches and alarm.
        self.ordered: OrderedRound | None = None  # Written under lock.
        self.successor: G | None = None  # Written once, under lock.
        self.leaving: G | None = None  # Written by anyone, under lock: the G to merge into.
        self.tasks_inside = False  # Only ever set; home reads it to learn whom to recall.
        self.queued_at = 0.0  # Written by whoever makes it QUEUED.
        self.permit = permit
        # Hints, which any thread reads: how many pins it has, and the thread of the latest.
        self.pins = 0
        self.pinned_to: CachedThread | None = None
        self.refusals = 0  # By barriers, since its last step.
        self.spent = 0.0  # Seconds in steps.
        self.timers = Timers()
        self.alarm: Alarm | None = None
        self._on_arrival: Callable[[], object] | None = None
        scheduler.gs.add(weakref.ref(self, scheduler.forget))

    def current(self) -> G:
        """Return the G that now has what this one had."""
        g = self
        while g.successor is not None:
            g = g.successor
        return g

    def is_running(self) -> bool:
        return self.state == RUNNING

    # From any thread. Where a method returns True for "queue it", put the G in a run queue.

    def post(self, handle: AnyHandle) -> None:
        with self.lock:
            state = self.state
            if state != MERGED:
                self.inbox.append(handle)
                if state != IDLE:
                    return
                self.state, self.queued_at = QUEUED, monotonic()
        if state == IDLE:
            self.scheduler.enqueue(self)
        else:  # Link by link, so that it cannot overtake what a merge is passing on.
            assert self.successor is not None
            self.successor.post(handle)

    def call(self, callback: Callable[..., object], *args: object) -> None:
        self.post(make_handle(self.scheduler.loop, callback, args))

    def ring(self) -> bool:
        """Have a due timer looked at. True means "queue it"."""
        if self._make_runnable(IDLE):
            return True
        if self.state != QUEUED:
            self.call(int)  # Its owner may have seen the alarm still set, and be about to let go.
        return False

    def end_wait(self) -> bool:
        """Let it try a barrier again. True means "queue it"."""
        return self._make_runnable(WAITING)

    def repair(self) -> bool:
        """After an exception that may have lost a wake-up: say whether it belongs in a queue."""
        self._make_runnable(IDLE if self.inbox and self.state == IDLE else WAITING)
        return self.state == QUEUED

    def _make_runnable(self, from_state: int) -> bool:
        with self.lock:
            if self.state != from_state:
                return False
            self.state, self.queued_at = QUEUED, monotonic()
            return True

    def deliver(self, watch: Watch, mask: int, p: P, poll: int) -> bool:
        """Take the callbacks for an event that a P's poll has found. True means "queue it"."""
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
            if watch.queued_for != self.starts:
                watch.queued_for = self.starts
                if mask & READABLE and watch.reader is not None:
                    self.inbox.append(watch.reader)
                if mask & WRITABLE and watch.writer is not None:
                    self.inbox.append(watch.writer)
            if state == IDLE:
                self.state, self.queued_at = QUEUED, monotonic()
            return state == IDLE

    def leave_for(self, successor: G) -> None:
        """Merge into another G instead of running again. Home is never turned down for another."""
        with self.lock:
            if self.leaving is not self.scheduler.home:
                self.leaving = successor

    # From an M.

    def start(self, ready: Ready, p: P, thread: int) -> bool:
        """Begin a step of a G from a run queue. False if it was recalled meanwhile."""
        with self.lock:
            if self.state != QUEUED:
                return False
            self.state = RUNNING
            self.starts += 1
            if (ordered := self.ordered) is None:
                inbox, self.inbox = self.inbox, []  # In one go: a finalizer may post at any call.
                ready.extend(inbox)
            else:
                ready.extend(ordered.handles)
                ordered.thread = thread
        if self.p is not p:
            self._move_to(p)
        return True

    def start_swept(self, watch: Watch, p: P, poll: int) -> bool:
        """Begin a step for a readable descriptor at once. If not, the event is delivered."""
        with self.lock:
            if self.state != IDLE or self.p is not p or self.since >= poll or watch.since >= poll:
                self.deliver(watch, ONLY_READABLE, p, poll)  # It is old news, or the G is taken.
                return False
            self.state = RUNNING
            watch.queued_for = self.starts
            self.starts += 1
            return True

    def turn_away(self, ready: Ready) -> bool:
        """Undo a start, because a barrier is shut. Say whether the G should now wait there."""
        self.refusals += 1
        with self.lock:
            if self.ordered is None:
                self.inbox[:0] = ready
                self.starts -= 1  # The events that were queued for this start still are.
            else:
                self.ordered.thread = 0
            successor = None if self.ordered else self.leaving
            self.state = WAITING if successor is None else HELD
        ready.clear()
        if successor is not None:  # It was asked to leave, and need not wait for that.
            successor.call(self.merge_here)
        return successor is None

    def forget_refusals(self) -> None:
        """It may have been woken for a place in a lane, and not have taken it."""
        self.refusals = 0
        self.scheduler.wake_lanes()

    # From home, for a G that keeps its place in home's FIFO.

    def begin_round(self, handles: list[AnyHandle]) -> OrderedRound:
        """Have an M run these handles of a held G, and then give it back. Queue it."""
        with self.lock:
            ordered = self.ordered = OrderedRound(handles)
        self._make_runnable(HELD)
        return ordered

    def drop_round(self) -> bool:
        """Stop waiting for a round that has begun, and set the G free. False if it has ended."""
        with self.lock:
            if (ordered := self.ordered) is None:
                return False
            ordered.dropped, self.ordered = True, None
            if self.state != RUNNING:  # It was turned away just now, and has run nothing.
                self.inbox[:0] = ordered.handles
            return True

    def _give_back(self, handles: Iterable[AnyHandle]) -> bool:
        """End a round. False if home has stopped waiting for it."""
        with self.lock:
            if (ordered := self.ordered) is None:
                return False
            self.state, self.ordered = HELD, None
            ordered.settle(list(handles))
            return True

    def take_inbox(self) -> list[AnyHandle]:
        """Take what has been posted to the G while it was held."""
        with self.lock:
            inbox, self.inbox = self.inbox, []
        return inbox

    def sleep(self) -> bool:
        """End a hold, but leave the G's timers to home. False if it has something to do."""
        with self.lock:
            if self.state != HELD or self.inbox or self.leaving is not None:
                return False
            self.state = IDLE
            return True

    def wake(self, starts: int) -> bool:
        """Take hold of it again after `sleep`. False if it has been given work meanwhile."""
        with self.lock:
            if self.state != IDLE or self.starts != starts:
                return False
            self.state = HELD
            return True

    # From the owner.

    def take_on(self, permit: Permit | None) -> None:
        """Set the terms of its next steps."""
        self.permit = permit

    def note_task(self) -> None:
        """A Task takes its own steps in this G."""
        self.tasks_inside = True

    def end_in(self, successor: G, then: Callable[[], object]) -> None:
        """Leave for another G after this step, and call something once there."""
        self._on_arrival = then
        self.leave_for(successor)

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

    def _move_to(self, p: P) -> None:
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

    def release(self, unfinished: Ready | None = None, spent: float = 0.0) -> bool:
        """End a step or a hold. True means "queue it"."""
        self.spent += spent
        if self.ordered is not None and unfinished is not None and self._give_back(unfinished):
            unfinished.clear()
            return False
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
                if state == QUEUED:
                    self.queued_at = monotonic()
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

    def take_from_step(self, unfinished: list[AnyHandle]) -> None:
        """Hold a G whose step is over, or has been given up, without any M to release it."""
        with self.lock:
            if self.state == RUNNING:
                self.state = HELD
                self.inbox[:0] = unfinished

    def merge_here(self) -> bool:
        """Merge into the G that the calling thread is running. False while this one runs."""
        here = self.scheduler.here
        successor = here.g
        with self.lock:
            if self.state >= RUNNING:
                return self.state == MERGED
            if self.ordered is not None:
                self._give_back([*self.ordered.handles, None])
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
            self.forget_refusals()
        for watch in watches:
            successor._adopt(watch)
        for timer in self.timers.take_due(inf):
            successor.timers.add(timer)
        if (arrived := self._on_arrival) is not None:
            self._on_arrival = None
            arrived()
        return True

    def _adopt(self, watch: Watch) -> None:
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

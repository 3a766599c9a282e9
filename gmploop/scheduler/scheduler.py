"""The scheduler: Go's G, M and P, around a home thread.

A G is a serial unit: its callbacks run in FIFO order, on one thread at a time. Home is the G of
all code that is not shown to be isolated. It has the thread that runs the loop to itself, with its
own poller and timers, and takes no part in what follows.

Every other G that has work sits in the local queue of a P or in the global queue. A P also polls
the descriptors and keeps the alarms of the Gs that last ran on it. An M is a thread that holds a
P. It looks for a G in this order: due alarms, the global queue on every 61st step, `runnext`, the
local queue, a share of the global queue, the poller, half of a peer's queue. Then it parks in its
P's poller. Ps are made, and given an M, only when there is work for them.

Gs whose steps are known to be light skip the queue: an M sweeps through those that a poll has found
readable, and then sends their replies together.

No wake-up is lost, because both sides write before they read. Whoever adds work does so first,
and then looks for an idle P. A P says that it is idle first, and then looks at the queues again.
Only one P is woken at a time. Before it starts a step, it wakes the next if there is more work.

Python cannot preempt a step. So a step that blocks or computes for long keeps its thread and loses
its P to a new M: the monitor takes it, or the step gives it up if such steps did so before.

Lock order: a P's `polling`, the scheduler's, a G's, then a poller's own. The locks of turns, lanes,
alarms, outboxes, the monitor and the thread cache are leaves. No lock is held while application
code runs, but a finalizer or a signal handler can break in anywhere and post to a G. So the locks
on that path are reentrant.
"""

from __future__ import annotations

import itertools
import logging
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable
from functools import partial
from math import inf
from typing import TYPE_CHECKING, Any

from gmploop.compat import refcounts
from gmploop.scheduler import finalizers, forking, handles, stopping, threads
from gmploop.scheduler.balance import SHORTEST_BACKLOG, worth_stealing
from gmploop.scheduler.clock import monotonic
from gmploop.scheduler.g import G
from gmploop.scheduler.handles import AnyHandle, Ready
from gmploop.scheduler.home import Home
from gmploop.scheduler.interrupts import Interrupted, raise_in
from gmploop.scheduler.lanes import Lane
from gmploop.scheduler.m import M
from gmploop.scheduler.monitor import Monitor
from gmploop.scheduler.p import P, take
from gmploop.scheduler.threads import ThreadCache
from gmploop.scheduler.turns import Turns
from gmploop.scheduler.workers import EnterLoop, Workers

if TYPE_CHECKING:
    from gmploop.scheduler.trace import Trace

logger = logging.getLogger("gmploop")

MAX_BLOCKED_THREADS = 512
SPARE_BUSY_THREADS = 2


class Here(threading.local):
    """What the calling thread is running. The program's own threads speak for home."""

    def __init__(self, home: Home, outside: finalizers.Outside) -> None:
        g = outside if threads.is_from(home.scheduler.threads) else home
        self.g: G = g
        self.ready: Ready = g.ready
        self.m: M | None = None
        self.task: Any = None  # The task whose coroutine is being driven, if any.


class Scheduler:
    def __init__(self, loop: Any, procs: int, enter_loop: EnterLoop) -> None:
        self.loop = loop
        self.procs = procs
        self.usable_ps = procs  # Written by the monitor. Ps with higher numbers pass their Gs on.
        self.run_round: Callable[[Ready], None] = handles.run_round
        self.trace: Trace | None = None

        # Each of these is guarded by its own atomic operations.
        self.gs: set[weakref.ref[G]] = set()
        self.queue: deque[G] = deque()
        self.idle: set[P] = set()  # Parked or about to park, or without an M.
        self.searching: set[P] = set()  # Woken to look for work, and yet to start a step or park.
        self.forget = self.gs.discard

        self.lock = threading.RLock()
        self.m_ended = threading.Condition(self.lock)
        self.ps: list[P] = []  # Appended to under lock.
        self.ms: set[M] = set()  # Written under lock.
        self.running = False  # Written by home, under lock.
        self.failure: BaseException | None = None  # Set by anyone, to end the run. Home raises it.
        # Set by home to what ended a run, if it has given up on steps that would not end.
        self.abandoned: BaseException | None = None
        self.paused = False  # Written under `forking.lock`.
        self.closed = False  # Set by home.
        self.forked = False  # Set in the child of a fork.
        self.needs_repair = False  # Home's: an exception may have cut an operation in two.
        self.is_stock: Callable[[], bool] = lambda: True  # Whether code may leave home at all.
        self._sent_for_all = False  # Home's.
        self._rotation = itertools.count()

        self.threads = ThreadCache()
        self.workers = Workers(self, enter_loop)
        self.turns = Turns(self)
        self.blocked = Lane(self.enqueue, MAX_BLOCKED_THREADS)
        self.busy = Lane(self.enqueue, procs + SPARE_BUSY_THREADS)
        self.monitor = Monitor(self)
        self.home = Home(self)
        self.outside = finalizers.Outside(self.home)
        self.here = Here(self.home, self.outside)
        forking.schedulers.add(self)

    # Making work known. Any thread may call these.

    def enqueue(self, g: G) -> None:
        """Put a G that has just become QUEUED where it will be found."""
        m = self.here.m
        if g.watches and (p := g.p) is not None:
            p.push(g)  # Stay with the descriptors.
            self.wake(p)
        elif m is not None and m.has_p and m.p.load.step_cost < SHORTEST_BACKLOG:
            p = m.p
            for displaced in take(p.runnext, 1):
                p.push(displaced)
                self.offer(p.backlog(monotonic()))
            p.runnext.append(g)
            if not m.has_p:
                self.wake(p)
        else:
            self.submit(g)

    def submit(self, g: G) -> None:
        """Put a QUEUED G in the global queue, for whichever P is free first."""
        self.queue.append(g)
        self.wake_one()

    def set_free(self, g: G) -> None:
        """Release a G that the caller holds, on the P that it has been dealt."""
        if g.release() and (p := g.p) is not None:
            p.push(g)
            self.wake(p)

    def wake(self, p: P) -> None:
        if p.m is None:
            self.workers.start_m(p)
        elif p in self.idle:
            p.poller.wake()

    def wake_one(self) -> None:
        """Have one more P look for work, unless one is already looking."""
        self.offer(inf)

    def share(self, p: P) -> None:
        """For a P's own M, between steps, after it has added to the queue."""
        if self.idle or len(self.ps) < self.procs:
            self.idle.discard(p)
            self.offer(p.backlog(monotonic()))

    def offer(self, backlog: float) -> None:
        """Wake a P that would steal from a backlog of so many seconds."""
        while backlog >= SHORTEST_BACKLOG and self.running and not self.searching:
            if (p := self._spare_p(backlog)) is None:
                return
            # Say so first, then look once more: a P that leaves `idle` later is bound to see it.
            self.searching.add(p)
            if p in self.idle:
                self._wake_searcher(p)
                return
            self.searching.discard(p)
            backlog = inf  # Whoever saw the mark meanwhile has left the waking to this call.

    def _spare_p(self, backlog: float) -> P | None:
        without_m = None
        for p in self.idle.copy() if self.idle else ():
            if worth_stealing(p, backlog):
                if p.m is not None:
                    return p
                without_m = p
        return without_m or self._add_p()

    def _wake_searcher(self, p: P) -> None:
        if p.m is not None:
            p.poller.wake()
            return
        with self.lock:
            if not self.workers.start_m(p):
                self.searching.discard(p)

    def fail(self, error: BaseException) -> None:
        """End the run with an error that has struck the scheduler's own code on another thread."""
        self.failure = self.failure or error
        self.home.call(self._raise_failure)

    def _raise_failure(self) -> None:
        if self.failure is not None:
            raise Interrupted

    def wake_lanes(self) -> None:
        """A G that was woken for a place in a lane may not have taken it. Offer it to the next."""
        self.blocked.wake()
        self.busy.wake()

    def peers(self, p: P) -> list[P]:
        ps = self.ps
        first = (p.number + p.load.steps) % len(ps)  # So that thieves choose different victims.
        return [peer for peer in ps[first:] + ps[:first] if peer.queue and peer is not p]

    # For the code that a G runs.

    def cut_short(self) -> None:
        """End this step as soon as the current handle returns."""
        if (m := self.here.m) is not None and self.here.ready is m.ready:
            m.cut_short()

    def run_in_next_step(self, handle: AnyHandle) -> None:
        """End this step, and have a handle run before anything else of this G."""
        self.cut_short()
        self.here.ready.insert(1, handle)

    def send_home(self) -> None:
        """Have the rest of this G run at home, from its next handle on."""
        if (g := self.here.g) is not self.home:
            g.leave_for(self.home)
            self.cut_short()

    # Ps and threads.

    def next_p(self) -> P:
        """Deal the Ps out in rotation, for new descriptors. Call `available` first."""
        number = next(self._rotation) % self.usable_ps
        p = self.ps[number] if number < len(self.ps) else self._add_p() or self.ps[0]
        return p if p.m is not None or self.workers.start_m(p) else self.ps[0]

    def available(self) -> bool:
        """Say whether work can leave home: the system may refuse descriptors or threads."""
        if self.forked or (not self.ps and self._add_p() is None):
            return False
        return self.ps[0].m is not None or not self.running or self.workers.start_m(self.ps[0])

    def _add_p(self) -> P | None:
        if len(self.ps) >= self.usable_ps:
            return None
        with self.lock:
            if len(self.ps) == self.procs:
                return None
            try:
                p = P(self, len(self.ps))
            except OSError:
                return None
            self.ps.append(p)
            self.idle.add(p)
            finalizers.install()
            refcounts.defer(self, self.loop, self.home, self.here, self.turns, self.monitor)
            refcounts.defer(self.outside, self.outside.ready)
            refcounts.defer(self.queue, self.idle, self.searching, p, p.poller, p.poller.watches)
            return p

    def is_home_thread(self) -> bool:
        """Say whether the caller is on the thread that is running the loop, or last ran it."""
        return self.home.thread == threading.get_ident()

    def free_garbage(self) -> None:
        """Without the GIL, an object that another thread drops is freed when its maker runs."""
        self.threads.stir()

    def progress(self) -> int:
        return self.home.rounds + sum(p.load.steps for p in self.ps)

    def is_busy(self) -> bool:
        """Say whether some P has work."""
        return len(self.idle) < len(self.ps)

    def at_work(self) -> bool:
        ps = self.ps
        return (
            not self.home.parked_since
            or len(self.ms) > sum(p.m is not None for p in ps)
            or any(p not in self.idle or (p.m is None and p.has_gs()) for p in ps)
        )

    # For home only.

    def away(self) -> list[G]:
        """List the Gs other than home that have not merged."""
        gs = [reference() for reference in self.gs.copy()]
        return [g for g in gs if g is not None and g is not self.home and not g.successor]

    def recall(self, wanted: Callable[[G], bool]) -> None:
        """Merge these Gs into home now, after the steps that they are in."""
        while not self.forked and (gs := list(filter(wanted, self.away()))):
            if not self.bring_home(*gs):
                return

    def bring_home(self, *away: G) -> bool:
        """The same for Gs that are at hand. False if a step has been abandoned."""
        gs = [g for g in away if g is not self.home and not self.forked]
        for g in gs:
            g.leave_for(self.home)
        for m in () if self.running else self.ms.copy():
            if m.left_behind and m.g in gs and not m.g.is_task:
                stopping.give_up(m)
        while gs := [g for g in gs if not g.merge_here()]:
            if self.abandoned is not None:
                return False
            self.home.wait_until(partial(self._step_has_ended, gs[0]))
        return True

    def _step_has_ended(self, g: G) -> bool:
        time.sleep(0.0002)
        return not g.is_running() or self.abandoned is not None

    def check_loop(self) -> None:
        """Send for all code that is away, if the program has hooked into the loop meanwhile."""
        if self.is_stock():
            self._sent_for_all = False
        elif not self._sent_for_all:
            self._sent_for_all = True
            for g in self.away():
                g.leave_for(self.home)
                self.home.call(g.merge_here)  # If it is in a step then, it merges when that ends.

    def run(self, clock: Callable[[], float]) -> None:
        """Run until home is told to stop. On return, only steps that were left behind still run."""
        stopping.run(self, clock)

    def close(self) -> None:
        self.closed = True
        for m in self.ms.copy():
            if m.left_behind and m.in_step:
                raise_in(m.thread, Interrupted)
        self.queue.clear()
        for barrier in self.turns, self.blocked, self.busy:
            barrier.queues.clear()
        for p in self.ps:
            p.close()
        self.home.timers.clear()
        self.home.watches.clear()
        self.threads.close()

    def forget_threads(self) -> None:
        """In the child of a fork only the calling thread is left, and the Ps are the parent's."""
        self.forked, self.running = True, False
        self.lock = threading.RLock()
        self.m_ended = threading.Condition(self.lock)
        self.ms.clear()
        for p in self.ps:
            p.outbox.forget()
        self.turns = Turns(self)
        self.monitor = Monitor(self)

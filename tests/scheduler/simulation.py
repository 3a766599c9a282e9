"""A controlled scheduler for the real one.

The threads are real, but only one runs at a time, and a seeded policy may switch at any line of
gmploop. Locks, pollers and the clock are replaced by ones that the simulation can see into. As in
PCT (probabilistic concurrency testing), the runnable thread of highest priority runs, and now and
then it is demoted below all the others. That holds it up at one line for as long as they can go on.

When no thread can run, the world has come to rest. The invariants are checked then, before the
clock moves, so no timeout and no tick of the monitor can cover for a lost wake-up.
"""

import contextlib
import gc
import itertools
import os
import random
import sys
import threading
import traceback
import types
import zlib
from math import inf
from unittest import mock

import gmploop
from gmploop import netpoller
from gmploop.integrations import pools
from gmploop.io import base_loop, lending
from gmploop.scheduler import finalizers, forking, g, m, p, threads
from gmploop.sync import channels, parking

_SOURCE = os.path.dirname(gmploop.__file__), os.path.join(os.path.dirname(__file__), "planted.py")
_MODULES = [base_loop, channels, lending, netpoller, parking, pools] + [
    module
    for name, module in sys.modules.items()
    if name.startswith("gmploop.scheduler.") and not name.endswith((".threads", ".finalizers"))
]
_MOST_LINES = 500_000
_TIME_SLICE = 1000  # Lines. A thread that polls in a loop must not shut out the one it waits for.
_MOST_SECONDS = 30


class Broken(AssertionError):
    """An invariant does not hold."""


class _Over(SystemExit):
    """Unwinds the threads of a simulation that has failed."""


class Thread:
    def __init__(self, priority):
        self.priority = priority
        self.baton = threading.Lock()
        self.baton.acquire()
        self.condition = None  # What it waits for.
        self.deadline = inf
        self.real = None


class World:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.now = 1000.0
        self.lines = 0
        self.failure = None
        self.readable = set()  # Descriptors.
        self.refuses_threads = False
        self.at_rest = lambda: None
        self._deadline = self.now + _MOST_SECONDS
        self._threads = []
        self._all_real = []
        self._current = None
        self._slice_ends = _TIME_SLICE
        self._lowest = itertools.count(-1, -1)
        self._salt = seed
        self._rate = self.random.choice([0.001, 0.005, 0.02, 0.1])
        self._hot_share = self.random.choice([10, 40, 10**9])
        self._clock_jumps = self.random.choice([0, 0, 0.05])
        self._rates = {}

    # For simulated threads.

    def monotonic(self):
        if self.failure is not None:
            raise _Over  # An M outlives a SystemExit in a step, and may never wait again.
        self.now += 1e-6
        return self.now

    def sleep(self, seconds):
        self.wait(lambda: False, seconds)

    def wait(self, condition, timeout=None):
        """Let the others run until the condition holds. False if time ran out."""
        if not condition() and timeout != 0:
            if self.failure is not None:
                raise _Over
            me = self._current
            me.condition, me.deadline = condition, inf if timeout is None else self.now + timeout
            self._switch(me)
            me.condition, me.deadline = None, inf
        return condition()

    def preempt(self):
        me = self._current
        me.priority = next(self._lowest)
        if self._clock_jumps and self.random.random() < self._clock_jumps:
            self.now += self.random.choice([0.001, 0.003, 0.011])
        self._switch(me)

    def fail(self, error):
        self.failure = self.failure or error

    def spawn(self, job):
        thread = Thread(self.random.choice([self.random.random(), next(self._lowest)]))
        thread.real = threading.Thread(target=self._live, args=(thread, job), daemon=True)
        self._threads.append(thread)
        self._all_real.append(thread.real)
        thread.real.start()

    # The policy.

    def _live(self, me, job):
        me.baton.acquire()
        sys.settrace(self._on_call)
        try:
            job()
        except _Over:
            pass
        except BaseException as error:
            self.fail(error)
        sys.settrace(None)
        self._threads.remove(me)
        if self._threads:
            self._hand_over(self._choose())

    def _on_call(self, frame, event, argument):
        return self._on_line if frame.f_code.co_filename.startswith(_SOURCE) else None

    def _on_line(self, frame, event, argument):
        if event == "line" and self.failure is None:
            self.lines += 1
            place = frame.f_code.co_name, frame.f_lineno
            if (rate := self._rates.get(place)) is None:
                hot = zlib.crc32(repr((place, self._salt)).encode()) % self._hot_share == 0
                rate = self._rates[place] = 0.5 if hot else self._rate
            if self.random.random() < rate or self.lines > self._slice_ends:
                self.preempt()
        return self._on_line

    def _switch(self, me):
        if (chosen := self._choose()) is not me:
            self._hand_over(chosen)
            me.baton.acquire()
        if self.failure is not None:
            raise _Over

    def _hand_over(self, thread):
        self._current = thread
        thread.baton.release()

    def _choose(self):
        self._slice_ends = self.lines + _TIME_SLICE
        if self.lines > _MOST_LINES or self.now > self._deadline:
            self.fail(Broken(f"starvation: the program does not end\n{self._stacks()}"))
        while self.failure is None:
            runnable = [
                thread
                for thread in self._threads
                if thread.condition is None or thread.deadline <= self.now or thread.condition()
            ]
            if runnable:
                return max(runnable, key=lambda thread: thread.priority)
            try:
                self.at_rest()
            except AssertionError as error:
                self.fail(error)
            self.now = min(thread.deadline for thread in self._threads)
            if self.now == inf:
                self.fail(Broken(f"deadlock: every thread waits for ever\n{self._stacks()}"))
        return self._threads[0]

    def _stacks(self):
        frames = sys._current_frames()
        stacks = [frames.get(thread.real.ident) for thread in self._threads]
        return "\n".join("".join(traceback.format_stack(each, 9)) for each in stacks if each)

    def run(self, main):
        """Run a function as the first thread, until every thread has ended."""
        finalizers.install()  # Or a process's first run would take one line more than the others.
        with contextlib.ExitStack() as stack:
            for target, name, stand_in in _stand_ins(self):
                stack.enter_context(mock.patch.object(target, name, stand_in, create=True))
            if gc.isenabled():
                gc.disable()
                stack.callback(gc.enable)
            if hasattr(os, "sched_setaffinity"):  # Passing the baton between cores is slow.
                cores = sorted(os.sched_getaffinity(0))
                os.sched_setaffinity(0, [cores[os.getpid() % len(cores)]])
                stack.callback(os.sched_setaffinity, 0, cores)
            self.spawn(main)
            self._hand_over(self._threads[0])
            for real in self._all_real:  # It grows meanwhile.
                real.join()
        if self.failure is not None:
            raise self.failure


def _stand_ins(world):
    class Lock:
        reentrant = False

        def __init__(self):
            self.owner, self.depth = None, 0
            serial(self)  # Now, since `select` first asks for it in the order of a set.

        def acquire(self, blocking=True, timeout=-1):
            if not (self.reentrant and self.owner is world._current):
                patience = 0 if not blocking else None if timeout < 0 else timeout
                if not world.wait(lambda: not self.depth, patience):
                    return False
            self.owner, self.depth = world._current, self.depth + 1
            return True

        def release(self, *_):
            if not self.depth:
                raise RuntimeError("release unlocked lock")
            self.depth -= 1
            if not self.depth:
                self.owner = None

        __enter__, __exit__ = acquire, release

    class RLock(Lock):
        reentrant = True

    class Bell:
        rung = False

        def ring(self):
            self.rung = True

        def wait(self, timeout=None):
            if heard := world.wait(lambda: self.rung, timeout):
                self.rung = False
            return heard

    class Condition:
        def __init__(self, lock):
            self.lock, self.notices = lock, 0

        def notify_all(self):
            self.notices += 1

        def wait_for(self, predicate, timeout):
            while not predicate():
                seen = self.notices
                self.lock.release()
                try:
                    if not world.wait(lambda seen=seen: self.notices > seen, timeout):
                        return False
                finally:
                    self.lock.acquire()
            return True

    class Poller(netpoller.Poller):
        wake_fd = -2

        def __init__(self):
            super().__init__()
            self.registered = {}
            self.woken = False
            self.waits_until = None

        def events(self):
            found = [fd for fd in self.registered if fd in world.readable]
            return [(fd, 1) for fd in found + [self.wake_fd] * self.woken]

        def poll(self, timeout, limit):
            self.polls += 1
            self.waits_until = inf if timeout is None else world.now + timeout
            world.wait(self.events, timeout)
            self.waits_until = None
            events = self.events()
            return world.random.sample(events, min(limit, len(events)))

        def wake(self):
            self.woken = True

        def clear_wake(self):
            self.woken = False

        def close(self):
            self.watches.clear()

        def _register(self, fd, events):
            self.registered[fd] = events

        _modify = _register

        def _unregister(self, fd):
            del self.registered[fd]

    class ThreadCache:
        def start(self, job, done):
            if not world.refuses_threads:
                world.spawn(lambda: (job(), done()))
            return not world.refuses_threads

        def close(self):
            pass

        end_idle_threads = close

        def stir(self, most_idle=None):
            pass

    class CpuClock:
        def stood_still(self, seconds):
            return world.random.random() < 0.7

        def is_runnable(self):
            return False

    # Addresses differ from run to run, and a seed must replay the order of every set.
    serials = {}

    def serial(thing):
        return serials.setdefault(id(thing), (len(serials), thing))[0]

    locks = {"Lock": Lock, "RLock": RLock, "Condition": Condition}
    by_name = {
        "threading": types.SimpleNamespace(**vars(threading) | locks),
        "Bell": Bell,
        "time": world,
        "monotonic": world.monotonic,
        "thread_time": world.monotonic,
        "process_time": world.monotonic,
        "ThreadCache": ThreadCache,
        "CpuClock": CpuClock,
        "DefaultPoller": Poller,
        "QUEUE_SIZE": 4,
        "_THIS_THREAD": None,
        "_shuffle": world.random.shuffle,
    }
    for module in _MODULES:
        yield from ((module, name, new) for name, new in by_name.items() if hasattr(module, name))
    yield threads, "CpuClock", CpuClock
    yield threads, "IDLE_SECONDS", world.random.choice([0.004, 3.0])
    yield parking, "id", serial
    # Or a later fork would try to stop the loops of plays that have failed.
    yield forking, "schedulers", set()
    for kind in g.G, p.P, m.M:
        yield kind, "__hash__", serial

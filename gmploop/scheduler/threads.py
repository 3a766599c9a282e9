"""A cache of OS threads. Ms, the monitor and the analysis all draw on it.

Without the GIL, an object that another thread drops is not freed until the thread that made it runs
Python code. So a thread that sleeps keeps files open and buffers locked, unless it is stirred.
"""

from __future__ import annotations

import contextlib
import itertools
import os
import resource
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextvars import Context
from operator import attrgetter
from typing import TYPE_CHECKING

from gmploop.scheduler.bell import Bell
from gmploop.scheduler.clock import monotonic

if TYPE_CHECKING:
    from gmploop.scheduler.m import M

IDLE_SECONDS = 3.0
MAKERS_FREE = "t" in sys.abiflags  # The mark of a free-threaded build.
_LONGEST_FREEING = 1.0  # Seconds that one thread waits for others to free their objects.
_MOST_KEPT = 32  # Threads that live on only for their pins.

_LARGEST_STACK = 512 << 20  # Bytes of address space. Only the pages in use take memory.

_sizing = threading.RLock()  # Guards the stack size of new threads, which is the process's.
_numbers = itertools.count(1)


class ThreadCache:
    """The thread that went idle last is reused first, so the ones not needed can expire."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._idle: dict[CachedThread, None] = {}  # Guarded by _lock.
        self._working: set[CachedThread] = set()  # Guarded by its atomic operations.
        self._kept: dict[CachedThread, None] = {}  # Guarded by _lock: those that only have pins.
        self._closed = False  # Guarded by _lock.

    def idle_count(self) -> int:
        return len(self._idle)

    def start(self, job: Callable[[], object], done: Callable[[], object] | None = None) -> bool:
        """Run a job, then `done` once its thread is back in the cache. False if there is none."""
        with self._lock:
            thread = self._idle.popitem()[0] if self._idle else None
        if thread is not None:
            thread.give(job, done)
            return True
        thread = CachedThread(self)
        thread.give(job, done)
        try:
            with _stack_of_the_main_thread():
                Context().run(thread.start)  # Or it would keep the caller's context variables.
        except RuntimeError:
            return False
        return True

    def pin(self, token: object, *, must_be_here: bool) -> CachedThread:
        """Keep a thread for a call: the caller's, unless too many are being kept already."""
        thread = this.thread
        assert thread is not None
        if must_be_here or len(self._kept) < _MOST_KEPT:
            thread.pins.add(token)
            return thread
        with self._lock:
            thread = next(reversed(self._kept), thread)  # Always the same, so that the rest drain.
            thread.pins.add(token)
            return thread

    def stir(self, most_idle: int | None = None) -> bool:
        """Have parked Ms and idle threads free what others have dropped. False without any."""
        if not MAKERS_FREE:
            return False
        with self._lock:
            idle = [*self._idle, *self._kept]
        idle.sort(key=attrgetter("stirred"))
        asleep = [*filter(CachedThread.is_parked, self._working.copy()), *idle[:most_idle]]
        for thread in asleep:
            thread.stir()
        return bool(asleep)

    def end_idle_threads(self) -> None:
        with self._lock:
            idle, self._idle = self._idle, {}
        for thread in idle:
            thread.give(None, None)
        for thread in idle:
            thread.join()

    def close(self) -> None:
        """End the idle threads now, and the others when their jobs are done."""
        with self._lock:
            self._closed, kept = True, list(self._kept)
        for thread in kept:
            thread.stir()
        self.end_idle_threads()

    def forget_threads(self) -> None:
        """In the child of a fork, only the calling thread is left."""
        global _sizing
        self._lock, self._idle, _sizing = threading.RLock(), {}, threading.RLock()
        self._working, self._kept = set(), {}

    def _put_back(self, thread: CachedThread) -> bool:
        with self._lock:
            if not self._closed:
                self._idle[thread] = None
            return not self._closed

    def _keep(self, thread: CachedThread) -> bool:
        with self._lock:
            if thread.pins and not self._closed:
                self._kept[thread] = None
            else:
                self._kept.pop(thread, None)
            return thread in self._kept

    def _expire(self, thread: CachedThread) -> bool:
        with self._lock:
            return self._idle.pop(thread, False) is None


class CachedThread(threading.Thread):
    def __init__(self, cache: ThreadCache) -> None:
        super().__init__(name=f"gmploop-{next(_numbers)}", daemon=True)
        self._cache = cache
        self.bell = Bell()
        self._is_given = False  # Set by `give`, after these two. The thread clears it.
        self._job: Callable[[], object] | None = None
        self._done: Callable[[], object] | None = None
        # Only the thread writes these two. Others read them as hints.
        self.m: M | None = None
        self.woke = 0.0  # When its last sleep ended.
        self.stirred = 0.0  # A hint. Anyone writes it.
        # See `pins.py`. Each is guarded by its own atomic operations.
        self.pins: set[object] = set()
        self.errands: deque[Callable[[], object]] = deque()

    def unpin(self, token: object) -> None:
        self.pins.discard(token)
        if not self.pins and this.thread is not self:
            self.bell.ring()

    def run_errands(self) -> None:
        with contextlib.suppress(IndexError):
            while True:
                self.errands.popleft()()

    def give(self, job: Callable[[], object] | None, done: Callable[[], object] | None) -> None:
        self._job, self._done = job, done
        self._is_given = True
        self.bell.ring()

    def is_parked(self) -> bool:
        return (m := self.m) is not None and m.p in m.scheduler.idle

    def stir(self) -> None:
        """End its present or next sleep, whether as an M or in the cache."""
        self.stirred = monotonic()
        self.bell.ring()
        if (m := self.m) is not None:
            m.p.poller.wake()

    def may_sleep_since(self, moment: float) -> bool:
        if (m := self.m) is not None:
            return not m.in_step and m.search.polled < moment
        return self.woke < moment and self not in self._cache._working and self.is_alive()

    def run(self) -> None:
        if sys.version_info < (3, 14):  # Later versions tell the OS the name themselves.
            with contextlib.suppress(OSError), open("/proc/thread-self/comm", "w") as file:
                file.write(self.name)
        this.thread = self
        while self._wait_for_job():
            if self._job is None or not self._work():
                return

    def _wait_for_job(self) -> bool:
        """False if the thread has expired."""
        until = monotonic() + IDLE_SECONDS
        while not self._is_given:
            left = until - monotonic()
            if left <= 0 and self._cache._expire(self):
                return False
            self.bell.wait(left if left > 0 else None)  # None: somebody has just picked it.
            self.woke = monotonic()
        self._is_given = False
        return True

    def _work(self) -> bool:
        job, done, self._job, self._done = self._job, self._done, None, None
        assert job is not None
        self._cache._working.add(self)
        try:
            job()
            self._cache._working.discard(self)
            if not self.pins:
                return self._cache._put_back(self)
        finally:
            if done is not None:
                done()
        del job, done
        while self._cache._keep(self):
            self.run_errands()
            self.bell.wait()
            self.woke = monotonic()
        return self._cache._put_back(self)


class _This(threading.local):
    thread: CachedThread | None = None  # None on a thread that no cache has started.


this = _This()


def is_from(cache: ThreadCache) -> bool:
    """Say whether the calling thread is one of this cache's."""
    return this.thread is not None and this.thread._cache is cache


def run_as(m: M | None) -> None:
    """Note which M the calling thread is, if any."""
    if this.thread is not None:
        this.thread.m = m
        if m is not None:
            m.pins = this.thread.pins


def wait_for_frees(makers: Iterable[CachedThread | None], dropped: float) -> None:
    """Have these threads free what was dropped by that time. One in a step does so by itself."""
    asleep = [each for each in makers if each is not None and each.may_sleep_since(dropped)]
    for thread in asleep:
        thread.stir()
    deadline = monotonic() + _LONGEST_FREEING
    for thread in asleep:
        while thread.may_sleep_since(dropped) and monotonic() < deadline:
            os.sched_yield()


class CpuClock:
    """Tells, from another thread, whether the thread that made it is using a CPU."""

    def __init__(self) -> None:
        known = hasattr(time, "pthread_getcpuclockid")
        self._clock = time.pthread_getcpuclockid(threading.get_ident()) if known else None
        self._native_thread = threading.get_native_id()
        self._last = -1.0

    def is_runnable(self) -> bool:
        return is_runnable(self._native_thread)

    def stood_still(self, seconds: float) -> bool:
        """Say whether the thread used next to none of the seconds since the last call."""
        if self._clock is None:
            return True
        try:
            now = time.clock_gettime(self._clock)
        except OSError:  # The thread has ended.
            return False
        used, self._last = now - self._last, now
        return used < seconds / 20


def is_runnable(native_thread: int) -> bool:
    """Say whether a thread is known to be on a CPU, or waiting for one."""
    try:
        with open(f"/proc/self/task/{native_thread}/stat", "rb") as file:
            status = file.read()
    except OSError:
        return False
    return status.rpartition(b")")[2].startswith(b" R")  # The state follows the thread's name.


@contextlib.contextmanager
def _stack_of_the_main_thread() -> Iterator[None]:
    """A thread's stack is otherwise smaller, or ignores a limit that the program has raised."""
    size = resource.getrlimit(resource.RLIMIT_STACK)[0]
    size = _LARGEST_STACK if size == resource.RLIM_INFINITY else min(size, _LARGEST_STACK)
    with _sizing:
        usual = threading.stack_size()
        try:
            threading.stack_size(max(size, usual))
            yield
        finally:
            threading.stack_size(usual)

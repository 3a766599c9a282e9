"""A cache of OS threads. Ms, the monitor and the default executor all draw on it."""

from __future__ import annotations

import contextlib
import itertools
import os
import sys
import threading
import time
import weakref
from collections.abc import Callable
from contextvars import Context

from gmploop.scheduler.bell import Bell

IDLE_SECONDS = 3.0
_STIRRED = 4

_numbers = itertools.count(1)


class ThreadCache:
    """The thread that went idle last is reused first, so the ones not needed can expire."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._idle: dict[_Thread, None] = {}  # Guarded by _lock.
        self._closed = False  # Guarded by _lock.
        _caches.add(self)

    def idle_count(self) -> int:
        return len(self._idle)

    def start(self, job: Callable[[], object], done: Callable[[], object] | None = None) -> bool:
        """Run a job, then `done` once its thread is back in the cache. False if there is none."""
        with self._lock:
            thread = self._idle.popitem()[0] if self._idle else None
        if thread is not None:
            thread.give(job, done)
            return True
        thread = _Thread(self)
        thread.give(job, done)
        try:
            Context().run(thread.start)  # Or it would keep the caller's context variables alive.
        except RuntimeError:
            return False
        return True

    def stir(self) -> None:
        """Have the threads that went idle last run for a moment."""
        with self._lock:
            stirred = [self._idle.popitem()[0] for _ in range(min(len(self._idle), _STIRRED))]
        for thread in stirred:
            thread.give(int, None)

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
            self._closed = True
        self.end_idle_threads()

    def _put_back(self, thread: _Thread) -> bool:
        with self._lock:
            if not self._closed:
                self._idle[thread] = None
            return not self._closed

    def _expire(self, thread: _Thread) -> bool:
        with self._lock:
            return self._idle.pop(thread, False) is None


class _Thread(threading.Thread):
    def __init__(self, cache: ThreadCache) -> None:
        super().__init__(name=f"gmploop-{next(_numbers)}", daemon=True)
        self._cache = cache
        self._given = Bell()
        # Both are handed over through _given.
        self._job: Callable[[], object] | None = None
        self._done: Callable[[], object] | None = None

    def give(self, job: Callable[[], object] | None, done: Callable[[], object] | None) -> None:
        self._job, self._done = job, done
        self._given.ring()

    def run(self) -> None:
        if sys.version_info < (3, 14):  # Later versions tell the OS the name themselves.
            with contextlib.suppress(OSError), open("/proc/thread-self/comm", "w") as file:
                file.write(self.name)
        while True:
            if not self._given.wait(IDLE_SECONDS):
                if self._cache._expire(self):
                    return
                self._given.wait()  # Somebody picked this thread just now.
            if self._job is None or not self._work(self._job, self._done):
                return

    def _work(self, job: Callable[[], object], done: Callable[[], object] | None) -> bool:
        self._job = self._done = None
        try:
            job()
            return self._cache._put_back(self)
        finally:
            if done is not None:
                done()


class CpuClock:
    """Tells, from another thread, whether the thread that made it is using a CPU."""

    def __init__(self) -> None:
        known = hasattr(time, "pthread_getcpuclockid")
        self._clock = time.pthread_getcpuclockid(threading.get_ident()) if known else None
        self._last = -1.0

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


_caches: weakref.WeakSet[ThreadCache] = weakref.WeakSet()


def _before_fork() -> None:
    # Python warns of a fork in a process with several threads. Idle ones are no reason for that.
    for cache in list(_caches):
        cache.end_idle_threads()


def _after_fork_in_child() -> None:
    for cache in list(_caches):
        cache._lock = threading.RLock()
        cache._idle = {}


os.register_at_fork(before=_before_fork, after_in_child=_after_fork_in_child)

"""A cache of OS threads. Ms, the monitor and the analysis all draw on it."""

from __future__ import annotations

import contextlib
import itertools
import resource
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextvars import Context

from gmploop.scheduler.bell import Bell

IDLE_SECONDS = 3.0
_STIRRED = 4

_LARGEST_STACK = 512 << 20  # Bytes of address space. Only the pages in use take memory.

_sizing = threading.RLock()  # Guards the stack size of new threads, which is the process's.
_numbers = itertools.count(1)


class ThreadCache:
    """The thread that went idle last is reused first, so the ones not needed can expire."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._idle: dict[_Thread, None] = {}  # Guarded by _lock.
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
        thread = _Thread(self)
        thread.give(job, done)
        try:
            with _stack_of_the_main_thread():
                Context().run(thread.start)  # Or it would keep the caller's context variables.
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

    def forget_threads(self) -> None:
        """In the child of a fork, only the calling thread is left."""
        global _sizing
        self._lock, self._idle, _sizing = threading.RLock(), {}, threading.RLock()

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

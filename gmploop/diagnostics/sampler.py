"""Measures where a program's time goes, by looking at its threads from a thread of its own.

At each look, a thread's stack counts by how much of a CPU the thread used in the moment before.
Otherwise the places where threads wait for a CPU would count too. The sums are then scaled to the
CPU time that was really used.
"""

from __future__ import annotations

import functools
import os
import random
import tempfile
import threading
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from math import inf
from typing import TYPE_CHECKING, NamedTuple

from gmploop.compat import runtime
from gmploop.diagnostics import source_files, stacks
from gmploop.diagnostics.stacks import CUT, Line
from gmploop.scheduler.bell import Bell
from gmploop.scheduler.clock import monotonic
from gmploop.scheduler.threads import CachedThread, is_runnable

if TYPE_CHECKING:
    from gmploop.io.services import Service
    from gmploop.io.task_loop import TaskLoop

_MOMENT = 0.0005  # Seconds, as are the next two.
_SHORTEST_PAUSE = 0.005
_LONGEST_PAUSE = 0.5
_PAUSE_PER_CPU = 20  # For each second of CPU that a look takes.
_PAUSE_PER_STOP = 8  # For each second that it takes to stop all threads, as on a busy machine.
_STILL = 0.1  # A thread that uses less of a CPU than this may be blocked.
_FIRST_PERIOD = 0.1  # Seconds.
_MOST_PERIODS = 400
_IDLE = {
    ("netpoller.py", "poll"), ("bell.py", "wait"), ("selectors.py", "select"),
    ("threading.py", "wait"), ("threading.py", "join"), ("thread.py", "_worker"),
}  # fmt: skip
_MACHINERY = ("gmploop", "asyncio", "threading", "concurrent", "contextlib", "importlib", "anyio")
_ANALYSER = (
    "gmploop/isolation/",
    "gmploop/placement/background",
    "gmploop/placement/gates/source",
    "gmploop/reports.py",
)

ANALYSIS = "gmploop's analysis"
OWN_WORK = "asyncio and gmploop"


class Work(NamedTuple):
    """What a thread was seen to do."""

    lines: tuple[Line, ...]
    """The application's, outermost first."""
    caller: str
    """The outermost library, if it is outside all of those lines."""
    library: str
    """The library that the innermost of them has called, if any."""
    starter: Line | None
    """At home, the application's line that has started the loop."""
    permit: str = ""
    """If the outer lines are missing, the name of the route, task or span that a worker runs."""


class Period(NamedTuple):
    """A stretch of the time for which a loop has run. All are seconds."""

    length: float = 0.0
    cpu: float = 0.0
    cpu_at_home: float = 0.0
    held: float = 0.0
    """For which home was neither idle nor waiting for other threads."""
    blocked: float = 0.0
    """The part of that for which it used no CPU."""
    looks: float = 0.0
    """A count of the samples, unlike the rest."""

    def plus(self, other: Period) -> Period:
        return Period(*map(sum, zip(self, other, strict=True)))


class Samples(NamedTuple):
    """Seconds for each kind of work."""

    at_home: dict[Work, float]
    blocked: dict[Work, float]
    """The part of `at_home` for which home used no CPU."""
    away: dict[Work, float]
    periods: list[Period]


class Sampler:
    def __init__(self, seconds: float = inf, then: Callable[[Sampler], object] = bool) -> None:
        """After so many seconds, its thread calls `then` and ends. `bool` does nothing."""
        self.until = monotonic() + seconds  # Anyone may write it.
        self._then = then  # `stop` may replace it from any thread, in one store.
        self._lock = threading.RLock()  # A signal handler may ask for the samples.
        # The next four are written under _lock. The samples are not scaled yet.
        self.loops: dict[TaskLoop, Collection[Service]] = {}
        self._services: dict[Service, None] = {}  # Kept, for a report after they have closed.
        self._samples = Samples({}, {}, {}, [Period()])
        self._thread: threading.Thread | None = None
        self._stop = Bell()
        # Only its thread uses these.
        self._period = _FIRST_PERIOD
        self._clocks: dict[threading.Thread, float] = {}
        self._stop_time = 0.0  # How long it has lately taken to get the stacks.
        self._last = (0.0, 0.0)  # The time of the last look, and the program's CPU time by then.

    def watch(self, loop: TaskLoop, services: Collection[Service]) -> None:
        stacks.let_main_thread_answer()
        with self._lock:
            self.loops[loop] = services
            if self._thread is None:
                thread = threading.Thread(target=self._run, name="gmploop-sampler", daemon=True)
                with suppress(RuntimeError):  # Then there are no samples, which the report says.
                    thread.start()
                    self._thread = thread

    def stop(self) -> None:
        self.until, self._then = 0.0, bool
        self._stop.ring()
        if self._thread is not None:
            self._thread.join(_LONGEST_PAUSE)

    def samples(self) -> Samples:
        with self._lock:
            at_home, blocked, away, periods = self._samples
            total = functools.reduce(Period.plus, periods)
            at_home = _scaled(at_home, total.cpu_at_home)
            for work, seconds in blocked.items():
                _add(at_home, work, seconds)
            away = _scaled(away, total.cpu - total.cpu_at_home)
            return Samples(at_home, blocked.copy(), away, periods.copy())

    def services(self) -> list[Service]:
        with self._lock:
            return list(self._services)

    def _run(self) -> None:
        with suppress(OSError), tempfile.TemporaryFile() as scratch:
            pause, jitter = 0.0, random.Random()  # Or the looks could fall in step with a timer.
            while not self._stop.wait(pause) and monotonic() < self.until:
                started = time.thread_time()
                self._look(scratch.fileno())
                cost = (time.thread_time() - started) * _PAUSE_PER_CPU
                pause = max(cost, self._stop_time * _PAUSE_PER_STOP, _SHORTEST_PAUSE)
                pause = min(pause, _LONGEST_PAUSE) * jitter.uniform(0.5, 1.5)
        self._then(self)

    def _look(self, scratch: int) -> None:
        with self._lock:
            running = [loop for loop in self.loops if loop.is_running()]
            with suppress(RuntimeError):  # Home is adding one.
                self._services.update((each, None) for loop in running for each in self.loops[loop])
        if not running:
            self._last = (0.0, 0.0)
            return
        homes = {loop.scheduler.home.thread for loop in running}
        threads = [each for each in threading.enumerate() if each is not self._thread]
        started, early = monotonic(), _read_clocks(threads)
        time.sleep(_MOMENT)
        now, clocks = monotonic(), _read_clocks(threads)
        total = time.process_time() - time.thread_time()
        stacks.dump_stacks(scratch)
        self._stop_time += (monotonic() - now - self._stop_time) / 8
        ms = (m for loop in running for m in loop.scheduler.ms.copy())
        permits = {m.thread: permit.cost.name for m in ms if (permit := m.permit)}
        by_thread = stacks.read_stacks(scratch)
        (then, before), self._last = self._last, (now, total)
        earlier, self._clocks = self._clocks, clocks
        if not then:
            return
        length, held, blocked, home_cpu = now - then, 0.0, 0.0, 0.0
        seen: list[tuple[dict[Work, float], Work, float]] = []
        for thread in threads:
            work, is_home = _work_of(thread, by_thread, permits), thread.ident in homes
            if thread in clocks:
                rate = (clocks[thread] - early.get(thread, clocks[thread])) / (now - started)
                home_cpu += (clocks[thread] - earlier.get(thread, clocks[thread])) * is_home
            else:  # This system has no clock for another thread.
                rate = float(work is not None)
                home_cpu += min(rate * length, total - before) * is_home
            if work is None:
                continue
            held = length if is_home else held
            is_still = is_home and work.lines and rate < _STILL
            if is_still and not is_runnable(thread.native_id or 0):
                blocked = length
                seen.append((self._samples.blocked, work, length))
            elif rate:
                place = self._samples.at_home if is_home else self._samples.away
                seen.append((place, work, rate * length))
        with self._lock:
            for each in seen:
                _add(*each)
            self._note(Period(length, max(total - before, home_cpu), home_cpu, held, blocked, 1))

    def _note(self, period: Period) -> None:
        periods = self._samples.periods
        if periods[-1].length >= self._period:
            if len(periods) == _MOST_PERIODS:
                periods[:] = map(Period.plus, periods[::2], periods[1::2])
                self._period *= 2
            periods.append(Period())
        periods[-1] = periods[-1].plus(period)


def _read_clocks(threads: list[threading.Thread]) -> dict[threading.Thread, float]:
    clocks = ((each, stacks.cpu_seconds(each.native_id)) for each in threads if each.native_id)
    return {thread: seconds for thread, seconds in clocks if seconds is not None}


def _scaled(seconds: dict[Work, float], total: float) -> dict[Work, float]:
    factor = total / (sum(seconds.values()) or inf)
    return {work: each * factor for work, each in seconds.items()}


def _add(seconds: dict[Work, float], work: Work, more: float) -> None:
    seconds[work] = seconds.get(work, 0.0) + more


def _work_of(
    thread: threading.Thread, by_thread: dict[int, list[Line]], permits: dict[int, str]
) -> Work | None:
    stack = by_thread.get(thread.ident or 0, [CUT])  # Past 100 threads, the oldest are missing.
    if stack[-1:] != [CUT]:
        return _work_in(stack)
    if whole := stacks.ask_for_stack(thread):
        return _work_in(whole)
    if isinstance(thread, CachedThread) and thread.m is None:
        return Work((), ANALYSIS, "", None)
    work = _work_in(stack[:-1])
    return work and work._replace(permit=permits.get(thread.ident or 0, ""))


def _work_in(stack: list[Line]) -> Work | None:
    """None for a thread that is idle."""
    if not stack:
        return None
    names = [each.function for each in stack]
    edge = names.index("_run_until_stopped") if "_run_until_stopped" in names else len(stack)
    lines: list[Line] = []
    caller = library = ""
    for line in reversed(stack[:edge]):
        if runtime.is_applications(line.file):
            lines.append(line)
            library = ""
        elif (package := source_files.package_of(line.file)) not in _MACHINERY:
            caller = caller or ("" if lines else package)
            library = package if library in ("", OWN_WORK) else library
        elif lines and package in ("asyncio", "gmploop"):
            library = library or OWN_WORK
    is_waiting = (os.path.basename(stack[0].file), stack[0].function) in _IDLE
    if is_waiting and not (lines and edge < len(stack)):  # Home is held if its code waits.
        return None
    if any(part in each.file for each in stack for part in _ANALYSER):
        return Work((), ANALYSIS, "", None)
    outside = (each for each in stack[edge:] if runtime.is_applications(each.file))
    return Work(tuple(lines), caller, library, next(outside, None))

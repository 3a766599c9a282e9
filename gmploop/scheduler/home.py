"""Home: the G of everything that is not isolated, locked to the thread that runs the loop."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable
from operator import itemgetter
from time import get_clock_info
from typing import TYPE_CHECKING

from gmploop import netpoller
from gmploop.netpoller import READABLE, WRITABLE, Poller
from gmploop.scheduler import interrupts
from gmploop.scheduler.clock import monotonic
from gmploop.scheduler.g import RUNNING, G
from gmploop.scheduler.handles import AnyHandle, Ready, drop_marks
from gmploop.scheduler.threads import CpuClock
from gmploop.scheduler.timers import Timers

if TYPE_CHECKING:
    from gmploop.scheduler.scheduler import Scheduler

_RESOLUTION = get_clock_info("monotonic").resolution


Due = tuple[float, AnyHandle]
"""A handle, and the time at which it fell due."""


class HomeAlarm:
    """Stands in home's heap for the timers of a G that keeps asyncio's order. Belongs to home."""

    __slots__ = ("_cancelled", "_when", "ring", "timers")

    def __init__(self, when: float, ring: Callable[[float], list[Due]]) -> None:
        self._when = when
        self._cancelled = False
        self.ring = ring  # Given the time, it returns a handle for each timer that is due.
        self.timers: Timers | None = None

    def __lt__(self, other: object) -> bool:
        return False

    __gt__ = __lt__

    def cancel(self) -> None:
        self._cancelled = True
        del self.ring
        if self.timers is not None:
            self.timers.note_cancelled()


class Home(G):
    def __init__(self, scheduler: Scheduler) -> None:
        super().__init__(scheduler, state=RUNNING)
        self._poller = netpoller.DefaultPoller()
        # Guarded by deque's atomic operations. Anyone appends; only home takes.
        self.ready: Ready = deque()
        # Home sets it and then looks at `ready`; a poster appends and then looks at it.
        self.parked = False
        self.stopping = False  # Set by anyone, cleared by home.
        self.quiet_watches = 0  # With no more watches than this, a poll can find nothing.

        # Written by home. The monitor and statistics read them as hints.
        self.rounds = 0
        self.parked_time = 0.0
        self.parked_since = 0.0
        self.thread = 0
        self.clock: CpuClock | None = None
        self.waits_for_steps = False
        self._has_had_alarms = False

    def poller(self) -> Poller:
        return self._poller

    def post(self, handle: AnyHandle) -> None:
        self.ready.append(handle)
        if self.parked:
            self.parked = False
            self._poller.wake()

    def run(self, clock: Callable[[], float]) -> None:
        """Run rounds in asyncio's order until `stopping` is set."""
        self.thread = threading.get_ident()
        self.clock = CpuClock()
        scheduler, ready, timers, watches = self.scheduler, self.ready, self.timers, self.watches
        turns, heap = scheduler.turns, timers.heap
        try:
            while True:
                if not ready and not self.stopping:
                    self._park(timers.earliest() - clock() if heap else None)
                else:
                    if turns.queues and turns.is_overdue():
                        turns.end_home()
                    if len(watches) > self.quiet_watches:
                        self._poll(0)
                if heap and heap[0][0] <= (now := clock() + _RESOLUTION):
                    ready.extend(self.take_due(now))
                if ready:
                    if not turns.home_has_it:
                        turns.begin_home()
                    self.rounds += 1
                    scheduler.run_round(ready)
                if self.stopping:
                    return
        finally:
            self.parked = False
            self.parked_since = 0.0
            drop_marks(ready)

    def set_alarm(self, when: float, ring: Callable[[float], list[Due]]) -> HomeAlarm:
        self._has_had_alarms = True
        self.timers.add(alarm := HomeAlarm(when, ring))
        return alarm

    def take_due(self, now: float) -> list[AnyHandle]:
        timers = self.timers.take_due(now)
        if not self._has_had_alarms:
            return timers
        due: list[Due] = []
        for timer in timers:
            due += timer.ring(now) if type(timer) is HomeAlarm else [(timer._when, timer)]
        return [handle for _, handle in sorted(due, key=itemgetter(0))]

    def wait_until(self, done: Callable[[], bool], thread: Callable[[], int] = int) -> None:
        """Wait for steps on other threads. `done` sleeps briefly, and says whether they are over.

        `thread` gives that of the step which asyncio would be running, if that is known.
        """
        self.waits_for_steps = True
        try:
            while self.scheduler.failure is None:
                try:
                    while self.scheduler.failure is None:
                        if done():
                            return
                except BaseException as error:
                    interrupts.pass_on(self.scheduler, error, thread())
            raise interrupts.Interrupted
        finally:
            self.waits_for_steps = False

    def has_events(self) -> bool:
        """Say whether any descriptor is ready. The next poll finds it again."""
        return any(fd in self.watches for fd, _ in self._poller.poll(0, len(self.watches) + 1))

    def _park(self, timeout: float | None) -> None:
        scheduler = self.scheduler
        if len(scheduler.gs) > 1:  # Or nobody could want a turn before home runs again.
            scheduler.check_loop()
            scheduler.turns.end_home()
        self.parked = True
        self.parked_since = started = monotonic()
        try:
            self._poll(0 if self.ready or (timeout is not None and timeout < 0) else timeout)
        except BaseException as error:
            interrupts.pass_on(scheduler, error)
        self.parked = False
        self.parked_since = 0.0
        self.parked_time += monotonic() - started
        if scheduler.monitor.asleep:
            scheduler.monitor.wake()

    def _poll(self, timeout: float | None) -> None:
        poller, watches, append = self._poller, self.watches, self.ready.append
        for fd, mask in poller.poll(timeout, len(watches) + 1):
            watch = watches.get(fd)
            if watch is None:
                if fd == poller.wake_fd:
                    poller.clear_wake()
                continue
            if mask & READABLE and watch.reader is not None:
                append(watch.reader)
            if mask & WRITABLE and watch.writer is not None:
                append(watch.writer)

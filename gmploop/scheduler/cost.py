"""What the steps of some code cost, and how that is measured."""

from __future__ import annotations

import resource
from time import thread_time

from gmploop.scheduler.clock import monotonic

LIGHT_STEP = 0.00015
"""Seconds. A trip to another thread and back costs a good part of this."""

SHORT_STEP = 0.0006
"""Steps of less than this run back to back, and send what they write together."""

BLOCKING_STEP = 0.0003
"""A shorter sleep is not worth another thread."""

LONG_STEP = 0.005
"""A step of more seconds than this would keep short ones waiting, so it runs without a P."""

_CHECK_PERIOD = 0.25  # Seconds.
_REST, _LONGEST_REST = 50, 5.0  # Times a check, and seconds.
_MEMORY = 8  # About how many steps a mean covers.
_LEAST_ASLEEP = 0.2  # A share of a step.
_THIS_THREAD = getattr(resource, "RUSAGE_THREAD", None)


class Cost:
    """What the steps of one route or function have cost lately.

    Any thread updates it without a lock. A lost sample changes placement at most, never a result.
    """

    __slots__ = (
        "_checked_for", "_checked_since", "blocking", "check_share", "checking", "light", "mean",
        "name", "rest_until", "samples",
    )  # fmt: skip

    def __init__(self, name: str) -> None:
        self.name = name
        self.samples = 0  # Stops counting at _MEMORY.
        self.mean = 0.0
        self.light = False  # Known to be so short that a few in a row hold nothing up.
        self.blocking = 0.0  # The share of steps that slept in the kernel.
        self.checking = 0.0  # The mean time that a check of its permit takes.
        self.check_share = 0.0  # The share of all time that those checks have taken lately.
        self.rest_until = 0.0  # The code stays home until then, since its checks do not pay.
        self._checked_for = self._checked_since = 0.0

    def record(self, seconds: float) -> None:
        if self.samples < _MEMORY:
            self.samples += 1
        self.mean += (seconds - self.mean) / self.samples
        self.light = self.samples == _MEMORY and self.mean < SHORT_STEP

    def record_blocking(self, blocked: bool) -> None:
        self.blocking += (blocked - self.blocking) / 4

    def record_check(self, seconds: float, now: float) -> None:
        """One slow check may only have waited for a core, so it counts for less."""
        self.checking += (min(seconds, 2 * self.checking + LIGHT_STEP) - self.checking) / _MEMORY
        self._checked_for += seconds
        if (period := now - self._checked_since) > _CHECK_PERIOD:
            self.check_share = max(self._checked_for / period, self.check_share * 0.8)
            self._checked_for, self._checked_since = 0.0, now

    def rest(self, wasted: float) -> None:
        """Stay home until a check of so many seconds is a small share of the time."""
        self.rest_until = monotonic() + min(wasted * _REST, _LONGEST_REST)

    def is_resting(self) -> bool:
        return monotonic() < self.rest_until

    def known(self) -> bool:
        return self.samples == _MEMORY

    def is_heavy(self) -> bool:
        return self.mean > LIGHT_STEP or self.usually_blocks()

    def usually_blocks(self) -> bool:
        return self.blocking > 0.5

    def sometimes_blocks(self) -> bool:
        return self.blocking >= 0.1


class Stopwatch:
    """Tells a step's own time from time that it spent waiting for a core. Belongs to one M.

    That takes system calls, so it is not started for light steps.
    """

    __slots__ = ("_cpu_time", "_preemptions", "_sleeps")

    def __init__(self) -> None:
        self._cpu_time = 0.0  # The thread's, at the start. Zero if it was not read.
        self._sleeps = self._preemptions = 0  # The thread's counts then, if the step may block.

    def reset(self) -> None:
        self._cpu_time = 0.0

    def start(self, *, may_block: bool) -> None:
        self._cpu_time = thread_time()
        if may_block and _THIS_THREAD is not None:
            usage = resource.getrusage(_THIS_THREAD)
            self._sleeps, self._preemptions = usage.ru_nvcsw, usage.ru_nivcsw

    def assume_start(self, cpu_time: float) -> None:
        self._cpu_time = self._cpu_time or cpu_time

    def record(self, cost: Cost, elapsed: float, *, may_block: bool, is_sample: bool) -> None:
        # An untimed step may have waited all along. It can only get the next one timed.
        own = thread_time() - self._cpu_time if self._cpu_time else min(elapsed, LONG_STEP)
        if may_block:
            cost.record_blocking(blocked := self._has_blocked(elapsed, own))
            own = elapsed if blocked else own
        # Every P would fight over the cache line if each short step of a busy route wrote its cost.
        if own > BLOCKING_STEP or is_sample or not cost.light:
            cost.record(max(own, 0))

    def _has_blocked(self, elapsed: float, own: float) -> bool:
        """Say whether the step slept for so long that another thread could have used its core."""
        if elapsed - own < max(BLOCKING_STEP, elapsed * _LEAST_ASLEEP):
            return False
        if _THIS_THREAD is None:
            return True
        usage = resource.getrusage(_THIS_THREAD)
        # With more threads than cores, those that compute also sleep on each other's locks.
        is_crowded = own > LONG_STEP and usage.ru_nivcsw > self._preemptions
        return usage.ru_nvcsw > self._sleeps and not is_crowded

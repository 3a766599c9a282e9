"""Pauses the steps around a fork, or the child could inherit a lock that one of them holds."""

from __future__ import annotations

import os
import threading
import time
import weakref
from typing import TYPE_CHECKING

from gmploop.scheduler.clock import monotonic

if TYPE_CHECKING:
    from gmploop.scheduler.scheduler import Scheduler

_LONGEST_WAIT = 1.0  # Seconds. A step that lasts longer goes on during the fork.

schedulers: weakref.WeakSet[Scheduler] = weakref.WeakSet()  # Guarded by its atomic operations.
lock = threading.RLock()
"""Held during a fork, and by any work that a fork must not cut in two."""


def _before() -> None:
    lock.acquire()
    deadline = monotonic() + _LONGEST_WAIT
    for scheduler in schedulers.copy():
        # Say so first, then look: an M says that it is in a step, and then looks at `paused`.
        scheduler.paused = True
        while monotonic() < deadline and any(
            m.in_step and m.thread != threading.get_ident() for m in scheduler.ms.copy()
        ):
            time.sleep(0.0002)
        if not scheduler.ms:  # Python warns of a fork with several threads, even if they are idle.
            scheduler.monitor.stop()
        scheduler.threads.end_idle_threads()


def _after_in_parent() -> None:
    for scheduler in schedulers.copy():
        scheduler.paused = False
    lock.release()


def _after_in_child() -> None:
    global lock
    lock = threading.RLock()
    for scheduler in schedulers:
        scheduler.paused = False
        scheduler.threads.forget_threads()
        if scheduler.running or scheduler.ms:
            scheduler.forget_threads()


os.register_at_fork(
    before=_before, after_in_parent=_after_in_parent, after_in_child=_after_in_child
)

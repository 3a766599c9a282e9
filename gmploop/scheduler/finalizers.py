"""Keeps finalizers out of the G that happens to be running when the garbage collector starts.

The garbage may be anybody's. So whatever its finalizers schedule is collected in a G of its own,
which then merges into home.
"""

from __future__ import annotations

import gc
import threading
from collections import deque
from typing import TYPE_CHECKING

from gmploop.scheduler.g import RUNNING, G

if TYPE_CHECKING:
    from gmploop.scheduler.handles import Ready
    from gmploop.scheduler.m import M
    from gmploop.scheduler.scheduler import Scheduler


class _ThisThread(threading.local):
    scheduler: Scheduler | None = None  # Set while the thread is an M.
    interrupted: tuple[G, Ready, M | None] | None = None


this_thread = _ThisThread()


def install() -> None:
    if _on_collection not in gc.callbacks:
        gc.callbacks.append(_on_collection)


def _on_collection(phase: str, _: object) -> None:
    scheduler = this_thread.scheduler
    if scheduler is None:
        return
    here = scheduler.here
    if phase == "start":
        this_thread.interrupted = here.g, here.ready, here.m
        # RUNNING, or a recall could merge it while finalizers use it.
        here.g, here.ready, here.m = G(scheduler, state=RUNNING), deque(), None
    elif this_thread.interrupted is not None:
        g, ready = here.g, here.ready
        here.g, here.ready, here.m = this_thread.interrupted
        this_thread.interrupted = None
        g.take_from_step(list(ready))
        if g.inbox or g.timers.heap or g.watches or g.tasks_inside:
            scheduler.home.call(g.merge_here)

"""Sends home what finalizers schedule on the scheduler's threads, since garbage may be anybody's.

A finalizer can run on such a thread at any time. Between steps, it finds itself in `Outside`, which
passes everything on. During a collection it is in a G of its own, which then merges into home.
"""

from __future__ import annotations

import gc
import threading
import weakref
from collections import deque
from typing import TYPE_CHECKING, Any

from gmploop.scheduler.g import MERGED, RUNNING, G
from gmploop.scheduler.timers import Timers

if TYPE_CHECKING:
    from gmploop.scheduler.handles import AnyHandle, Ready
    from gmploop.scheduler.home import Home
    from gmploop.scheduler.m import M
    from gmploop.scheduler.scheduler import Scheduler


class Outside(G):
    """The G of the scheduler's threads between steps. It keeps nothing, so all share it."""

    def __init__(self, home: Home) -> None:
        super().__init__(home.scheduler, state=MERGED)
        home.scheduler.forget(weakref.ref(self))
        self.successor = home
        self.ready: Ready = _HandlesForHome(home)
        self.timers = _TimersForHome(home)

    def watch(self, fd: int, file: object, event: int, handle: AnyHandle | None) -> AnyHandle:
        self.call(self.scheduler.home.watch, fd, file, event, handle)
        return None


class _HandlesForHome(deque[Any]):
    def __init__(self, home: Home) -> None:
        self._home = home

    def append(self, handle: AnyHandle, /) -> None:
        self._home.post(handle)


class _TimersForHome(Timers):
    def __init__(self, home: Home) -> None:
        super().__init__()
        self._home = home

    def add(self, timer: AnyHandle) -> None:
        timer.timers = None
        self._home.call(self._add_at_home, timer)

    def _add_at_home(self, timer: AnyHandle) -> None:
        if not timer._cancelled:
            self._home.timers.add(timer)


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

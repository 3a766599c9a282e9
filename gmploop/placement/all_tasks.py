"""Keeps `asyncio.all_tasks()` complete and safe when tasks run on several threads.

From Python 3.14 on there are two problems. For the running loop, `all_tasks` lists only the tasks
that the calling thread made. And its caller may do anything to a task, so the Gs that step their
own Tasks must come home first.

`all_tasks` begins by iterating over a weak set of tasks that are not asyncio's own. That set is
given a subclass whose `__iter__` solves both problems. If the set is not found, no code leaves
home: see `asyncio_internals.has_its_c_classes`.
"""

from __future__ import annotations

import asyncio
import sys
import threading
import traceback
import weakref
from collections.abc import Iterator
from typing import Any

from gmploop.compat import asyncio_internals as internals
from gmploop.scheduler.forking import schedulers
from gmploop.scheduler.scheduler import Scheduler


class _InnerCall(threading.local):
    active = False  # Set while this module calls `all_tasks`, which iterates over the same set.


_inner_call = _InnerCall()


class _ForeignTasks(weakref.WeakSet[Any]):
    def __iter__(self) -> Iterator[Any]:
        yield from super().__iter__()
        if _inner_call.active:
            return
        running = internals.running_loop()
        for scheduler in schedulers.copy():
            if scheduler.ps and not scheduler.closed:
                if scheduler.is_home_thread() and running in (None, scheduler.loop):
                    scheduler.recall(lambda g: g.tasks_inside or bool(g.watches and g.permit))
                    _cancel_abandoned_tasks(scheduler)
                if running is scheduler.loop:
                    yield from _tasks_of_every_thread(running)


def _cancel_abandoned_tasks(scheduler: Scheduler) -> None:
    """Mark as cancelled the tasks whose step was left blocked on a thread when the loop stopped.

    `Task.cancel` has no effect in the middle of a step, so whoever awaits such a task would hang.
    """
    threads = [m.thread for m in scheduler.ms.copy() if m.left_behind and m.g.successor]
    if threads:
        tops = [top for thread, top in sys._current_frames().items() if thread in threads]
        frames = {frame for top in tops for frame, _ in traceback.walk_stack(top)}
        for task in _tasks_of_every_thread(scheduler.loop):
            if getattr(task.get_coro(), "cr_frame", None) in frames:
                asyncio.Future.cancel(task)


def _tasks_of_every_thread(loop: asyncio.AbstractEventLoop) -> set[asyncio.Task[Any]]:
    """`all_tasks` looks at every thread if the loop is not the caller's running one."""
    _inner_call.active, running = True, internals.running_loop()
    internals.set_running_loop(None)
    try:
        return asyncio.all_tasks(loop)
    finally:
        internals.set_running_loop(running)
        _inner_call.active = False


def install() -> None:
    if internals.FOREIGN_TASKS is not None:
        internals.FOREIGN_TASKS.__class__ = _ForeignTasks

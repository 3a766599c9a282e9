"""Makes `asyncio.all_tasks()` whole and safe, from Python 3.14 on.

Asked about the running loop, it looks only at tasks that the calling thread made. And its caller
may do anything to any task, so the Gs that step Tasks themselves must come home first. It begins by
walking a weak set of tasks that are not asyncio's own, and that walk is where both are seen to.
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


class _Counting(threading.local):
    now = False  # Set during the inner call of `all_tasks`, which walks the same set.


_counting = _Counting()


class _ForeignTasks(weakref.WeakSet[Any]):
    def __iter__(self) -> Iterator[Any]:
        yield from super().__iter__()
        if _counting.now:
            return
        running = internals.running_loop()
        for scheduler in schedulers.copy():
            if scheduler.ps and not scheduler.closed:
                if scheduler.is_home_thread() and running in (None, scheduler.loop):
                    scheduler.recall(lambda g: g.tasks_inside or bool(g.watches and g.permit))
                    _end_tasks_of_steps_given_up(scheduler)
                if running is scheduler.loop:
                    yield from _tasks_of_every_thread(running)


def _end_tasks_of_steps_given_up(scheduler: Scheduler) -> None:
    """A Task cannot be cancelled in the middle of a step, so whoever awaits it would hang."""
    threads = [m.thread for m in scheduler.ms.copy() if m.left_behind and m.g.successor]
    if threads:
        tops = [top for thread, top in sys._current_frames().items() if thread in threads]
        frames = {frame for top in tops for frame, _ in traceback.walk_stack(top)}
        for task in _tasks_of_every_thread(scheduler.loop):
            if getattr(task.get_coro(), "cr_frame", None) in frames:
                asyncio.Future.cancel(task)


def _tasks_of_every_thread(loop: asyncio.AbstractEventLoop) -> set[asyncio.Task[Any]]:
    """`all_tasks` looks at every thread if the loop is not the caller's running one."""
    _counting.now, running = True, internals.running_loop()
    internals.set_running_loop(None)
    try:
        return asyncio.all_tasks(loop)
    finally:
        internals.set_running_loop(running)
        _counting.now = False


def install() -> None:
    if internals.CURRENT_TASK_PER_THREAD:
        internals.foreign_tasks().__class__ = _ForeignTasks

"""Where the calling code runs: its task, whether it is at home, and how to call back to it."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Any

from gmploop.compat import asyncio_internals as internals
from gmploop.io.base_loop import BaseLoop
from gmploop.scheduler.g import G
from gmploop.scheduler.scheduler import Scheduler

Post = Callable[..., object]
"""`post(callback, *args)`: thread-safe. Raises RuntimeError once the loop is closed."""


def post_here() -> Post:
    """Return a function that schedules callbacks where the calling task runs.

    Those callbacks never overlap the task, so they may complete its futures.
    """
    loop = asyncio.get_running_loop()
    if isinstance(loop, BaseLoop):
        return partial(_post, loop.scheduler.here.g)
    return loop.call_soon_threadsafe


def _post(g: G, callback: Callable[..., object], *args: object) -> None:
    if g.scheduler.closed:
        raise RuntimeError("Event loop is closed")
    g.call(callback, *args)


def task_here() -> asyncio.Task[Any] | None:
    """Return the task whose step the calling thread is running, if there is one."""
    loop = asyncio.get_running_loop()
    if internals.CURRENT_TASK_PER_THREAD or (scheduler := scheduler_if_away()) is None:
        return asyncio.current_task(loop)
    driven: asyncio.Task[Any] | None = scheduler.here.task
    return driven


def scheduler_if_away() -> Scheduler | None:
    """Return the scheduler if the caller is one of its Gs, other than home."""
    loop = internals.running_loop()
    if isinstance(loop, BaseLoop) and loop.scheduler.here.g is not loop.scheduler.home:
        return loop.scheduler
    return None

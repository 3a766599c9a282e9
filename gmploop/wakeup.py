"""How any thread gets a callback run beside a waiting task."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Any

from gmploop.base_loop import BaseLoop
from gmploop.scheduler.g import G

Post = Callable[..., object]
"""``post(callback, *args)``: thread-safe. Raises RuntimeError once the loop is closed."""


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
    driven: asyncio.Task[Any] | None = (
        isinstance(loop, BaseLoop) and loop.scheduler.here.task
    ) or None
    return driven or asyncio.current_task(loop)

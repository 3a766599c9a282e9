"""How any thread gets a callback run beside a waiting task."""

import asyncio
from collections.abc import Callable
from typing import Any

Post = Callable[..., object]
"""``post(callback, *args)``: thread-safe. Raises RuntimeError once the loop is closed."""


def post_here() -> Post:
    """Return a function that schedules callbacks where the calling task runs.

    Those callbacks never overlap the task, so they may complete its futures.
    """
    return asyncio.get_running_loop().call_soon_threadsafe


def task_here() -> asyncio.Task[Any] | None:
    """Return the task whose step the calling thread is running, if there is one."""
    return asyncio.current_task()

"""Postpones a cancellation that comes too late to stop an operation, until the task's next wait.

If it were raised at once, the task would lose the item that it has received, or believe that an
item it has sent was not delivered.
"""

import asyncio
from typing import Any

from gmploop.compat import cancels
from gmploop.sync.caller import post_here, scheduler_if_away, task_here

# Tasks whose cancellation is about to be delivered again. Guarded by the set's own atomic
# operations; an entry is touched only where its task runs.
postponed: set[asyncio.Task[Any]] = set()


async def come_home() -> None:
    """Move the calling task to the loop's thread for good. A cancellation is postponed."""
    if (scheduler := scheduler_if_away()) is None:
        return
    task = task_here()
    earlier_requests = task.cancelling() if task else 0
    scheduler.send_home()
    try:
        await asyncio.sleep(0)
    except asyncio.CancelledError as error:
        postpone(task, earlier_requests, error)


def postpone(task: asyncio.Task[Any] | None, earlier_requests: int, error: BaseException) -> None:
    """Put off a caught CancelledError. `earlier_requests` is `cancelling()` before the wait."""
    if task is not None:
        # A task that cancelled itself just before waiting is already in the earlier count.
        earlier_requests = max(0, min(earlier_requests, task.cancelling() - 1))
        postponed.add(task)
        post_here()(_cancel_again, task, earlier_requests, *error.args[:1])


def _cancel_again(task: asyncio.Task[Any], earlier_requests: int, message: object = None) -> None:
    """Deliver a postponed cancellation, unless it was withdrawn, as `timeout()` does on exit.

    This runs once the task has suspended again. Cancelling any sooner would not do: before 3.13,
    `uncancel` leaves a pending cancellation in place.
    """
    postponed.discard(task)
    cancels.repeat(task, message, earlier_requests)

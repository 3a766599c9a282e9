"""Takes the exception of a signal handler to the step that it would have struck on asyncio.

Python runs signal handlers on the main thread. If home is only waiting then, the code that asyncio
would be running is in a step on another thread.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from gmploop.scheduler.bell import Bell
from gmploop.scheduler.clock import monotonic

if TYPE_CHECKING:
    from gmploop.scheduler.scheduler import Scheduler

GRACE_SECONDS = 0.25
"""How long a step gets to end by itself, and then to notice an exception."""

_SHORTEST_TARGET = 0.002  # Seconds. A younger step may be over before an exception reaches it.


class Interrupted(KeyboardInterrupt):
    """Ends a step or a wait, for a cause that the caller of `run_forever` is being told of."""


def raise_in(thread: int, kind: type[BaseException]) -> None:
    """The thread raises it before its next line of Python, so not inside a blocking call."""
    import ctypes  # Here, because it is slow to import and seldom needed.

    ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread), ctypes.py_object(kind))


def pass_on(scheduler: Scheduler, error: BaseException, thread: int = 0) -> None:
    """Have the step on this thread raise the error, or else the oldest step, or else home."""
    began = monotonic() - _SHORTEST_TARGET
    steps = [m for m in scheduler.ms.copy() if m.in_step and m.permit and m.started < began]
    if not steps:
        raise error
    if not isinstance(error, KeyboardInterrupt | SystemExit):  # Those two end every step.
        raised = Bell()

        def give_error(*_: object) -> BaseException:
            raised.ring()
            return error

        target = min(steps, key=lambda m: (m.thread != thread, m.started))
        raise_in(target.thread, type("Signalled", (BaseException,), {"__new__": give_error}))
        # An ordinary exception is meant to be caught, even if a blocking call has to end first.
        if isinstance(error, Exception) or raised.wait(GRACE_SECONDS):
            return
    scheduler.failure = error
    raise Interrupted

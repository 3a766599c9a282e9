"""How a run of the loop ends.

1. `running` is cleared, so no M starts another step, and no new M starts.
2. Parked Ms and the monitor are woken, and end.
3. Home waits for the steps that have begun. Gs that are queued stay queued for the next run.
4. If Ctrl-C ended the run, or comes during that wait, the steps that are left get a
   KeyboardInterrupt too, as they would have on asyncio.
5. A step that still goes on is in a call that cannot be interrupted. Home abandons it, and from
   then on waits for nothing, so that the process can exit.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gmploop.scheduler.scheduler import Scheduler

_GRACE_SECONDS = 0.25


class Interrupted(KeyboardInterrupt):
    """Ends a step after a Ctrl-C that the caller of `run_forever` is already being told of."""


def stop_steps(scheduler: Scheduler, *, interrupted: bool) -> None:
    try:
        if scheduler.pause(_GRACE_SECONDS if interrupted else None):
            return
    except KeyboardInterrupt:
        _interrupt_steps(scheduler)
        raise
    _interrupt_steps(scheduler)


def _interrupt_steps(scheduler: Scheduler) -> None:
    import ctypes  # Here, because it is slow to import and seldom needed.

    scheduler.abandoned = True
    for m in scheduler.ms.copy():
        if m.in_step:
            ctypes.pythonapi.PyThreadState_SetAsyncExc(
                ctypes.c_ulong(m.thread), ctypes.py_object(Interrupted)
            )
    scheduler.abandoned = not scheduler.pause(_GRACE_SECONDS)

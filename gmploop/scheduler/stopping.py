"""How a run of the loop ends, and how the next one takes up what it left.

1. `running` is cleared, so no M starts another step, and no new M starts.
2. Parked Ms and the monitor are woken, and end.
3. Home waits for the steps that have begun. Gs that are queued stay queued for the next run.
4. If Ctrl-C ended the run, or comes during that wait, the steps that are left get a
   KeyboardInterrupt too, as they would have on asyncio.
5. A step that still goes on is in a call that cannot be interrupted. Home abandons it, and from
   then on waits for nothing, so that the process can exit.
6. An exception from a signal handler can strike between any two lines of the scheduler. So after a
   run that ended in an exception, the next one rebuilds the queues from the states of the Gs.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from gmploop.scheduler.g import IDLE, QUEUED, WAITING

if TYPE_CHECKING:
    from gmploop.scheduler.scheduler import Scheduler

_GRACE_SECONDS = 0.25


class Interrupted(KeyboardInterrupt):
    """Ends a step after a Ctrl-C that the caller of `run_forever` is already being told of."""


def run(scheduler: Scheduler, clock: Callable[[], float]) -> None:
    if scheduler.abandoned and scheduler.ms:
        raise KeyboardInterrupt  # Whatever the caller means to wait for may never end.
    interrupted = scheduler.abandoned = False
    try:
        if scheduler.torn:
            _mend(scheduler)
        scheduler.torn = True
        with scheduler.lock:
            scheduler.running = not scheduler.forked
        scheduler.staff.man_ps()
        scheduler.monitor.wake()
        scheduler.home.run(clock)
        scheduler.torn = False
    except KeyboardInterrupt:
        interrupted = True
        raise
    finally:
        _stop_steps(scheduler, interrupted=interrupted)


def _mend(scheduler: Scheduler) -> None:
    """No M is running. A G that ends up in two queues still runs once: its state decides."""
    scheduler.searching.clear()
    if not scheduler.ms:  # An interrupted step may have died with a turn or a place in a lane.
        scheduler.turns.forget_readers()
        scheduler.blocked.running = scheduler.busy.running = 0
    for p in scheduler.ps:
        p.m = None
        scheduler.idle.add(p)
    queues = [scheduler.queue, *(queue for p in scheduler.ps for queue in (p.queue, p.runnext))]
    queued = {g for queue in queues for g in queue.copy()}
    for g in [] if scheduler.forked else scheduler.away():
        g.rouse(from_state=IDLE if g.inbox and g.state == IDLE else WAITING)
        if g.state == QUEUED and g not in queued:
            scheduler.queue.append(g)


def _stop_steps(scheduler: Scheduler, *, interrupted: bool) -> None:
    try:
        if _pause(scheduler, _GRACE_SECONDS if interrupted else None):
            return
    except KeyboardInterrupt:
        # A step that is about to end may be in the scheduler's own code, so it is let finish.
        scheduler.torn = True
        try:
            ended = not interrupted and _pause(scheduler, _GRACE_SECONDS)
        except KeyboardInterrupt:
            ended = False
        if not ended:
            _interrupt_steps(scheduler)
        raise
    _interrupt_steps(scheduler)


def _pause(scheduler: Scheduler, timeout: float | None) -> bool:
    """Let the steps that have begun end, and start no more. False if time ran out."""
    with scheduler.lock:
        scheduler.running = False
    for p in scheduler.ps:
        p.poller.wake()
    scheduler.monitor.stop(_GRACE_SECONDS if scheduler.torn else None)
    if scheduler.torn:
        for m in scheduler.ms.copy():
            if m.dismiss():
                scheduler.staff.end_m(m)
    with scheduler.lock:
        if not scheduler.m_ended.wait_for(lambda: not scheduler.ms, timeout):
            return False
    scheduler.turns.begin_home()
    return True


def _interrupt_steps(scheduler: Scheduler) -> None:
    import ctypes  # Here, because it is slow to import and seldom needed.

    scheduler.abandoned = scheduler.torn = True
    for m in scheduler.ms.copy():
        if m.in_step:
            ctypes.pythonapi.PyThreadState_SetAsyncExc(
                ctypes.c_ulong(m.thread), ctypes.py_object(Interrupted)
            )
    scheduler.abandoned = not _pause(scheduler, _GRACE_SECONDS)

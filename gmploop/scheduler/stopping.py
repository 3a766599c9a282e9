"""How a run of the loop ends, and how the next one takes up what it left.

1. `running` is cleared, so no M starts another step, and no new M starts.
2. Parked Ms and the monitor are woken, and end. Gs that are queued stay queued for the next run.
3. Home waits for the steps that have begun, but only briefly for one that is blocked while it
   serves a client, or if an exception ended the run. Such a step is left to go on by itself.
4. If a signal ended the run, or Ctrl-C comes during that wait, the steps that are left are
   interrupted too, as they would have been on asyncio.
5. A step that still goes on then is in a call that cannot be interrupted. Home abandons it, and
   from then on waits for nothing, so that the process can exit.
6. An exception can strike between any two lines of the scheduler. So after a run that ended in
   one, the next run rebuilds the queues from the states of the Gs.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from gmploop.scheduler.interrupts import GRACE_SECONDS, Interrupted, raise_in

if TYPE_CHECKING:
    from gmploop.scheduler.m import M
    from gmploop.scheduler.scheduler import Scheduler


def run(scheduler: Scheduler, clock: Callable[[], float]) -> None:
    if scheduler.abandoned is not None and scheduler.ms:
        raise scheduler.abandoned  # Whatever the caller means to wait for may never end.
    scheduler.abandoned = interruption = None
    try:
        if scheduler.needs_repair:
            _repair(scheduler)
        scheduler.needs_repair = True
        with scheduler.lock:
            scheduler.running = not scheduler.forked
        scheduler.workers.start_ms()
        scheduler.monitor.wake()
        scheduler.home.run(clock)
        scheduler.needs_repair = False
    except KeyboardInterrupt as error:
        interruption, scheduler.failure = scheduler.failure or error, None
        if interruption is error:
            raise
    finally:
        _stop_steps(scheduler, interruption)
    if interruption is not None:
        raise interruption


def _repair(scheduler: Scheduler) -> None:
    """No M has a P. A G that ends up in two queues still runs once: its state decides."""
    scheduler.searching.clear()
    if not scheduler.ms:  # An interrupted step may have died with a turn or a place in a lane.
        for barrier in scheduler.turns, scheduler.blocked, scheduler.busy:
            barrier.forget_steps()
    for p in scheduler.ps:
        p.m = None
        scheduler.idle.add(p)
    queues = [scheduler.queue, *(queue for p in scheduler.ps for queue in (p.queue, p.runnext))]
    queued = {g for queue in queues for g in queue.copy()}
    for g in [] if scheduler.forked else scheduler.away():
        if g.repair() and g not in queued:
            scheduler.queue.append(g)


def _stop_steps(scheduler: Scheduler, interruption: BaseException | None) -> None:
    try:
        while not _pause(scheduler, all_steps=interruption is not None):
            if interruption is not None:
                _interrupt_steps(scheduler, interruption)
                return
            for m in scheduler.ms.copy():
                if scheduler.needs_repair or _is_blocked_for_a_client(m):
                    scheduler.workers.leave_behind(m)
    except KeyboardInterrupt as error:
        # A step that is about to end may be in the scheduler's own code, so it is let finish.
        scheduler.needs_repair = True
        try:
            ended = interruption is None and _pause(scheduler, all_steps=True)
        except KeyboardInterrupt:
            ended = False
        if not ended:
            _interrupt_steps(scheduler, error)
        raise


def _is_blocked_for_a_client(m: M) -> bool:
    return not m.g.is_task and m.permit is not None and m.permit.may_block


def _pause(scheduler: Scheduler, *, all_steps: bool) -> bool:
    """Start no more steps, and wait briefly for those that have begun. False if some go on."""
    with scheduler.lock:
        scheduler.running = False
    for p in scheduler.ps:
        p.poller.wake()
    scheduler.monitor.stop(GRACE_SECONDS if scheduler.needs_repair else None)
    if scheduler.needs_repair:
        for m in scheduler.ms.copy():
            if m.claim():
                scheduler.workers.end_m(m)

    def have_ended() -> bool:
        return not [m for m in scheduler.ms if all_steps or not m.left_behind]

    with scheduler.lock:
        if not scheduler.m_ended.wait_for(have_ended, GRACE_SECONDS):
            return False
    scheduler.turns.begin_home()
    return True


def _interrupt_steps(scheduler: Scheduler, interruption: BaseException) -> None:
    scheduler.abandoned, scheduler.needs_repair = interruption, True
    for m in scheduler.ms.copy():
        if m.in_step:
            raise_in(m.thread, Interrupted)
    if _pause(scheduler, all_steps=True):
        scheduler.abandoned = None


def give_up(m: M) -> None:
    """Bring a G home, although its step was left behind. That step ends as soon as it can."""
    raise_in(m.thread, Interrupted)
    m.g.take_from_step(m.give_up_step())
    m.g.merge_here()

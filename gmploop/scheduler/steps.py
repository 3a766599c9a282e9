"""What an M does: find a G, start it, run its step, learn what that cost, and put the G back."""

from __future__ import annotations

from time import thread_time
from typing import TYPE_CHECKING

from gmploop.scheduler.balance import computes_for_long
from gmploop.scheduler.clock import monotonic
from gmploop.scheduler.cost import BLOCKING_STEP, SHORT_STEP
from gmploop.scheduler.g import G
from gmploop.scheduler.handles import raise_error
from gmploop.scheduler.interrupts import Interrupted
from gmploop.scheduler.sweep import can_join

if TYPE_CHECKING:
    from gmploop.scheduler.m import M
    from gmploop.scheduler.sweep import Sweep

_ROUNDS_IN_A_STEP = 8  # Enough to read a reply, return its connection and answer a request.
_LONGEST_SWEEP = 0.002  # Seconds of light steps that keep one outbox and one reader's turn.
_SAMPLE_EVERY = 16  # Light steps.


def schedule(m: M) -> None:
    scheduler, search = m.scheduler, m.search
    while m.has_p and scheduler.running and (work := search.find_runnable()) is not None:
        if scheduler.searching or scheduler.queue or scheduler.monitor.asleep:
            search.wake_others()
        execute(m, work)
        if m.is_retiring:
            return
        if m.has_p and len(m.p.queue) > 1:
            scheduler.share(m.p)
        del work  # Or a parked M would keep its last G's listener and server alive.


def execute(m: M, work: G | Sweep) -> None:
    """Run one step of a G from a queue, or the steps of a sweep."""
    sweep_for = 0.0 if m.scheduler.trace else _LONGEST_SWEEP
    if type(work) is G:
        if not work.start(m.ready, m.p, m.thread):  # It was recalled meanwhile.
            return
        if m.p.queue and can_join(work):
            _run(m, m.sweep.note_start(work), work.queued_at, sweep_for)
        else:
            _run(m, work, work.queued_at, 0.0)
    elif (g := m.sweep.start_next(m.ready)) is not None:
        _run(m, g, m.search.polled, sweep_for)
        m.search.polled = m.search.now  # The queue is served before the next poll.


def _run(m: M, g: G, ready_since: float, sweep_for: float) -> None:
    scheduler, admission, here = m.scheduler, m.admission, m.scheduler.here
    cpu_time = thread_time() if sweep_for else 0.0
    m.begin_step(g)
    began, steps = m.started, 1
    try:
        steps = _run_steps(m, g, until=began + sweep_for)
    except (SystemExit, KeyboardInterrupt) as error:
        admission.refused_by = None
        if type(error) is not Interrupted and m.g.successor is None:
            scheduler.home.call(raise_error, error)
    elapsed = monotonic() - m.started
    m.end_step()
    here.g, here.ready = scheduler.outside, scheduler.outside.ready
    admission.end_reading()
    m.sweep.send_replies()
    now = m.search.now = monotonic()
    m.p.load.count_steps(steps, m.started - ready_since, now - began if m.has_p else None)
    if cpu_time and elapsed > BLOCKING_STEP:  # A light step that has most likely lost its core.
        admission.stopwatch.assume_start(cpu_time + m.started - began)
    _learn(m, elapsed, now)
    _put_back(m, m.g, elapsed)


def _run_steps(m: M, g: G, until: float) -> int:
    """Go on with the sweep until then, while nothing happens. The last G stays RUNNING."""
    scheduler, ready, admission, load = m.scheduler, m.ready, m.admission, m.p.load
    here, turns = scheduler.here, scheduler.turns
    in_order = g.ordered is not None  # Then it gets one round, and home keeps its timers.
    now, steps = m.started, 0
    here.g, here.ready = g, ready
    while True:
        steps += 1
        here.g = m.g = g
        started, permit = now, g.permit
        is_admitted = permit is admission.permit and (not permit or permit.checked == turns.epoch)
        if (g.refusals or not is_admitted) and permit and not admission.admit(g, permit):
            if admission.refused_by is None:
                g.leave_for(scheduler.home)
                g.forget_refusals()  # Now, since home may merge it only after one that still waits.
                ready.append(None)
            return steps
        heap = g.timers.heap
        for _ in range(1 if in_order else _ROUNDS_IN_A_STEP):
            if heap and heap[0][0] <= now and not in_order:
                ready.extend(g.timers.take_due(now))
            scheduler.run_round(ready)
            now = monotonic()
            if not ready or m.is_cut_short:
                break
        admission.refused_by = None  # A refusal within the step is repeated as the next begins.
        if ready or m.is_cut_short or now >= until or now - started > 2 * SHORT_STEP:
            return steps
        if turns.home_waits or not (m.has_p and scheduler.running):
            return steps
        if (following := m.sweep.start_next(ready)) is None:
            return steps
        if g.release(None, now - started):
            m.p.push(g)
        g = following
        load.step_started = m.started = now


def _learn(m: M, elapsed: float, now: float) -> None:
    admission, load, permit = m.admission, m.p.load, m.admission.permit
    if (trace := m.scheduler.trace) is not None:
        trace.step(permit.cost.name if permit else "I/O", m.started, elapsed)
    if admission.refused_by is None and not computes_for_long(permit):
        load.last_short_step = now
    if permit is not None:
        is_sample = not load.steps % _SAMPLE_EVERY
        admission.stopwatch.record(
            permit.cost, elapsed, may_block=permit.may_block, is_sample=is_sample
        )


def _put_back(m: M, g: G, elapsed: float) -> None:
    scheduler, admission = m.scheduler, m.admission
    barrier = admission.refused_by
    m.g, admission.permit, admission.refused_by = scheduler.home, None, None
    if barrier is not None:
        if g.turn_away(m.ready):
            barrier.wait(g)
        scheduler.wake_lanes()
    elif g.release(m.ready, elapsed):
        m.p.push(g)
        if not m.has_p:
            scheduler.wake(m.p)


def recover(m: M) -> None:
    """Tidy up after an exception that has struck the code above. The next run queues the G."""
    m.in_step = False
    m.admission.end_reading()
    if m.g is not m.scheduler.home and m.g.is_running():
        m.g.release(m.ready)

"""When a steal or a handoff pays.

A stolen connection costs two system calls and a cold cache, and its objects then belong to another
thread. So a P that is idle only for a moment leaves its peers alone unless their backlog is long.

A handoff puts more threads on the cores, which slows them all. So while every step is long, and no
short one could overtake, each keeps its P.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from gmploop.scheduler.clock import monotonic
from gmploop.scheduler.cost import LONG_STEP
from gmploop.scheduler.permit import Permit

if TYPE_CHECKING:
    from gmploop.scheduler.p import P
    from gmploop.scheduler.scheduler import Scheduler

SHORTEST_BACKLOG = 0.0001
"""Seconds. Waking another thread takes about as long."""

LONGEST_STEP_WITH_P = 0.1
"""Seconds. A longer step is handed off in any case."""

_QUIET = 0.25  # Seconds without a short step, after which none is expected.
_LONG_BACKLOG = 0.008
_SETTLING = 0.2  # Seconds after a steal, in which only a P that is all but idle steals early.
_MOSTLY_BUSY, _IDLE, _UNEVEN = 0.25, 0.75, 0.5  # Shares of idle time.


def worth_stealing(thief: P, backlog: float) -> bool:
    if thief.number >= thief.scheduler.usable_ps:
        return False
    now, load = monotonic(), thief.load
    enough = _IDLE if now - thief.rebalanced < _SETTLING else _MOSTLY_BUSY
    busy = thief.poller.watches and load.idle_share(now) < enough
    return backlog >= (_LONG_BACKLOG if busy else SHORTEST_BACKLOG)


def worth_evening_out(p: P, backlog: float) -> bool:
    """Light Gs wait for little wherever they are. They move only to a P with much less to do."""
    scheduler, now = p.scheduler, monotonic()
    enough = p.load.idle_share(now) + _UNEVEN
    if len(scheduler.ps) < scheduler.usable_ps:  # A new P has nothing to do.
        return enough < 1 and backlog >= SHORTEST_BACKLOG
    peers = scheduler.idle.copy()
    return any(
        peer.load.idle_share(now) > enough and worth_stealing(peer, backlog) for peer in peers
    )


def computes_for_long(permit: Permit | None) -> bool:
    """Say whether steps on these terms are known to compute for long, but not for very long."""
    if permit is None:
        return False
    return LONG_STEP < permit.cost.mean < LONGEST_STEP_WITH_P and not permit.cost.sometimes_blocks()


def only_long_steps(scheduler: Scheduler) -> bool:
    """Say whether no short step is expected, and a P can be freed should one turn up."""
    since, lane = monotonic() - _QUIET, scheduler.busy
    return lane.running < lane.cap and all(p.load.last_short_step < since for p in scheduler.ps)

"""Meets the terms of a permit before its code runs: a reader's turn, a check, a place in a lane."""

from __future__ import annotations

from typing import TYPE_CHECKING

from gmploop.scheduler import pins, slices
from gmploop.scheduler.balance import computes_for_long, only_long_steps
from gmploop.scheduler.clock import monotonic
from gmploop.scheduler.cost import LONG_STEP, Cost, Stopwatch

if TYPE_CHECKING:
    from gmploop.scheduler.barrier import Barrier
    from gmploop.scheduler.g import G
    from gmploop.scheduler.lanes import Lane
    from gmploop.scheduler.m import M
    from gmploop.scheduler.permit import Permit, Section

_MOST_REFUSALS = 8  # A reader that misses this many turns in a row moves home.


class Admission:
    """Belongs to one M. Other threads read `permit` as a hint."""

    __slots__ = ("_m", "_reading_since", "_section", "permit", "refused_by", "stopwatch")

    def __init__(self, m: M) -> None:
        self._m = m
        self.permit: Permit | None = None  # The one whose terms the M meets now.
        self.refused_by: Barrier | pins.NextM | None = None  # Where to wait after a refusal.
        self.stopwatch = Stopwatch()
        self._reading_since = 0.0  # Zero without a reader's turn.
        self._section: Section | None = None

    def admit(self, g: G, permit: Permit) -> bool:
        """Call this before or during a step. If it returns False, the code must not run."""
        turns, section = self._m.scheduler.turns, permit.section
        self.refused_by = None
        self.stopwatch.reset()
        may_run = section is None or section.pays() or bool(g.ordered)
        if may_run and permit.reads and not self._reading_since:
            may_run = self._begin_reading(g)
        if g.refusals:
            turns.note_arrival()
        if not may_run:
            return False
        if permit.checked != turns.epoch and not turns.still_holds(permit):
            return False
        if permit.may_block or not permit.cost.light:
            if not self._make_room(g, permit):
                return False
            self.stopwatch.start(may_block=permit.may_block)
        if not permit.reads:
            self.end_reading()
        if section is not self._section:
            self._change_section(section)
        if g.refusals:
            g.forget_refusals()
        self.permit = permit
        return True

    def _begin_reading(self, g: G) -> bool:
        turns = self._m.scheduler.turns
        is_starved = g.refusals > _MOST_REFUSALS and not g.is_task  # A task would stay for good.
        if is_starved or not (turns.are_worthwhile() or g.ordered):
            return False
        if not turns.enter():
            self.refused_by = turns
            return False
        self._reading_since = monotonic()
        return True

    def _change_section(self, section: Section | None) -> None:
        earlier, self._section = self._section, section
        if earlier is not None:
            earlier.leave()
        if section is not None:
            section.enter()

    def end_reading(self) -> None:
        if self._section is not None:
            self._change_section(None)
        if since := self._reading_since:
            self._reading_since = 0.0
            self._m.scheduler.turns.leave(monotonic() - since)

    def _make_room(self, g: G, permit: Permit) -> bool:
        """See that a step which may be slow holds up nothing else. False if it has to wait."""
        m, scheduler, cost = self._m, self._m.scheduler, permit.cost
        m.sweep.send_replies()
        if m.sweep.watches:
            m.sweep.dissolve()
            scheduler.wake(m.p)  # It may be another M's by now.
            scheduler.offer(m.p.backlog(monotonic()))
        if m.pins and pins.is_slow(permit):
            self.refused_by = pins.NextM(m)
            return False
        if computes_for_long(permit) and only_long_steps(scheduler):
            # It keeps its P. Those that wait for the lane would otherwise wait out a whole queue.
            scheduler.busy.wake(scheduler.busy.count_waiting())
        elif cost.usually_blocks() or cost.mean > LONG_STEP:
            lane = scheduler.blocked if cost.usually_blocks() else scheduler.busy
            if not self._enter(lane, cost, may_overtake=g.refusals > 0):
                self.refused_by = lane
                return False
        return True

    def _enter(self, lane: Lane, cost: Cost, *, may_overtake: bool) -> bool:
        """Go on without a P, in a place of this lane. False if it has none free."""
        m, workers = self._m, self._m.scheduler.workers
        if m.lane is lane and m.lane_cost is cost:
            return True
        if not lane.enter(cost, may_overtake=may_overtake):
            if lane is m.scheduler.blocked:
                workers.warn_of_thread_cap()
            return False
        if not m.has_p:
            workers.change_lane(m, lane, cost)
        elif workers.hand_off(m, lane, cost) and lane is m.scheduler.busy:
            slices.ask_for(slices.USUAL)
        return True

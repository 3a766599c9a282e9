"""The one decision: whether some code leaves home.

Tasks, connections, handlers and `go()` all ask here, and so do the reports. Code leaves if its
verdict allows that, if the move pays, and if the loop can run anything away from home at all.
"""

from __future__ import annotations

import os
import weakref
from collections.abc import Callable
from contextvars import Context
from typing import TYPE_CHECKING

from gmploop.compat import asyncio_internals as internals
from gmploop.compat import recompiled, refcounts, runtime
from gmploop.placement import granting
from gmploop.placement.background import Judges
from gmploop.placement.gates.connections import Connections
from gmploop.placement.guesses import Guess
from gmploop.placement.sites import Site
from gmploop.placement.trial import Trial
from gmploop.scheduler.cost import LIGHT_STEP, Cost
from gmploop.scheduler.crowding import Crowding
from gmploop.scheduler.permit import Permit
from gmploop.scheduler.scheduler import Scheduler

if TYPE_CHECKING:
    from gmploop.isolation import Verdict

NOT_ISOLATED = "it is not isolated"
_HEAVY_SPAN = 3 * LIGHT_STEP  # Statements are judged on each trip, and have to pay for that too.
_SLOW = 10 * LIGHT_STEP  # Beside a step this long, a trip costs too little to matter.
_RARE_CHECKS = 0.25  # A share of the time.
_MOST_PROBES = 1024  # Tasks of one function that may leave before any has shown that this pays.
_MOST_STRIKES = 16
_CROWD = 8  # Handles in home's FIFO, for each P. A new task has two.
_CHEAP_ROUNDS = 12  # Of one task, if its function has few.
# Multiples of a trip's price. The trip makes a step slower, so a lesser one is timed at home.
_SURELY_HEAVY, _LONG_LIFE = 6, 100


def cost_rule_is_on() -> bool:
    """With GMPLOOP_COST_RULE=off, all that may leave home does. That is for tests."""
    text = os.environ.get("GMPLOOP_COST_RULE", "").strip().lower()
    if text not in ("", "on", "off"):
        raise ValueError(f"GMPLOOP_COST_RULE must be on or off, not {text!r}")
    return text != "off"


def is_allowed(verdict: Verdict) -> bool:
    """Say whether it is safe for code to leave home on this interpreter."""
    return verdict.level.name != "HOME" and (
        internals.CURRENT_TASK_PER_THREAD or not verdict.uses_task
    )


def prepare_for_sharing(verdict: Verdict) -> None:
    """Fit isolated code for several cores. The verdict holds for the code that replaces it."""
    if not is_allowed(verdict):
        return
    if not (verdict.may_block or verdict.releases_gil):  # Or it may need gates, if it stays home.
        recompiled.leave_alone(verdict.functions)
    if not verdict.tiny:
        refcounts.share_constants(verdict.functions)


def judge_for_sharing(judge: Callable[[], Verdict]) -> Verdict:
    prepare_for_sharing(verdict := judge())
    return verdict


class Decision:
    """One for each loop. Any thread may ask it."""

    def __init__(self, scheduler: Scheduler, prepare_libraries: Callable[[], bool]) -> None:
        self.scheduler = scheduler
        self._prepare_libraries = prepare_libraries
        self.weighs_costs = cost_rule_is_on()
        self.spans: dict[str, tuple[Verdict | None, str]] = {}
        """For reports: the verdict on heavy statements, and what else holds them. Home's."""
        self._announced: weakref.WeakSet[object] = weakref.WeakSet()  # Written by home.
        self.judges = Judges(scheduler, has_budget=self.weighs_costs)
        self.trial = Trial(scheduler)
        self.connections = Connections()
        if self.weighs_costs:
            scheduler.monitor.duties += Crowding(scheduler).tick, self.trial.tick

    def should_leave(self, verdict: Verdict, cost: Cost | None = None) -> bool:
        """Decide for code that is about to start at home.

        Give its cost if it would travel alone. Without one the trip is free, or paid for already.
        """
        if self.obstacle(verdict) or not (cost is None or self.is_worth_a_trip(cost)):
            return False
        if verdict.level.name != "PRIVATE" and not self.scheduler.turns.are_worthwhile():
            return False
        if (section := granting.section_of(verdict)) is not None and not section.pays():
            return False
        return self.get_ready()

    def get_ready(self) -> bool:
        """Prepare for code to leave home. False if none can at present."""
        if not self.scheduler.is_stock():
            return False
        try:
            is_prepared = self._prepare_libraries()
        except OSError:  # No descriptor was left for an import.
            return False
        return is_prepared and self.scheduler.available()

    def permit_for(
        self, verdict: Verdict, cost: Cost, context: Context, coro: object = None
    ) -> Permit:
        """`context` and `coro` are what the verdict was reached with."""
        permit = granting.permit_for(verdict, cost, context, coro, self._is_worth_a_check)
        if verdict.level.name == "WRITING" and verdict.locking not in self._announced:
            self._announce(verdict, permit)
        return permit

    def _announce(self, verdict: Verdict, permit: Permit) -> None:
        """Readers learn of a newly written place at their first check after a turn of home's."""
        if self.scheduler.here.g is self.scheduler.home:
            self.scheduler.turns.begin_home()
            self._announced.add(verdict.locking)
        else:
            permit.holds = bool  # It gives False.

    # What the verdict says.

    def obstacle(self, verdict: Verdict, *, alone: bool = False) -> str:
        """Say what keeps code at home however long it runs, or nothing.

        `alone` is for code that would make the trip by itself, to run once.
        """
        if verdict.level.name == "HOME":
            return NOT_ISOLATED
        if not (verdict.may_block or verdict.releases_gil or self.python_gains()):
            return "pure Python gains nothing with the GIL"
        if not is_allowed(verdict):
            return "needs the current task, which takes Python 3.14"
        if alone and verdict.tiny and self.weighs_costs:
            return "too small to be worth moving"
        return ""

    def python_gains(self) -> bool:
        """Say whether code that neither blocks nor releases the GIL has a reason to leave."""
        return runtime.runs_in_parallel() or not self.weighs_costs

    # What has been measured.

    def is_worth_a_trip(self, cost: Cost) -> bool:
        """Code that has not been measured yet is given the chance."""
        return not (self.weighs_costs and cost.known()) or cost.is_heavy()

    def is_heavy(self, seconds: float, least: float = _HEAVY_SPAN) -> bool:
        return seconds > least or not self.weighs_costs

    def has_other_work(self, cost: Cost) -> bool:
        """Say whether anything could run at home while code of this cost is away."""
        home = self.scheduler.home
        return len(home.ready) > 1 or self.is_heavy(cost.mean, _SLOW) or self.scheduler.is_busy()

    def is_crowded(self) -> bool:
        """Say whether home has enough to do while it lacks a verdict."""
        return len(self.scheduler.home.ready) > _CROWD * self.scheduler.procs

    def _is_worth_a_check(self, cost: Cost) -> bool:
        """Say whether code is worth the time that it takes to check its permit."""
        is_measured = self.weighs_costs and cost.known() and not cost.sometimes_blocks()
        is_rare = cost.check_share < _RARE_CHECKS  # One check may serve many steps.
        return not is_measured or is_rare or cost.checking < cost.mean

    def is_worth_trying(self, site: Site) -> bool:
        """Say whether a function's next task should be judged at all."""
        if not self.weighs_costs:
            return True
        if site.is_trivial or site.is_a_servers or site.strikes >= _MOST_STRIKES:
            return False
        cost, price = site.cost, site.price()
        if cost.usually_blocks() or cost.mean > _SURELY_HEAVY * price:
            return True
        is_lasting = site.guess and site.guess.lasts and site.life.mean > _LONG_LIFE * price
        if is_lasting or (cost.mean > price and site.is_heavy_at_home):
            return True
        is_untried = not site.life.known() and site.probes < _MOST_PROBES
        return is_untried and (site.is_heavy_at_home or not site.starts_home)

    def should_start_home(self, guess: Guess) -> bool:
        """Say whether a function's tasks should stay, unjudged, until they prove heavy.

        A light step costs about twice as much on a P. Tasks that make many, as in a load test, can
        gain only on more than two cores. A task that makes one request and ends never gains by
        its client's work, and gates take its heavy statements. Only home spreads tasks, and a
        Task that ends on another thread than made it stops every thread for a moment.
        """
        if guess.blocks or not self.weighs_costs:
            return False
        if guess.needs_home:
            return True
        if guess.has_a_client and guess.lasts:
            return guess.is_light and self.scheduler.procs <= 2
        return guess.is_light or guess.has_a_client

    def is_worth_another_round(self, site: Site, rounds: int) -> bool:
        """Decide for a task in a batch. A heavy step may yet follow a few cheap ones."""
        allowed = min(max(_MOST_PROBES // max(site.probes, 1), 2), _CHEAP_ROUNDS)
        is_measured = self.weighs_costs and site.cost.known()
        return rounds <= allowed or not is_measured or site.cost.is_heavy()

    def gains_alone(self, site: Site) -> bool:
        """Home waits for a task that only computes, so one of those gains only beside others."""
        is_measured = self.weighs_costs and site.life.known()
        return not is_measured or site.waits or site.cost.sometimes_blocks()

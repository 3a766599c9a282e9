"""Decides which tasks leave their creator.

A task is made as on asyncio, with its first step in its creator's FIFO. If it may be worth
spreading, a marker goes in front of that step. When home reaches the marker it starts a batch,
which takes over as many of the next steps as it can. A task that stays has cost one set lookup.
"""

from __future__ import annotations

import asyncio
import sys
import weakref
from collections import deque
from collections.abc import Callable, Collection
from contextvars import Context, copy_context
from functools import partial
from operator import call
from time import thread_time
from types import CodeType, CoroutineType
from typing import TYPE_CHECKING, Any

from gmploop.compat import asyncio_internals as internals
from gmploop.compat import cancels
from gmploop.placement.background import Waiting
from gmploop.placement.batch import Batches, starts_locked
from gmploop.placement.decision import Decision, is_allowed, judge_for_sharing
from gmploop.placement.sites import Site, layers_of
from gmploop.placement.task_driver import TaskDriver
from gmploop.scheduler.clock import monotonic
from gmploop.scheduler.g import G
from gmploop.scheduler.handles import AnyHandle, make_handle, runs_other_handles
from gmploop.scheduler.scheduler import Scheduler
from gmploop.scheduler.timers import Timers

if TYPE_CHECKING:
    from gmploop.isolation import Verdict

_MOST_SITES = 4096
_SCHEDULING = 0.00002  # Seconds for each new handle. That work is best left at home.
_SAMPLE = 16  # Steps that are timed when a round is slow.
# The task, its first step, and the call that counts. Any other holder could see what the task sets.
_HOLDERS_OF_A_CONTEXT = 3


class Placement:
    """One for each loop. Any thread that makes a task may call `announce` and `site_of`."""

    def __init__(self, scheduler: Scheduler, decision: Decision) -> None:
        self._scheduler = scheduler
        self._decision = decision
        # Each of these four is guarded by its own atomic operations.
        self.sites: dict[object, Site] = {}  # By the id of the code, or a tuple of several.
        self.unmarked: set[int] = set()  # The keys of the sites whose tasks get no marker.
        self.staying: weakref.WeakSet[asyncio.Task[Any]] = weakref.WeakSet()
        self._spread: weakref.WeakSet[G] = weakref.WeakSet()  # Of the tasks that batches took.
        self._batches = Batches(scheduler, decision, self)
        self.marker = make_handle(scheduler.loop, self._spread_or_time, (True,), Context())
        self._last_round = -1  # The monitor's.
        self._reconsidering = False  # Set by the monitor with a handle, which clears it.
        scheduler.monitor.duties.append(self._watch_home)

    def announce(self, coro: Any) -> None:
        """Call this just before making a task whose site is not unmarked."""
        if type(coro) is not CoroutineType:
            return
        scheduler = self._scheduler
        site = self._site_of_task(coro)
        if scheduler.running and not (site.is_trivial or site.guess):
            site.starts_home = self._decision.should_start_home(site.guess_from(coro))
        if not self._decision.is_worth_trying(site):
            if not site.wraps:
                self.unmarked.add(id(site.code))
        elif scheduler.here.g is scheduler.home:
            scheduler.home.ready.append(self.marker)
        elif self._should_dock(site, coro):
            scheduler.here.ready.append(self.marker)
            scheduler.send_home()

    def site_of(self, code: CodeType, *wrapped: CodeType) -> Site:
        key = (id(code), *map(id, wrapped)) if wrapped else id(code)
        site = self.sites.get(key)
        if site is None:
            if len(self.sites) >= _MOST_SITES:
                self.unmarked.clear()
                self.sites.clear()
            site = self.sites[key] = Site(code, *wrapped)
        return site

    def _site_of_task(self, coro: Any) -> Site:
        own = self.sites.get(id(coro.cr_code))
        if own is not None and not own.wraps:
            return own
        codes = [layer.cr_code for layer in layers_of(coro)]
        if own is None and len(codes) > 1:
            self.site_of(coro.cr_code).wraps = True
        return self.site_of(*codes)

    def _should_dock(self, site: Site, coro: Any) -> bool:
        """Only home spreads tasks. A task that makes some comes home, if cores are to spare."""
        scheduler = self._scheduler
        g = scheduler.here.g
        spare = scheduler.idle or len(scheduler.ps) < scheduler.procs
        if g not in self._spread or not spare or g.watches:
            return False
        return self._judge(site, coro, copy_context()) is not None

    def _judge(
        self, site: Site, coro: Any, context: Context, batch: Collection[TaskDriver] = ()
    ) -> Verdict | None:
        """Return the coroutine's verdict, if it should leave, alone or with the rest of a batch."""
        analyse: Callable[[Callable[[], Any]], Any] = call
        if self._scheduler.here.g is self._scheduler.home:
            judges = self._decision.judges
            waiting = Waiting(
                partial(_looks_blocking, site, coro),
                partial(_timers_of, batch),
                has_a_client=lambda: site.guess_from(coro).has_a_client,
                is_one_of_many=self._decision.is_crowded() and site.has_one_step,
            )
            if not judges.load_analyser(waiting):
                return None
            analyse = partial(judges.while_waiting, waiting)
        from gmploop import isolation  # Here, because many programs never need it.

        judge: Callable[[], Verdict] = partial(
            context.run, partial(isolation.judge_task, coro, analyse, self._holds)
        )
        started = thread_time()
        verdict = judge() if site.verdict else judge_for_sharing(judge)
        if verdict is isolation.NOT_JUDGED:
            return None
        if site.verdict:
            site.note_look_up(thread_time() - started)
        site.verdict = verdict
        obstacle = self._decision.obstacle(verdict, alone=not site.is_heavy_at_home)
        # A cheap task is taken along in a batch, if that keeps the batch together.
        if not obstacle or (is_allowed(verdict) and batch):
            site.strikes = 0
            return verdict
        site.strikes += 1
        return None

    def _holds(self, verdict: Verdict) -> bool:
        """During a batch, one check serves all the tasks that have this verdict."""
        if verdict.uses_context or self._scheduler.here.g is not self._scheduler.home:
            return verdict.holds()
        return self._scheduler.turns.passes(verdict.holds)

    # For batches, at home.

    def site_started_by(self, handle: AnyHandle) -> Site | None:
        task = None if handle is None else internals.task_of_first_step(handle)
        if task is None or type(coro := task.get_coro()) is not CoroutineType:
            return None
        return self._site_of_task(coro)

    def take_over(
        self, handle: AnyHandle, site: Site, batch: Collection[TaskDriver]
    ) -> TaskDriver | None:
        """Make a driver for the task that a handle would start, if the task may leave home."""
        scheduler = self._scheduler
        task = internals.task_of_first_step(handle)
        assert task is not None
        if (
            cancels.is_due(task)
            or task in self.staying
            or internals.is_awaited_by_the_loop(task)
            or sys.getrefcount(internals.call_of(handle)[1]) > _HOLDERS_OF_A_CONTEXT
            or not scheduler.is_stock()
        ):
            return None
        own_step, context = internals.call_of(handle)
        verdict = self._judge(site, task.get_coro(), context, batch)
        if verdict is None or (batch and starts_locked(verdict)) or not self._decision.get_ready():
            return None
        site.probes += 1
        if site.cost.is_heavy() and self._decision.is_worth_trying(site):
            self.unmarked.discard(id(site.code))
        permit = self._decision.permit_for(verdict, site.cost, context, task.get_coro())
        driver = TaskDriver(task, own_step, context, scheduler.home, permit, site)
        self._spread.add(driver.g)
        return driver

    # Second thoughts.

    def _watch_home(self, now: float) -> bool:
        """A duty of the monitor: have home reconsider if one round outlasts a tick."""
        home = self._scheduler.home
        slow = (
            home.rounds == self._last_round and not home.parked_since and not home.waits_for_steps
        )
        self._last_round = home.rounds
        if slow and self.sites and not self._reconsidering:
            self._reconsidering = True
            home.ready.appendleft(
                make_handle(self._scheduler.loop, self._reconsider, (), Context())
            )
        return False

    @runs_other_handles
    def _reconsider(self) -> None:
        """Home's round is taking long, so what was learnt of its tasks may be out of date."""
        self._reconsidering = False
        for _ in range(_SAMPLE):
            if not self._spread_or_time():
                break

    @runs_other_handles
    def _spread_or_time(self, is_marked: bool = False) -> bool:
        """Start a batch. If a task's step is next after that, time it, and say so."""
        scheduler = self._scheduler
        self._batches.run(is_marked=is_marked)
        ready = scheduler.home.ready
        if scheduler.here.g is not scheduler.home or not ready:
            return False
        task = internals.task_of_step(handle := ready[0])
        if task is None or (site := self._site_running(task)) is None:
            return False
        self._batches.remove(handle)
        del task
        started, queued = monotonic(), len(ready)
        scheduler.run_round(deque([handle]))
        seconds = monotonic() - started - (len(ready) - queued) * _SCHEDULING
        if not site.is_trivial and site.note_step_at_home(seconds):
            self.unmarked.discard(id(site.code))
        return True

    def _site_running(self, task: asyncio.Task[Any]) -> Site | None:
        coro: Any = asyncio.Task.get_coro(task)
        if type(coro) is not CoroutineType or (own := self.sites.get(id(coro.cr_code))) is None:
            return None
        if not (own.wraps and coro.cr_suspended):
            return self._site_of_task(coro)
        key = [id(coro.cr_code)]
        while type(coro := coro.cr_await) is CoroutineType:
            key.append(id(coro.cr_code))
            own = self.sites.get(tuple(key), own)
        return own


def _looks_blocking(site: Site, coro: Any) -> bool:
    if site.verdict is not None and is_allowed(site.verdict):
        return site.verdict.may_block
    return site.guess_from(coro).blocks


def _timers_of(batch: Collection[TaskDriver]) -> list[Timers]:
    """Those that a batch's steps have set. Home holds the G of each round that has run."""
    return [each.g.timers for each in batch if each.round is not None and each.round.ran]

"""Runs adjacent isolated steps of home's FIFO in parallel, and commits them in order.

Nothing else runs at home during a batch, so no program can tell that its steps overlapped. What
each step schedules is held back, and added to the FIFO when its turn comes. Its timers join that
FIFO as they fall due, among home's own. A task leaves the order when it waits for I/O, for another
thread, or in a blocking call.
"""

from __future__ import annotations

import sys
from collections import deque
from contextvars import Context
from functools import partial
from math import inf
from typing import TYPE_CHECKING, Any

from gmploop.compat import asyncio_internals as internals
from gmploop.placement.decision import Decision
from gmploop.placement.sites import Site
from gmploop.placement.task_driver import TaskDriver
from gmploop.scheduler.g import G
from gmploop.scheduler.handles import AnyHandle, make_handle, runs_other_handles
from gmploop.scheduler.home import Due
from gmploop.scheduler.interrupts import Interrupted
from gmploop.scheduler.ordered import OrderedRound
from gmploop.scheduler.permit import Permit
from gmploop.scheduler.scheduler import Scheduler

if TYPE_CHECKING:
    from gmploop.isolation import Verdict
    from gmploop.placement.spreading import Placement

_WINDOW = 16  # How far a batch runs ahead of its commits, while its steps may yet prove tiny.
_HEAVY_WINDOW = 1024  # The same, once they are known to be heavy.
_BRIDGE = 16  # So many cheap steps are worth taking along to keep two heavy ones in a batch.
_SHORTEST_WAIT, _LONGEST_WAIT = 0.0002, 0.005  # Seconds between looks at a round in progress.
_INSTANT = 1e-7  # Seconds. Enough to tell two times apart.
_UNSEEN_CODE = compile("", "<unseen>", "exec")  # Only a permit that rests on trust covers it.


class Batches:
    """Belongs to home."""

    def __init__(self, scheduler: Scheduler, decision: Decision, placement: Placement) -> None:
        self._scheduler = scheduler
        self._decision = decision
        self._placement = placement
        self._ready = scheduler.home.ready
        self._resume = self._resume_with  # One bound method, so that tokens can be told by it.
        self._patience = _SHORTEST_WAIT
        self._last_delay_began = 0.0

    def run(self, *, is_marked: bool = False) -> None:
        """Run the steps at the front of the FIFO as a batch, as far as they may leave home."""
        scheduler = self._scheduler
        if scheduler.here.g is not scheduler.home:
            return
        pending: deque[TaskDriver] = deque()
        first: list[AnyHandle] = []  # Must run at home before anything else is committed.
        try:
            more = self._fill(pending, is_marked=is_marked)
            while pending and not first:
                self._wait_for(pending[0])
                if self._finish_round(pending[0]):
                    continue
                first = self._commit(pending.popleft())
                more = more and not first and self._fill(pending)
        except (SystemExit, KeyboardInterrupt):
            raise
        except BaseException as error:  # As an error of a callback, it could leave tasks hanging.
            scheduler.failure = error
            raise Interrupted from None
        finally:
            self._ready.extendleft(self._token(driver, []) for driver in reversed(pending))
            self._ready.extendleft(reversed(first))
            scheduler.turns.begin_home()

    def _token(self, driver: TaskDriver, handles: list[AnyHandle]) -> AnyHandle:
        """Stands in the FIFO for a round of a task, or without handles for its round under way."""
        driver.rounds_due += bool(handles)
        return make_handle(self._scheduler.loop, self._resume, (driver, handles), Context())

    @runs_other_handles
    def _resume_with(self, driver: TaskDriver, handles: list[AnyHandle]) -> None:
        driver.rounds_due -= bool(handles)
        if handles and driver.g.successor is not None:
            self._ready.extendleft(reversed(handles))
        elif handles and not driver.in_order:
            for handle in handles:
                driver.g.post(handle)
        elif handles and (woken := driver.end_sleep(handles[0])) is not None:
            self._go_on(driver, woken)  # That is too little to send to another thread.
        else:
            self._ready.appendleft(self._token(driver, handles))
            self.run()

    def _may_go_on(self, driver: TaskDriver) -> bool:
        scheduler, g = self._scheduler, driver.g
        assert g.permit is not None
        assert driver.site is not None
        if not self._decision.is_worth_another_round(driver.site, driver.rounds):
            return False
        scheduler.turns.end_home()  # First, so that one check serves the whole batch.
        return not g.leaving and scheduler.is_stock() and scheduler.turns.still_holds(g.permit)

    # Taking steps from the FIFO.

    def _fill(self, pending: deque[TaskDriver], *, is_marked: bool = False) -> bool:
        """Start the next steps of this round. False once it has met one that must run at home."""
        while len(pending) < _WINDOW or self._may_run_far_ahead(pending):
            handle = self._ready[0]
            if handle is self._placement.marker:
                self.remove(handle)
                is_marked = True
                continue
            token = internals.arguments_of(handle, self._resume)
            if pending and (_needs_the_lock(pending[-1]) or self._needs_the_lock(handle, token)):
                return True
            driver = self._continue(*token) if token else self._begin(handle, pending)
            if driver is None:
                if is_marked and handle is not None and not internals.task_of_step(handle):
                    self._ready.insert(1, self._placement.marker)  # A thread has come between.
                return False
            self.remove(handle)
            is_marked = False
            pending.append(driver)
        return True

    def _needs_the_lock(self, handle: AnyHandle, token: Any) -> bool:
        """A step that may use written data takes effect at once, so it runs alone."""
        if token:
            return bool(token[0].g.permit.section)
        site = self._placement.site_started_by(handle)
        return site is not None and starts_locked(site.verdict)

    def remove(self, handle: AnyHandle) -> None:
        """Take the first handle. The monitor may have put others in front of it meanwhile."""
        while (taken := self._ready.popleft()) is not handle:
            self._ready.append(taken)

    @staticmethod
    def _may_run_far_ahead(pending: deque[TaskDriver]) -> bool:
        site = pending[-1].site
        return site is not None and site.cost.is_heavy() and len(pending) < _HEAVY_WINDOW

    def _continue(self, driver: TaskDriver, handles: list[AnyHandle]) -> TaskDriver | None:
        """Start the round that a token stands for. None if the token has to run at home."""
        if not handles:  # Home has run since it was started, and it may be waiting for its turn.
            self._scheduler.turns.end_home()
            return driver
        if driver.round or driver.g.successor or not driver.in_order or driver.sleeps(handles[0]):
            return None
        if not self._may_go_on(driver):
            driver.come_back()
            return None
        driver.rounds_due -= 1
        self._dispatch(driver, handles)
        return driver

    def _begin(self, handle: AnyHandle, pending: deque[TaskDriver]) -> TaskDriver | None:
        """Start the task whose first step this is. None if the handle has to run at home."""
        site = self._placement.site_started_by(handle)
        if site is None or not self._is_worth_taking(site, in_batch=bool(pending)):
            return None
        driver = self._placement.take_over(handle, site, pending)
        if driver is not None:
            self._dispatch(driver, [driver.next_step()])
        return driver

    def _is_worth_taking(self, site: Site, *, in_batch: bool) -> bool:
        if self._decision.is_worth_trying(site):
            return in_batch or self._decision.gains_alone(site) or self._has_company()
        return in_batch and self._leads_to_a_heavy_step(site)

    def _upcoming(self, count: int) -> list[AnyHandle]:
        """The steps after the first, up to the end of the round."""
        found = []
        for index in range(1, min(len(self._ready), 2 * count + 1)):  # Each may have a marker.
            if (handle := self._ready[index]) is None:
                break
            if handle is not self._placement.marker:
                found.append(handle)
        return found[:count]

    def _leads_to_a_heavy_step(self, cheap: Site) -> bool:
        for site in map(self._placement.site_started_by, self._upcoming(_BRIDGE)):
            if site is None or (site is not cheap and self._decision.is_worth_trying(site)):
                return site is not None
        return False

    def _has_company(self) -> bool:
        return any(map(self._placement.site_started_by, self._upcoming(1)))

    def _dispatch(self, driver: TaskDriver, handles: list[AnyHandle]) -> None:
        scheduler, g = self._scheduler, driver.g
        scheduler.turns.end_home(fresh=None if driver.rounds else g.permit)
        if driver.site is not None and not driver.site.life.known():
            scheduler.monitor.hurry()
        driver.cancel_alarm()
        driver.round = g.begin_round(handles)
        driver.rounds += 1
        scheduler.submit(g)

    # Waiting and committing.

    def _wait_for(self, driver: TaskDriver) -> None:
        ordered = driver.round
        assert ordered is not None
        ordered.is_first = True
        if not ordered.ran:
            settled = partial(self._has_settled, driver)
            self._scheduler.home.wait_until(settled, lambda: ordered.thread)

    def _has_settled(self, driver: TaskDriver) -> bool:
        """Wait a little for a round to end, or to be found in a blocking call."""
        ordered, site = driver.round, driver.site
        assert ordered is not None
        assert site is not None
        expect_a_block = site.cost.usually_blocks() and self._patience == _SHORTEST_WAIT
        if ordered.ran or (expect_a_block and self._drop_if_blocked(driver, ordered)):
            return True
        if ordered.settled.wait(self._patience):
            return True
        self._patience = min(self._patience * 1.5, _LONGEST_WAIT)
        return self._drop_if_blocked(driver, ordered)

    def _drop_if_blocked(self, driver: TaskDriver, ordered: OrderedRound) -> bool:
        """Take a task out of the order if its step is in a blocking call, and say so."""
        g, permit = driver.g, driver.g.permit
        # Home could not go on beside a reader anyway.
        if permit is None or not permit.may_block or permit.reads or not ordered.thread:
            return False
        starts, thread = g.starts, ordered.thread
        frame = sys._current_frames().get(thread) if g.is_running() else None
        if frame is None or not (permit.blocks_at(frame) or self._sleeps_on_trust(permit, thread)):
            return False
        if not g.is_running() or g.starts != starts:  # The thread may be in another G's step.
            return False
        g.drop_round()
        return True

    def _sleeps_on_trust(self, permit: Permit, thread: int) -> bool:
        """Nobody has looked for the blocking calls of vouched-for code. Ask the monitor."""
        scheduler = self._scheduler
        return permit.covers(_UNSEEN_CODE) and any(
            m.thread == thread and m.permit is permit and m.lane is scheduler.blocked
            for m in scheduler.ms.copy()
        )

    def _finish_round(self, driver: TaskDriver) -> bool:
        """Start what a round has put off until its turn, such as joining a pool's queue."""
        ordered, g = driver.round, driver.g
        assert ordered is not None
        if not ordered.put_off:
            return False
        if not self._may_go_on(driver):
            g.leave_for(self._scheduler.home)
            return False
        self._put_delays_in_order(ordered, g)
        driver.round = g.begin_round(ordered.put_off)
        driver.round.is_first, driver.round.earlier = True, [*filter(None, ordered.handles)]
        self._scheduler.submit(g)
        return True

    def _commit(self, driver: TaskDriver) -> list[AnyHandle]:
        """Give effect to a round. Return the handles that it should have run, but could not."""
        ordered, g, site = driver.round, driver.g, driver.site
        assert ordered is not None
        assert site is not None
        driver.round, self._patience = None, _SHORTEST_WAIT
        if ordered.dropped:
            site.waits, driver.in_order = True, False
            return []
        self._put_delays_in_order(ordered, g)
        scheduled = ordered.handles
        if g.leaving is not None:  # A None, if there is one, follows what the round did not get to.
            ends = [index for index, handle in enumerate(scheduled) if handle is None]
            unfinished = scheduled[: ends[0]] if ends else []
            self._ready.extend([*ordered.earlier, *filter(None, scheduled[len(unfinished) :])])
            g.merge_here()
            return [*ordered.put_off, *unfinished]
        inbox = g.take_inbox()
        has_waited = any(internals.arguments_of(h, internals.copy_future_state) for h in inbox)
        go_on = self._leave_the_order if has_waited else self._go_on  # For another thread.
        go_on(driver, [*ordered.earlier, *filter(None, scheduled), *inbox])
        return []

    def _put_delays_in_order(self, ordered: OrderedRound, g: G) -> None:
        """On asyncio, a step's delays would not begin before those of the step before it."""
        for timer, began in ordered.delays:
            self._last_delay_began = max(began, self._last_delay_began + _INSTANT)
            timer._when += self._last_delay_began - began
        if ordered.delays:
            g.timers.sort()

    def _go_on(self, driver: TaskDriver, scheduled: list[AnyHandle]) -> None:
        """Keep a task's place in the order if it has anything ready or any timer, and no I/O."""
        g = driver.g
        assert driver.site is not None
        if not g.watches:
            if scheduled:
                self._ready.append(self._token(driver, scheduled))
            driver.site.waits |= not scheduled
            has_timer = self._set_alarm(driver)
            if driver.rounds_due or (has_timer and g.sleep()):
                return
        self._leave_the_order(driver, scheduled)

    def _leave_the_order(self, driver: TaskDriver, scheduled: list[AnyHandle]) -> None:
        assert driver.site is not None
        driver.site.waits, driver.in_order = True, False
        driver.cancel_alarm()
        if driver.g.release(deque(scheduled)):
            self._scheduler.enqueue(driver.g)

    # Timers.

    def _set_alarm(self, driver: TaskDriver) -> bool:
        driver.cancel_alarm()
        if (when := driver.g.timers.earliest()) < inf:
            ring = partial(self._take_due, driver, driver.g.starts)
            driver.alarm = self._scheduler.home.set_alarm(when, ring)
        return driver.alarm is not None

    def _take_due(self, driver: TaskDriver, starts: int, now: float) -> list[Due]:
        driver.alarm = None
        if not (driver.rounds_due or driver.g.wake(starts)):
            driver.in_order = False  # Another thread has woken it.
            return []
        due = [(each._when, self._token(driver, [each])) for each in driver.g.timers.take_due(now)]
        self._go_on(driver, [])
        return due


def starts_locked(verdict: Verdict | None) -> bool:
    return bool(verdict and verdict.locking and verdict.locking.starts_locked)


def _needs_the_lock(driver: TaskDriver) -> bool:
    """Say the same of a task's round that is under way."""
    assert driver.site is not None
    assert driver.g.permit is not None
    has_section = driver.g.permit.section is not None
    return has_section and (driver.rounds > 1 or starts_locked(driver.site.verdict))

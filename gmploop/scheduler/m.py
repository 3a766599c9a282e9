"""M: a thread, from when it is given a P until it loses that P or is not needed any more."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Collection
from typing import TYPE_CHECKING

from gmploop.scheduler import forking
from gmploop.scheduler.admission import Admission
from gmploop.scheduler.clock import monotonic
from gmploop.scheduler.search import Search
from gmploop.scheduler.sweep import Sweep

if TYPE_CHECKING:
    from gmploop.scheduler.cost import Cost
    from gmploop.scheduler.g import G
    from gmploop.scheduler.handles import AnyHandle, Ready
    from gmploop.scheduler.lanes import Lane
    from gmploop.scheduler.p import P
    from gmploop.scheduler.permit import Permit
    from gmploop.scheduler.scheduler import Scheduler
    from gmploop.scheduler.threads import CpuClock


class M:
    """`steps.schedule` is what its thread does."""

    def __init__(self, scheduler: Scheduler, p: P) -> None:
        self.scheduler = scheduler
        self.p = p

        # Only its own thread touches these.
        self.ready: Ready = deque()  # The FIFO of the G that it is running.
        self.sweep = Sweep(p)
        self.search = Search(scheduler, p, self.sweep)
        self.admission = Admission(self)
        self.is_cut_short = False
        self.is_retiring = False  # It leaves its P to a new M after this step.

        # Its own thread writes these. Home and the monitor read them as hints.
        self.thread = 0
        self.clock: CpuClock | None = None
        self.pins: Collection[object] = ()  # Its thread's.
        self.g: G = scheduler.home  # The one in its step, or about to be released.
        self.in_step = False
        self.started = 0.0  # When the step began.

        # These three are guarded by the scheduler's lock.
        self.lane: Lane | None = None  # Where it has a place, once it has lost its P.
        self.lane_cost: Cost | None = None  # For which code.
        self.left_behind = False  # By the end of a run of the loop.

        self.has_p = True  # Cleared by whoever takes the P.
        self._p_lock = threading.Lock()  # Free during a step. Whoever locks it then has the P.
        self._p_lock.acquire()
        self._claim = threading.Lock()  # Locked by its thread, or by whoever dismisses it.

    @property
    def permit(self) -> Permit | None:
        return self.admission.permit

    # For its own thread.

    def begin_step(self, g: G) -> None:
        self.g, self.is_cut_short = g, False
        self.p.load.step_started = self.started = monotonic()
        self._p_lock.release()
        self.in_step = True
        while self.scheduler.paused:
            self.in_step = False
            with forking.lock:
                self.in_step = True

    def end_step(self) -> None:
        self.in_step = False
        if self._p_lock.acquire(False):
            self.p.load.step_started = 0.0
        else:
            self.has_p = False

    def switch_to(self, permit: Permit) -> bool:
        """Put the running G on other terms, from now if `m.permit` says so, or from its next step.

        False if it will have to go home instead.
        """
        if self.admission.admit(self.g, permit) or self.admission.refused_by is not None:
            self.g.take_on(permit)
            return True
        return False

    def cut_short(self) -> None:
        """End the step as soon as the current handle returns."""
        if not self.is_cut_short:
            self.is_cut_short = True
            self.ready.appendleft(None)

    # For any thread.

    def claim(self) -> bool:
        """Succeeds once: for the M's thread, or for home, which so keeps that from beginning."""
        return self._claim.acquire(False)

    def take_p(self) -> bool:
        """Take the P from a step that is under way. Hold the scheduler's lock."""
        if not self._p_lock.acquire(False):
            return False
        self.has_p = False
        self.p.load.end_step_early()
        return True

    def give_up_step(self) -> list[AnyHandle]:
        """Have the step end as soon as it can, and return the handles that it has yet to run."""
        handles = self.ready.copy()
        self.cut_short()
        return list(filter(None, handles))

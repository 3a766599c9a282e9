"""What is known of the tasks that one coroutine function makes.

A task such as `wait_for(job())` costs what `job` costs. So a function that is given coroutines has
a site for each function that it wraps, which bears that function's name.
"""

from __future__ import annotations

import asyncio
import os
from types import CodeType, CoroutineType
from typing import TYPE_CHECKING, Any

from gmploop.compat.runtime import is_applications, variables_of
from gmploop.placement.guesses import Guess, guess_at, looks_trivial, may_wait
from gmploop.scheduler.cost import LIGHT_STEP, Cost

if TYPE_CHECKING:
    from gmploop.isolation import Verdict

_MOST_LAYERS = 4
# Seconds that steps at home must have spent beyond the price of a trip, before their site is tried.
_LEAST_PROOF, _MOST_PROOF = 0.004, 1.0
_FIRST_LOOKS = 8  # The first few are slow, and count for less.
_LONG = 0.05  # Seconds. A shorter step proves little by itself: it may have met the collector.
_SERVERS = frozenset({"anyio", "hypercorn", "starlette", "tornado", "uvicorn"})
"""Their own tasks always stay home, which a long analysis would only confirm."""
_WAIT_FOR = asyncio.wait_for.__code__


class Site:
    """Any thread may update it without a lock. A lost update changes placement at most."""

    def __init__(self, *codes: CodeType) -> None:
        """Give the code of the task's own coroutine, and then of any that it wraps."""
        self.codes = codes  # Kept alive, because their ids are the site's key.
        working = [code for code in codes if not looks_trivial(code)]
        self.code = (working or codes)[-1]
        self.is_trivial = not working
        self.is_a_servers = not _SERVERS.isdisjoint(self.code.co_filename.split(os.sep)[-5:-1])
        self.is_a_servers &= not is_applications(self.code.co_filename)
        # Whether its tasks may be given coroutines. That is learnt from the first of them.
        self.wraps = len(codes) > 1 or codes[0] is _WAIT_FOR
        self.has_one_step = not any(map(may_wait, codes))
        self.verdict: Verdict | None = None  # The latest, for reports.
        self.guess: Guess | None = None
        self.starts_home = False  # By that guess, until its steps prove heavy there.
        self.waits = False  # Whether one of its tasks has had timers or sockets of its own.
        self.is_heavy_at_home = False
        self._excess, self._proof = 0.0, _LEAST_PROOF
        self._looked_up, self._looking_up = 0, 0.0  # How many verdicts, and in how many seconds.
        self.forget()

    def forget(self) -> None:
        self.cost = Cost(self.code.co_qualname)  # Of a step away from home.
        self.life = Cost(self.code.co_qualname)  # Of a whole task there.
        self.probes = 0  # Tasks that have left home.
        self.strikes = 0  # Tasks in a row that could not leave home.

    def guess_from(self, coro: Any) -> Guess:
        """One task stands for all."""
        if self.guess is None:
            self.guess = guess_at([(each, arguments_of(each)) for each in layers_of(coro)])
        return self.guess

    def price(self) -> float:
        """The seconds that a step must take to be worth a trip.

        A verdict is checked when a task leaves, and again after home's next turn.
        """
        return LIGHT_STEP + 2 * self._looking_up / max(self._looked_up, _FIRST_LOOKS)

    def note_look_up(self, seconds: float) -> None:
        self._looked_up += 1
        self._looking_up += seconds

    def note_step_at_home(self, seconds: float) -> bool:
        """Say whether the site has just proved heavy. Each time, that takes more proof."""
        if seconds < _LONG:
            seconds = min(seconds, self.price() + self._proof / 3)
        self._excess = max(self._excess + seconds - self.price(), 0.0)
        if self._excess < self._proof:
            self.starts_home |= self.has_one_step and not self._excess
            return False
        self._excess, self._proof = 0.0, min(2 * self._proof, _MOST_PROOF)
        self.is_heavy_at_home = True
        self.forget()
        return True


def layers_of(coro: Any) -> list[Any]:
    """Return a new coroutine, those among its arguments, those among theirs, and so on."""
    layers = [coro]
    for layer in layers:
        if len(layers) < _MOST_LAYERS:
            layers += filter(_is_new, arguments_of(layer))
    return layers[:_MOST_LAYERS]


def _is_new(coro: Any) -> bool:
    if type(coro) is not CoroutineType or coro.cr_suspended or coro.cr_running:
        return False
    return coro.cr_frame is not None


def arguments_of(coro: Any) -> list[object]:
    return [*variables_of(coro.cr_frame).values()] if _is_new(coro) else []

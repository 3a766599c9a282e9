"""Warns, once for each place, of code that stalls the home thread.

That is either a blocking call at home, or a long step on a worker that reads shared data, which
home must wait for.
"""

from __future__ import annotations

import inspect
import sys
from types import FrameType
from typing import TYPE_CHECKING

from gmploop.compat import runtime
from gmploop.compat.versions import is_installed
from gmploop.diagnostics.escaping import printable
from gmploop.scheduler.scheduler import logger

if TYPE_CHECKING:
    from gmploop.scheduler.home import Home

STALL_SECONDS = 0.05
STUCK_SECONDS = 1.0

_Place = tuple[str, int, str]  # A file, a line and a function.

_reported: set[_Place | str] = set()  # Guarded by its atomic operations.


class StallWarning:
    """Runs on the monitor thread. Home is blocked if its CPU clock stops within one round."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self._round = -1  # Home's round at the last tick.
        self._ticked = 0.0  # The time of that tick.
        self._still_since = 0.0  # 0 unless home's CPU clock is standing still.
        self._place: _Place | None = None  # Where home was blocked. Reported if seen twice.

    def tick(self, now: float) -> bool:
        home = self._home
        if home.waits_for_steps:
            self._check_readers(now)
        if home.parked_since or home.waits_for_steps or home.clock is None:
            self._round, self._still_since = -1, 0.0
            return False
        same_round, self._round = self._round == home.rounds, home.rounds
        last, self._ticked = self._ticked, now
        if not (home.clock.stood_still(now - last) and same_round):
            self._still_since = 0.0
            return False
        if not self._still_since:
            self._still_since, self._place = last, self._blocked_line()
        elif now - self._still_since >= STALL_SECONDS:
            before, self._place = self._place, self._blocked_line()
            if before is not None and before == self._place:
                _report_blocking(before)
            self._still_since = now
        return True

    def _check_readers(self, now: float) -> None:
        for m in self._home.scheduler.ms.copy():
            permit = m.permit
            if m.in_step and permit and permit.reads and now - m.started > STUCK_SECONDS:
                # Only a thread that is blocked has frames that are safe to walk.
                blocked = m.lane is self._home.scheduler.blocked
                place = _application_line(sys._current_frames().get(m.thread)) if blocked else None
                _report_reader(permit.cost.name, place)

    def _blocked_line(self) -> _Place | None:
        """Find where home is blocked. If it only waits for a CPU, its frames are unsafe to walk."""
        if self._home.clock is None or self._home.clock.is_runnable():
            return None
        return _application_line(sys._current_frames().get(self._home.thread))


def _application_line(frame: FrameType | None) -> _Place | None:
    """Find the innermost line of this step that is in no library.

    An installed application looks like a library. There, take the innermost coroutine.
    """
    installed = coroutine = None
    while frame is not None and not runtime.is_ours(file := frame.f_code.co_filename):
        place = file, frame.f_lineno, frame.f_code.co_qualname
        if is_installed(file):
            installed = place
            if coroutine is None and frame.f_code.co_flags & inspect.CO_COROUTINE:
                coroutine = place
        elif runtime.is_applications(file):
            return place
        frame = frame.f_back
    return coroutine or installed


def _report_blocking(place: _Place) -> None:
    if place not in _reported:
        _reported.add(place)
        file, line, function = place
        logger.warning(
            "gmploop: %s:%s in %s blocks the loop's own thread, and all that shares state waits"
            " for it. `gmploop run --report` says why it stays there, and what would free it.",
            printable(file),
            line,
            printable(function),
        )


def _report_reader(name: str, place: _Place | None) -> None:
    if name not in _reported:
        _reported.add(name)
        logger.warning(
            "gmploop: %s has been in one step for over a second%s. It reads shared data, so the"
            " loop's own thread waits for it. Use asyncio.to_thread() for the slow call.",
            printable(name),
            "" if place is None else f", at {printable(place[0])}:{place[1]}",
        )

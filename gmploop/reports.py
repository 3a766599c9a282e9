"""`stats()` and `report()`. Their records are slow to define, so the first call imports them."""

from __future__ import annotations

import asyncio
from typing import TYPE_CHECKING

from gmploop.loop import Loop

if TYPE_CHECKING:
    from gmploop.diagnostics.rows import Report
    from gmploop.diagnostics.snapshot import Stats

_FIRST = "Measuring starts with the first call of gmploop.report(). Later calls have the figures."


def stats(loop: asyncio.AbstractEventLoop | None = None) -> Stats:
    """Return a snapshot of a gmploop loop, by default the running one. Any thread may call this."""
    from gmploop.diagnostics.snapshot import take_snapshot

    chosen = _own_loop(loop, "stats")
    return take_snapshot(chosen, chosen.observer.home_time)


def report(loop: asyncio.AbstractEventLoop | None = None) -> Report:
    """Say where a loop's routes and tasks run, and which lines hold home.

    The first call starts the measuring, unless `gmploop run --report` has.
    """
    from gmploop.diagnostics import measuring
    from gmploop.diagnostics.rows import Report, notes_on_interpreter, rows_of

    chosen = _own_loop(loop, "report")
    scheduler, observer = chosen.scheduler, chosen.observer
    if chosen.is_running() and not scheduler.is_home_thread():
        raise RuntimeError("gmploop.report() must be called at home: use gmploop.at_home()")
    earlier = observer.sampler
    sampler = earlier if chosen.is_closed() else observer.measure()
    rows = rows_of(chosen, (entry for each in list(chosen.services) for entry in each.entries()))
    rows.sort(key=lambda row: -(row.seconds_at_home or 0.0))
    if sampler is None or sampler is not earlier:
        return Report(tuple(rows), (*notes_on_interpreter(scheduler.procs), _FIRST))
    return measuring.report_on(sampler, measuring.findings_of(sampler, rows))


def _own_loop(loop: asyncio.AbstractEventLoop | None, caller: str) -> Loop:
    """Return the given loop, or else the running one. It must be gmploop's."""
    chosen = asyncio.get_running_loop() if loop is None else loop
    if not isinstance(chosen, Loop):
        kind = type(chosen)
        raise RuntimeError(
            f"gmploop.{caller}() needs a gmploop loop, not {kind.__module__}.{kind.__qualname__}"
        )
    return chosen

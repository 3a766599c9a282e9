"""`gmploop.report()`. Its records are slow to define, so the first call imports them."""

from __future__ import annotations

import asyncio
from typing import TYPE_CHECKING

from gmploop.diagnostics.statistics import own_loop

if TYPE_CHECKING:
    from gmploop.diagnostics.rows import Report


def report(loop: asyncio.AbstractEventLoop | None = None) -> Report:
    """Say where the running loop's routes and tasks run, those with most time at home first."""
    from gmploop.diagnostics.rows import Report, notes_on_interpreter, row_for_entry, row_for_task

    chosen = own_loop(loop, "report")
    scheduler = chosen.scheduler
    if chosen.is_running() and not scheduler.is_home_thread():
        raise RuntimeError("gmploop.report() must be called at home: use gmploop.at_home()")
    rows = [
        row_for_entry(entry, chosen.decision, timed=True)
        for service in list(chosen.services)
        for entry in service.entries()
    ]
    rows += [
        row_for_task(site.code.co_qualname, verdict, chosen.decision)
        for site in chosen.placement.sites.copy().values()
        if (verdict := site.verdict) is not None
    ]
    rows.sort(key=lambda row: -(row.seconds_at_home or 0.0))
    return Report(tuple(rows), notes_on_interpreter(scheduler.procs))

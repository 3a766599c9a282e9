"""`stats()` and `report()`. Their records are slow to define, so the first call imports them."""

from __future__ import annotations

import asyncio
from typing import TYPE_CHECKING

from gmploop.loop import Loop

if TYPE_CHECKING:
    from gmploop.diagnostics.rows import Report
    from gmploop.diagnostics.snapshot import Stats


def stats(loop: asyncio.AbstractEventLoop | None = None) -> Stats:
    """Return a snapshot of a gmploop loop, by default the running one. Any thread may call this."""
    from gmploop.diagnostics.snapshot import take_snapshot

    chosen = _own_loop(loop, "stats")
    return take_snapshot(chosen, chosen.observer.home_time)


def report(loop: asyncio.AbstractEventLoop | None = None) -> Report:
    """Say where the running loop's routes and tasks run, those with most time at home first."""
    from gmploop.diagnostics.rows import (
        Report,
        notes_on_interpreter,
        row_for_entry,
        row_for_span,
        row_for_task,
    )

    chosen = _own_loop(loop, "report")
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
    rows += [row_for_span(name, *each) for name, each in chosen.decision.spans.copy().items()]
    rows = list(dict.fromkeys(rows))  # A function has two sites if it has got gates.
    rows.sort(key=lambda row: -(row.seconds_at_home or 0.0))
    return Report(tuple(rows), notes_on_interpreter(scheduler.procs))


def _own_loop(loop: asyncio.AbstractEventLoop | None, caller: str) -> Loop:
    """Return the given loop, or else the running one. It must be gmploop's."""
    chosen = asyncio.get_running_loop() if loop is None else loop
    if not isinstance(chosen, Loop):
        kind = type(chosen)
        raise RuntimeError(
            f"gmploop.{caller}() needs a gmploop loop, not {kind.__module__}.{kind.__qualname__}"
        )
    return chosen

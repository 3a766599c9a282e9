"""Where each route, protocol and task runs, and why. `gmploop explain` prints the same."""

from __future__ import annotations

import asyncio
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any, Literal

from gmploop import asyncio_internals as internals
from gmploop import interpreter, permits
from gmploop.diagnostics import cores, layout
from gmploop.diagnostics.statistics import own_loop

if TYPE_CHECKING:
    from gmploop.isolation import Reason, Verdict
    from gmploop.services import Entry

Place = Literal["workers", "handler on workers", "end on workers", "home"]


@dataclass(frozen=True)
class Row:
    """One route, protocol or coroutine function."""

    name: str
    verdict: str
    runs: Place
    """Where this interpreter may run it. Work that proves too cheap to move stays home anyway."""
    reason: Reason | None = None
    seconds_at_home: float | None = None
    """An estimate. None where it is not measured."""


@dataclass(frozen=True)
class Report:
    """`str()` gives the table, and the reasons below it."""

    rows: tuple[Row, ...]
    notes: tuple[str, ...]

    def as_dict(self) -> dict[str, Any]:
        """Return the report in types that `json` can write."""
        return asdict(self)

    def __str__(self) -> str:
        return layout.describe(self)


def report(loop: asyncio.AbstractEventLoop | None = None) -> Report:
    """Say where the running loop's routes and tasks run, those with most time at home first."""
    chosen = own_loop(loop, "report")
    scheduler = chosen.scheduler
    if chosen.is_running() and not scheduler.is_home_thread():
        raise RuntimeError("gmploop.report() must be called at home: use gmploop.at_home()")
    rows = [
        row_for_entry(entry, cost_rule=scheduler.cost_rule, timed=True)
        for service in list(chosen.services)
        for entry in service.entries()
    ]
    rows += [
        row_for_task(site.code.co_qualname, verdict, cost_rule=scheduler.cost_rule)
        for site in chosen.placement.sites.copy().values()
        if (verdict := site.verdict) is not None
    ]
    rows.sort(key=lambda row: -(row.seconds_at_home or 0.0))
    return Report(tuple(rows), notes_on_interpreter(scheduler.procs))


def row_for_entry(entry: Entry, *, cost_rule: bool, timed: bool = False) -> Row:
    runs: Place = "home"
    if internals.CURRENT_TASK_PER_THREAD and _leaves(entry.verdict, cost_rule):
        runs = "workers"
    elif (alone := entry.handler_verdict) is not None and _leaves(alone, cost_rule):
        runs = "handler on workers"
    elif getattr(entry, "leaves_later", False):
        runs = "end on workers"
    seconds = entry.seconds_at_home if timed else None
    return Row(entry.name, entry.verdict.level.name.lower(), runs, entry.verdict.reason, seconds)


def row_for_task(name: str, verdict: Verdict, *, cost_rule: bool) -> Row:
    leaves = _leaves(verdict, cost_rule) and not (cost_rule and verdict.tiny)
    runs: Place = "workers" if leaves else "home"
    return Row(f"task {name}", verdict.level.name.lower(), runs, verdict.reason)


def _leaves(verdict: Verdict, cost_rule: bool) -> bool:
    return permits.may_leave(verdict) and (permits.can_gain(verdict) or not cost_rule)


def notes_on_interpreter(procs: int) -> tuple[str, ...]:
    if interpreter.runs_in_parallel():
        return (f"This Python is free-threaded, so isolated code runs in parallel: procs={procs}.",)
    if internals.CURRENT_TASK_PER_THREAD:
        return (cores.limitation(),)
    return cores.limitation(), "Before Python 3.14, code that needs the current task stays home."

"""The records of `gmploop.report()` and `gmploop explain`: where code runs, and why."""

from __future__ import annotations

import re
from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, Any, Literal

from gmploop.compat import asyncio_internals as internals
from gmploop.compat import runtime
from gmploop.diagnostics import gil_warning, report_text
from gmploop.isolation import catalogue
from gmploop.placement.decision import NOT_ISOLATED, Decision

if TYPE_CHECKING:
    from gmploop.io.services import Entry
    from gmploop.isolation import Reason, Verdict

Place = Literal["workers", "handler on workers", "home"]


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
    held_by: str = ""
    """Why isolated code runs at home all the same."""


@dataclass(frozen=True)
class Report:
    """`str()` gives the table, and the reasons below it."""

    rows: tuple[Row, ...]
    notes: tuple[str, ...]

    def as_dict(self) -> dict[str, Any]:
        """Return the report in types that `json` can write."""
        return asdict(self)

    def __str__(self) -> str:
        return report_text.describe(self)


def row_for_entry(entry: Entry, decision: Decision, *, timed: bool = False) -> Row:
    verdict, held_by = entry.verdict, decision.obstacle(entry.verdict)
    free = not held_by
    runs: Place = "home"
    if free and internals.CURRENT_TASK_PER_THREAD:
        runs = "workers"
    elif entry.handler_verdict is not None:
        runs = "handler on workers"
    elif free:
        held_by = "connections stay home before Python 3.14"
    return _row(entry.name, verdict, runs, held_by, entry.seconds_at_home if timed else None)


def row_for_task(name: str, verdict: Verdict, decision: Decision) -> Row:
    held_by = decision.obstacle(verdict, alone=True)
    return _row(f"task {name}", verdict, "home" if held_by else "workers", held_by, None)


def row_for_span(name: str, verdict: Verdict | None, held_by: str) -> Row:
    if verdict is None:
        return Row(name, "home", "home", held_by=held_by)
    return _row(name, verdict, "home" if held_by else "workers", held_by, None)


def _row(name: str, verdict: Verdict, runs: Place, held_by: str, seconds: float | None) -> Row:
    held_by = held_by if runs == "home" and held_by != NOT_ISOLATED else ""
    return Row(name, verdict.level.name.lower(), runs, _reason(verdict), seconds, held_by)


def _reason(verdict: Verdict) -> Reason | None:
    """The verdict's reason. If that names a library of an unknown version, it says so."""
    reason = verdict.reason
    if reason is not None and verdict.level.name == "HOME":
        for package, why in catalogue.unread_packages().items():
            if why not in reason.why and re.search(rf" {package}[.,]", reason.why):
                return replace(reason, why=f"{reason.why}: {why}", fix=catalogue.INSTALL)
    return reason


def notes_on_interpreter(procs: int) -> tuple[str, ...]:
    """What this Python, and the versions of the libraries in it, mean for the rows."""
    unread = sorted(set(catalogue.unread_packages().values()))
    return (*_notes_on_gil(procs), *(f"{why}, so code that uses it stays home." for why in unread))


def _notes_on_gil(procs: int) -> tuple[str, ...]:
    if runtime.runs_in_parallel():
        return (f"This Python is free-threaded, so isolated code runs in parallel: procs={procs}.",)
    if internals.CURRENT_TASK_PER_THREAD:
        return (gil_warning.limitation(),)
    return (
        gil_warning.limitation(),
        "Before Python 3.14, code that needs the current task stays home.",
    )

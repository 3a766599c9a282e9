"""The records of `gmploop.report()` and `gmploop explain`: where code runs, and why."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, Any, Literal

from gmploop.compat import asyncio_internals as internals
from gmploop.compat import runtime
from gmploop.diagnostics import gil_warning, report_text
from gmploop.diagnostics.blockers import Blocker
from gmploop.isolation import catalogue
from gmploop.placement.decision import NOT_ISOLATED, Decision

if TYPE_CHECKING:
    from gmploop.io.services import Entry
    from gmploop.io.task_loop import TaskLoop
    from gmploop.isolation import Reason, Verdict

Place = Literal["workers", "handler on workers", "home", "unknown"]
_NOT_HEAVY = "it has not been judged, because it did not look worth moving when it started"


@dataclass(frozen=True)
class Row:
    """One route, protocol, coroutine function or library."""

    name: str
    verdict: str
    runs: Place
    """Where this interpreter may run it. Work that proves too cheap to move stays home anyway."""
    reason: Reason | None = None
    seconds_at_home: float | None = None
    """An estimate. None where it is not measured."""
    held_by: str = ""
    """Why isolated code runs at home all the same."""
    seconds_away: float | None = None
    """CPU time on other threads. None where it is not measured."""


@dataclass(frozen=True)
class HotLine:
    """A statement that holds home. Without a file, it is what a library does by itself."""

    file: str
    line: int
    text: str
    """The statement's first line, or the library's name."""
    row: str
    seconds_at_home: float
    inside: str
    """Where most of that time goes."""
    blockers: tuple[Blocker, ...]
    advice: str


@dataclass(frozen=True)
class Usage:
    """What the process has used while its loop had work."""

    seconds: float
    cores: float
    cores_available: int
    home_share: float
    """Of the CPU time."""
    home_busy: float
    """The share of the time for which home was working or blocked."""
    most_gain: float
    """How many times faster the program could be, if home's work were spread over the cores."""


@dataclass(frozen=True)
class Report:
    """`str()` gives the table, and the reasons below it."""

    rows: tuple[Row, ...]
    notes: tuple[str, ...]
    usage: Usage | None = None
    """None where nothing has been measured."""
    lines: tuple[HotLine, ...] = ()

    def as_dict(self) -> dict[str, Any]:
        """Return the report in types that `json` can write."""
        return asdict(self)

    def __str__(self) -> str:
        return report_text.describe(self)


def rows_of(loop: TaskLoop, entries: Iterable[Entry]) -> list[Row]:
    """List what a loop has judged: these routes and protocols, its tasks and its statements."""
    decision = loop.decision
    rows = [row_for_entry(entry, decision, timed=True) for entry in entries]
    for site in loop.placement.sites.copy().values():
        name = f"task {site.code.co_qualname}"
        if site.verdict is not None:
            rows.append(row_for_task(name, site.verdict, decision))
        elif site.starts_home:
            rows.append(Row(name, "unknown", "home", held_by=_NOT_HEAVY))
    rows += [_row_for_span(name, *each) for name, each in decision.spans.copy().items()]
    return list(dict.fromkeys(rows))  # A function has two sites if it has got gates.


def row_for_entry(entry: Entry, decision: Decision, *, timed: bool = False) -> Row:
    held_by = decision.obstacle(entry.verdict)
    if not (held_by or internals.CURRENT_TASK_PER_THREAD):
        held_by = "connections stay home before Python 3.14"
        held_by += ", but its blocking call can leave" * entry.verdict.may_block
    return _row(entry.name, entry.verdict, held_by, entry.seconds_at_home if timed else None)


def row_for_task(name: str, verdict: Verdict, decision: Decision) -> Row:
    return _row(name, verdict, decision.obstacle(verdict, alone=True))


def _row_for_span(name: str, verdict: Verdict | None, held_by: str) -> Row:
    if verdict is None:
        return Row(name, "home", "home", held_by=held_by)
    return _row(name, verdict, held_by)


def _row(name: str, verdict: Verdict, held_by: str, seconds: float | None = None) -> Row:
    runs: Place = "home" if held_by else "workers"
    held_by = "" if held_by == NOT_ISOLATED else held_by
    return Row(name, verdict.level.name.lower(), runs, reason_of(verdict), seconds, held_by)


def reason_of(verdict: Verdict) -> Reason | None:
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

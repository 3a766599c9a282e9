"""Puts a report together from a sampler's measurements and its loops' verdicts."""

from __future__ import annotations

from collections.abc import Iterator

from gmploop.compat import runtime
from gmploop.diagnostics.advice import hot_lines
from gmploop.diagnostics.findings import Findings, usage_in
from gmploop.diagnostics.rows import Report, Row, Usage, notes_on_interpreter, rows_of
from gmploop.diagnostics.sampler import ANALYSIS, Sampler

_FEW_LOOKS = 50
_STARVED = 0.7  # Of the time in which it has work, home gets a CPU for less than this share.


def findings_of(sampler: Sampler, rows: list[Row] | None = None) -> Findings:
    """Any thread may call this. Without `rows`, it takes the verdicts that are there already."""
    if rows is None:
        rows, services = [], sampler.services()
        for loop in sampler.loops.copy():
            own = (each for each in services if each.loop is loop)
            rows += rows_of(loop, (entry for each in own for entry in each.judged_entries()))
    return Findings(sampler.samples(), rows)


def report_on(sampler: Sampler, findings: Findings) -> Report:
    loops, usage = list(sampler.loops.copy()), usage_in(findings.samples.periods)
    notes = notes_on_interpreter(loops[-1].scheduler.procs)
    if usage is None:
        return Report(tuple(findings.rows()), notes)
    if runtime.runs_in_parallel():
        notes = notes[1:]  # The first says that code runs in parallel, as the figures show.
    notes = (*_warnings(findings, usage), *notes)
    lines = hot_lines(findings)
    if not all(loop.scheduler.is_stock() for loop in loops):
        lines = ()
        notes += (
            "Nothing can leave home under a debugger, a profiler, a task factory, a default"
            " executor of another class, or a patched loop or clock. Run it without that.",
        )
    return Report(tuple(findings.rows()), notes, usage, lines)


def _warnings(findings: Findings, usage: Usage) -> Iterator[str]:
    if (looks := sum(each.looks for each in findings.samples.periods)) < _FEW_LOOKS:
        yield f"These figures are rough: they rest on {looks:.0f} samples. A longer run has more."
    wanted = usage.home_busy - sum(findings.samples.blocked.values()) / usage.seconds
    rows = [row for row in findings.rows() if row.name != ANALYSIS]
    has_left = sum((row.seconds_away or 0) - (row.seconds_at_home or 0) for row in rows) > 0
    has_spare_cores = usage.cores < usage.cores_available * _STARVED and runtime.runs_in_parallel()
    if wanted > _STARVED and usage.cores * usage.home_share < wanted * _STARVED and has_spare_cores:
        yield "Other processes took cores that it wanted, so on this machine it would gain less."
    elif has_left and usage.home_busy < 1 / 2 and has_spare_cores:
        yield (
            "Its work leaves home, and yet cores were idle. Either it had too little to do at once,"
            " or other processes took the cores."
        )

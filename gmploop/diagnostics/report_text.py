"""Lays a report out as text: a table, the reasons why code stays home, and notes."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import TYPE_CHECKING

from gmploop.diagnostics.escaping import printable

if TYPE_CHECKING:
    from gmploop.diagnostics.rows import Report, Row
    from gmploop.isolation import Reason

_NAMES_SHOWN = 3
_MEANINGS = {
    "handler on workers": "only the handler leaves; its middlewares and connection stay home",
}


def describe(report: Report) -> str:
    by_name = {row.name: row for row in report.rows}
    rows = [row for row in report.rows if not _repeats_get(row, by_name)]
    names_by_reason: dict[Reason, list[str]] = {}
    for row in rows:
        if row.verdict == "home" and row.reason is not None:
            names_by_reason.setdefault(row.reason, []).append(row.name)
    places = {row.runs for row in rows}
    notes = [f'"{place}": {meaning}.' for place, meaning in _MEANINGS.items() if place in places]
    reasons = map(_reason, names_by_reason, names_by_reason.values())
    blocks = [_table(rows), *reasons, [*notes, *report.notes]]
    return "\n\n".join("\n".join(map(printable, lines)) for lines in blocks)


def _repeats_get(row: Row, by_name: dict[str, Row]) -> bool:
    """Say whether a row is the unused HEAD route that aiohttp adds beside each GET."""
    method, _, path = row.name.partition(" ")
    twin = by_name.get(f"GET {path}") if method == "HEAD" and not row.seconds_at_home else None
    return twin is not None and (twin.runs, twin.reason) == (row.runs, row.reason)


def _table(rows: list[Row]) -> Iterator[str]:
    columns = [
        ["CODE", *(printable(row.name) for row in rows)],
        ["VERDICT", *(row.verdict for row in rows)],
        ["RUNS", *(row.runs for row in rows)],
    ]
    seconds = [row.seconds_at_home for row in rows]
    if any(each is not None for each in seconds):
        columns.append(["AT HOME", *("" if each is None else f"{each:.3f} s" for each in seconds)])
    columns.append(["WHY", *(_summary(row) for row in rows)])
    widths = [max(map(len, column)) for column in columns]
    for cells in zip(*columns, strict=True):
        yield "  ".join(map(str.ljust, cells, widths)).rstrip()


def _summary(row: Row) -> str:
    if row.held_by or row.reason is None:
        return row.held_by
    file = os.path.basename(row.reason.file)
    return f"{file}:{row.reason.line} {row.reason.name}" if file else row.reason.name


def _reason(reason: Reason, names: list[str]) -> Iterator[str]:
    more = len(names) - _NAMES_SHOWN
    yield ", ".join(names[:_NAMES_SHOWN]) + (f" and {more} more" if more > 0 else "")
    here = os.getcwd() + os.sep
    file = reason.file.removeprefix(here)
    yield f"  {file}:{reason.line} {reason.why}" if file else f"  {reason.name} {reason.why}"
    if reason.chain:
        calls = (call.replace(f"({here}", "(") for call in reason.chain)
        yield f"  reached through: {' -> '.join(calls)}"
    if reason.fix:
        yield f"  to free it: {reason.fix}"

"""Lays a report out as text."""

from __future__ import annotations

import os
import textwrap
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from gmploop.diagnostics.blockers import Blocker, blockers_in, calls_of
from gmploop.diagnostics.escaping import printable
from gmploop.diagnostics.source_files import shorten

if TYPE_CHECKING:
    from gmploop.diagnostics.rows import HotLine, Report, Row, Usage
    from gmploop.isolation import Reason

_NAMES_SHOWN = 3
_MOST_ROWS = 12
_LEAST_SHARE = 0.01
_WIDTH = 100
_WORTHWHILE = 1.15  # A smaller speed-up is called next to nothing.
_MEANINGS = {
    "handler on workers": "the handler leaves if it is heavy; its connection stays home",
    "unknown": "that depends on arguments or data which only a run has: use gmploop run --report",
}


def describe(report: Report) -> str:
    blocks = _verdicts(report) if report.usage is None else _measurements(report, report.usage)
    return "\n\n".join(filter(None, ("\n".join(map(printable, each)) for each in blocks)))


def _table(*columns: list[str]) -> Iterator[str]:
    cells = [list(map(printable, column)) for column in columns]
    widths = [max(map(len, column)) for column in cells]
    for line in zip(*cells, strict=True):
        yield "  ".join(map(str.ljust, line, widths)).rstrip()


def place_of(file: str, line: int) -> str:
    return f"{shorten(file)}:{line} " if file else ""


def _wrapped(text: str, indent: str = "", more: str = "") -> list[str]:
    wrapper = textwrap.TextWrapper(_WIDTH, indent, indent + more)
    wrapper.break_long_words = wrapper.break_on_hyphens = False
    return wrapper.wrap(printable(text))


def _blockers(blockers: Iterable[Blocker]) -> Iterator[str]:
    for each in blockers:
        yield from _wrapped(place_of(each.file, each.line) + each.why, "  ", "  ")
        yield from _wrapped(f"to free it: {each.fix}", "    ", "  ") if each.fix else ()


# What has been measured.


def _measurements(report: Report, usage: Usage) -> Iterator[Iterable[str]]:
    yield (line for each in summary(usage) for line in _wrapped(each))
    rows = busiest(report)
    yield _table(
        ["CODE", *(row.name for row in rows)],
        ["TIME", *(f"{seconds_of(row):.2f} s" for row in rows)],
        ["AWAY FROM HOME", *(f"{(row.seconds_away or 0) / seconds_of(row):.0%}" for row in rows)],
    )
    total = sum(row.seconds_at_home or 0.0 for row in report.rows if row.seconds_away is not None)
    if report.lines:
        yield ["What holds home:"]
    for each in report.lines:
        yield _hot_line(each, total)
    yield (line for each in report.notes for line in _wrapped(each))


def summary(usage: Usage) -> list[str]:
    if usage.most_gain < _WORTHWHILE:
        gain = "Freeing home would gain next to nothing."
    else:
        gain = f"Freeing home could make it at most {usage.most_gain:.1f} times as fast."
    return [
        f"In {usage.seconds:.1f} s of work, the program used {usage.cores:.2f} of"
        f" {usage.cores_available} cores.",
        f"Home, the loop's own thread, did {usage.home_share:.0%} of that, and was busy for"
        f" {usage.home_busy:.0%} of the time.",
        gain,
    ]


def seconds_of(row: Row) -> float:
    return 0.0 if row.seconds_away is None else (row.seconds_at_home or 0.0) + row.seconds_away


def busiest(report: Report) -> list[Row]:
    least = sum(map(seconds_of, report.rows)) * _LEAST_SHARE
    rows = sorted((row for row in report.rows if seconds_of(row) > least), key=seconds_of)
    return rows[::-1][:_MOST_ROWS]


def _hot_line(line: HotLine, total: float) -> Iterator[str]:
    time = f"{line.seconds_at_home:.2f} s, {line.seconds_at_home / total:.0%} of home's time"
    if line.file:
        yield f"{place_of(line.file, line.line)}in {line.row}: {time}"
        yield f"  > {line.text}"
    else:
        yield f"{line.text}: {time}"
    if line.inside:
        yield f"  Mostly in {line.inside}."
    yield from _blockers(line.blockers)
    yield from _wrapped(line.advice, "  ")


# What has only been judged.


def _verdicts(report: Report) -> Iterator[Iterable[str]]:
    by_name = {row.name: row for row in report.rows}
    rows = [row for row in report.rows if not _repeats_get(row, by_name)]
    columns = [
        ["CODE", *(row.name for row in rows)],
        ["VERDICT", *(row.verdict for row in rows)],
        ["RUNS", *(row.runs for row in rows)],
    ]
    seconds = [row.seconds_at_home for row in rows]
    if any(each is not None for each in seconds):
        columns.append(["AT HOME", *("" if each is None else f"{each:.3f} s" for each in seconds)])
    yield _table(*columns, ["WHY", *map(_in_short, rows)])
    names_by_reason: dict[Reason, list[str]] = {}
    for row in rows:
        if row.verdict == "home" and row.reason is not None:
            names_by_reason.setdefault(row.reason, []).append(row.name)
    yield from map(_reason, names_by_reason, names_by_reason.values())
    places = {row.runs for row in rows}
    notes = [f'"{place}": {meaning}.' for place, meaning in _MEANINGS.items() if place in places]
    yield [*notes, *report.notes]


def _repeats_get(row: Row, by_name: dict[str, Row]) -> bool:
    """Say whether a row is the unused HEAD route that a framework adds beside each GET."""
    method, _, path = row.name.partition(" ")
    twin = by_name.get(f"GET {path}") if method == "HEAD" and not row.seconds_at_home else None
    return twin is not None and (twin.runs, twin.reason) == (row.runs, row.reason)


def _in_short(row: Row) -> str:
    if row.held_by or row.reason is None:
        return row.held_by
    first, *others = blockers_in(row.reason)
    place = f"{os.path.basename(first.file)}:{first.line} " if first.file else ""
    return place + first.why.partition(", which")[0] + f", and {len(others)} more" * bool(others)


def _reason(reason: Reason, names: list[str]) -> Iterator[str]:
    more = len(names) - _NAMES_SHOWN
    yield ", ".join(names[:_NAMES_SHOWN]) + (f" and {more} more" if more > 0 else "")
    first, *others = blockers_in(reason)
    yield from _blockers([first])
    if len(calls := calls_of(reason)[0]) > 1:
        steps = (f"{each.function} ({shorten(each.file)}:{each.line})" for each in calls)
        yield f"    reached through: {' -> '.join(steps)}"
    yield from _blockers(others)

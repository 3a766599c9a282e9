"""Turns samples into a report: who spent the time, on which statements, and on how many cores."""

from __future__ import annotations

import ast
import re
from collections import defaultdict
from dataclasses import dataclass, field, replace
from itertools import dropwhile
from typing import NamedTuple, TypeVar

from gmploop.compat import runtime
from gmploop.diagnostics.outline import Function, Outline, source_of, spans
from gmploop.diagnostics.rows import Row, Usage
from gmploop.diagnostics.sampler import OWN_WORK, Period, Samples, Work
from gmploop.diagnostics.stacks import Line
from gmploop.integrations import previews

T = TypeVar("T")

_IDLE = 0.02  # A period counts only if there was work for this share of it.
_SPAN = re.compile(r"(.*), line (\d+)")


class Seconds(defaultdict[T, float]):
    def __init__(self) -> None:
        super().__init__(float)

    def largest(self) -> T:
        return max(self, key=self.__getitem__)


class Statement(NamedTuple):
    """The statement of a coroutine that some work is done for. Only such a one can leave home."""

    function: Function
    node: ast.stmt


@dataclass
class Spending:
    """The time of one statement, or of a library that works by itself."""

    at_home: float = 0.0
    blocked: float = 0.0
    away: float = 0.0
    # These divide `at_home`.
    rows: Seconds[str] = field(default_factory=Seconds)
    callees: Seconds[Function | None] = field(default_factory=Seconds)
    ends: Seconds[tuple[Line | None, str]] = field(default_factory=Seconds)
    """By the application's innermost line, and the library that this has called."""
    lines: Seconds[int] = field(default_factory=Seconds)
    """By the line of the statement itself."""
    starts: Seconds[tuple[Function, Line | None]] = field(default_factory=Seconds)
    """By the outermost function, and the line that has started the loop."""

    def busiest_in(self, statement: ast.stmt) -> ast.stmt:
        """Return the smallest part of a statement that has most of its time. A `try` has none."""
        parts = (each for each in ast.walk(statement) if isinstance(each, ast.stmt))
        seconds = {
            part: sum(each for line, each in self.lines.items() if spans(part, line))
            for part in parts
            if not isinstance(part, ast.Try | ast.TryStar)
        }
        most = [part for part, each in seconds.items() if each > self.at_home / 2]
        return most[-1] if most else max(seconds, key=seconds.__getitem__)


class Findings:
    def __init__(self, samples: Samples, rows: list[Row]) -> None:
        self.samples, self.verdicts = samples, {row.name: row for row in rows}
        self.total = sum(samples.at_home.values()) + sum(samples.away.values())
        self.looks = sum(each.looks for each in samples.periods if each.held)
        self.outline, self._routes = Outline(), _route_names()
        seen = (line.file for work in (*samples.at_home, *samples.away) for line in work.lines)
        self._files = {*seen, *(file for file, _ in self._routes)}
        self.spending: dict[Statement | str, Spending] = defaultdict(Spending)
        self._at_home, self._away = Seconds[str](), Seconds[str]()
        for work, seconds in samples.away.items():
            self._away[self.name_of(work)] += seconds
            self.spending[self.subject_of(work)].away += seconds
        for work, seconds in samples.at_home.items():
            self._note_at_home(work, seconds)

    def _note_at_home(self, work: Work, seconds: float) -> None:
        subject, name = self.subject_of(work), self.name_of(work)
        spent, lines = self.spending[subject], self._lines_of(work)
        self._at_home[name] += seconds
        spent.at_home += seconds
        spent.blocked += self.samples.blocked.get(work, 0.0)
        spent.rows[name] += seconds
        spent.ends[work.lines[-1] if work.lines else None, work.library] += seconds
        if isinstance(subject, Statement):
            inner = dropwhile(lambda each: each[0] != subject.function, lines)
            spent.callees[next((f for f, _ in inner if f != subject.function), None)] += seconds
            spent.lines[dict(lines)[subject.function]] += seconds
            spent.starts[lines[0][0], work.starter] += seconds

    def is_in_main_task(self, spent: Spending) -> bool:
        """Say whether most of this time is that of the one task with which the loop was started."""
        own = (seconds for start, seconds in spent.starts.items() if self._is_main(*start))
        return sum(own) > spent.at_home / 2

    def _is_main(self, function: Function, starter: Line | None) -> bool:
        if starter is None:
            return False
        text, name = "".join(source_of(starter.file)[starter.number - 1 :][:1]), function.node.name
        if name not in (words := re.findall(r"\w+", text)) or "gather" in words or "wait" in words:
            return False
        others = (each for file in self._files for each in self.outline.functions_in(file))
        first = self.outline.function_at(starter)
        return not any(each.starts(name) for each in others if each != first)

    def _lines_of(self, work: Work) -> list[tuple[Function, int]]:
        """Where a worker's stack was cut short, the span that it runs stands for the outer part."""
        found = ((self.outline.function_at(line), line.number) for line in work.lines)
        lines = [(function, number) for function, number in found if function]
        if span := _SPAN.fullmatch(work.permit):
            first = (Line(file, int(span[2]), span[1].rpartition(".")[2]) for file in self._files)
            functions = filter(None, map(self.outline.function_at, first))
            return [(each, int(span[2])) for each in functions if each.name == span[1]][:1] + lines
        return lines

    def name_of(self, work: Work) -> str:
        """Name the row that some work belongs to."""
        for name in work.permit, f"task {work.permit}":
            if name in self.verdicts and not _SPAN.fullmatch(name):
                return name
        if not (functions := [function for function, _ in self._lines_of(work)]):
            return f"in {work.caller or OWN_WORK}"
        routes = (self._routes.get((each.file, each.first_line)) for each in reversed(functions))
        is_task = functions[0].is_async and not work.caller
        return next(filter(None, routes), "task " * is_task + functions[0].name)

    def subject_of(self, work: Work) -> Statement | str:
        if not (lines := self._lines_of(work)):
            return work.caller or OWN_WORK
        function, line = next((each for each in reversed(lines) if each[0].is_async), lines[0])
        return Statement(function, function.statement_at(line))

    def span_of(self, statement: Statement) -> Row | None:
        """Return the row for the statements between the awaits around this one, if judged."""
        function, line = statement.function, statement.node.lineno
        starts = {
            int(found[2]): row
            for name, row in self.verdicts.items()
            if (found := _SPAN.fullmatch(name)) and found[1] == function.name
        }
        first = max((each for each in starts if function.first_line <= each <= line), default=0)
        return starts[first] if first and not function.waits_between(first, line) else None

    def rows(self) -> list[Row]:
        """Those that were seen, with most time at home first, and then the others."""
        names = sorted({*self._at_home, *self._away}, key=lambda name: -self._at_home[name])
        seen = [
            replace(
                self.verdicts.get(name) or Row(name, "unknown", "unknown"),
                seconds_at_home=self._at_home[name],
                seconds_away=self._away[name],
            )
            for name in names
        ]
        return seen + [row for name, row in self.verdicts.items() if name not in names]


def _route_names() -> dict[tuple[str, int], str]:
    """By the file and first line of the handler. One that has several routes is left out."""
    names: dict[tuple[str, int], set[str]] = defaultdict(set)
    for name, handler in previews.routes_in_memory():
        for function in () if name.startswith("HEAD ") else previews.functions_of(handler):
            names[function.__code__.co_filename, function.__code__.co_firstlineno].add(name)
    return {place: name for place, each in names.items() if (name := _one_name(each))}


def _one_name(names: set[str]) -> str:
    """A mounted app has its routes both with and without its prefix."""
    method, _, path = (longest := max(names, key=len)).partition(" ")
    parts = (each.partition(" ") for each in names)
    return longest if all(one == method and path.endswith(end) for one, _, end in parts) else ""


def usage_in(periods: list[Period]) -> Usage | None:
    """Idle stretches, such as a server's before its first request, are left out."""
    periods = [each for each in periods if max(each.cpu, each.held) > each.length * _IDLE]
    if not periods:
        return None
    length, cpu, cpu_at_home, held, blocked, _ = map(sum, zip(*periods, strict=True))
    available = runtime.usable_cpus()
    usable = available if runtime.runs_in_parallel() else 1
    wanted = max(cpu, cpu - cpu_at_home + held - blocked)  # More, if it had to wait for a core.
    shortest = max(wanted / usable, length - held, length / 100)
    return Usage(
        seconds=length,
        cores=cpu / length,
        cores_available=available,
        home_share=cpu_at_home / cpu if cpu else 0.0,
        home_busy=held / length,
        most_gain=max(length / shortest, 1.0),
    )

"""Lays a report out as one HTML page, with no scripts and nothing to fetch."""

from __future__ import annotations

import html
import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import accumulate

from gmploop.diagnostics import report_text
from gmploop.diagnostics.escaping import printable
from gmploop.diagnostics.findings import Findings, Seconds, Statement
from gmploop.diagnostics.outline import source_of
from gmploop.diagnostics.rows import HotLine, Report
from gmploop.diagnostics.sampler import Period, Work
from gmploop.diagnostics.source_files import shorten

_MOST_FILES = 8
_LONG_FILE = 300  # Lines. Of a longer one, only what is near a marked line is shown.
_NEAR = 8
_WIDTH, _HEIGHT, _MARGIN = 900, 160, 28
_LEVELS = {
    "private": "touches only its own data",
    "reading": "reads shared data",
    "writing": "makes simple changes to shared data",
    "home": "has to stay home",
    "unknown": "was not judged",
}
_HEAD = """<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<style>
:root { color-scheme: light dark; --home: #d9622b; --away: #2f7fd1; --rule: #8884 }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 62rem; margin: 2rem auto; padding: 0 1rem }
h1 { font-size: 1.5rem } h2 { font-size: 1.15rem; margin-top: 2rem } h3 { font-size: 1rem }
h1, h2, h3, p, li, td { overflow-wrap: anywhere }
table { border-collapse: collapse } th { text-align: left } th, td { padding: 0 1rem 0 0 }
.number { text-align: right; white-space: nowrap; font-variant-numeric: tabular-nums }
.bar { display: flex; width: 9rem; height: .7rem } .at-home { background: var(--home) }
.away { background: var(--away) } .key { padding: .1rem .5rem; white-space: nowrap }
.key.at-home, .key.away { color: #fff }
.hot { border-left: 3px solid var(--home); padding-left: 1rem; margin: 1.2rem 0 }
.hot > * { margin: .3rem 0 }
.source { overflow-x: auto; border: 1px solid var(--rule) }
.source table { width: 100%; font: 13px/1.45 ui-monospace, monospace }
.source td, .source th { padding: 0 .5rem; white-space: pre; vertical-align: top }
.source .bar { width: 5rem; margin-top: .25rem }
.source td:last-child { width: 100% } .source i { font-family: system-ui; margin-left: 2rem }
.private { background: #2aa05533 } .reading { background: #2f7fd12b }
.writing { background: #e0b0203d } .home { background: #e0402f2e } .unknown { background: #8883 }
:target { outline: 2px solid var(--home) }
svg { width: 100%; font-size: 12px } svg text { fill: currentColor } line { stroke: var(--rule) }
</style>"""

_Place = tuple[str, int]


def _text(text: str) -> str:
    return html.escape(printable(text.expandtabs()))


def _prose(text: str) -> str:
    return re.sub("`([^`]*)`", r"<code>\1</code>", _text(text))


def page(title: str, report: Report | None, findings: Findings) -> str:
    parts = [_HEAD, f"<title>{_text(title)}</title>", f"<h1>{_text(title)}</h1>"]
    if report is not None and report.usage is not None:
        sources = _Sources(report, findings)
        parts += [f"<p>{'<br>'.join(map(_text, report_text.summary(report.usage)))}</p>"]
        parts += [f"<p>{_text(each)}</p>" for each in report.notes]
        parts += _chart(findings.samples.periods, report.usage.cores_available)
        parts += _rows(report)
        parts += ["<h2>What holds home</h2>"] * bool(report.lines)
        parts += [part for each in report.lines for part in _hot_line(each, sources)]
        parts += sources.listings()
    else:
        parts.append("<p>Nothing was measured.</p>")
    return "\n".join(parts) + "\n"


def _bar(at_home: float, away: float, longest: float) -> str:
    parts = (
        f'<span class="{name}" style="width: {seconds / longest:.1%}"></span>'
        for name, seconds in (("at-home", at_home), ("away", away))
    )
    return f'<span class="bar">{"".join(parts)}</span>'


def _chart(periods: list[Period], cores: int) -> Iterator[str]:
    periods = [each for each in periods if each.length]
    ends = [0.0, *accumulate(each.length for each in periods)]
    xs = [_MARGIN + (_WIDTH - _MARGIN) * each / ends[-1] for each in ends]

    def height(used: float) -> float:
        return 8 + _HEIGHT * (1 - min(used / cores, 1))

    yield "<h2>Cores in use</h2>"
    yield '<p><span class="key at-home">home</span> <span class="key away">other threads</span></p>'
    yield f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT + _MARGIN}" role="img" aria-label="Cores in use">'
    for colour, field in ("away", "cpu"), ("home", "cpu_at_home"):
        steps = (
            f"V{height(getattr(each, field) / each.length):.1f}H{x:.1f}"
            for each, x in zip(periods, xs[1:], strict=True)
        )
        path = f"M{_MARGIN} {height(0)}{''.join(steps)}V{height(0)}Z"
        yield f'<path d="{path}" fill="var(--{colour})"/>'
    for used in range(0, cores + 1, max(cores // 4, 1)):
        y = height(used)
        yield f'<line x1="{_MARGIN}" x2="{_WIDTH}" y1="{y}" y2="{y}"/>'
        yield f'<text x="{_MARGIN - 8}" y="{y + 4}" text-anchor="end">{used}</text>'
    for share, anchor in (0, "start"), (0.5, "middle"), (1, "end"):
        place = f'x="{_MARGIN + (_WIDTH - _MARGIN) * share}" y="{_HEIGHT + _MARGIN - 3}"'
        yield f'<text {place} text-anchor="{anchor}">{ends[-1] * share:.1f} s</text>'
    yield "</svg>"


def _rows(report: Report) -> Iterator[str]:
    rows = report_text.busiest(report)
    yield "<h2>Routes and tasks</h2><table><tr><th>Code<th>Time<th>Away from home<th>"
    for row in rows:
        seconds, away = report_text.seconds_of(row), row.seconds_away or 0.0
        yield (
            f'<tr><td>{_text(row.name)}<td class="number">{seconds:.2f} s<td class="number">'
            f"{away / seconds:.0%}<td>{_bar(seconds - away, away, report_text.seconds_of(rows[0]))}"
        )
    yield "</table>"


def _hot_line(line: HotLine, sources: _Sources) -> Iterator[str]:
    name = f"{sources.link(line.file, line.line)}in {_text(line.row)}"
    yield '<div class="hot">'
    yield f"<h3>{name if line.file else _text(line.text)}: {line.seconds_at_home:.2f} s</h3>"
    if line.file:
        yield f"<p><code>{_text(line.text)}</code></p>"
    if line.inside:
        yield f"<p>Mostly in {_text(line.inside)}.</p>"
    yield "<ul>"
    for each in line.blockers:
        fix = f"<br>To free it: {_prose(each.fix)}." * bool(each.fix)
        yield f"<li>{sources.link(each.file, each.line)}{_text(each.why)}.{fix}"
    yield f"</ul><p>{_prose(line.advice)}</p></div>"


class _Sources:
    """A line's time includes what it calls. Its level is that of the statement that ran it."""

    def __init__(self, report: Report, findings: Findings) -> None:
        self._at_home, self._away = Seconds[_Place](), Seconds[_Place]()
        self._levels: dict[_Place, Seconds[str]] = defaultdict(Seconds)
        files, samples = Seconds[str](), findings.samples
        for totals, measured in (self._at_home, samples.at_home), (self._away, samples.away):
            for work, seconds in measured.items():
                level = _level_of(work, findings)
                for place in {line[:2] for line in work.lines}:
                    totals[place] += seconds
                    files[place[0]] += seconds
                    self._levels[place][level] += seconds
        self._blockers: dict[_Place, list[str]] = defaultdict(list)
        for each in dict.fromkeys(each for line in report.lines for each in line.blockers):
            self._blockers[each.file, each.line].append(each.why)
            files[each.file] += 0
        self._files = sorted(filter(source_of, files), key=lambda each: -files[each])[:_MOST_FILES]

    def link(self, file: str, line: int) -> str:
        name = _text(report_text.place_of(file, line))
        if file not in self._files:
            return name
        return f'<a href="#line-{self._files.index(file)}-{line}">{name.rstrip()}</a> '

    def listings(self) -> Iterator[str]:
        keys = (f'<span class="key {name}">{name}: {text}</span>' for name, text in _LEVELS.items())
        yield f"<h2>Source</h2><p>{' '.join(keys)}</p>"
        yield "<p>A line has the colour of the statement that ran it. Its time includes its calls."
        longest = max((self._at_home[each] + self._away[each] for each in self._levels), default=0)
        for index, file in enumerate(self._files):
            lines = source_of(file)
            marked = [line for name, line in (*self._levels, *self._blockers) if name == file]
            shown = {near for each in marked for near in range(each - _NEAR, each + _NEAR + 1)}
            yield f'<h3>{_text(shorten(file))}</h3><div class="source"><table>'
            yield '<tr><th class="number">home<th class="number">away<th><th><th>'
            for number, text in enumerate(lines, 1):
                if len(lines) <= _LONG_FILE or number in shown:
                    yield self._line(index, (file, number), text, longest or 1.0)
                elif number - 1 in shown:
                    yield "<tr><td><td><td><td><td>&hellip;"
            yield "</table></div>"

    def _line(self, index: int, place: _Place, text: str, longest: float) -> str:
        at_home, away = self._at_home[place], self._away[place]
        level = self._levels[place].largest() if place in self._levels else ""
        whys = self._blockers.get(place, [])
        level = "home" if whys else level
        times = "".join(
            f'<td class="number">{f"{each:.2f} s" if each else ""}' for each in (at_home, away)
        )
        notes = "".join(f"<br><i>&uarr; {_text(each)}</i>" for each in whys)
        return (
            f'<tr id="line-{index}-{place[1]}" class="{level}" title="{level}">{times}'
            f'<td>{_bar(at_home, away, longest)}<td class="number">{place[1]}'
            f"<td>{_text(text)}{notes}"
        )


def _level_of(work: Work, findings: Findings) -> str:
    subject, whole = findings.subject_of(work), findings.verdicts.get(findings.name_of(work))
    span = findings.span_of(subject) if isinstance(subject, Statement) else None
    row = span if span and not (whole and whole.runs == "workers") else whole
    return row.verdict if row else "unknown"

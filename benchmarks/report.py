"""Writes the saved results into docs/benchmarks.md, between its markers, and docs/chart.svg."""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path

from benchmarks import chart
from benchmarks.machine import PROJECT
from benchmarks.row import Result, advantage, errors, judge, main_metric, median
from benchmarks.text import FIGURES, figure, table, times, wording

RESULTS = PROJECT / "benchmarks" / "results.json"
BEGIN = "<!-- Written by python -m benchmarks.report, down to the end marker. -->"
END = "<!-- End of the written part. -->"
Rows = dict[str, Result]


def conditions(rows: Rows) -> str:
    runs: dict[str, list[str]] = {}
    for name, result in rows.items():
        sentence = "Measured on {date}: {machine}; {software}; rounds: {rounds} of {seconds} s"
        runs.setdefault(sentence.format_map(result["conditions"]), []).append(f"`{name}`")
    usual, *others = sorted(runs, key=lambda run: -len(runs[run]))
    return "\n\n".join([f"{usual}.", *(f"{run}: {', '.join(runs[run])}." for run in others)])


def targets(rows: Rows) -> str:
    lines = [
        [f"`{name}`", result["title"], wording(target), times(reached), verdict]
        for name, result in rows.items()
        for target, reached, verdict in judge(result)
    ]
    met = sum(line[-1] == "met" for line in lines)
    listing = table(["Row", "Work", "Target", "Reached", "Verdict"], lines, labels=3)
    return f"{met} of {len(lines)} targets are met.\n\n{listing}"


def losses(rows: Rows) -> str:
    lines = []
    for result in rows.values():
        metric = main_metric(result["targets"])
        ratios = {peer: advantage(result, peer, metric) for peer in result["medians"]}
        behind = [f"{times(ratio)} {peer}" for peer, ratio in ratios.items() if (ratio or 1) < 1]
        if behind:
            lines.append([result["title"], metric, ", ".join(behind)])
    return table(["Work", "In", "gmploop reaches"], lines, labels=3) if lines else "In no row."


def figures(rows: Rows, metric: str) -> str:
    names = list(dict.fromkeys(name for result in rows.values() for name in result["medians"]))

    def cell(result: Result, name: str) -> str:
        return "failed" if name in result["failures"] else figure(median(result, name, metric))

    lines = [
        [result["title"], *(cell(result, name) for name in names)]
        for result in rows.values()
        if any(median(result, name, metric) for name in names)
    ]
    return table(["Work", *names], lines)


def error_counts(rows: Rows) -> str:
    lines = [
        [result["title"], name, f"{count:,}"]
        for result in rows.values()
        for name in result["medians"]
        if (count := errors(result, name))
    ]
    return table(["Work", "Loop", "Errors"], lines, labels=2) if lines else "None in any sample."


def sections(interpreter: str, rows: Rows) -> Iterator[str]:
    build = "free-threaded" if interpreter.endswith("t") else "with the GIL"
    yield f"## Python {interpreter.removesuffix('t')}, {build}\n\n{conditions(rows)}"
    yield f"### Targets\n\n{targets(rows)}"
    yield f"### Where gmploop loses\n\n{losses(rows)}"
    yield f"### Operations a second\n\n{figures(rows, 'rate')}"
    for metric in ("p99", "cpu", "memory"):
        listing = figures(rows, metric)
        yield f"<details><summary>{FIGURES[metric]}</summary>\n\n{listing}\n\n</details>"
    yield f"### Errors\n\n{error_counts(rows)}"


def write(results: dict[str, Rows], docs: Path) -> None:
    order = sorted(results, key=lambda name: (name.endswith("t"), name), reverse=True)
    written = [section for name in order for section in sections(name, results[name])]
    page = docs / "benchmarks.md"
    before, _, rest = (page.read_text() if page.exists() else "# Benchmarks").partition(BEGIN)
    after = rest.partition(END)[2] or "\n"
    page.write_text("\n\n".join([before.rstrip(), BEGIN, *written, END]) + after)
    (docs / "chart.svg").write_text(chart.draw(order[0], results[order[0]]))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.report", description=__doc__)
    parser.add_argument("--results", type=Path, default=RESULTS)
    parser.add_argument("--docs", type=Path, default=PROJECT / "docs")
    arguments = parser.parse_args()
    if not arguments.results.exists():
        parser.error(f"{arguments.results} does not exist; run python -m benchmarks first")
    write(json.loads(arguments.results.read_text()), arguments.docs)


if __name__ == "__main__":
    main()

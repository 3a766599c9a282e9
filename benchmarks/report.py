"""Writes the saved results into docs/benchmarks.md, between its markers, and docs/chart.svg."""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path

from benchmarks import chart
from benchmarks.machine import PROJECT
from benchmarks.processes import PER_CORE
from benchmarks.row import Result, advantage, judge, main_metric, median
from benchmarks.text import figure, times, wording

RESULTS = PROJECT / "benchmarks" / "results.json"
BEGIN = "<!-- Written by python -m benchmarks.report, down to the end marker. -->"
END = "<!-- End of the written part. -->"
PEERS = "asyncio", "uvloop", PER_CORE
Rows = dict[str, Result]


def conditions(rows: Rows) -> str:
    runs: dict[str, list[str]] = {}
    for name, result in rows.items():
        sentence = "Measured on {date}: {machine}; {software}; rounds: {rounds} of {seconds} s"
        runs.setdefault(sentence.format_map(result["conditions"]), []).append(f"`{name}`")
    usual, *others = sorted(runs, key=lambda run: -len(runs[run]))
    return "\n\n".join([f"{usual}.", *(f"{run}: {', '.join(runs[run])}." for run in others)])


def line(name: str, result: Result) -> list[str]:
    metric = main_metric(result["targets"])

    def against(peer: str) -> str:
        ratio = advantage(result, peer, metric)
        return f"**{times(ratio)}**" if ratio is not None and ratio < 0.995 else times(ratio)

    missed = [wording(target) for target, _, verdict in judge(result) if verdict != "met"]
    others = [f"{times(r)} {wording(t).partition(' ')[2]}" for t, r, _ in judge(result) if
              t.peer not in PEERS or t.metric != metric]  # fmt: skip
    home = median(result, "gmploop", "home")
    return [
        f"{result['title']} (`{name}`)" + "".join(f"; {each}" for each in others),
        figure(median(result, "gmploop", metric)) + " ms" * (metric == "p99"),
        *map(against, PEERS),
        "-" if home is None else f"{home:.0f}%",
        "; ".join(missed),
    ]


def sections(interpreter: str, rows: Rows) -> Iterator[str]:
    build = "free-threaded" if interpreter.endswith("t") else "with the GIL"
    yield f"## Python {interpreter.removesuffix('t')}, {build}\n\n{conditions(rows)}"
    header = ["Work", "A second", *PEERS, "Home's share", "Targets missed"]
    lines = [header, ["---", *["--:"] * (len(header) - 2), "---"], *map(line, rows, rows.values())]
    yield "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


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

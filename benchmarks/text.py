"""Figures and tables as text, for the terminal and for Markdown alike."""

from collections.abc import Sequence

from benchmarks.row import Result, Target, errors, judge, median

FIGURES = {
    "rate": "a second",
    "p99": "p99, ms",
    "cpu": "CPU each, µs",
    "cores": "cores used",
    "home": "home, %",
    "memory": "memory, MiB",
}


def figure(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2}f}"


def times(ratio: float | None) -> str:
    return "-" if ratio is None else f"{figure(ratio)}x"


def wording(target: Target) -> str:
    if target.metric == "rate":
        return f"{target.ratio:g}x {target.peer}"
    return f"{target.ratio:g}x {target.peer}, in {target.metric}"


def table(header: Sequence[str], lines: Sequence[Sequence[str]], labels: int = 1) -> str:
    """Lay out a Markdown table whose first columns are labels and whose others are figures."""
    widths = [max(3, *map(len, column)) for column in zip(header, *lines, strict=True)]

    def lay_out(cells: Sequence[str]) -> str:
        padded = [
            cell.ljust(width) if index < labels else cell.rjust(width)
            for index, (cell, width) in enumerate(zip(cells, widths, strict=True))
        ]
        return f"| {' | '.join(padded)} |"

    rule = [
        "-" * (width - 1) + ("-" if index < labels else ":") for index, width in enumerate(widths)
    ]
    return "\n".join(map(lay_out, [header, rule, *lines]))


def summary(result: Result) -> str:
    """All that was measured for one row."""
    lines = [
        [name, *(figure(median(result, name, key)) for key in FIGURES), str(errors(result, name))]
        for name in result["medians"]
    ]
    verdicts = [
        f"target {wording(target)}: {times(reached)}, {verdict}"
        for target, reached, verdict in judge(result)
    ]
    return "\n".join([result["title"], table(["", *FIGURES.values(), "errors"], lines), *verdicts])

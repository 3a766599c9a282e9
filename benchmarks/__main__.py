"""Times gmploop beside other event loops, and merges the results into a file."""

import argparse
import datetime
import fnmatch
import importlib.metadata
import json
import platform
import sys
from pathlib import Path
from typing import Any

from benchmarks import machine, text
from benchmarks.processes import DidNotRun
from benchmarks.report import RESULTS
from benchmarks.row import Result, Row, errors
from benchmarks.table import ROWS

LIBRARIES = {"aiohttp", "culsans", "janus", "mt-asyncio", "uvloop", "zuvloop"}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("patterns", nargs="*", help="parts of row names, or globs; default: rows with a target")
    add("--rounds", type=int, default=3, help="samples of each loop (default: %(default)s)")
    add("--seconds", type=float, default=0.7, help="length of a sample (default: %(default)s)")
    add("--loops", type=lambda names: names.split(","), help="such as gmploop,uvloop-per-core")
    add("--tune", action="store_true", help="only the loops that a target names; save nothing")
    add("--results", type=Path, default=RESULTS, help="the file to merge the results into")
    add("--list", action="store_true", help="name the rows and stop")
    arguments = parser.parse_args()
    if arguments.rounds < 1 or not arguments.seconds >= 0.1:
        parser.error("--rounds must be at least 1, and --seconds at least 0.1")
    for pattern in arguments.patterns:
        if not choose([pattern]):
            parser.error(f"no row matches {pattern!r}; see --list")
    known = {name for row in ROWS for name in row.measure.contenders()}
    if not known.issuperset(arguments.loops or ()):
        parser.error(f"--loops takes these here: {','.join(sorted(known))}")
    return arguments


def choose(patterns: list[str]) -> list[Row]:
    if not patterns:
        return [row for row in ROWS if row.targets_here]
    return [row for row in ROWS if any(fnmatch.fnmatch(row.name, f"*{p}*") for p in patterns)]


def conditions(arguments: argparse.Namespace) -> dict[str, Any]:
    installed = {
        each.name.replace("_", "-"): each.version for each in importlib.metadata.distributions()
    }
    versions = [f"{name} {installed[name]}" for name in sorted(LIBRARIES & installed.keys())]
    return {
        "date": datetime.date.today().isoformat(),
        "machine": machine.describe(),
        "software": ", ".join([f"CPython {platform.python_version()}", *versions]),
        "rounds": arguments.rounds,
        "seconds": arguments.seconds,
    }


def save(path: Path, name: str, result: Result) -> None:
    """Replace a row whole: samples of different runs are not comparable."""
    results = json.loads(path.read_text()) if path.exists() else {}
    rows = results.get(machine.INTERPRETER, {}) | {name: result}
    results[machine.INTERPRETER] = {row.name: rows[row.name] for row in ROWS if row.name in rows}
    path.write_text(as_json(results))


def as_json(results: dict[str, dict[str, Result]]) -> str:
    """Lay the results out with one row to a line."""
    blocks = []
    for interpreter, rows in results.items():
        lines = [f'  "{name}": {json.dumps(as_stored(row))}' for name, row in rows.items()]
        blocks.append(f' "{interpreter}": {{\n' + ",\n".join(lines) + "\n }")
    return "{\n" + ",\n".join(blocks) + "\n}\n"


def as_stored(result: Result) -> Result:
    """Keep only what the report shows, with figures rounded to seven digits."""
    stored = json.loads(json.dumps(result), parse_float=lambda x: float(f"{float(x):.7g}"))
    for figures in stored["medians"].values():
        figures.pop("cores", None)
        if not figures.get("errors"):
            figures.pop("errors", None)
    return stored


def main() -> int:
    arguments = parse_arguments()
    if arguments.list:
        print("\n".join(f"{row.name:<22}{row.title}" for row in ROWS))
        return 0
    machine.allow_many_connections()
    faulty = False
    for row in choose(arguments.patterns):
        loops = arguments.loops
        if arguments.tune and loops is None:
            loops = ["gmploop", *([target.peer for target in row.targets_here] or ["asyncio"])]
        try:
            result = row.run(loops, arguments.rounds, arguments.seconds)
        except DidNotRun as error:
            print(f"{row.name} is left out: {error}", file=sys.stderr)
            continue
        print(f"{row.name}: {text.summary(result)}\n", flush=True)
        faulty |= "gmploop" in result["failures"] or errors(result, "gmploop") > 0
        if result["medians"] and not arguments.tune:
            save(arguments.results, row.name, result | {"conditions": conditions(arguments)})
    return int(faulty)


if __name__ == "__main__":
    sys.exit(main())

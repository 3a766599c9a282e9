"""A file of test results, one to a line, that survives the death of its writer."""

import json
from collections.abc import Container, Sequence
from pathlib import Path
from typing import NamedTuple

# Worst first: a test's outcome is the worst of its set-up, call and teardown.
OUTCOMES = ("failed", "skipped", "passed")


class Result(NamedTuple):
    test: str
    outcome: str
    loops_made: int = 0
    request_places: Sequence[str] = ()
    left_home: bool = False


def append(path: Path, result: Result) -> None:
    with path.open("a") as file:
        print(json.dumps(result), file=file)


def forget(path: Path, tests: Container[str]) -> None:
    kept = [result for result in read(path).values() if result.test not in tests]
    path.write_text("")
    for result in kept:
        append(path, result)


def read(path: Path) -> dict[str, Result]:
    """Return the last result of each test."""
    results = (Result(*json.loads(line)) for line in path.read_text().splitlines())
    return {result.test: result for result in results}

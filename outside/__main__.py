"""Compares gmploop with stock asyncio on other projects' test suites."""

import argparse
import sys
import tomllib
from collections import Counter
from pathlib import Path

from outside import runner
from outside.journal import OUTCOMES, Result
from outside.suites import SUITES, prepare_environment

EXCEPTIONS = Path(__file__).with_name("exceptions.toml")


def count(results: dict[str, Result]) -> Counter[str]:
    counts = Counter(dict.fromkeys(reversed(OUTCOMES), 0))
    for result in results.values():
        counts[result.outcome] += 1
        counts["made a loop"] += result.loops_made > 0
        counts["served an aiohttp request"] += bool(result.request_places)
        counts["served one away from home"] += "away" in result.request_places
    return counts


def compare(name: str, stock: dict[str, Result], ours: dict[str, Result]) -> bool:
    """Print a suite's counts and differences; return whether every difference is excused."""
    stock_counts, our_counts = count(stock), count(ours)
    print(f"\n{name:<30}{'asyncio':>9}{'gmploop':>9}")
    for row, number in stock_counts.items():
        print(f"  {row:<28}{number:>9}{our_counts[row]:>9}")
    reasons = tomllib.loads(EXCEPTIONS.read_text())[name]
    stock_passes, our_passes = (
        {test for test, result in results.items() if result.outcome == "passed"}
        for results in (stock, ours)
    )
    lost = stock_passes - our_passes
    for test in sorted(lost):
        print(f"  excused {test}: {reasons[test]}" if test in reasons else f"  FAILED {test}")
    for test in sorted(our_passes.intersection(reasons)):
        print(f"  needs no excuse any more: {test}")
    print(flush=True)
    return lost.issubset(reasons) and our_counts["made a loop"] > 0


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m outside", description=__doc__)
    parser.add_argument("suites", nargs="*", choices=SUITES, help="default: all of them")
    parser.add_argument("--fresh", action="store_true", help="run stock asyncio again too")
    if sys.platform != "linux" or sys.version_info < (3, 14):
        parser.error("the suites need Linux and Python 3.14 or later")
    arguments = parser.parse_args()
    prepare_environment()
    verdicts = []
    for name in arguments.suites or SUITES:
        suite = SUITES[name]
        suite.prepare()
        stock = runner.run(suite, "asyncio", reuse=not arguments.fresh)
        verdicts.append(compare(name, stock, runner.run(suite, "gmploop", reuse=False)))
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())

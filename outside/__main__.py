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
        counts["ran a step away from home"] += result.left_home
        counts["served an aiohttp request"] += bool(result.request_places)
        counts["served one away from home"] += "away" in result.request_places
    return counts


def passes(results: dict[str, Result]) -> set[str]:
    return {test for test, result in results.items() if result.outcome == "passed"}


def compare(name: str, runs: dict[str, dict[str, Result]]) -> bool:
    """Print a suite's counts and differences; return whether every difference is excused."""
    counts = [count(results) for results in runs.values()]
    print(f"\n{name:<30}" + "".join(f"{setup:>14}" for setup in runs))
    for row in counts[0]:
        print(f"  {row:<28}" + "".join(f"{each[row]:>14}" for each in counts))
    reasons = tomllib.loads(EXCEPTIONS.read_text())[name]
    lost = {setup: passes(runs["asyncio"]) - passes(results) for setup, results in runs.items()}
    all_lost = set().union(*lost.values())
    for test in sorted(all_lost):
        setups = " and ".join(setup for setup in runs if test in lost[setup])
        excuse = reasons.get(test)
        print(f"  excused {test}: {excuse}" if excuse else f"  FAILED on {setups}: {test}")
    for test in sorted(reasons.keys() - all_lost):
        print(f"  needs no excuse any more: {test}")
    print(flush=True)
    return all_lost.issubset(reasons) and all(each["made a loop"] for each in counts)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m outside", description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"any of {', '.join(SUITES)}; default: all")
    parser.add_argument("--fresh", action="store_true", help="run stock asyncio again too")
    parser.add_argument("--again", action="store_true", help="rerun only what failed on gmploop")
    arguments = parser.parse_args()
    names = arguments.suites or list(SUITES)
    if unknown := set(names) - SUITES.keys():
        parser.error(f"no such suite: {', '.join(sorted(unknown))}")
    if sys.platform != "linux":
        parser.error("the suites need Linux, for its network namespaces")
    if "aiohttp" in names and not hasattr(sys, "monitoring"):
        parser.error("the aiohttp suite needs Python 3.12 or later, to see where requests run")
    prepare_environment()
    verdicts = []
    for name in names:
        suite = SUITES[name]
        suite.prepare()
        stock, *ours = runner.SETUPS
        runs = {stock: runner.run(suite, stock, reuse=not arguments.fresh)}
        for setup in ours:
            runs[setup] = runner.run(suite, setup, reuse=arguments.again, retry=passes(runs[stock]))
        verdicts.append(compare(name, runs))
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())

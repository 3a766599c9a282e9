"""Loads examples/hello.py under asyncio, uvloop and gmploop, and prints the comparison."""

import argparse
import sys

import psutil

from benchmarks import load, machine, text
from benchmarks.measures import Conversation, Http
from benchmarks.row import Result, Row, errors, median

APP = "examples.hello:make_app"
LOOPS = ("asyncio", "uvloop", "gmploop")
ROUNDS = 3
BUSY = 0.25  # Cores that other programs may use before the comparison is worthless.
ROUTES = {
    "/primes/2000": "pure Python, which gmploop spreads over the cores",
    "/": "hello world",
    "/hits": "writes a global, at which requests take turns",
}


def ratios(result: Result) -> str:
    """Divide the table's own figures, so that a reader can check them."""
    ours, *theirs = (median(result, name, "rate") for name in ("gmploop", *LOOPS[:-1]))
    times = (text.times(ours / each if ours and each else None) for each in theirs)
    return "gmploop: " + ", ".join(map(" ".join, zip(times, LOOPS, strict=False)))


def warn_if_busy() -> None:
    """Call this while nothing of the demo is running."""
    used = sum(psutil.cpu_percent(interval=0.5, percpu=True)) / 100
    if used > max(BUSY, (psutil.cpu_count() or 0) - machine.CORES):
        print(
            f"WARNING: other programs are using {used:.1f} cores. gmploop gains by using idle"
            " cores, so these figures understate it. Run the demo again on a quiet machine.\n",
            flush=True,
        )


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/demo", description=__doc__)
    parser.add_argument("--seconds", type=float, default=1.5, help="length of each sample")
    seconds = parser.parse_args().seconds
    print(f"examples/hello.py on Python {machine.INTERPRETER}; {machine.describe()}")
    generator = "wrk" if load.WRK else "a Python client (wrk would leave the server more CPU)"
    print(f"{machine.CONNECTIONS} connections from {generator}, on the same cores\n", flush=True)
    faulty = False
    warn_if_busy()
    for path, about in ROUTES.items():
        measure = Http(path, app=APP) if load.WRK else Conversation(load.http_get(path), app=APP)
        result = Row(path, f"GET {path}: {about}", measure, ()).run(LOOPS, ROUNDS, seconds)
        print(text.summary(result), ratios(result), "", sep="\n", flush=True)
        warn_if_busy()
        faulty |= bool(result["failures"] or errors(result, "gmploop"))
    return int(faulty)


if __name__ == "__main__":
    sys.exit(main())

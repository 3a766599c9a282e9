"""Loads examples/hello.py under asyncio, uvloop and gmploop, and prints the comparison."""

import argparse
import sys

from benchmarks import load, machine, text
from benchmarks.measures import Conversation, Http
from benchmarks.row import Row, advantage, errors

APP = "examples.hello:make_app"
LOOPS = ("asyncio", "uvloop", "gmploop")
ROUNDS = 3
ROUTES = {
    "/primes/2000": "pure Python, which gmploop spreads over the cores",
    "/": "hello world",
    "/hits": "writes a global, so gmploop keeps it on one thread",
}


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/demo", description=__doc__)
    parser.add_argument("--seconds", type=float, default=1.5, help="length of each sample")
    seconds = parser.parse_args().seconds
    print(f"examples/hello.py on Python {machine.INTERPRETER}; {machine.describe()}")
    generator = "wrk" if load.WRK else "a Python client (wrk would leave the server more CPU)"
    print(f"{machine.CONNECTIONS} connections from {generator}, on the same cores\n", flush=True)
    faulty = False
    for path, about in ROUTES.items():
        measure = Http(path, app=APP) if load.WRK else Conversation(load.http_get(path), app=APP)
        result = Row(path, f"GET {path}: {about}", measure, ()).run(LOOPS, ROUNDS, seconds)
        ratios = [f"{text.times(advantage(result, peer))} {peer}" for peer in LOOPS[:-1]]
        print(text.summary(result), f"gmploop: {', '.join(ratios)}\n", sep="\n", flush=True)
        faulty |= bool(result["failures"] or errors(result, "gmploop"))
    return int(faulty)


if __name__ == "__main__":
    sys.exit(main())

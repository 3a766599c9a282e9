"""Measures what is serial in a request, and projects the speed-up on more cores from it.

One process on every core is compared with a process for each core that has a single P. Both run the
same code and load the same cores, but only the first shares locks and reference counts.
"""

import argparse
import contextlib
import statistics
import time
from dataclasses import dataclass

import psutil

from benchmarks import load, text
from benchmarks.machine import CONNECTIONS, CORES, HOST
from benchmarks.measures import Http
from benchmarks.processes import Contender, Servers, servers

TOGETHER = Contender("gmploop")
APART = Contender("gmploop", processes=CORES, procs=1)
PROJECTED_CORES = (8, 16, 64)
WORK = {
    "Hello world": Http("/"),
    "Hello world, a browser's headers": Http("/", headers=load.BROWSER),
    "100 JSON rows": Http("/rows"),
    "1 ms of Python": Http("/cpu/1"),
}


@dataclass(frozen=True)
class Costs:
    """Microseconds of CPU for each request."""

    alone: float  # With nothing shared.
    at_home: float
    sharing: float  # The rest of what one process needs beyond `alone`.

    def speed_up(self, cores: int) -> float:
        """A pessimist's view: all that sharing costs is spent in one queue, together with home."""
        serial = self.at_home + self.sharing
        spread = cores * self.alone / (self.alone + serial)
        return min(spread, self.alone / serial) if serial else spread


def thread_seconds(running: Servers) -> tuple[float, float]:
    """CPU time so far: of all threads, and of the main ones."""
    total = main = 0.0
    for child in running.children:
        for thread in psutil.Process(child.process.pid).threads():
            with open(f"/proc/{child.process.pid}/task/{thread.id}/schedstat") as file:
                seconds = int(file.read().split()[0]) / 1e9
            total += seconds
            main += seconds if thread.id == child.process.pid else 0
    return total, main


def sample(running: Servers, work: Http, seconds: float) -> tuple[float, float]:
    url = f"http://{HOST}:{running.port}{work.path}"
    before = thread_seconds(running)
    requests = load.wrk(url, CONNECTIONS, seconds, headers=work.headers).operations
    total, main = (now - then for now, then in zip(thread_seconds(running), before, strict=True))
    time.sleep(0.05)
    return total / requests * 1e6, main / requests * 1e6


def measure(work: Http, rounds: int, seconds: float) -> Costs:
    with contextlib.ExitStack() as stack:
        together, apart = (
            stack.enter_context(servers(each, work.workload, {"app": work.app}, work.kind))
            for each in (TOGETHER, APART)
        )
        pairs = [
            (sample(together, work, seconds), sample(apart, work, seconds))
            for _ in range(rounds + 1)
        ][1:]  # The first warms both up.
    alone = statistics.median(separate[0] for _, separate in pairs)
    at_home = statistics.median(joint[1] for joint, _ in pairs)
    extra = alone * (statistics.median(joint[0] / separate[0] for joint, separate in pairs) - 1)
    return Costs(alone, at_home, max(extra - at_home, 0))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.projection", description=__doc__)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--seconds", type=float, default=1)
    arguments = parser.parse_args()
    lines = []
    for title, work in WORK.items():
        costs = measure(work, arguments.rounds, arguments.seconds)
        figures = (f"{value:.1f}" for value in (costs.alone, costs.at_home, costs.sharing))
        lines.append([title, *figures, *(f"{costs.speed_up(n):.1f}" for n in PROJECTED_CORES)])
    heads = ["Work", "µs, nothing shared", "µs at home", "µs of sharing"]
    print(text.table([*heads, *(f"{n} cores" for n in PROJECTED_CORES)], lines))


if __name__ == "__main__":
    main()

"""Checks that CPU time and memory per item stay flat from a tenth of a large size to all of it."""

import argparse
import asyncio
import contextlib
import multiprocessing
import resource
import socket
import sys
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import psutil

import gmploop
from benchmarks import text
from benchmarks.machine import HOST, INTERPRETER, describe
from benchmarks.processes import PATIENCE_SECONDS, Contender, DidNotRun, servers

PROCS = (1, 2, 8, 64)
WARM_UP = 256  # Items that are not counted: they pay for imports, analysis and threads.
MOST_GROWTH = 1.5  # Beyond asyncio's own, which caches and the garbage collector cause.
MOST_CONNECTION_MEMORY = 1.2  # Times asyncio's.
TIMER_OWNERS = 64
REQUEST = b"GET / HTTP/1.1\r\nHost: x\r\n\r\n"

Program = Callable[[int], Awaitable[object]]


class PerItem(NamedTuple):
    microseconds: float
    bytes: float


async def nap(number: int) -> int:
    await asyncio.sleep(0.001)
    return sum(range(number % 8))


async def tasks(count: int) -> None:
    await asyncio.gather(*map(nap, range(count)))


async def go_tasks(count: int) -> None:
    await asyncio.gather(*[gmploop.go(nap(number)) for number in range(count)])


async def timers(count: int) -> None:
    """All are set before nine in ten are cancelled. The rest fire."""
    loop, fired = asyncio.get_running_loop(), []
    handles = [
        loop.call_later(number * 7919 % 1000 / 10_000, fired.append, None)
        for number in range(count)
    ]
    await asyncio.sleep(0)
    for number, handle in enumerate(handles):
        if number % 10:
            handle.cancel()
    await asyncio.sleep(0.11)
    assert len(fired) >= count // 10


async def go_timers(count: int) -> None:
    await asyncio.gather(*[gmploop.go(timers(count // TIMER_OWNERS)) for _ in range(TIMER_OWNERS)])


async def metered(program: Program, count: int) -> PerItem:
    await program(WARM_UP)
    memory, started = psutil.Process().memory_info().rss, time.process_time()
    await program(count)
    seconds = time.process_time() - started
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    peak *= 1 if sys.platform == "darwin" else 1024
    return PerItem(seconds / count * 1e6, (peak - memory) / count)


def run_here(program: Program, procs: int | None, count: int) -> PerItem:
    run = partial(gmploop.run, procs=procs) if procs else asyncio.run
    return run(metered(program, count))


def run_in_new_process(program: Program, procs: int | None, count: int) -> PerItem:
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        return pool.submit(run_here, program, procs, count).result()


def hold_connections(
    workload: str, options: dict[str, Any], procs: int | None, count: int
) -> PerItem:
    """Each connection makes one request, and then stays open and idle."""
    contender = Contender("gmploop" if procs else "asyncio", procs=procs)
    with contextlib.ExitStack() as stack:
        running = stack.enter_context(servers(contender, workload, options, socket.SOCK_STREAM))
        server = psutil.Process(running.children[0].process.pid)

        def connect(how_many: int) -> tuple[float, int]:
            for _ in range(how_many):
                sock = socket.create_connection((HOST, running.port), PATIENCE_SECONDS)
                stack.enter_context(sock).sendall(REQUEST)
                if not sock.recv(4096):
                    raise running.children[0].failure("closed a connection")
            running.wait_until_idle()
            return running.cpu_seconds(), server.memory_info().rss

        (seconds, memory), (seconds_after, memory_after) = connect(WARM_UP), connect(count)
    return PerItem((seconds_after - seconds) / count * 1e6, (memory_after - memory) / count)


class Load(NamedTuple):
    size: int
    measure: Callable[[int | None, int], PerItem]  # Takes procs, or None for asyncio, and a count.
    most_memory: float = float("inf")  # Times asyncio's.


WEB_APP = {"app": "benchmarks.workloads.web:make_app"}
LOADS = {
    "aiohttp-connections": Load(
        15_000, partial(hold_connections, "serving:serve", WEB_APP), MOST_CONNECTION_MEMORY
    ),
    "protocol-connections": Load(
        15_000, partial(hold_connections, "echo:protocol", {}), MOST_CONNECTION_MEMORY
    ),
    "tasks": Load(1_000_000, partial(run_in_new_process, tasks)),
    "go-tasks": Load(100_000, partial(run_in_new_process, go_tasks)),
    "timers": Load(1_000_000, partial(run_in_new_process, timers)),
    "go-timers": Load(1_000_000, partial(run_in_new_process, go_timers)),
}


def growth(tenth: PerItem, full: PerItem) -> list[float]:
    return [large / small if small > 0 else 1 for small, large in zip(tenth, full, strict=True)]


def check(name: str, all_procs: list[int], share: float) -> bool:
    """Measure one load, print its table and say whether gmploop met the limits."""
    load = LOADS[name]
    size = max(int(load.size * share), 10)
    lines, is_well = [], True
    for procs in None, *all_procs:
        tenth, full = load.measure(procs, size // 10), load.measure(procs, size)
        if procs is None:
            limits = [MOST_GROWTH * max(each, 1) for each in growth(tenth, full)]
            most_bytes = load.most_memory * max(full.bytes, 1)
        grows = any(each > limit for each, limit in zip(growth(tenth, full), limits, strict=True))
        verdict = "GROWS" if grows else "TOO LARGE" if full.bytes > most_bytes else "flat"
        is_well &= verdict == "flat"
        figures = [text.figure(each) for pair in zip(tenth, full, strict=True) for each in pair]
        lines.append([f"procs={procs}", *figures, verdict] if procs else ["asyncio", *figures, ""])
    header = [f"{size:,} {name}", "µs, a tenth", "µs, all", "bytes, a tenth", "bytes, all", ""]
    print(text.table(header, lines), end="\n\n", flush=True)
    return is_well


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scale", description=__doc__)
    parser.add_argument("loads", nargs="*", help=f"any of {', '.join(LOADS)}; default: all")
    parser.add_argument("--procs", type=int, nargs="+", default=PROCS, help="default: %(default)s")
    parser.add_argument("--share", type=float, default=1, help="of the full sizes; default: 1")
    options = parser.parse_args()
    if unknown := set(options.loads) - set(LOADS):
        parser.error(f"no such load: {', '.join(sorted(unknown))}")
    if not 0 < options.share <= 1 or min(options.procs) < 1:
        parser.error("--share must be above 0 and at most 1, and --procs at least 1")
    names = options.loads or list(LOADS)
    if sizes := [LOADS[name].size for name in names if name.endswith("connections")]:
        wanted = int(max(sizes) * options.share) + 4 * WARM_UP
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        try:
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
        except ValueError:
            parser.error(f"this needs {wanted} descriptors and the limit is {hard}: lower --share")
    print(f"Python {INTERPRETER}, {describe()}. CPU time and memory for each item.\n")
    try:
        verdicts = [check(name, options.procs, options.share) for name in names]
    except DidNotRun as error:
        sys.exit(str(error))
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())

"""Load a server of your own with virtual users on every core.

Each user is a plain task with its own ClientSession. It shares nothing but a channel, over which
it reports a few times a second.
"""

import argparse
import asyncio
import statistics
import sys
import time

import aiohttp

import gmploop

REPORT_SECONDS = 0.25
TIMEOUT_SECONDS = 10

Report = tuple[tuple[float, ...], int]  # The latencies of the successes, and the error count.


async def succeeds(session: aiohttp.ClientSession, url: str) -> bool:
    try:
        async with session.get(url) as response:
            await response.read()
            return response.ok
    except (aiohttp.ClientError, TimeoutError):
        return False


async def user(url: str, deadline: float, reports: gmploop.Chan[Report]) -> None:
    timeout = aiohttp.ClientTimeout(total=TIMEOUT_SECONDS)
    async with aiohttp.ClientSession(timeout=timeout) as session:
        while time.monotonic() < deadline:
            latencies, errors = [], 0
            report_at = min(deadline, time.monotonic() + REPORT_SECONDS)
            while (started := time.monotonic()) < report_at:
                if await succeeds(session, url):
                    latencies.append(time.monotonic() - started)
                else:
                    errors += 1
            await reports.send((tuple(latencies), errors))


async def main(url: str, users: int, seconds: float) -> int:
    reports = gmploop.Chan[Report](users)
    started = time.monotonic()
    crowd = asyncio.gather(*(user(url, started + seconds, reports) for _ in range(users)))
    crowd.add_done_callback(lambda _: reports.close())

    latencies: list[float] = []
    errors, shown_at = 0, started
    async for new_latencies, new_errors in reports:
        latencies += new_latencies
        errors += new_errors
        if time.monotonic() - shown_at >= REPORT_SECONDS:
            shown_at = time.monotonic()
            progress = f"{shown_at - started:5.1f} s  {len(latencies)} requests  {errors} errors"
            print(progress, end="\r", file=sys.stderr, flush=True)
    await crowd
    print(file=sys.stderr)

    rate = len(latencies) / (time.monotonic() - started)
    print(f"{len(latencies)} requests, {errors} errors, {rate:.0f} a second")
    if len(latencies) > 1:
        cuts = statistics.quantiles(latencies, n=100, method="inclusive")
        print("  ".join(f"p{rank} {cuts[rank - 1] * 1000:.2f} ms" for rank in (50, 90, 99)))
    return 1 if errors else 0


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url")
    parser.add_argument("--users", type=int, default=32)
    parser.add_argument("--seconds", type=float, default=10)
    arguments = parser.parse_args()
    if arguments.users < 1 or arguments.seconds <= 0:
        parser.error("--users and --seconds must be positive")
    sys.exit(gmploop.run(main(arguments.url, arguments.users, arguments.seconds)))

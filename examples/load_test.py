"""Load a server of your own with virtual users on every core.

The users are plain tasks. They share one ClientSession, and add to the same statistics.
"""

import argparse
import asyncio
import statistics
import sys
import time
from collections import Counter

import aiohttp

import gmploop

REPORT_SECONDS = 0.25
TIMEOUT_SECONDS = 10

latencies: list[float] = []
errors: Counter[str] = Counter()


async def user(session: aiohttp.ClientSession, url: str, deadline: float) -> None:
    while (started := time.monotonic()) < deadline:
        try:
            async with session.get(url) as response:
                await response.read()
        except (aiohttp.ClientError, TimeoutError) as error:
            errors[type(error).__name__] += 1
            continue
        if response.ok:
            latencies.append(time.monotonic() - started)
        else:
            errors[f"status {response.status}"] += 1


async def show_progress(started: float) -> None:
    while True:
        await asyncio.sleep(REPORT_SECONDS)
        counts = f"{len(latencies)} requests  {errors.total()} errors"
        print(f"{time.monotonic() - started:5.1f} s  {counts}", end="\r", file=sys.stderr)


async def main(url: str, users: int, seconds: float) -> int:
    connector = aiohttp.TCPConnector(limit=users)
    timeout = aiohttp.ClientTimeout(total=TIMEOUT_SECONDS)
    async with aiohttp.ClientSession(connector=connector, timeout=timeout) as session:
        started = time.monotonic()
        progress = asyncio.create_task(show_progress(started))
        await asyncio.gather(*(user(session, url, started + seconds) for _ in range(users)))
        elapsed = time.monotonic() - started
        progress.cancel()
    print(file=sys.stderr)

    rate = len(latencies) / elapsed
    print(f"{len(latencies)} requests, {errors.total()} errors, {rate:.0f} a second")
    for kind, count in errors.most_common():
        print(f"{count} of {kind}")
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

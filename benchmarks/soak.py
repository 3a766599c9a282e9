"""Runs the example shop under mixed traffic, and reports errors and whether its resources grow.

The shop gets its access log and a route that blocks, which is overloaded twice. Its access log
meets a half-hour boundary, at which aiohttp renews the time zone, every few seconds.
"""

import argparse
import asyncio
import collections
import gc
import itertools
import logging
import os
import random
import statistics
import sys
import threading
import time
from collections.abc import AsyncIterator, Iterator
from typing import NamedTuple

import aiohttp
import psutil
from aiohttp import web, web_log

import gmploop
from benchmarks import setups, shop
from benchmarks.machine import HOST, PROJECT
from benchmarks.processes import DidNotRun
from examples.shop.app import make_app
from examples.shop.settings import Settings
from tests.support import services

VISITORS = 16
SAMPLES = 40
CROWD = 700  # More clients than there are threads for blocked steps.
HALF_HOUR = 5  # Seconds.


class Request(NamedTuple):
    method: str
    path: str
    statuses: tuple[int, ...] = (200,)
    body: str | None = None


class Resources(NamedTuple):
    megabytes: float
    descriptors: float
    threads: float


SLACK = Resources(megabytes=20, descriptors=VISITORS, threads=4)
"""How far each may rise and still count as level. Visitors and idle threads come and go."""


async def block(request: web.Request) -> web.Response:
    """Blocking at home stalls every route, so that counts as an error."""
    time.sleep(float(request.match_info["seconds"]))
    return web.Response(status=500 if threading.current_thread().name == "MainThread" else 200)


async def half_hours(_: web.Application) -> AsyncIterator[None]:
    async def expire() -> None:
        while True:
            await asyncio.sleep(HALF_HOUR)
            web_log.AccessLogger._cached_tz_expires = 0.0
            gc.collect()  # Without the GIL it runs so rarely that garbage would pass for a leak.

    task = asyncio.create_task(expire())
    yield
    task.cancel()


def serve() -> None:
    logging.getLogger("aiohttp.access").setLevel(logging.INFO)
    logging.getLogger("aiohttp.access").addHandler(logging.FileHandler(os.devnull))
    settings = Settings.from_environment()
    app = make_app(settings)
    app.router.add_get("/block/{seconds}", block)
    app.cleanup_ctx.append(half_hours)
    web.run_app(app, host=settings.host, port=settings.port, loop=gmploop.new_event_loop())


def traffic(dice: random.Random) -> Iterator[Request]:
    while True:
        product = dice.randint(1, 180)
        yield dice.choice(
            [
                Request("GET", "/"),
                Request("GET", "/categories/garden"),
                Request("GET", f"/thumbnails/64/{product}.jpg"),
                Request("GET", f"/api/products/{product}"),
                Request("GET", "/api/categories"),
                Request("GET", "/api/rates"),
                Request("GET", "/metrics"),
                Request("GET", "/block/0.02"),
                Request("GET", "/absent", (404,)),
                Request("POST", "/login", body=shop.LOGIN),
                Request("POST", "/api/orders", (201, 409), f'{{"product_id": {product}}}'),
                Request("POST", "/api/orders", (422,), "{}"),
                Request("POST", "/api/announcements", body='{"text": "Sale!"}'),
            ]
        )


async def visit(url: str, dice: random.Random, outcomes: collections.Counter[str]) -> None:
    """Connect, listen to the feed, make some requests and leave."""
    headers = dict([shop.OWNER.split(": ")])
    async with (
        asyncio.timeout(60),
        aiohttp.ClientSession(url, headers=headers) as session,
        session.ws_connect("/feed") as feed,
    ):
        await feed.receive_json()
        for method, path, statuses, body in itertools.islice(traffic(dice), dice.randint(1, 50)):
            async with session.request(method, path, data=body) as response:
                await response.read()
            is_right = response.status in statuses
            outcomes["right" if is_right else f"{method} {path} gave {response.status}"] += 1


async def visitor(url: str, seed: int, until: float, outcomes: collections.Counter[str]) -> None:
    dice = random.Random(seed)
    while time.monotonic() < until:
        try:
            await visit(url, dice, outcomes)
        except (aiohttp.ClientError, OSError) as error:
            outcomes[type(error).__name__] += 1
            await asyncio.sleep(0.1)


async def overload(url: str, delay: float, outcomes: collections.Counter[str]) -> None:
    """Only the overloaded route may queue, so a new connection to another must be answered."""

    async def ask(path: str, patience: float) -> None:
        try:
            async with asyncio.timeout(patience), aiohttp.request("GET", url + path) as response:
                outcome = "right" if response.ok else f"{path} gave {response.status}"
        except (aiohttp.ClientError, OSError) as error:
            outcome = f"{type(error).__name__} from {path} in an overload"
        outcomes[outcome] += 1

    await asyncio.sleep(delay)
    crowd = asyncio.gather(*(ask("/block/1", 60) for _ in range(CROWD)))
    while not crowd.done():
        await asyncio.sleep(0.5)
        await ask("/api/categories", 5)


async def soak(
    url: str, server: psutil.Process, seconds: float
) -> tuple[collections.Counter[str], list[Resources]]:
    outcomes: collections.Counter[str] = collections.Counter()
    samples, until = [], time.monotonic() + seconds
    async with asyncio.TaskGroup() as group:
        for seed in range(VISITORS):
            group.create_task(visitor(url, seed, until, outcomes))
        for share in 0.05, 0.15:  # In the warm-up, since CPython keeps memory for each thread.
            group.create_task(overload(url, seconds * share, outcomes))
        for _ in range(SAMPLES):
            megabytes = server.memory_info().rss / 2**20
            samples.append(Resources(megabytes, server.num_fds(), server.num_threads()))
            await asyncio.sleep(seconds / SAMPLES)
    return outcomes, samples


def report(outcomes: collections.Counter[str], samples: list[Resources]) -> bool:
    """Print the findings, and say whether all is well. The first quarter is a warm-up."""
    right = outcomes.pop("right", 0)
    print(f"{right} requests answered, {outcomes.total()} errors")
    for error, count in outcomes.most_common(10):
        print(f"  {count} times: {error}")
    quarter, is_well = len(samples) // 4, right > 0 and not outcomes
    for name, series, slack in zip(
        Resources._fields, zip(*samples, strict=True), SLACK, strict=True
    ):
        early, late = (
            statistics.median(series[quarter:][:quarter]),
            statistics.median(series[-quarter:]),
        )
        is_level = late <= early + slack
        is_well &= is_level
        trend = "level" if is_level else "GROWING"
        print(f"{name:<12}{early:6.0f} in the second quarter,{late:6.0f} in the last: {trend}")
    return is_well


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.soak", description=__doc__)
    parser.add_argument("--minutes", type=float, default=20, help="default: %(default)s")
    minutes = parser.parse_args().minutes
    if not 0 < minutes < float("inf"):
        parser.error("--minutes must be a positive number")
    port = services.free_port()
    command = [sys.executable, "-c", "from benchmarks import soak; soak.serve()"]
    try:
        with shop.backends(port=port, **shop.QUICK) as settings:
            server = services.server_process(
                command, port, cwd=PROJECT, env=shop.environment(settings)
            )
            with setups.service(server) as process:
                url = f"http://{HOST}:{port}"
                findings = asyncio.run(soak(url, psutil.Process(process.pid), minutes * 60))
    except DidNotRun as error:
        sys.exit(str(error))
    return 0 if report(*findings) else 1


if __name__ == "__main__":
    sys.exit(main())

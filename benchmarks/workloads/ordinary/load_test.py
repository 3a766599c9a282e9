"""A load test with one session, and statistics that all of its users share."""

import asyncio
import random
import time
from collections import Counter

import aiohttp

PATHS = ["/", "/about", "/products", "/products/1", "/search?q=lamp"]
REQUESTS_EACH = 400
latencies = []
statuses = Counter()


async def user(session, site):
    for _ in range(REQUESTS_EACH):
        started = time.perf_counter()
        try:
            async with session.get(site + random.choice(PATHS)) as response:
                await response.read()
                statuses[response.status] += 1
        except aiohttp.ClientError as error:
            statuses[type(error).__name__] += 1
        latencies.append(time.perf_counter() - started)


async def main(inputs):
    async with aiohttp.ClientSession() as session:
        await asyncio.gather(*(user(session, site) for site in inputs))
    return statuses[200]

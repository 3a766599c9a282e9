"""aiohttp's client."""

import asyncio
import time

import aiohttp

USERS = 32
REQUESTS_EACH = 100


async def browse(session: aiohttp.ClientSession, url: str) -> list[float]:
    latencies = []
    for _ in range(REQUESTS_EACH):
        started = time.perf_counter()
        async with session.get(url) as response:
            response.raise_for_status()
            await response.read()
        latencies.append(time.perf_counter() - started)
    return latencies


async def user(url: str) -> list[float]:
    async with aiohttp.ClientSession() as session:
        return await browse(session, url)


async def load_test(url: str) -> list[float]:
    results = await asyncio.gather(*(user(url) for _ in range(USERS)))
    return [latency for latencies in results for latency in latencies]


async def shared_session(url: str) -> list[float]:
    async with aiohttp.ClientSession() as session:
        results = await asyncio.gather(*(browse(session, url) for _ in range(USERS)))
    return [latency for latencies in results for latency in latencies]

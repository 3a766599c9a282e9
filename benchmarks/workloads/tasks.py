"""Programs of callbacks, timers, tasks and threads."""

import asyncio
import time

from benchmarks.workloads.computing import compute

BATCH = 10_000


async def nothing() -> int:
    return 1


async def crunch(milliseconds: int) -> int:
    return compute(milliseconds)


async def nap() -> int:
    time.sleep(0.02)
    return 1


async def gather_cpu() -> int:
    return len(await asyncio.gather(*(crunch(1 + number * 7 % 16) for number in range(48))))


async def crunch_and_record(milliseconds: int, results: list[int]) -> None:
    result = compute(milliseconds)
    results.append(result)


async def gather_recording() -> int:
    results: list[int] = []
    await asyncio.gather(*(crunch_and_record(1 + n * 7 % 16, results) for n in range(48)))
    return len(results)


async def gather_blocking() -> int:
    return sum(await asyncio.gather(*(nap() for _ in range(50))))


async def gather_trivial() -> int:
    return sum(await asyncio.gather(*(nothing() for _ in range(100_000))))


async def tiny_tasks() -> int:
    return sum([await asyncio.create_task(nothing()) for _ in range(BATCH)])


async def call_soon() -> int:
    loop = asyncio.get_running_loop()
    done = loop.create_future()

    def step(count: int) -> None:
        if count == BATCH:
            done.set_result(count)
        else:
            loop.call_soon(step, count + 1)

    loop.call_soon(step, 1)
    return await done


async def timers() -> int:
    loop = asyncio.get_running_loop()
    fired: list[int] = []
    for number in range(BATCH):
        loop.call_later(number % 5 / 1000, fired.append, number)
    while len(fired) < BATCH:
        await asyncio.sleep(0.001)
    return len(fired)


async def sleep_zero() -> int:
    for _ in range(BATCH):
        await asyncio.sleep(0)
    return BATCH


async def timeouts() -> int:
    for _ in range(BATCH):
        async with asyncio.timeout(10):
            await asyncio.sleep(0)
    return BATCH


async def queue_ping_pong() -> int:
    pings, pongs = asyncio.Queue[int](), asyncio.Queue[int]()

    async def answer() -> None:
        for _ in range(BATCH):
            await pongs.put(await pings.get())

    partner = asyncio.create_task(answer())
    total = 0
    for _ in range(BATCH):
        await pings.put(1)
        total += await pongs.get()
    await partner
    return total


async def to_thread(at_once: int) -> int:
    total = 0
    while total < 1000:
        total += sum(await asyncio.gather(*(asyncio.to_thread(abs, -1) for _ in range(at_once))))
    return total

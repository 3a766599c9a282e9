"""One producer and one consumer, on different threads where the library allows it."""

import asyncio
from collections.abc import Awaitable, Callable

ITEMS = 5_000


async def produce(send: Callable[[int], Awaitable[None]]) -> None:
    for _ in range(ITEMS):
        await send(1)


async def consume(receive: Callable[[], Awaitable[int]]) -> int:
    return sum([await receive() for _ in range(ITEMS)])


# Each imports its own library, so that no run pays for another's.


async def with_gmploop(capacity: int) -> int:
    import gmploop

    channel = gmploop.Chan[int](capacity)
    ends = gmploop.go(produce(channel.send)), gmploop.go(consume(channel.recv))
    return (await asyncio.gather(*ends))[1]


async def with_culsans(capacity: int) -> int:
    import culsans

    queue = culsans.Queue[int](capacity).async_q
    producer = asyncio.to_thread(asyncio.run, produce(queue.put))
    return (await asyncio.gather(producer, consume(queue.get)))[1]


async def with_janus(capacity: int) -> int:
    import janus

    queue = janus.Queue[int](capacity)

    def produce_blocking() -> None:  # A janus queue serves one loop, so this end is synchronous.
        for _ in range(ITEMS):
            queue.sync_q.put(1)

    _, total = await asyncio.gather(asyncio.to_thread(produce_blocking), consume(queue.async_q.get))
    await queue.aclose()
    return total

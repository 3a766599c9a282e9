"""Count primes with a pipeline of channels: one source, several workers, one sink."""

import asyncio
import math

import gmploop

LIMIT = 200_000
BATCH = 5_000
WORKERS = 4


def is_prime(number: int) -> bool:
    return number > 1 and all(number % divisor for divisor in range(2, math.isqrt(number) + 1))


async def produce(batches: gmploop.Chan[range]) -> None:
    for start in range(0, LIMIT, BATCH):
        await batches.send(range(start, min(start + BATCH, LIMIT)))
    batches.close()


async def count(batches: gmploop.Chan[range], counts: gmploop.Chan[int]) -> None:
    async for batch in batches:
        await counts.send(sum(map(is_prime, batch)))


async def fan_out(batches: gmploop.Chan[range], counts: gmploop.Chan[int]) -> None:
    try:
        await asyncio.gather(*(gmploop.go(count(batches, counts)) for _ in range(WORKERS)))
    finally:
        counts.close()


async def main() -> None:
    batches = gmploop.Chan[range](WORKERS)
    counts = gmploop.Chan[int]()
    stages = asyncio.gather(produce(batches), fan_out(batches, counts))
    total = sum([found async for found in counts])
    await stages
    print(f"{total} primes below {LIMIT}")


if __name__ == "__main__":
    gmploop.run(main())

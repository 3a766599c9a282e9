"""A plain gather() of CPU-bound tasks. They share nothing, so they spread over the cores."""

import asyncio
import time

import gmploop

LIMIT = 200_000
BATCH = 5_000


def collatz_steps(number: int) -> int:
    steps = 0
    while number != 1:
        number = 3 * number + 1 if number % 2 else number // 2
        steps += 1
    return steps


async def longest_chain(start: int, stop: int) -> tuple[int, int]:
    return max((collatz_steps(number), number) for number in range(start, stop))


async def main() -> None:
    started, cpu_started = time.perf_counter(), time.process_time()
    batches = [longest_chain(start, start + BATCH) for start in range(1, LIMIT, BATCH)]
    steps, number = max(await asyncio.gather(*batches))
    seconds, cpu_seconds = time.perf_counter() - started, time.process_time() - cpu_started
    print(f"{number} has the longest Collatz chain up to {LIMIT}: {steps} steps")
    print(f"{seconds:.2f} s on {cpu_seconds / seconds:.1f} cores")


if __name__ == "__main__":
    gmploop.run(main())

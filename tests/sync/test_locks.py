import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

from gmploop.sync.locks import Lock


def test_release_of_a_free_lock():
    with pytest.raises(RuntimeError, match="not held"):
        Lock().release()


def test_fifo_order_skips_cancelled_waiters():
    async def main():
        lock, order = Lock(), []

        async def enter(number):
            async with lock:
                order.append(number)

        async with lock:
            tasks = [asyncio.create_task(enter(number)) for number in range(4)]
            await asyncio.sleep(0)
            tasks[2].cancel()
        tasks[0].cancel()  # it has just been handed the lock
        assert lock.locked()
        await asyncio.wait_for(enter("newcomer"), 5)
        assert order == [1, 3, "newcomer"]
        assert not lock.locked()

    asyncio.run(main())


def test_exclusion_across_threads():
    lock, total = Lock(), 0

    async def add():
        nonlocal total
        for _ in range(300):
            async with lock:
                seen = total
                await asyncio.sleep(0)
                total = seen + 1

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(asyncio.run, [add() for _ in range(4)]))
    assert total == 1200

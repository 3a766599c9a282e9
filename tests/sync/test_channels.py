import asyncio
import random
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from gmploop.sync.channels import Chan, ChanClosed


async def parked(coroutine):
    task = asyncio.create_task(coroutine)
    await asyncio.sleep(0)
    return task


@pytest.mark.parametrize("capacity", [-1, 1.5, "1", None, True])
def test_bad_capacity(capacity):
    with pytest.raises((TypeError, ValueError), match="capacity"):
        Chan(capacity)


def test_nowait_and_blocking_forms():
    chan = Chan(1)
    with pytest.raises(asyncio.QueueEmpty):
        chan.recv_nowait()
    with pytest.raises(TimeoutError):
        chan.recv_blocking(0.001)
    chan.send_blocking(None)
    with pytest.raises(asyncio.QueueFull):
        chan.send_nowait(1)
    with pytest.raises(TimeoutError):
        chan.send_blocking(2, 0.001)
    chan.close()
    assert (len(chan), chan.closed, chan.recv_blocking()) == (1, True, None)
    with pytest.raises(ChanClosed):
        chan.recv_nowait()


def test_blocking_is_refused_on_a_loop_thread():
    async def main():
        Chan().recv_blocking(0)

    with pytest.raises(RuntimeError, match="stall the event loop"):
        asyncio.run(main())


def test_senders_are_fifo_and_close_fails_the_blocked_ones():
    async def main():
        chan = Chan(1)
        senders = [await parked(chan.send(number)) for number in range(4)]
        assert [await chan.recv(), await chan.recv()] == [0, 1]
        chan.close()
        assert [item async for item in chan] == [2]
        with pytest.raises(ChanClosed):
            await senders[3]

    asyncio.run(main())


@pytest.mark.parametrize("turns", [0, 1], ids=["future pending", "future done"])
def test_late_cancellation_keeps_the_item_and_ends_the_task(turns):
    async def main():
        chan, received = Chan(), []

        async def consume():
            async for item in chan:
                received.append(item)

        task = await parked(consume())
        chan.send_nowait(1)
        for _ in range(turns):
            await asyncio.sleep(0)
        task.cancel("stop")
        await asyncio.sleep(0)
        with pytest.raises(asyncio.QueueFull):  # a quick peer cannot postpone it again
            chan.send_nowait(2)
        with pytest.raises(asyncio.CancelledError, match="stop"):
            await asyncio.wait_for(task, 1)
        assert (received, task.cancelling()) == ([1], 1)

    asyncio.run(main())


@pytest.mark.parametrize("also_cancelled", [False, True])
def test_late_timeout_leaves_only_other_cancellations(also_cancelled):
    async def main():
        chan, received = Chan(), []

        def race():
            chan.send_nowait(1)
            if also_cancelled:
                task.cancel()

        async def consume():
            async with asyncio.timeout(0) as timeout:
                asyncio.get_running_loop().call_soon(race)
                received.append(await chan.recv())
            received.append(timeout.expired())
            await asyncio.sleep(0.01)

        task = asyncio.create_task(consume())
        await asyncio.wait([task])
        assert (received, task.cancelled()) == ([1, True], also_cancelled)

    asyncio.run(main())


def test_a_receiver_on_a_closed_loop_takes_nothing():
    chan, loop = Chan(1), asyncio.new_event_loop()
    receive = chan.recv()

    async def start():
        receive.send(None)

    loop.run_until_complete(start())
    loop.close()
    chan.send_nowait(1)
    receive.close()
    assert chan.recv_nowait() == 1


@pytest.mark.parametrize("capacity", [0, 1, 8])
def test_timeouts_across_threads_neither_lose_nor_double_nor_reorder(capacity):
    chan, count = Chan(capacity), 500

    async def retry(operation, *arguments):
        while True:
            try:
                async with asyncio.timeout(random.choice([0, 0, 0.001])):
                    return await operation(*arguments)
            except TimeoutError:
                pass

    async def produce(name):
        for number in range(count):
            await retry(chan.send, (name, number))

    async def consume():
        items = []
        try:
            while True:
                items.append(await retry(chan.recv))
        except ChanClosed:
            return items

    def produce_blocking():
        for number in range(count):
            chan.send_blocking(("c", number), 20)

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    with ThreadPoolExecutor(5) as pool:
        try:
            consumers = [pool.submit(asyncio.run, consume()) for _ in range(2)]
            producers = [pool.submit(asyncio.run, produce(name)) for name in "ab"]
            for producer in [*producers, pool.submit(produce_blocking)]:
                producer.result(20)
        finally:
            chan.close()
            sys.setswitchinterval(interval)
    first, second = (consumer.result() for consumer in consumers)
    assert sorted(first + second) == [(name, number) for name in "abc" for number in range(count)]
    for items in first, second:
        assert sorted(items, key=lambda item: item[0]) == sorted(items)
    assert not chan._senders and not chan._receivers

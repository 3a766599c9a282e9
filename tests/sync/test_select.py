import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

from gmploop.sync.channels import Chan, ChanClosed
from gmploop.sync.selection import (
    Closed,
    Default,
    Received,
    Recv,
    Send,
    Sent,
    TimedOut,
    select,
    select_blocking,
)


def test_results():
    async def main():
        chan = Chan(1)
        assert await select(Recv(chan), default=True) == Default()
        assert await select(Recv(None), Recv(chan), Send(chan, 7)) == Sent(chan, 7, 2)
        chan.close()
        assert await select(Recv(chan)) == Received(chan, 7, 0)
        assert await select(Recv(chan)) == Closed(chan, 0)
        with pytest.raises(ChanClosed):
            await select(Send(chan, 1))

    asyncio.run(main())


@pytest.mark.parametrize(
    ("cases", "options", "message"),
    [
        ([], {}, "for ever"),
        ([Chan()], {}, "must be Recv"),
        ([Recv([])], {}, "must be Recv"),
        ([], {"default": True, "timeout": 1}, "not both"),
        ([], {"timeout": "1"}, "seconds"),
        ([], {"timeout": float("nan")}, "NaN"),
    ],
)
def test_bad_input(cases, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        asyncio.run(select(*cases, **options))


def test_ready_cases_win_evenly():
    cases = [Send(Chan(1000), None) for _ in range(2)]
    assert 350 < sum(select_blocking(*cases).index for _ in range(1000)) < 650


def test_no_waiter_stays_behind():
    async def main():
        chan, other = Chan(), Chan()
        cases = Recv(chan), Send(chan, 1), Recv(other)
        assert await select(*cases, timeout=0.001) == TimedOut()
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(select(*cases), 0.001)
        result, _ = await asyncio.gather(select(*cases), other.send(2))
        assert result == Received(other, 2, 2)
        assert not (chan._senders or chan._receivers or other._receivers)

    asyncio.run(main())


def test_exactly_one_case_wins_across_threads():
    left, right = Chan(), Chan()

    async def trade(name, first, second):
        sent, received = [], []
        for number in range(500):
            offer = name, number
            cases = Send(first, offer), Recv(second), Send(second, offer), Recv(first)
            match await select(*cases, timeout=0.001):
                case Sent(_, item):
                    sent.append(item)
                case Received(_, item):
                    received.append(item)
        return sent, received

    with ThreadPoolExecutor(4) as pool:
        orders = [(left, right), (right, left)] * 2
        traders = [trade(name, *order) for name, order in enumerate(orders)]
        sent, received = (
            sorted(item for items in side for item in items)
            for side in zip(*pool.map(asyncio.run, traders), strict=True)
        )
    assert sent
    assert sent == received

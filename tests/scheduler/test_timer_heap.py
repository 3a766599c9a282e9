import random
from math import inf

import pytest

from gmploop.io.base_loop import BaseLoop


@pytest.fixture
def idle_loop():
    loop = BaseLoop(1)
    yield loop
    loop.close()


@pytest.mark.parametrize("seed", range(5))
def test_the_heap_agrees_with_a_sorted_list(idle_loop, seed):
    timers, chance, live, now = idle_loop.scheduler.home.timers, random.Random(seed), [], 0.0
    for _ in range(3000):
        roll = chance.random()
        if roll < 0.55:
            live.append(idle_loop.call_at(now + chance.random(), int))
        elif roll < 0.98 and live:
            timer = live.pop(chance.randrange(len(live)))
            timer.cancel()
            timer.cancel()
        else:
            now += 0.02
            due = sorted(timer for timer in live if timer.when() <= now)
            assert timers.take_due(now) == due
            for timer in due:
                live.remove(timer)
                timer.cancel()  # It is no longer the heap's to count.
        assert timers.earliest() == min((timer.when() for timer in live), default=inf)
        assert timers._cancelled == len(timers.heap) - len(live)


def test_cancelled_timers_do_not_pile_up_behind_a_live_one(idle_loop):
    timers = idle_loop.scheduler.home.timers
    first = idle_loop.call_at(1, int)
    for when in range(2, 10_000):
        idle_loop.call_at(when, int).cancel()
        assert len(timers.heap) < 200
    assert timers.take_due(inf) == [first]

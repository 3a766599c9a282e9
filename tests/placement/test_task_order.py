"""Spread tasks take effect in asyncio's order."""

import asyncio
import contextvars
import sys
import threading
from unittest import mock

import pytest
from spreading import assert_left_home, compute, fail, spin, tasks_that_left, turns

from support.loops import on_gmploop

VARIABLE = contextvars.ContextVar("variable", default="default")
SCALE = 2
TABLE = {"key": 1}


async def test_the_first_error_is_that_of_the_first_task():
    tasks = [asyncio.create_task(fail(100_000 if n == 0 else 1, n)) for n in range(6)]
    with pytest.raises(ValueError, match="0"):
        await asyncio.gather(*tasks)
    assert_left_home(fail)


async def stepwise(steps, rounds):
    for _ in range(steps):
        spin(rounds)
        await asyncio.sleep(0)
    return steps, rounds


async def test_tasks_complete_by_their_number_of_steps_and_then_in_creation_order():
    work = [(2, 50_000), (0, 1), (1, 50_000), (2, 1), (1, 1), (0, 50_000)]
    completed, tasks = [], [asyncio.create_task(stepwise(*each)) for each in work]
    for task in tasks:
        task.add_done_callback(lambda task: completed.append(task.result()))
    await asyncio.wait(tasks)
    assert completed == sorted(work, key=lambda each: each[0])
    assert_left_home(stepwise)


async def test_a_task_is_done_after_one_turn():
    for _ in range(3):  # Any one task may stay home.
        task = asyncio.create_task(compute(200_000))
        assert not task.done()
        await asyncio.sleep(0)
        assert task.result() == spin(200_000)
    assert_left_home(compute)


async def test_a_callback_between_two_tasks_sees_only_the_first_done():
    first, seen = asyncio.create_task(compute(50_000)), []
    asyncio.get_running_loop().call_soon(lambda: seen.extend([first.done(), second.done()]))
    second = asyncio.create_task(compute(1))
    await second
    assert seen == [True, False]
    assert_left_home(compute)


async def sums(data):
    seen = []
    for _ in range(3):
        seen.append(sum(data) * SCALE + TABLE["key"])
        await asyncio.sleep(0)
    return seen


async def test_each_step_sees_what_home_did_to_an_argument_before_it():
    data = [1]
    tasks = asyncio.gather(sums(data), sums(data))
    for _ in range(3):
        data.append(1)
        await asyncio.sleep(0)
    assert await tasks == [[5, 7, 9]] * 2
    assert_left_home(sums)


async def test_an_argument_that_gains_code_of_its_own_brings_the_task_home():
    calls = []

    class Counted:
        def __radd__(self, other):
            calls.append(threading.get_ident())
            return other

    data = [1]
    task = asyncio.create_task(sums(data))
    await asyncio.sleep(0)
    data.append(Counted())
    assert await task == [3, 3, 3]
    assert calls == [threading.get_ident()] * 2
    assert_left_home(sums)


async def test_a_patched_constant_counts_from_the_next_step():
    task = asyncio.create_task(sums((1,)))
    await asyncio.sleep(0)
    with mock.patch(f"{__name__}.SCALE", 10):
        await asyncio.sleep(0)
    assert await task == [3, 11, 3]
    assert_left_home(sums)


async def test_a_patched_function_is_called_at_home():
    task = asyncio.create_task(stepwise(3, 1))
    await asyncio.sleep(0)
    places = []
    with mock.patch(f"{__name__}.spin", lambda _: places.append(threading.get_ident())):
        await task
    assert places == [threading.get_ident()] * 2
    assert_left_home(stepwise)


async def test_readers_go_on_after_a_batch_has_been_interrupted():
    async def ends_first():
        event = asyncio.Event()
        loop = asyncio.get_running_loop()
        loop.call_soon(event.set)
        loop.call_soon(lambda: loop.call_soon(spin, 1))
        await event.wait()

    async def reads():
        for _ in range(4):
            spin(TABLE["key"] * 20_000)
            await asyncio.sleep(0)
        return TABLE["key"]

    results = await asyncio.gather(ends_first(), *[reads() for _ in range(12)])
    assert results == [None, *[1] * 12]
    assert_left_home(ends_first)
    assert_left_home(reads)


async def swap(value):
    before = VARIABLE.get()
    VARIABLE.set(value)
    await asyncio.sleep(0)
    await asyncio.sleep(0.001)
    return before, VARIABLE.get()


async def test_each_task_has_a_copy_of_its_creators_context():
    VARIABLE.set("creator")
    tasks = asyncio.gather(swap("a"), swap("b"))
    VARIABLE.set("later")
    assert await tasks == [("creator", "a"), ("creator", "b")]
    assert VARIABLE.get() == "later"
    assert_left_home(swap)


async def test_tasks_that_are_given_one_context_share_it_and_stay():
    context = contextvars.Context()
    tasks = [asyncio.create_task(swap(value), context=context) for value in "ab"]
    assert await asyncio.gather(*tasks) == [("default", "b"), ("a", "b")]
    assert not on_gmploop() or not tasks_that_left(swap)


async def test_a_task_factory_sees_every_task():
    made = []

    def factory(loop, coro, **options):
        made.append(asyncio.Task(coro, loop=loop, **options))
        return made[-1]

    asyncio.get_running_loop().set_task_factory(factory)
    assert await asyncio.gather(nested(2), nested(2)) == [4, 4]
    assert len(made) == 14


@pytest.mark.skipif(sys.version_info < (3, 12), reason="eager tasks came with 3.12")
async def test_an_eager_task_takes_its_first_step_at_once():
    asyncio.get_running_loop().set_task_factory(asyncio.eager_task_factory)
    assert asyncio.create_task(compute(10)).result() == spin(10)
    task = asyncio.create_task(stepwise(2, 10))
    await turns(1)
    assert not task.done()
    await turns(1)
    assert task.done()


async def nested(depth):
    if not depth:
        return 1 + 0 * spin(100)
    return sum(await asyncio.gather(nested(depth - 1), nested(depth - 1)))


async def test_gathers_nest_inside_spread_tasks():
    assert await asyncio.gather(nested(4), nested(3)) == [16, 8]
    assert_left_home(nested, uses_task=True)


async def test_a_task_group_collects_errors_in_order_and_cancels_the_rest():
    with pytest.raises(ExceptionGroup) as caught:
        async with asyncio.TaskGroup() as group:
            slow = group.create_task(stepwise(50, 1))
            for n in range(3):
                group.create_task(fail(50_000 // (n + 1), n))
    assert [error.args[0] for error in caught.value.exceptions] == [0, 1, 2]
    assert slow.cancelled()
    assert_left_home(fail)


def test_a_loop_that_stops_in_mid_batch_goes_on_later(loop):
    tasks = [loop.create_task(stepwise(3, 100)) for _ in range(4)]
    for _ in range(3):
        loop.call_soon(loop.stop)
        loop.run_forever()
        assert not any(task.done() for task in tasks)
    assert loop.run_until_complete(asyncio.gather(*tasks)) == [(3, 100)] * 4


async def leave(status):
    spin(10)
    raise SystemExit(status)


def test_system_exit_ends_the_run(loop):
    task = loop.create_task(leave(3))
    with pytest.raises(SystemExit, match="3"):
        loop.run_forever()
    assert type(task.exception()) is SystemExit


@pytest.mark.gmploop_only
async def test_a_task_starts_once_whatever_the_monitor_puts_in_front_of_it(monkeypatch):
    loop, calls = asyncio.get_running_loop(), []
    take_over = loop.placement.take_over

    def with_intruders(*arguments):
        intruders = [asyncio.Handle(calls.append, (n,), loop) for n in range(3)]
        loop.scheduler.home.ready.extendleft(intruders)
        return take_over(*arguments)

    async def total(count):
        return sum(range(count))

    monkeypatch.setattr(loop.placement, "take_over", with_intruders)
    assert await asyncio.gather(total(10), total(100)) == [45, 4950]
    assert sorted(calls) == [0, 0, 1, 1, 2, 2]

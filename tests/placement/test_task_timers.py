"""Timers do not let one task's steps overtake another's, or home's."""

import asyncio
import time

import pytest
from spreading import (
    NEVER,
    assert_left_home,
    compute,
    needs_a_task_per_thread,
    spin,
    tasks_that_left,
)

from gmploop import isolation


def work_for(seconds):
    until = time.monotonic() + seconds
    while time.monotonic() < until:
        spin(100)


async def late(delay, seconds):
    await asyncio.sleep(delay)
    work_for(seconds)
    return delay


async def test_a_step_that_fell_due_ends_before_a_later_timeout_is_seen():
    await asyncio.create_task(late(0.01, 0.01))  # In tests, home waits out even a slow analysis.
    done, pending = await asyncio.wait([asyncio.create_task(late(0.01, 0.6))], timeout=0.4)
    assert (len(done), len(pending)) == (1, 0)
    assert_left_home(late)


async def test_a_long_step_at_home_can_still_cancel_a_task_that_fell_due_meanwhile():
    task = asyncio.create_task(late(0.2, 0))
    await asyncio.sleep(0)
    work_for(0.4)
    assert task.cancel()
    await asyncio.wait([task])
    assert task.cancelled()
    assert_left_home(late)


async def twice(first, second):
    loop, done = asyncio.get_running_loop(), asyncio.get_running_loop().create_future()
    loop.call_later(first, spin, 1)
    loop.call_later(second, done.set_result, second)
    return await done


async def test_timers_that_are_all_overdue_take_effect_by_their_times():
    seen = []
    tasks = [asyncio.create_task(twice(0.2, second)) for second in (0.5, 0.3)]
    tasks.append(asyncio.create_task(asyncio.sleep(0.4, 0.4)))
    for task in tasks:
        task.add_done_callback(lambda task: seen.append(task.result()))
    await asyncio.sleep(0)
    work_for(0.6)
    await asyncio.wait(tasks)
    assert seen == [0.3, 0.4, 0.5]
    assert_left_home(twice)


async def work_then_sleep(seconds):
    work_for(seconds)
    await asyncio.sleep(0.01)
    return seconds


async def test_equal_delays_end_in_the_order_of_the_tasks():
    work = [0.05, 0, 0.02, 0]
    tasks = [asyncio.create_task(work_then_sleep(seconds)) for seconds in work]
    assert [await each for each in asyncio.as_completed(tasks)] == work
    assert_left_home(work_then_sleep)


async def impatient():
    async with asyncio.timeout(0.3):
        await asyncio.sleep(0.2)


@needs_a_task_per_thread
async def test_a_timeout_that_falls_due_with_the_sleep_in_it_wins():
    task = asyncio.create_task(impatient())
    await asyncio.sleep(0)
    work_for(0.4)
    with pytest.raises(TimeoutError):
        await task
    assert_left_home(impatient)


async def waits_for_a_thread():
    timer = asyncio.get_running_loop().call_later(3600, spin, 1)
    result = await asyncio.to_thread(spin, 1000)
    timer.cancel()
    await asyncio.sleep(0.001)
    return result


async def test_a_task_with_a_timer_is_woken_by_a_thread_and_leaves_no_timer_behind():
    assert await asyncio.gather(waits_for_a_thread(), waits_for_a_thread()) == [spin(1000)] * 2
    assert_left_home(waits_for_a_thread)
    if scheduler := getattr(asyncio.get_running_loop(), "scheduler", None):
        assert scheduler.home.timers.earliest() == float("inf")


async def outlasts_its_thread():
    job = asyncio.get_running_loop().run_in_executor(None, int)
    spin(300_000)
    await job
    await asyncio.sleep(NEVER)


@pytest.mark.gmploop_only
async def test_a_task_leaves_the_order_even_if_its_thread_has_finished_first():
    task = asyncio.create_task(outlasts_its_thread())
    await asyncio.sleep(0)
    assert_left_home(outlasts_its_thread)
    assert not task.cancel.func.__self__.in_order
    task.cancel()
    await asyncio.wait([task])


async def test_a_slow_analysis_moves_no_timer(monkeypatch):
    def slowly(*arguments, judge=isolation.judge_task):
        time.sleep(0.02)
        return judge(*arguments)

    monkeypatch.setattr(isolation, "judge_task", slowly)
    loop = asyncio.get_running_loop()
    timer = loop.call_at(when := loop.time() + 3600, int)
    await asyncio.gather(compute(10), compute(10))
    timer.cancel()
    assert timer.when() == when
    assert_left_home(compute)


async def test_a_task_leaves_though_a_thread_posts_just_as_it_is_made(monkeypatch):
    loop = asyncio.get_running_loop()
    if placement := getattr(loop, "placement", None):
        announce = placement.announce
        monkeypatch.setattr(placement, "announce", lambda c: announce(c) or loop.call_soon(int))
    await asyncio.gather(*[compute(1000) for _ in range(4)])
    assert not placement or tasks_that_left(compute) == 4

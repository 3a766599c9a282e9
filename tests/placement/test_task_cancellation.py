"""Cancellation reaches a spread task as it would on asyncio."""

import asyncio
import socket
import time
import traceback

import pytest
from spreading import NEVER, PATIENCE, assert_left_home, fail, sleeper, spin, turns

import gmploop


async def started(coroutine):
    task = asyncio.create_task(coroutine)
    await asyncio.sleep(0)
    return task


async def test_a_task_that_is_cancelled_before_it_starts_never_runs():
    tasks = [asyncio.create_task(fail(1, n)) for n in range(3)]
    tasks[1].cancel()
    results = await asyncio.gather(*tasks, return_exceptions=True)
    assert list(map(type, results)) == [ValueError, asyncio.CancelledError, ValueError]
    assert_left_home(fail)


async def test_a_cancelled_task_ends_in_one_turn_with_its_message_and_traceback():
    task = await started(sleeper())
    assert task.cancel("why")
    assert task.cancelling() == 1
    await turns(1)
    assert task.cancelled()
    with pytest.raises(asyncio.CancelledError, match="why") as caught:
        task.result()
    assert "sleeper" in [frame.name for frame in traceback.extract_tb(caught.tb)]
    assert not task.cancel()
    assert_left_home(sleeper)


async def stubborn():
    messages = []
    while len(messages) < 3:
        try:
            await asyncio.sleep(NEVER)
        except asyncio.CancelledError as error:
            messages.append(str(error))
    return messages


@pytest.mark.parametrize("start", [asyncio.create_task, gmploop.go])
@pytest.mark.parametrize("way", ["looked up early", "through the class", "looked up late"])
async def test_every_way_to_call_cancel_works(start, way):
    task = start(stubborn())
    cancel = task.cancel
    await asyncio.sleep(0.01)
    if way == "through the class":
        cancel = asyncio.Task.cancel.__get__(task)
    elif way == "looked up late":
        cancel = task.cancel
    async with asyncio.timeout(PATIENCE):
        for message in "abc":
            assert cancel(message)
            await asyncio.sleep(0.005)
        assert await task == ["a", "b", "c"]
    assert task.cancelling() == 3
    assert not cancel()


async def test_call_later_cancels_a_task_that_has_left_since():
    task = asyncio.create_task(sleeper())
    asyncio.get_running_loop().call_later(0.005, task.cancel)
    await asyncio.wait([task], timeout=PATIENCE)
    assert task.cancelled()
    assert_left_home(sleeper)


async def yielding():
    for _ in range(3):
        await asyncio.sleep(0)
    return "finished"


@pytest.mark.parametrize("turns_first", [0, 1, 2])
def test_uncancel_does_what_it_does_on_this_version_of_asyncio(loop, turns_first):
    async def main():
        tasks = [asyncio.create_task(yielding()) for _ in range(2)]
        await turns(turns_first)
        tasks[0].cancel()
        assert tasks[0].uncancel() == 0
        return list(map(repr, await asyncio.gather(*tasks, return_exceptions=True)))

    assert loop.run_until_complete(main()) == asyncio.run(main())


async def test_wait_for_and_wait_time_out():
    first, second = asyncio.create_task(sleeper()), asyncio.create_task(sleeper())
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(first, 0.005)
    assert first.cancelled()
    assert await asyncio.wait([second], timeout=0.005) == (set(), {second})
    second.cancel()
    await asyncio.wait([second])
    assert_left_home(sleeper)


async def test_shield_keeps_a_cancellation_out():
    inner = asyncio.create_task(yielding())
    outer = asyncio.shield(inner)
    await turns(1)
    outer.cancel()
    assert await inner == "finished"
    assert_left_home(yielding)


async def shrugs_off_a_cancellation():
    spin(10)
    try:
        await asyncio.sleep(NEVER)
    except asyncio.CancelledError as error:
        return error.args


async def test_a_message_that_a_task_has_caught_does_not_linger():
    task = asyncio.create_task(shrugs_off_a_cancellation())
    gathering = asyncio.gather(task)
    await turns(1)
    gathering.cancel("message")
    with pytest.raises(asyncio.CancelledError) as caught:
        await gathering
    assert (task.result(), caught.value.args) == (("message",), ())
    assert_left_home(shrugs_off_a_cancellation)


async def times_out():
    spin(10)
    try:
        async with asyncio.timeout(0.002):
            await asyncio.sleep(NEVER)
    except TimeoutError:
        await asyncio.sleep(0.001)
        return asyncio.current_task().cancelling()


async def test_a_timeout_inside_a_spread_task():
    assert await asyncio.gather(*[times_out() for _ in range(8)]) == [0] * 8
    assert_left_home(times_out, uses_task=True)


async def cancels_itself():
    spin(10)
    asyncio.current_task().cancel("itself")
    return "too late"


async def test_a_task_that_cancels_itself_and_returns_is_cancelled():
    with pytest.raises(asyncio.CancelledError, match="itself"):
        await asyncio.create_task(cancels_itself())
    assert_left_home(cancels_itself, uses_task=True)


async def parent():
    async with asyncio.TaskGroup() as group:
        group.create_task(sleeper())
        group.create_task(sleeper())


async def test_a_cancellation_reaches_the_children_of_a_spread_task():
    before = asyncio.all_tasks()
    task = asyncio.create_task(parent())
    await asyncio.sleep(0.01)
    task.cancel()
    await asyncio.wait([task])
    assert task.cancelled()
    assert asyncio.all_tasks() == before
    assert_left_home(parent, uses_task=True)


async def test_racing_cancellations_are_never_lost():
    async def busy():
        while True:
            spin(200)
            await asyncio.sleep(0.0001)

    for _ in range(20):
        tasks = [asyncio.create_task(busy()) for _ in range(10)]
        await asyncio.sleep(0.002)
        for task in tasks:
            task.cancel()
        assert not (await asyncio.wait(tasks, timeout=PATIENCE))[1]
        assert all(task.cancelled() for task in tasks)
    assert_left_home(busy)


@pytest.fixture
def pair():
    near, far = socket.socketpair()
    with near, far:
        near.setblocking(False)
        far.settimeout(PATIENCE)
        yield near, far


async def held_in_a_step(far, then_wait=False):
    far.send(b"in")
    item = far.recv(1)
    if then_wait:
        await asyncio.sleep(NEVER)
    return item


@pytest.mark.gmploop_only
async def test_home_can_ask_about_a_task_that_is_in_a_step(pair):
    near, far = pair
    task = gmploop.go(held_in_a_step(far, then_wait=True))
    await asyncio.get_running_loop().sock_recv(near, 2)
    assert not task.done()
    assert task in asyncio.all_tasks()
    assert "held_in_a_step" in repr(task)
    task.add_done_callback(id)
    assert task.cancel()
    near.send(b"x")  # Had any of those waited for the step, it would have timed out by now.
    await asyncio.wait([task])
    assert task.cancelled()


@pytest.mark.gmploop_only
async def test_a_cancellation_during_the_last_step_loses_no_result(pair):
    near, far = pair
    task = gmploop.go(held_in_a_step(far))
    await asyncio.get_running_loop().sock_recv(near, 2)
    task.cancel()
    near.send(b"x")
    assert await task == b"x"


@pytest.mark.gmploop_only
async def test_a_cancellation_during_the_last_step_goes_back_to_the_task_that_passed_it_on(pair):
    async def awaits(task):
        return await task

    near, far = pair
    inner = gmploop.go(held_in_a_step(far))
    outer = asyncio.create_task(awaits(inner))
    await asyncio.get_running_loop().sock_recv(near, 2)
    await turns(2)
    outer.cancel("why")
    near.send(b"x")
    with pytest.raises(asyncio.CancelledError, match="why"):
        await outer
    assert (inner.result(), outer.cancelling()) == (b"x", 1)


async def computes_after_a_thread(seconds):
    await asyncio.to_thread(time.sleep, 0.01)
    until = time.monotonic() + seconds
    while time.monotonic() < until:
        spin(100)
    return "done"


async def test_cancel_is_too_late_once_the_last_step_has_begun():
    task = await started(computes_after_a_thread(0.8))
    await asyncio.sleep(0.3)
    assert (task.cancel(), task.cancelling()) == (False, 0)
    assert await task == "done"
    assert_left_home(computes_after_a_thread)


async def naps(seconds):
    time.sleep(seconds)
    return "done"


@pytest.mark.gmploop_only
async def test_a_task_in_a_blocking_call_is_cancelled_as_if_it_awaited_the_call():
    task = await started(naps(1))
    assert task.cancel()
    await asyncio.wait([task])
    assert task.cancelled()

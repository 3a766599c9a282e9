"""A spread task leaves the same tracebacks and reports as on asyncio, and no garbage."""

import asyncio
import gc
import sys
import traceback
import weakref

import pytest
from spreading import assert_left_home, compute, fail, sleeper, spin

import gmploop
from gmploop.placement.driver import Driver
from support.loops import until


@pytest.fixture
def no_collector():
    gc.collect()
    gc.disable()
    yield
    gc.enable()


async def fails_through_a_future():
    future = asyncio.get_running_loop().create_future()
    asyncio.get_running_loop().call_later(0.001, future.set_exception, KeyError)
    await future


async def fails_after_a_caught_error():
    try:
        await fails_through_a_future()
    except KeyError:
        spin(1)
    raise ValueError


@pytest.mark.parametrize(
    ("function", "frames"),
    [(fails_through_a_future, 1), (fails_after_a_caught_error, 1)],
)
async def test_an_error_has_only_the_programs_frames_and_no_stray_context(function, frames):
    task = asyncio.create_task(function())
    await asyncio.wait([task])
    error = task.exception()
    names = [frame.name for frame in traceback.extract_tb(error.__traceback__)]
    assert names == [function.__name__] * frames
    assert error.__context__ is None
    assert_left_home(function)


async def test_an_error_that_nobody_retrieves_is_reported_without_the_collector(
    loop_errors, no_collector
):
    asyncio.create_task(fail(1, "lost"))  # noqa: RUF006
    await until(lambda: loop_errors)
    assert "Task exception was never retrieved" in loop_errors[0].getMessage()
    assert loop_errors.pop().exc_info[1].args == ("lost",)
    assert_left_home(fail)


async def waits_for_ever():
    await asyncio.get_running_loop().create_future()


async def test_a_pending_task_that_nobody_holds_is_reported(loop_errors):
    asyncio.create_task(waits_for_ever())  # noqa: RUF006
    await asyncio.sleep(0)
    await until(lambda: gc.collect() < 0 or loop_errors)
    assert "Task was destroyed but it is pending" in loop_errors.pop().getMessage()
    assert_left_home(waits_for_ever)


async def napper():
    await asyncio.sleep(0.001)
    return spin(10)


@pytest.mark.parametrize("start", [asyncio.create_task, gmploop.go])
async def test_tasks_leave_no_cycles(start, no_collector):
    tasks = [start(each) for each in (compute(1), napper(), sleeper(), fail(1, 0))]
    await asyncio.wait(tasks[:2])
    tasks[2].cancel()
    await asyncio.wait(tasks)
    assert tasks[3].exception()
    references = list(map(weakref.ref, tasks))
    del tasks
    await until(lambda: not any(reference() for reference in references))


@pytest.mark.gmploop_only
async def test_drivers_do_not_pile_up(no_collector):
    for _ in range(5):
        await asyncio.gather(*[napper() for _ in range(50)], *[compute(1) for _ in range(50)])
    await until(lambda: sum(issubclass(type(each), Driver) for each in gc.get_objects()) < 20)
    assert_left_home(napper)


class Yields:
    def __await__(self):
        yield 42


@pytest.mark.gmploop_only
async def test_a_bad_yield_is_thrown_back():
    async def confused():
        await Yields()

    with pytest.raises(RuntimeError, match="Task got bad yield: 42"):
        await gmploop.go(confused())


async def has_children():
    await asyncio.gather(sleeper(), sleeper())


async def test_all_tasks_has_the_tasks_of_every_thread():
    before = asyncio.all_tasks()
    task = gmploop.go(has_children())
    await until(lambda: len(asyncio.all_tasks() - before) == 3)
    for each in (made := asyncio.all_tasks() - before):
        each.cancel()
    await asyncio.wait(made)
    assert task.cancelled()


def test_the_end_of_a_run_cancels_spread_tasks(loop_factory):
    async def main():
        tasks = [asyncio.create_task(each) for each in (sleeper(), has_children())]
        await asyncio.sleep(0.005)
        return tasks

    with asyncio.Runner(loop_factory=loop_factory) as runner:
        tasks = runner.run(main())
    assert all(task.cancelled() for task in tasks)


@pytest.mark.skipif(sys.version_info < (3, 14), reason="the call graph came with 3.14")
async def test_the_call_graph_shows_a_spread_task():
    task = asyncio.create_task(sleeper())
    await asyncio.sleep(0)
    assert "sleeper" in asyncio.format_call_graph(task)
    task.cancel()
    await asyncio.wait([task])

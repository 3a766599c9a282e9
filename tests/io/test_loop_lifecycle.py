"""Starting, stopping and closing loops, in one thread and in several."""

import asyncio
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.loops import on_gmploop
from support.network import connected, read_to_end
from support.places import start_free

needs_free_tasks = pytest.mark.skipif(sys.version_info < (3, 14), reason="needs 3.14")


@needs_free_tasks
async def test_free_task_leaves_home_but_sees_the_same_loop():
    async def look_around():
        await asyncio.sleep(0.001)
        return asyncio.get_running_loop(), asyncio.current_task(), threading.get_ident()

    task = start_free(look_around())
    loop, current, thread = await task
    assert (loop, current) == (asyncio.get_running_loop(), task)
    assert (thread != threading.get_ident()) == on_gmploop()


def test_stop_finishes_the_round_and_the_next_run_goes_on(loop):
    order = []
    loop.call_soon(loop.stop)
    loop.call_soon(order.append, "same round")
    loop.call_soon(loop.call_soon, order.append, "next round")
    loop.run_forever()
    assert (order, loop.is_running()) == (["same round"], False)
    loop.stop()
    loop.run_forever()
    assert order == ["same round", "next round"]


def test_free_task_rests_while_the_loop_is_stopped(loop):
    steps = []

    async def count():
        for step in range(20):
            await asyncio.sleep(0.001)
            steps.append(step)
            if step == 2:
                loop.stop()

    async def main():
        await start_free(count())

    task = loop.create_task(main())
    loop.run_forever()
    at_stop = list(steps)
    threading.Event().wait(0.03)
    assert steps == at_stop
    loop.run_until_complete(task)
    assert steps == list(range(20))


def test_stopped_loop_can_go_on_in_another_thread(loop):
    async def thread_after_a_wait():
        await asyncio.sleep(0.001)
        return threading.current_thread()

    assert loop.run_until_complete(thread_after_a_wait()) is threading.current_thread()
    with ThreadPoolExecutor(1, "other") as other:
        thread = other.submit(loop.run_until_complete, thread_after_a_wait()).result()
    assert thread.name.startswith("other")


def test_running_or_closed_loop_refuses_misuse(loop):
    async def misuse():
        with pytest.raises(RuntimeError, match="already running"):
            loop.run_until_complete(loop.create_future())
        with pytest.raises(RuntimeError, match="Cannot close a running"):
            loop.close()

    loop.run_until_complete(misuse())
    loop.close()
    assert loop.is_closed()
    for call in (loop.call_soon, loop.call_soon_threadsafe):
        with pytest.raises(RuntimeError, match="closed"):
            call(print)
    with pytest.raises(RuntimeError, match="closed"):
        loop.call_later(1, print)


@pytest.mark.parametrize("start", [asyncio.create_task, start_free])
@pytest.mark.parametrize("error", [SystemExit, KeyboardInterrupt])
def test_exit_in_a_task_reaches_the_caller(loop, start, error):
    async def leave():
        await asyncio.sleep(0.001)
        raise error(3)

    tasks = []
    loop.call_soon(lambda: tasks.append(start(leave())))
    with pytest.raises(error, match="3"):
        loop.run_forever()
    assert loop.run_until_complete(asyncio.sleep(0.001, "usable")) == "usable"
    assert isinstance(tasks[0].exception(), error)


@pytest.mark.parametrize("start", [asyncio.create_task, start_free])
def test_runner_cleans_up_tasks_and_generators(loop_factory, start):
    finished, kept = [], []

    async def generator():
        try:
            yield
        finally:
            finished.append(await asyncio.sleep(0, "generator"))

    async def linger():
        try:
            kept.append(generator())
            await anext(kept[-1])
            await asyncio.sleep(30)
        finally:
            finished.append("task")

    async def main():
        kept.append(start(linger()))
        await asyncio.sleep(0.02)

    with asyncio.Runner(loop_factory=loop_factory) as runner:
        runner.run(main())
    assert finished == ["task", "generator"]


@pytest.mark.parametrize(
    "start", [asyncio.create_task, pytest.param(start_free, marks=needs_free_tasks)]
)
def test_loops_in_several_threads_keep_apart(loop_factory, start):
    all_running = threading.Barrier(3, timeout=10)

    async def send(message):
        async with connected() as (transport, _, peer):
            transport.write(message)
            transport.close()
            return await read_to_end(peer), asyncio.get_running_loop()

    async def main(message):
        all_running.wait()
        return await asyncio.gather(*(start(send(message)) for _ in range(5)))

    def run(message):
        with asyncio.Runner(loop_factory=loop_factory) as runner:
            assert runner.run(main(message)) == [(message, runner.get_loop())] * 5

    with ThreadPoolExecutor(3) as threads:
        list(threads.map(run, [b"a", b"b", b"c"]))

"""Callbacks, timers, tasks, contexts, executors and error reports."""

import asyncio
import contextvars
import gc
import queue
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.places import anywhere, start_free

variable = contextvars.ContextVar("variable", default="unset")


@anywhere
async def test_callbacks_run_in_order_and_before_due_timers():
    loop = asyncio.get_running_loop()
    order = []
    now = loop.time()
    loop.call_at(now - 1, order.append, "second timer")
    loop.call_at(now - 2, order.append, "first timer")
    loop.call_at(now - 3, order.append, "cancelled").cancel()
    loop.call_soon(loop.call_soon, order.append, "next round")
    loop.call_soon(order.append, "first")
    loop.call_soon(order.append, "cancelled").cancel()
    loop.call_soon(order.append, "second")
    await asyncio.sleep(0.005)
    assert order == ["first", "second", "first timer", "second timer", "next round"]


@anywhere
async def test_timers_are_never_early():
    loop = asyncio.get_running_loop()
    lateness = asyncio.Queue()
    deadlines = [time.monotonic() + step * 0.00037 for step in range(60)]
    for deadline in deadlines:
        timer = loop.call_at(deadline, lambda due: lateness.put_nowait(loop.time() - due), deadline)
        assert timer.when() == deadline
    resolution = time.get_clock_info("monotonic").resolution
    assert min([await lateness.get() for _ in deadlines]) >= -resolution


@anywhere
async def test_yielding_task_does_not_starve_timers_even_beside_an_endless_one():
    loop = asyncio.get_running_loop()
    endless = loop.call_later(float("inf"), pytest.fail)
    await asyncio.sleep(0.001)
    fired = []
    loop.call_later(0.002, fired.append, True)
    while not fired:
        await asyncio.sleep(0)
    endless.cancel()
    assert endless.cancelled()


@anywhere
async def test_contexts_are_copied_unless_given():
    async def replace():
        previous = variable.get()
        variable.set("child")
        return previous

    variable.set("parent")
    assert await asyncio.create_task(replace()) == "parent"
    context = contextvars.Context()
    assert await asyncio.create_task(replace(), context=context) == "unset"
    assert (variable.get(), context[variable]) == ("parent", "child")
    asyncio.get_running_loop().call_soon(variable.set, "callback", context=context)
    await asyncio.sleep(0)
    assert context[variable] == "callback"
    assert await asyncio.to_thread(variable.get) == "parent"


@anywhere
async def test_task_is_done_one_yield_after_its_creation():
    async def answer():
        return 42

    task = asyncio.create_task(answer(), name="answer")
    assert not task.done()
    assert {task, asyncio.current_task()} <= asyncio.all_tasks()
    await asyncio.sleep(0)
    assert (task.get_name(), task.result()) == ("answer", 42)


@anywhere
async def test_task_group_and_timeout_cancel_what_they_hold():
    async def fail():
        raise LookupError

    with pytest.raises(ExceptionGroup) as caught:
        async with asyncio.TaskGroup() as group:
            sleeper = group.create_task(asyncio.sleep(30))
            group.create_task(fail())
    assert caught.group_contains(LookupError) and sleeper.cancelled()
    with pytest.raises(TimeoutError):
        async with asyncio.timeout(0.002):
            await asyncio.sleep(30)


async def test_cancel_reaches_a_free_task_and_its_clean_up_finishes():
    async def linger():
        try:
            await asyncio.sleep(30)
        except asyncio.CancelledError as error:
            return await asyncio.sleep(0.001, error.args)

    task = start_free(linger())
    await asyncio.sleep(0.02)
    task.cancel("why")
    assert await task == ("why",)


@anywhere
async def test_task_factory_makes_every_task():
    made = []

    def factory(loop, coroutine, **options):
        made.append(asyncio.Task(coroutine, loop=loop, **options))
        return made[-1]

    loop = asyncio.get_running_loop()
    loop.set_task_factory(factory)
    task = asyncio.create_task(asyncio.sleep(0, "result"))
    assert (loop.get_task_factory(), made, await task) == (factory, [task], "result")


@pytest.mark.skipif(sys.version_info < (3, 12), reason="eager tasks are new in 3.12")
@anywhere
async def test_eager_task_runs_until_its_first_wait():
    async def steps():
        order.append("started")
        await asyncio.sleep(0.001)
        order.append("resumed")

    order = []
    asyncio.get_running_loop().set_task_factory(asyncio.eager_task_factory)
    task = asyncio.create_task(steps())
    order.append("created")
    await task
    assert order == ["started", "created", "resumed"]


@anywhere
async def test_abandoned_async_generator_is_closed():
    closed = asyncio.get_running_loop().create_future()

    async def numbers():
        try:
            yield 1
        finally:
            closed.set_result(await asyncio.sleep(0, "closed"))

    assert await anext(numbers()) == 1
    assert await closed == "closed"


@anywhere
async def test_executors_return_results_and_errors():
    loop = asyncio.get_running_loop()
    with ThreadPoolExecutor(1, "given") as executor:
        thread = await loop.run_in_executor(executor, threading.current_thread)
    assert thread.name.startswith("given")
    loop.set_default_executor(ThreadPoolExecutor(1, "default"))
    assert (await asyncio.to_thread(threading.current_thread)).name.startswith("default")
    with pytest.raises(ZeroDivisionError):
        await loop.run_in_executor(None, divmod, 1, 0)


@anywhere
async def test_thread_can_wake_a_future_or_run_a_coroutine():
    loop = asyncio.get_running_loop()
    future = loop.create_future()

    def visit():
        answer = asyncio.run_coroutine_threadsafe(asyncio.sleep(0.001, "answer"), loop).result(5)
        loop.call_soon_threadsafe(future.set_result, answer)

    assert await asyncio.gather(future, asyncio.to_thread(visit)) == ["answer", None]


@pytest.mark.uvloop_too
@pytest.mark.parametrize("threads", [1, 3])
async def test_every_threadsafe_call_wakes_the_loop_once(threads):
    loop = asyncio.get_running_loop()

    def converse():
        replies = queue.SimpleQueue()
        for number in range(500):
            loop.call_soon_threadsafe(replies.put, number)
            yield replies.get(timeout=5)

    heard = await asyncio.gather(*(asyncio.to_thread(list, converse()) for _ in range(threads)))
    assert heard == [list(range(500))] * threads


@pytest.mark.parametrize("start", [asyncio.create_task, start_free])
async def test_exception_handler_runs_at_home(start):
    loop = asyncio.get_running_loop()
    report = loop.create_future()
    loop.set_exception_handler(lambda *call: report.set_result((*call, threading.get_ident())))

    async def schedule_failure():
        await asyncio.sleep(0.001)
        loop.call_soon(divmod, 1, 0)

    await start(schedule_failure())
    reporter, context, thread = await report
    assert (reporter, thread) == (loop, threading.get_ident())
    assert isinstance(context["exception"], ZeroDivisionError)
    assert isinstance(context["handle"], asyncio.Handle)


async def test_unretrieved_exception_is_logged(loop_errors):
    async def fail():
        raise LookupError

    await asyncio.wait([asyncio.create_task(fail())])
    await asyncio.sleep(0.005)
    gc.collect()
    await asyncio.sleep(0)
    assert "never retrieved" in loop_errors.pop().getMessage()


@anywhere
async def test_debug_mode_reports_slow_callbacks(caplog):
    loop = asyncio.get_running_loop()
    loop.set_debug(True)
    loop.slow_callback_duration = 0.005
    loop.call_soon(time.sleep, 0.01)
    await asyncio.sleep(0.02)
    assert "Executing <Handle sleep(0.01)" in caplog.text


@anywhere
async def test_debug_mode_refuses_foreign_threads_and_coroutines():
    loop = asyncio.get_running_loop()
    loop.set_debug(True)
    with pytest.raises(RuntimeError, match="Non-thread-safe"):
        await asyncio.to_thread(loop.call_soon, print)
    with pytest.raises(TypeError, match="coroutines cannot be used"):
        loop.call_soon(asyncio.sleep)

"""The default executor, and other executors as seen from a free G."""

import asyncio
import concurrent.futures
import gc
import threading
import time
import weakref

import pytest

from support.places import anywhere

PATIENCE = 20  # Seconds that a job waits for the others before the test fails.
MOST_THREADS = concurrent.futures.ThreadPoolExecutor()._max_workers


@pytest.fixture(params=["default", "custom"])
def pool(request):
    with concurrent.futures.ThreadPoolExecutor(1) as custom:
        yield custom if request.param == "custom" else None


@anywhere
async def test_outcome_reaches_the_g_that_asked(pool):
    loop = asyncio.get_running_loop()

    def place():
        return loop.scheduler.here.g if hasattr(loop, "scheduler") else None

    asked_in, answered_in = place(), []
    futures = [loop.run_in_executor(pool, int, text) for text in ("7", "seven")]
    for future in futures:
        future.add_done_callback(lambda _: answered_in.append(place()))
    await asyncio.wait(futures)  # `gather` alone would not suspend if both were done already.
    number, error = await asyncio.gather(*futures, return_exceptions=True)
    assert (number, type(error)) == (7, ValueError)
    assert answered_in == [asked_in, asked_in]


@anywhere
async def test_cancellation_raised_by_a_job_becomes_asyncios(pool):
    def give_up():
        raise concurrent.futures.CancelledError

    with pytest.raises(asyncio.CancelledError):
        await asyncio.get_running_loop().run_in_executor(pool, give_up)


@anywhere
async def test_job_cancelled_in_the_queue_never_runs():
    loop, release, ran = asyncio.get_running_loop(), threading.Event(), []
    jobs = [loop.run_in_executor(None, release.wait, PATIENCE) for _ in range(MOST_THREADS)]
    loop.run_in_executor(None, ran.append, "cancelled").cancel()
    await asyncio.sleep(0)
    later = loop.run_in_executor(None, ran.append, "later")
    release.set()
    assert all(await asyncio.gather(*jobs))
    await later
    assert ran == ["later"]


@anywhere
async def test_cancellation_reaches_a_custom_executors_queue():
    loop, release, ran = asyncio.get_running_loop(), threading.Event(), []
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        first = loop.run_in_executor(pool, release.wait, PATIENCE)
        loop.run_in_executor(pool, ran.append, "cancelled").cancel()
        await asyncio.sleep(0)
        release.set()
        await first
    assert not ran


@anywhere
async def test_job_cancelled_while_it_runs_ends_unnoticed(pool):
    loop, started, release = asyncio.get_running_loop(), threading.Event(), threading.Event()

    def fail_later():
        started.set()
        release.wait(PATIENCE)
        raise LookupError

    job = loop.run_in_executor(pool, fail_later)
    assert await asyncio.to_thread(started.wait, PATIENCE)
    job.cancel()
    release.set()
    await loop.run_in_executor(pool, int)
    await asyncio.sleep(0.01)
    assert job.cancelled()


async def test_default_executor_can_be_replaced():
    pool = concurrent.futures.ThreadPoolExecutor(thread_name_prefix="mine")
    await asyncio.to_thread(int)
    asyncio.get_running_loop().set_default_executor(pool)
    assert (await asyncio.to_thread(threading.current_thread)).name.startswith("mine")


async def test_shutdown_waits_for_jobs_and_refuses_more():
    loop, done = asyncio.get_running_loop(), []
    loop.run_in_executor(None, lambda: done.append(threading.Event().wait(0.02)))
    await loop.shutdown_default_executor()
    assert done
    with pytest.raises(RuntimeError, match="shutdown has been called"):
        loop.run_in_executor(None, int)


@anywhere
async def test_blocked_jobs_get_no_more_threads_than_on_asyncio():
    def block():
        time.sleep(0.02)
        return threading.current_thread().name

    names = await asyncio.gather(*(asyncio.to_thread(block) for _ in range(MOST_THREADS * 5)))
    assert set(names) <= {f"asyncio_{number}" for number in range(MOST_THREADS)}


async def add_up_then_ask_a_thread():
    return await asyncio.to_thread(int, sum(range(100_000)))


async def test_the_programs_own_default_executor_is_called_at_home():
    callers = set()

    class Recording(concurrent.futures.ThreadPoolExecutor):
        def submit(self, *args):
            callers.add(threading.get_ident())
            return super().submit(*args)

    asyncio.get_running_loop().set_default_executor(Recording())
    await asyncio.gather(*(add_up_then_ask_a_thread() for _ in range(20)))
    assert callers == {threading.get_ident()}


@anywhere
async def test_failed_job_is_freed_without_the_garbage_collector():
    gc.disable()
    try:
        job = asyncio.get_running_loop().run_in_executor(None, int, "seven")
        await asyncio.wait([job])
        assert job.exception()
        job = weakref.ref(job)
        while job() is not None:
            await asyncio.to_thread(int)  # Without the GIL, what a thread made is freed as it runs.
    finally:
        gc.enable()


@anywhere
async def test_thread_started_by_a_job_is_no_daemon():
    assert not (await asyncio.to_thread(threading.Thread)).daemon


def test_jobs_finish_before_the_programs_exit_handlers(output_of):
    output = output_of("""
        import atexit
        atexit.register(print, "exit handler")

        async def main():
            loop = asyncio.get_running_loop()
            loop.run_in_executor(None, lambda: time.sleep(0.1) or print("job"))

        loop = factory()
        loop.run_until_complete(main())
        loop.close()
    """)
    assert output.splitlines()[-2:] == ["job", "exit handler"]


def test_daemon_thread_cannot_hold_up_the_exit_with_more_jobs(output_of):
    output = output_of("""
        async def keep_busy():
            try:
                while True:
                    asyncio.get_running_loop().run_in_executor(None, time.sleep, 0.02)
                    await asyncio.sleep(0.01)
                    busy.set()
            except RuntimeError:
                await asyncio.Event().wait()

        busy = threading.Event()
        threading.Thread(target=run, args=(keep_busy(),), daemon=True).start()
        print(busy.wait())
    """)
    assert output.splitlines()[-1] == "True"

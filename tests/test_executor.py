"""The default executor, and other executors as seen from a free G."""

import asyncio
import concurrent.futures
import gc
import logging
import threading
import weakref

import pytest

from gmploop import executor
from gmploop.scheduler import threads
from support.places import anywhere

PATIENCE = 20  # Seconds that a job waits for the others before the test fails.


class Occupied:
    """Keeps every thread that the default executor may have in a job."""

    def __init__(self, monkeypatch):
        monkeypatch.setattr(executor, "MAX_BLOCKED_THREADS", executor._USUAL_THREADS)
        self._release = threading.Event()

    async def __aenter__(self):
        loop = asyncio.get_running_loop()
        self._jobs = [
            loop.run_in_executor(None, self._release.wait, PATIENCE)
            for _ in range(executor._USUAL_THREADS)
        ]

    async def __aexit__(self, *_):
        self._release.set()
        assert all(await asyncio.gather(*self._jobs))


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
async def test_job_cancelled_in_the_queue_never_runs(monkeypatch):
    ran = []
    async with Occupied(monkeypatch):
        asyncio.get_running_loop().run_in_executor(None, ran.append, "cancelled").cancel()
        await asyncio.sleep(0)
        later = asyncio.get_running_loop().run_in_executor(None, ran.append, "later")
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


@pytest.mark.gmploop_only
async def test_threads_are_added_while_jobs_block():
    count = executor._USUAL_THREADS * 4
    together = threading.Barrier(count, timeout=PATIENCE)
    places = await asyncio.gather(*(asyncio.to_thread(together.wait) for _ in range(count)))
    assert sorted(places) == list(range(count))


@pytest.mark.gmploop_only
async def test_jobs_queue_at_the_cap_with_one_warning(monkeypatch, caplog):
    def warnings():
        return [r.levelno for r in caplog.records if "which is the cap" in r.getMessage()]

    for _ in range(2):
        async with Occupied(monkeypatch):
            queued = asyncio.get_running_loop().run_in_executor(None, int, "1")
            while not warnings():
                await asyncio.sleep(0.002)
            await asyncio.sleep(0.03)
            assert not queued.done()
        assert await queued == 1
    assert warnings() == [logging.WARNING]


@pytest.mark.gmploop_only
async def test_idle_threads_expire_and_new_ones_start(monkeypatch):
    monkeypatch.setattr(threads, "IDLE_SECONDS", 0.01)
    together = threading.Barrier(4, timeout=PATIENCE)

    def meet():
        together.wait()
        return threading.current_thread()

    for _ in range(2):
        used = await asyncio.gather(*(asyncio.to_thread(meet) for _ in range(4)))
        while sum(thread.is_alive() for thread in used) > 1:  # The monitor may have taken one.
            await asyncio.sleep(0.01)
        assert len(set(used)) == 4


@pytest.mark.gmploop_only
async def test_job_is_refused_if_no_thread_can_start(monkeypatch):
    loop, ran = asyncio.get_running_loop(), []
    with monkeypatch.context() as patch, pytest.raises(RuntimeError, match="can't start new"):
        patch.setattr(loop.scheduler.threads, "start", lambda *_: False)
        loop.run_in_executor(None, ran.append, "refused")
    await asyncio.to_thread(ran.append, "later")
    assert ran == ["later"]


@pytest.mark.gmploop_only
async def test_failed_job_is_freed_without_the_garbage_collector():
    gc.disable()
    try:
        job = asyncio.get_running_loop().run_in_executor(None, int, "seven")
        await asyncio.wait([job])
        assert job.exception()
        job = weakref.ref(job)
        while job() is not None:
            await asyncio.sleep(0.001)
    finally:
        gc.enable()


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


@pytest.mark.gmploop_only
def test_forked_child_has_none_of_its_parents_jobs(output_of):
    output = output_of("""
        loop, release = factory(), threading.Event()
        jobs = [loop.run_in_executor(None, release.wait) for _ in range(40)]
        if os.fork():
            os.wait()
            release.set()
        else:
            signal.alarm(10)
            print(loop.run_until_complete(asyncio.to_thread(str, "child")))
            loop.run_until_complete(loop.shutdown_default_executor())
            print("shut down")
            os._exit(0)
        loop.close()
    """)
    assert output.splitlines()[-2:] == ["child", "shut down"]

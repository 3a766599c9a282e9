"""What a task made or was given is freed as on asyncio, whichever thread it belongs to."""

import asyncio
import copy
import gc
import threading
import time
import tracemalloc

import pytest

import gmploop
from gmploop import isolation
from gmploop.scheduler import threads
from placement.spreading import NEVER, PATIENCE, assert_left_home, spin, turns
from support import commands


@pytest.fixture(autouse=True)
def _no_other_help(monkeypatch):
    """A collection frees every thread's objects, and so does the end of a thread."""
    monkeypatch.setattr(threads, "IDLE_SECONDS", NEVER)
    gc.disable()
    yield
    gc.enable()


def is_locked(buffer):
    try:
        buffer.append(0)
    except BufferError:
        return True
    return False


async def eventually(is_true):
    async with asyncio.timeout(PATIENCE):
        while not is_true():
            await asyncio.sleep(0.005)


async def in_one_step(buffer):
    view = memoryview(buffer)
    return spin(2000) + len(view)


async def around(coro):
    return await coro


@pytest.mark.parametrize("is_wrapped", [False, True])
def test_locals_are_gone_when_a_task_ends(is_wrapped):
    job = in_one_step

    async def main():
        for _ in range(20):
            buffers = [bytearray(8) for _ in range(4)]
            await asyncio.gather(*[around(job(b)) if is_wrapped else job(b) for b in buffers])
            assert not any(map(is_locked, buffers))
        assert_left_home(around if is_wrapped else job)

    gmploop.run(main())


def test_locals_are_gone_when_a_task_ends_on_another_worker():
    async def job(buffer):
        view = memoryview(buffer)
        time.sleep(0.03)  # The P gets another thread.
        await asyncio.sleep(0.005)
        return len(view)

    async def main():
        for _ in range(5):
            buffer = bytearray(8)
            await gmploop.go(job(buffer))
            assert not is_locked(buffer)

    gmploop.run(main())


def test_locals_are_gone_when_a_task_ends_back_at_home():
    async def job(buffer):
        view = memoryview(buffer)
        await turns(5)
        return len(view)

    async def main():
        scheduler = asyncio.get_running_loop().scheduler
        for _ in range(10):
            buffers = [bytearray(8), bytearray(8)]
            both = asyncio.gather(*map(job, buffers))
            await turns(2)
            scheduler.recall(lambda g: True)
            time.sleep(0.002)  # For the workers to park.
            await both
            assert not any(map(is_locked, buffers))
        assert_left_home(job)

    gmploop.run(main())


def test_a_traceback_keeps_its_locals():
    async def job(number):
        try:
            raise ValueError
        except ValueError as error:
            return error

    async def main():
        errors = await asyncio.gather(gmploop.go(job(1)), gmploop.go(job(2)))
        assert [each.__traceback__.tb_frame.f_locals["number"] for each in errors] == [1, 2]

    gmploop.run(main())


@pytest.mark.parametrize("pause", [0, 0.4])
def test_a_result_is_freed_although_its_maker_sleeps(pause):
    async def job(buffer):
        return memoryview(buffer)

    async def main():
        buffer = bytearray(8)
        views = await asyncio.gather(gmploop.go(job(buffer)), gmploop.go(job(buffer)))
        await asyncio.sleep(0.02 + pause)
        views.clear()
        await eventually(lambda: not is_locked(buffer))

    gmploop.run(main())


def test_the_locals_in_a_traceback_are_freed_while_home_sleeps():
    async def job(buffer):
        view = memoryview(buffer)
        raise ValueError(len(view))

    def watch(buffer):
        deadline = time.monotonic() + PATIENCE
        while is_locked(buffer) and time.monotonic() < deadline:
            time.sleep(0.005)
        return is_locked(buffer)

    async def main():
        buffer = bytearray(8)
        await asyncio.gather(job(buffer), job(buffer), return_exceptions=True)
        assert_left_home(job)
        assert not await asyncio.to_thread(watch, buffer)

    gmploop.run(main())


def test_threads_that_are_stirred_still_expire(monkeypatch):
    monkeypatch.setattr(threads, "IDLE_SECONDS", 0.1)

    async def main():
        scheduler = asyncio.get_running_loop().scheduler
        await asyncio.gather(in_one_step(b""), in_one_step(b""))
        assert_left_home(in_one_step)
        await eventually(lambda: not scheduler.ms and not scheduler.threads.idle_count())

    gmploop.run(main())


def test_an_argument_that_a_task_deletes_is_freed():
    size = 5_000_000

    async def job(data):
        del data
        await asyncio.sleep(NEVER)

    async def main():
        tasks = [asyncio.create_task(job(bytes(size))) for _ in range(2)]
        await eventually(lambda: tracemalloc.get_traced_memory()[0] < size)
        assert_left_home(job)
        assert not any(each.done() for each in tasks)

    tracemalloc.start()
    try:
        gmploop.run(main())
    finally:
        tracemalloc.stop()


class Parting:
    def __init__(self, action):
        self.action = action

    def __del__(self):
        self.action()


async def make_parting(action):
    return [Parting(action)]


@pytest.mark.skipif(
    not threads.MAKERS_FREE, reason="with the GIL, whoever drops an object frees it"
)
@pytest.mark.parametrize("way", ["exception handler", "call_soon", "call_later"])
def test_what_a_finaliser_asks_for_between_steps_runs_at_home(way):
    ran_on = []

    def note(*_):
        ran_on.append(threading.get_ident())

    async def main():
        loop = asyncio.get_running_loop()
        loop.set_exception_handler(note)
        ways = {
            "exception handler": lambda: loop.call_exception_handler({"message": "late"}),
            "call_soon": lambda: loop.call_soon(note),
            "call_later": lambda: loop.call_later(0.001, note),
        }
        made = await gmploop.go(make_parting(gmploop.threadsafe(ways[way])))
        assert gmploop.stats().steps_away
        await asyncio.sleep(0.02)
        made.clear()
        await eventually(lambda: ran_on)

    gmploop.run(main())
    assert ran_on == [threading.get_ident()]


def test_errors_of_forgotten_children_are_all_reported_at_home():
    ran_on = []

    async def child():
        raise ValueError

    async def job():
        spin(2000)
        asyncio.create_task(child())  # noqa: RUF006
        await asyncio.sleep(0.001)

    async def main():
        loop = asyncio.get_running_loop()
        loop.set_exception_handler(lambda *_: ran_on.append(threading.get_ident()))
        await asyncio.gather(*[job() for _ in range(20)])
        assert_left_home(job, uses_task=True)

    gmploop.run(main())
    assert ran_on == [threading.get_ident()] * 20


ROWS = []


def test_a_memo_can_make_a_deep_copy_the_original():
    async def job():
        copy.deepcopy(ROWS, {id(ROWS): ROWS}).append(1)

    coro = job()
    assert isolation.judge_task(coro).level is isolation.Level.HOME
    coro.close()


@pytest.mark.parametrize("base", ["object", "Exception"])
def test_a_result_that_a_library_refers_to_weakly_ends_at_once(tmp_path, base):
    pytest.importorskip("blinker")
    source = f"""
        import asyncio, gmploop
        from blinker import Signal
        changed = Signal()
        class Report({base}):
            def __init__(self, size): self.total = sum(n * n for n in range(size))
            def refresh(self, sender): pass
        async def build(): return Report(200_000)
        async def main():
            for _ in range(4):
                reports = await asyncio.gather(build(), build())
                await asyncio.sleep(0)
                changed.connect(reports[0].refresh)
                del reports
                print(len(changed.send()))
        gmploop.run(main())
    """
    assert commands.program(tmp_path, source).stdout.split() == ["0"] * 4

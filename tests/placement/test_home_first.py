"""Tasks that cannot gain start at home and cost nothing. They leave if they prove heavy."""

import asyncio
import gc
import hashlib
import urllib.parse
import urllib.request
from http import HTTPStatus
from urllib.parse import urljoin

import aiohttp
import httpx
import pytest
from spreading import spin

import gmploop
from gmploop import isolation
from gmploop.placement.guesses import guess_at
from gmploop.placement.sites import arguments_of
from support.build import IN_PARALLEL

pytestmark = pytest.mark.gmploop_only

LIGHT_PROGRAMS = {
    "tickers": """
        async def tick(name):
            for _ in range(5):
                await asyncio.sleep(0.001)
            return name

        async def main():
            assert await asyncio.gather(*map(tick, range(20))) == [*range(20)]
    """,
    "a tree of tasks": """
        async def count(depth):
            if not depth:
                return 1
            left, right = await asyncio.gather(count(depth - 1), count(depth - 1))
            return left + right

        async def main():
            assert await count(4) == 16
    """,
    "workers on a queue": """
        async def work(queue, done):
            while not queue.empty():
                done.extend(sorted(await queue.get()))

        async def main():
            queue, done = asyncio.Queue(), []
            queue.put_nowait("ba")
            await asyncio.gather(work(queue, done), work(queue, done))
            assert done == ["a", "b"]
    """,
}


@pytest.mark.parametrize("source", LIGHT_PROGRAMS.values(), ids=LIGHT_PROGRAMS)
def test_light_tasks_are_not_even_judged(output_of, source):
    ending = """
        from gmploop.placement.sites import Site

        Site.note_step_at_home = lambda *_: False  # On a busy machine, any step may seem heavy.
        run(main())
        print("gmploop.isolation.tasks" in sys.modules)
    """
    assert output_of(source + ending).split()[-1] == "False"


async def test_a_task_that_makes_one_request_starts_home():
    async def fetch(session, url):
        async with session.get(url) as response:
            return await response.json()

    async def poll(session, url):
        while True:
            spin(len(await fetch(session, url)))

    decision = asyncio.get_running_loop().decision
    async with aiohttp.ClientSession() as session:
        assert decision.should_start_home(guess_of(fetch(session, "")))
        assert not decision.should_start_home(guess_of(poll(session, "")))


async def crawl(client, url):
    try:
        response = await client.get(urljoin(url, urllib.parse.quote("a b")))
    except httpx.HTTPError:
        return False
    return response.status_code == HTTPStatus.OK


async def open_url(url):
    return urllib.request.urlopen(url)


async def get_url(url):
    return httpx.get(url)


async def test_only_a_call_that_can_block_looks_blocking():
    async with httpx.AsyncClient() as client:
        assert not guess_of(crawl(client, "")).blocks
    assert guess_of(open_url("")).blocks
    assert guess_of(get_url("")).blocks


def guess_of(coro):
    try:
        return guess_at([(coro, arguments_of(coro))])
    finally:
        coro.close()


@pytest.mark.skipif(not IN_PARALLEL, reason="Python code stays at home")
async def test_tasks_that_looked_light_leave_once_they_prove_heavy():
    async def multiply(number):
        return bool(number * number)

    number = 7**200_000
    assert guess_of(multiply(number)).is_light
    for _ in range(20):
        assert all(await asyncio.gather(*[multiply(number) for _ in range(8)]))
        if gmploop.stats().steps_away:
            return
    pytest.fail("no task left home")


def test_a_guess_leaves_attributes_where_they_are_quickest(loop_factory):
    class Worker:
        def __init__(self):
            self.limit = 3

        async def work(self):
            return self.limit

    guess_of((worker := Worker()).work())
    assert dict not in map(type, gc.get_referents(worker))


async def checksum(path):
    return hashlib.md5(path.read_bytes()).hexdigest()


@pytest.mark.skipif(IN_PARALLEL, reason="this is about the GIL")
async def test_with_the_gil_reading_a_file_is_no_reason_to_leave(tmp_path):
    (path := tmp_path / "file").write_bytes(b"text")
    verdict = isolation.judge_task(coro := checksum(path))
    coro.close()
    assert (verdict.level.name, verdict.may_block) == ("READING", False)


def test_the_analyser_loads_no_c_module_on_its_thread(output_of):
    source = """
        from gmploop.placement import background

        def c_modules():
            files = [getattr(each, "__file__", None) or "" for each in [*sys.modules.values()]]
            return {each for each in files if each.endswith(".so")}

        async def main():
            background.Judges.add_chore = lambda *_: None
            asyncio.get_running_loop().decision.judges.warm_up()
            before = c_modules()
            background._load()
            print("loaded:", *c_modules() - before)

        run(main())
    """
    assert output_of(source).splitlines()[-1] == "loaded:"


def test_debug_mode_reports_a_slow_step_once(output_of):
    source = """
        import logging, time

        async def main():
            time.sleep(0.15)

        logging.basicConfig(stream=sys.stdout)
        loop = gmploop.new_event_loop()
        loop.set_debug(True)
        loop.run_until_complete(main())
        loop.close()
    """
    output = output_of(source)
    assert (output.count("Executing <Task"), output.count("Executing <Handle Placement")) == (1, 0)

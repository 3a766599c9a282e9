"""Which tasks leave home when cost decides, and what home can do meanwhile."""

import asyncio
import contextlib
import hashlib
import socket
import threading
import time
import urllib.request

import aiohttp
import pytest
import requests
from aiohttp import web
from spreading import (
    PATIENCE,
    assert_left_home,
    compute,
    needs_a_task_per_thread,
    sites_of,
    spin,
    tasks_that_left,
)

import gmploop
from gmploop import isolation
from gmploop.placement import background
from support.build import IN_PARALLEL

pytestmark = pytest.mark.gmploop_only
without_the_gil = pytest.mark.skipif(not IN_PARALLEL, reason="Python code stays at home")
CALLERS = 12  # Three times as many as there are Ps.


async def identity(value):
    return value


async def increment(value):
    await asyncio.sleep(0)
    return abs(value) + 1


@pytest.mark.parametrize("function", [identity, increment])
async def test_tiny_tasks_start_no_worker(function):
    assert len(set(await asyncio.gather(*map(function, range(500))))) == 500
    assert not asyncio.get_running_loop().scheduler.ps


async def test_tasks_that_prove_cheap_stop_leaving():
    await asyncio.gather(*[compute(2) for _ in range(5000)])
    assert tasks_that_left(compute) < 2500


@without_the_gil
async def test_heavy_tasks_use_several_ps():
    assert await asyncio.gather(*[compute(200_000) for _ in range(8)]) == [spin(200_000)] * 8
    assert tasks_that_left(compute) == 8
    assert sum(p.steps > 0 for p in gmploop.stats().ps) > 1


@pytest.mark.skipif(IN_PARALLEL, reason="this is about the GIL")
async def test_with_the_gil_pure_python_stays_home():
    await asyncio.gather(*[compute(100_000) for _ in range(8)])
    assert not asyncio.get_running_loop().scheduler.ps


async def digest(size):
    return hashlib.pbkdf2_hmac("sha256", b"password", b"salt", size)


async def test_c_code_that_releases_the_gil_leaves():
    assert len(set(await asyncio.gather(*[digest(20_000) for _ in range(6)]))) == 1
    assert tasks_that_left(digest) == 6


@without_the_gil
async def test_a_function_that_turns_heavy_leaves_again():
    for _ in range(20):
        await asyncio.gather(*[compute(2) for _ in range(100)])
    before = gmploop.stats().steps_away
    await asyncio.gather(*[compute(300_000) for _ in range(24)])
    assert gmploop.stats().steps_away - before >= 8


async def thread_after(rounds):
    await asyncio.sleep(0.001)
    spin(rounds)
    return threading.get_ident()


async def passing_on(coroutine):
    return await coroutine


async def calling(function, argument):
    return await function(argument)


def with_a_limit(coroutine):
    return asyncio.wait_for(coroutine, 3600)


@without_the_gil
@needs_a_task_per_thread
@pytest.mark.parametrize(
    "wrap", [with_a_limit, passing_on, lambda each: with_a_limit(passing_on(each))]
)
async def test_a_wrapper_is_placed_and_reported_by_what_it_wraps(wrap):
    await asyncio.gather(*[wrap(identity(number)) for number in range(50)])
    assert not asyncio.get_running_loop().scheduler.ps
    threads = await asyncio.gather(*[wrap(thread_after(50_000)) for _ in range(4)])
    assert threading.get_ident() not in threads
    assert {row.name for row in gmploop.report().rows} == {"task thread_after"}


@without_the_gil
async def test_a_task_that_only_calls_its_argument_leaves():
    threads = await asyncio.gather(*[calling(thread_after, 50_000) for _ in range(4)])
    assert threading.get_ident() not in threads


@contextlib.asynccontextmanager
async def a_timer():
    timer = asyncio.get_running_loop().call_later(0.05, int)
    yield
    timer.cancel()


@contextlib.asynccontextmanager
async def a_socket():
    near, far = socket.socketpair()
    with near, far:
        far.send(b"x")
        asyncio.get_running_loop().add_reader(near, int)
        yield
        asyncio.get_running_loop().remove_reader(near)


@contextlib.asynccontextmanager
async def a_thread():
    job = asyncio.get_running_loop().run_in_executor(None, time.sleep, 0.5)
    yield
    await job


@pytest.mark.parametrize("duty", [a_timer, a_socket, a_thread])
async def test_tasks_run_at_home_until_their_verdict_is_there(duty, monkeypatch):
    async def hashing(size):
        hashlib.pbkdf2_hmac("sha256", b"password", b"salt", size)
        return threading.get_ident()

    def held_up(judges, job, run=background.Judges._run):
        analysed.append(may_analyse.wait(PATIENCE))
        return run(judges, job)

    may_analyse, analysed = threading.Event(), []
    monkeypatch.setattr(background.Judges, "_run", held_up)
    monkeypatch.setattr(isolation.tasks, "_tasks", {})
    async with duty():
        threads = await asyncio.gather(*[hashing(5000) for _ in range(40)])
    assert (set(threads), analysed) == ({threading.get_ident()}, [])
    may_analyse.set()
    await asyncio.get_running_loop().decision.judges.in_background(int)
    assert threading.get_ident() not in await asyncio.gather(hashing(5000), hashing(5000))


async def by_socket(port):
    with socket.create_connection(("127.0.0.1", port), timeout=PATIENCE) as sock:
        sock.sendall(b"GET / HTTP/1.0\r\n\r\n")
        return sock.recv(1000)[-2:]


async def by_urllib(port):
    with urllib.request.urlopen(f"http://127.0.0.1:{port}/", timeout=PATIENCE) as response:
        return response.read()


async def by_requests(port):
    return requests.get(f"http://127.0.0.1:{port}/", timeout=PATIENCE).content


calls = []


@gmploop.parallel
async def on_trust(port):
    calls.append(port)
    return await by_socket(port)


@gmploop.parallel
def fetch_on_trust(port):
    calls.append(port)
    return urllib.request.urlopen(f"http://127.0.0.1:{port}/", timeout=PATIENCE).read()


async def through_trust(port):
    return fetch_on_trust(port)


@pytest.mark.parametrize("caller", [by_socket, by_urllib, by_requests, on_trust, through_trust])
async def test_blocking_calls_overlap_while_home_serves_them(caller, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    everyone = asyncio.Barrier(CALLERS)

    async def answer(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        await everyone.wait()
        writer.write(b"HTTP/1.0 200 OK\r\nContent-Length: 2\r\n\r\nok")
        writer.close()

    async with await asyncio.start_server(answer, "127.0.0.1", 0) as server:
        port = server.sockets[0].getsockname()[1]
        for _ in range(2):  # Before and after it is known to block.
            assert (
                await asyncio.gather(*[caller(port) for _ in range(CALLERS)]) == [b"ok"] * CALLERS
            )


async def nap(seconds):
    began = time.monotonic()
    time.sleep(seconds)
    return began, time.monotonic()


async def test_sleeps_overlap_and_home_goes_on():
    naps = asyncio.gather(*[nap(0.5) for _ in range(CALLERS)])
    await asyncio.sleep(0.001)
    home_ran = time.monotonic()
    starts, ends = zip(*await naps, strict=True)
    assert max(*starts, home_ran) < max(ends)
    assert max(starts) < min(ends) or gmploop.stats().handoffs >= CALLERS // 2


async def test_blocking_tasks_queue_at_the_cap_on_threads(caplog):
    asyncio.get_running_loop().scheduler.blocked.cap = 2
    for _ in range(3):
        naps = [asyncio.create_task(nap(0.004)) for _ in range(40)]
        assert not (await asyncio.wait(naps, timeout=PATIENCE))[1]
    assert caplog.text.count("which is the cap") == 1


async def virtual_user(url):
    bodies = []
    async with aiohttp.ClientSession() as session:
        for _ in range(5):
            async with session.get(url) as response:
                bodies.append(await response.text())
    return bodies


@without_the_gil
@needs_a_task_per_thread
async def test_a_virtual_user_has_its_sockets_on_a_p():
    scheduler, home = asyncio.get_running_loop().scheduler, threading.get_ident()
    watched = []

    async def handler(request):
        assert threading.get_ident() == home
        gs = [reference() for reference in scheduler.gs.copy()]
        watched.append(sum(bool(g and g.is_task and g.watches) for g in gs))
        return web.Response(text="ok")

    app = web.Application()
    app.router.add_get("/", handler)
    runner = web.AppRunner(app)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    url = f"http://127.0.0.1:{runner.addresses[0][1]}/"
    try:
        for _ in range(500):  # Users start at home until their verdict is there.
            assert await asyncio.gather(*[virtual_user(url) for _ in range(4)]) == [["ok"] * 5] * 4
            if any(site.probes for site in sites_of(virtual_user)):
                break
    finally:
        await runner.cleanup()
    assert_left_home(virtual_user)
    assert any(watched)

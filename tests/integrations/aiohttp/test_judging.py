"""Verdicts are reached on demand and away from home, and requests wait for them."""

import asyncio
import gc
import logging
import subprocess
import sys
import threading
import time

import aiohttp
import aiohttp_jinja2
import jinja2
import pytest
from aiohttp import web, web_log
from webtools import app_with, free_connections_only, place, serving, texts, where

from gmploop.integrations.aiohttp import judging
from support.network import tls_contexts
from support.services import HOST

pytestmark = pytest.mark.usefixtures("no_cost_rule")
only_gmploop = pytest.mark.gmploop_only

seen = []


@web.middleware
async def stateful(request, handler):
    seen.append(request.path)
    return await handler(request)


either_way = pytest.mark.parametrize("middlewares", [[], [stateful]], ids=["connection", "handler"])


def pause():
    time.sleep(0.002)


async def block(request):
    pause()
    return web.Response(text=place())


@pytest.fixture(autouse=True)
def _no_rest(monkeypatch):
    monkeypatch.setattr("gmploop.io.judgement._REST", 0)


@pytest.fixture
def analyses(monkeypatch):
    """The handler and the place of each. Clearing `gate` holds them up."""

    class Analyses(list):
        gate = threading.Event()

    def spy(handler, **options):
        found.append((handler, place()))
        assert found.gate.wait(20)
        return judge(handler, **options)

    found, judge = Analyses(), judging.judge_route
    found.gate.set()
    monkeypatch.setattr("gmploop.integrations.aiohttp.judging.judge_route", spy)
    return found


@only_gmploop
@free_connections_only
async def test_only_routes_in_use_are_judged_and_never_at_home(analyses):
    async with serving(app_with(**{f"r{number}": where for number in range(300)})) as port:
        assert await texts(port, "/r299") == ["away"]
        assert len(analyses) <= 3
        await texts(port, *(f"/r{number}" for number in range(299)))
    assert len(analyses) < 150
    assert {where for _, where in analyses} == {"away"}


@only_gmploop
@free_connections_only
async def test_a_route_of_a_large_app_is_judged_once_it_has_cost_home_enough(monkeypatch):
    monkeypatch.setattr("gmploop.integrations.aiohttp.routes._JUDGED_ON_SIGHT", -1)

    async def without_gates(request, dir=None):
        pause()
        return web.Response(text=place(), body=dir)

    async with serving(app_with(block=without_gates)) as port:
        first, *_, last = await texts(port, *["/block"] * 8)
    assert (first, last) == ("home", "away")


@only_gmploop
@free_connections_only
async def test_a_client_that_half_closes_during_the_analysis_is_answered(analyses):
    analyses.gate.clear()
    async with serving(app_with(where=where)) as port:
        reader, writer = await asyncio.open_connection(HOST, port)
        writer.write(b"GET /where HTTP/1.1\r\nHost: x\r\n\r\n")
        writer.write_eof()
        await asyncio.sleep(0.1)  # Home is free meanwhile.
        analyses.gate.set()
        reply = await reader.read()
        writer.close()
    assert reply.startswith(b"HTTP/1.1 200")


@only_gmploop
@either_way
async def test_the_access_logs_time_zone_is_no_reason_to_judge_again(
    middlewares, analyses, monkeypatch
):
    monkeypatch.setattr(web_log.AccessLogger, "_cached_tz", None, raising=False)
    logger = logging.Logger("access")
    logger.addHandler(logging.NullHandler())
    async with serving(app_with(block=block, middlewares=middlewares), access_log=logger) as port:
        for _ in range(3):
            assert await texts(port, "/block", "/block") == ["away"] * 2
            web_log.AccessLogger._cached_tz_expires = 0.0  # As at each half hour.
    assert [handler for handler, _ in analyses].count(block) <= 2  # Whole, and alone.


@only_gmploop
@either_way
async def test_a_blocking_route_whose_verdict_goes_stale_never_runs_at_home(
    middlewares, monkeypatch
):
    async with (
        serving(app_with(block=block, middlewares=middlewares)) as port,
        aiohttp.ClientSession(f"http://{HOST}:{port}") as session,
    ):

        async def ask():
            async with session.get("/block") as response:
                return await response.text()

        for _ in range(6):
            assert await asyncio.gather(ask(), ask(), ask()) == ["away"] * 3
            monkeypatch.setitem(globals(), "pause", lambda: time.sleep(0.002))


@only_gmploop
@free_connections_only
async def test_a_protocol_whose_verdict_goes_stale_still_starts_away(monkeypatch):
    async def greet(reader, writer):
        pause()
        writer.write(place().encode())
        writer.close()

    async with await asyncio.start_server(greet, HOST, 0) as server:
        for _ in range(6):
            reader, writer = await asyncio.open_connection(*server.sockets[0].getsockname())
            assert await reader.read() == b"away"
            writer.close()
            monkeypatch.setitem(globals(), "pause", lambda: time.sleep(0.002))


@only_gmploop
@free_connections_only
async def test_a_page_leaves_once_home_has_compiled_its_template():
    @aiohttp_jinja2.template("page")
    async def page(request):
        return {"place": place()}

    app = app_with(page=page)
    aiohttp_jinja2.setup(app, loader=jinja2.DictLoader({"page": "{{ place }}"}))
    async with serving(app) as port:
        assert (await texts(port, "/page", "/page", "/page"))[1:] == ["away"] * 2


@only_gmploop
@free_connections_only
async def test_a_handshake_with_a_callback_is_at_home_and_the_request_is_not():
    server_tls, client_tls = tls_contexts()
    places = []
    server_tls.sni_callback = lambda *_: places.append(place())
    async with serving(app_with(where=where), server_tls) as port:
        for _ in range(3):
            assert await texts(port, "/where", tls=client_tls) == ["away"]
    assert places == ["home"] * 3


@only_gmploop
@free_connections_only
@pytest.mark.parametrize(
    ("name", "use"),
    [
        ("aiohttp.internal", lambda request: request.cookies),
        ("aiohttp.websocket", lambda request: web.WebSocketResponse()),
    ],
)
async def test_a_handler_of_aiohttps_own_log_needs_a_verdict(name, use, monkeypatch):
    class Keeper(logging.Handler):
        def emit(self, record):
            seen.append(record)

    async def handler(request):
        use(request)
        return web.Response(text=place())

    async with serving(app_with(handler=handler, where=where)) as port:
        assert await texts(port, "/handler") == ["away"]
        monkeypatch.setattr(logging.getLogger(name), "handlers", [Keeper()])
        assert await texts(port, "/handler", "/where") == ["home", "away"]


@free_connections_only
async def test_a_closed_server_waits_for_its_connections_wherever_they_are():
    async def echo(reader, writer):
        while line := await reader.readline():
            writer.write(line)
        writer.close()

    server = await asyncio.start_server(echo, HOST, 0)
    streams = [await asyncio.open_connection(*server.sockets[0].getsockname()) for _ in range(4)]
    for stage in range(2):
        for reader, writer in streams:
            writer.write(b"hello\n")
            assert await reader.readline() == b"hello\n"
        if not stage:
            server.close()
            closing = asyncio.create_task(server.wait_closed())
    assert not closing.done()
    for _, writer in streams:
        writer.close()
    await closing


OUT_OF_DESCRIPTORS = """
import asyncio, os, resource, socket, sys
from aiohttp import web
import gmploop
from gmploop.integrations.aiohttp import judging

async def hello(request):
    return web.Response(text="hello")

async def greet(reader, writer):
    await reader.readline()
    writer.write(b"hello")
    writer.close()

async def main():
    loop, reports = asyncio.get_running_loop(), []
    loop.set_exception_handler(lambda _, report: reports.append(report["message"]))
    if sys.argv[2] == "web":
        server = await loop.create_server(web.Server(hello), sys.argv[1], 0)
    else:
        server = await asyncio.start_server(greet, sys.argv[1], 0)
    client = socket.create_connection(server.sockets[0].getsockname())
    client.sendall(b"GET / HTTP/1.0\\r\\n\\r\\n")
    client.setblocking(False)
    resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
    files = []
    try:
        while True:
            files.append(os.open(os.devnull, os.O_RDONLY))
    except OSError:
        for _ in range(int(sys.argv[3])):
            os.close(files.pop())
    await asyncio.sleep(0.3)
    assert len(reports) <= 2, (len(reports), reports[0])
    for file in files:
        os.close(file)
    assert b"hello" in await loop.sock_recv(client, 1000)

gmploop.run(main())
"""


@pytest.mark.parametrize("spare", [0, 1])
@pytest.mark.parametrize("kind", ["web", "streams"])
def test_a_server_without_descriptors_at_its_first_client_rests_and_recovers(kind, spare):
    command = [sys.executable, "-c", OUT_OF_DESCRIPTORS, HOST, kind, str(spare)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=30, check=False)
    assert result.returncode == 0, result.stderr


async def read(request):
    if request.query.get("wait"):
        await asyncio.sleep(0.001)
    return web.Response(text=str(len(await request.read())))


async def note(request):
    seen.append(request.path)
    return await read(request)


@either_way
@pytest.mark.parametrize("paths", ["/read", "/read?wait=1", "/note", "/read /note"])
async def test_finished_requests_are_freed_without_the_collector(paths, middlewares):
    def alive():
        return sum(type(each) is web.Request for each in gc.get_objects())

    requests = [(path, b"body", {}) for path in paths.split()] * 60
    app = app_with(read=read, note=note, middlewares=middlewares)
    async with serving(app) as port:
        gc.collect()
        gc.disable()
        try:
            before = alive()
            for _ in range(3):
                await texts(port, *requests)
            left = alive() - before
        finally:
            gc.enable()
    assert left < 15  # Without the GIL, the last few are freed when their makers next run.


@only_gmploop
async def test_a_private_handler_that_blocks_is_not_run_under_its_reading_middleware():
    settings, sleep, response = {"realm": "shop"}, time.sleep, web.Response

    @web.middleware
    async def reading(request, handler):
        reply = await handler(request)
        reply.text = f"{settings['realm']} {place()}"
        return reply

    async def nap(request):
        sleep(0.002)
        return response()

    async with serving(app_with(nap=nap, middlewares=[reading])) as port:
        assert await texts(port, "/nap", "/nap") == ["shop home"] * 2
        assert any(p.load.steps for p in asyncio.get_running_loop().scheduler.ps)

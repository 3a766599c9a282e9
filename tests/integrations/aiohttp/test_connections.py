"""Connections dock and undock, and behave as on asyncio wherever they are."""

import asyncio
import contextlib
import logging.handlers
import socket
import threading
import time
import weakref

import aiohttp
import pytest
from aiohttp import web
from webtools import (
    app_with,
    away,
    converse,
    free_connections_only,
    known_only,
    on_threads,
    parallel_only,
    place,
    serving,
    texts,
    where,
)

import gmploop.isolation
from gmploop.scheduler.scheduler import Scheduler
from support.loops import on_gmploop
from support.network import tls_contexts
from support.services import HOST

pytestmark = [free_connections_only, pytest.mark.usefixtures("no_cost_rule")]

visits = []
MODE = "first"


async def visit(request):
    visits.append(asyncio.current_task())
    return web.Response(text=place())


@pytest.fixture(autouse=True)
def _patient_undocking(monkeypatch):
    monkeypatch.setattr("gmploop.integrations.aiohttp.holders._FREEING_TIME", 0.2)


def exchange(port, data, *, half_close=False):
    with socket.create_connection((HOST, port), timeout=20) as sock:
        sock.sendall(data)
        if half_close:
            sock.shutdown(socket.SHUT_WR)
        with sock.makefile("rb") as stream:
            return stream.read()


def get(path, last=False):
    closing = "Connection: close\r\n" if last else ""
    return f"GET {path} HTTP/1.1\r\nHost: x\r\n{closing}\r\n".encode()


@pytest.mark.parametrize("secure", [False, True])
async def test_one_connection_alternates_between_home_and_a_p(secure):
    server_tls, client_tls = tls_contexts() if secure else (None, None)
    async with serving(app_with(where=where, visit=visit), server_tls) as port:
        paths = ["/visit", "/where", ("/visit", b"body", {}), ("/where", b"body", {})] * 3
        assert await texts(port, *paths, tls=client_tls) == ["home", away()] * 6


async def test_pipelined_requests_of_both_kinds_are_answered_in_order():
    async def number(request):
        return web.Response(text=f"<{request.query['n']}>")

    async def noted(request):
        visits.append(request.query["n"])
        return await number(request)

    data = b"".join(get(f"/{'ab'[n % 3 % 2]}?n={n}", last=n == 59) for n in range(60))
    async with serving(app_with(a=number, b=noted)) as port:
        (reply,) = await on_threads((exchange, port, data))
    assert [int(part.split(b">")[0]) for part in reply.split(b"<")[1:]] == list(range(60))


async def test_a_client_that_half_closes_still_gets_its_answer_from_home():
    def ask(port):
        return [exchange(port, get("/visit"), half_close=True)[-4:] for _ in range(25)]

    async with serving(app_with(where=where, visit=visit)) as port:
        assert await on_threads(*[(ask, port)] * 4) == [[b"home"] * 25] * 4


@pytest.mark.parametrize("part", ["request", "transport", "protocol", "task", "writer", "content"])
async def test_a_connection_stays_docked_while_home_holds_a_part_of_it(part):
    kept = []

    async def keep(request):
        kept.append(request if part == "request" else getattr(request, part))
        return web.Response(text=place())

    async def release(request):
        kept.clear()
        return web.Response(text=place())

    async with serving(app_with(where=where, keep=keep, release=release)) as port:
        paths = "/where", ("/keep", b"body", {}), "/where", "/release", "/where"
        assert await texts(port, *paths) == [away(), "home", "home", "home", away()]


async def test_a_weak_reference_keeps_a_connection_docked_too():
    kept = weakref.WeakSet()

    async def keep(request):
        kept.add(request.transport)
        return web.Response(text=place())

    async with serving(app_with(where=where, keep=keep)) as port:
        assert await texts(port, "/where", "/keep", "/where") == [away(), "home", "home"]


async def test_ordinary_kinds_of_route_run_away_from_home(tmp_path):
    class View(web.View):
        async def post(self):
            return web.Response(text=f"{(await self.request.json())['n']} {place()}")

    async def stream(request):
        response = web.StreamResponse()
        await response.prepare(request)
        for _ in range(3):
            await response.write(place().encode() * 50_000)
            await asyncio.sleep(0.001)
        return response

    async def missing(request):
        raise web.HTTPNotFound(text=place())

    @web.middleware
    async def errors(request, handler):
        try:
            return await handler(request)
        except web.HTTPException as error:
            return web.Response(text=f"{error.status} {place()}")

    (tmp_path / "file").write_text("static")
    app = app_with(
        web.view("/view", View),
        web.static("/files", tmp_path),
        stream=stream,
        missing=missing,
        middlewares=[errors],
    )
    app.add_subapp("/inner", app_with(where=where))
    async with serving(app) as port:
        answers = await texts(
            port,
            ("/view", b'{"n": 7}', {"Expect": "100-continue"}),
            *("/stream", "/missing", "/nowhere", "/inner/where", "/inner/nowhere", "/files/file"),
        )
    not_found = f"404 {away()}"
    expected = [f"7 {away()}", away() * 150_000, not_found, not_found, away(), not_found, "static"]
    assert answers == expected


async def test_a_private_websocket_runs_away_from_home():
    async def echo(request):
        websocket = web.WebSocketResponse()
        await websocket.prepare(request)
        async for message in websocket:
            await websocket.send_str(message.data + place())
        return websocket

    async with (
        serving(app_with(echo=echo)) as port,
        aiohttp.ClientSession() as session,
        session.ws_connect(f"http://{HOST}:{port}/echo") as websocket,
    ):
        for size in (1, 1_000_000):
            await websocket.send_str("x" * size)
            assert await websocket.receive_str() == "x" * size + away()


async def test_the_access_log_has_a_line_for_each_request():
    logger = logging.Logger("access")
    logger.addHandler(lines := logging.handlers.BufferingHandler(1000))
    app = app_with(where=where, visit=visit)
    async with serving(app, access_log=logger, access_log_format="%r") as port:
        await on_threads(*[(converse, port, ["/where", "/visit"] * 5)] * 4)
    paths = sorted(record.getMessage().split()[1] for record in lines.buffer)
    assert paths == ["/visit"] * 20 + ["/where"] * 20


async def test_the_server_counts_every_request_and_lists_its_connections():
    runner = web.AppRunner(app_with(where=where))
    await runner.setup()
    await web.TCPSite(runner, HOST, 0).start()
    port = runner.addresses[0][1]
    await on_threads(*[(converse, port, ["/where"] * 200)] * 4)
    async with aiohttp.ClientSession() as session, session.get(f"http://{HOST}:{port}/where"):
        assert runner.server.requests_count == 801
        assert any(handler.transport for handler in runner.server.connections)
    await runner.cleanup()


@known_only
async def test_a_low_level_server_gets_a_verdict_too():
    runner = web.ServerRunner(web.Server(where))
    await runner.setup()
    await web.TCPSite(runner, HOST, 0).start()
    assert await texts(runner.addresses[0][1], "/any") == [away()]
    await runner.cleanup()


async def test_a_replaced_constant_counts_from_the_next_request(monkeypatch):
    async def mode(request):
        return web.Response(text=f"{MODE} {place()}")

    class Noting:
        def __format__(self, _):
            visits.append("formatted")
            return "second"

    async def replace(request):
        monkeypatch.setitem(globals(), "MODE", Noting())
        return web.Response()

    async with serving(app_with(mode=mode, replace=replace)) as port:
        assert await texts(port, "/mode") == [f"first {away()}"]
        await texts(port, "/replace")
        assert await texts(port, "/mode", "/mode") == ["second home"] * 2


async def test_a_reader_never_sees_half_of_an_update():
    accounts = {"a": 100, "b": 0}

    async def total(request):
        first = accounts["a"]
        time.sleep(0.0003)
        return web.Response(text=f"{first + accounts['b']} {place()}")

    async def transfer(request):
        accounts["a"] -= 1
        time.sleep(0.0003)
        accounts["b"] += 1
        return web.Response(text="100 home")

    async with serving(app_with(total=total, transfer=transfer)) as port:
        readers = [(converse, port, ["/total"] * 60)] * 4
        answers = await on_threads(*readers, (converse, port, ["/transfer"] * 40))
    seen = {text for each in answers for _, text in each}
    assert seen == {"100 home", f"100 {away()}"}


async def test_a_handler_is_cancelled_when_its_client_leaves():
    events = gmploop.Chan(2)

    async def wait(request):
        events.send_nowait(place())
        try:
            await asyncio.sleep(30)
        finally:
            events.send_nowait("ended")

    async with serving(app_with(wait=wait), handler_cancellation=True) as port:
        _, writer = await asyncio.open_connection(HOST, port)
        writer.write(get("/wait"))
        assert await events.recv() == away()
        writer.close()
        assert await events.recv() == "ended"


@known_only
async def test_an_idle_connection_is_closed_after_moving():
    data = get("/where")
    async with serving(app_with(where=where, visit=visit), keepalive_timeout=0.2) as port:
        reader, writer = await asyncio.open_connection(HOST, port)
        with contextlib.closing(writer):
            writer.write(get("/visit"))
            await reader.readuntil(b"home")
            writer.write(data)
            assert (await reader.read()).endswith(away().encode())


@pytest.mark.gmploop_only
async def test_private_requests_are_served_while_home_is_blocked():
    response = web.Response  # Other tests patch modules, which makes a reader of any global's user.

    async def hello(request):
        return response(text="hello")

    async with serving(app_with(hello=hello)) as port:
        for _ in range(2):  # An import by the first client may outdate the first verdict.
            await texts(port, "/hello")
        assert converse(port, ["/hello"]) == [(200, "hello")]


@parallel_only
@pytest.mark.gmploop_only
async def test_stealing_spreads_connections_that_all_start_on_one_p(monkeypatch):
    monkeypatch.setattr(Scheduler, "next_p", lambda scheduler: scheduler.ps[0])

    async def busy(request):
        sum(range(100_000))
        return web.Response(text=threading.current_thread().name)

    async with serving(app_with(busy=busy)) as port:
        await on_threads(*[(converse, port, ["/busy"] * 30)] * 8)
        ps = asyncio.get_running_loop().scheduler.ps
        assert sum(p.load.steals for p in ps[1:]) > 0
        assert sum(p.load.steps for p in ps[1:]) > 30


@pytest.mark.gmploop_only
async def test_thousands_of_distinct_header_names_are_parsed_intact():
    async def names(request):
        return web.Response(text=",".join(name for name in request.headers if name[0] == "X"))

    def requests(client):
        return [
            ("/names", None, {f"X-{(client * 7 + n) % 90}-{k}": "v" for k in range(60)})
            for n in range(60)
        ]

    async with serving(app_with(names=names)) as port:
        answers = await on_threads(*[(converse, port, requests(client)) for client in range(6)])
    for client, each in enumerate(answers):
        assert each == [(200, ",".join(headers)) for _, _, headers in requests(client)]


async def test_stream_and_protocol_servers_get_verdicts():
    async def private(reader, writer):
        writer.write(await reader.readline() + place().encode())
        writer.close()

    async def shared(reader, writer):
        visits.append(writer)
        await private(reader, writer)

    class Private(asyncio.Protocol):
        def connection_made(self, transport):
            self.transport = transport

        def data_received(self, data):
            self.transport.write(data + place().encode())
            self.transport.close()

    class Shared(Private):
        def connection_lost(self, error):
            visits.append(self)

    create_server = asyncio.get_running_loop().create_server
    for start, factory, expected in [
        (asyncio.start_server, private, "away" if on_gmploop() else "home"),
        (asyncio.start_server, shared, "home"),
        (create_server, Private, "away" if on_gmploop() else "home"),
        (create_server, Shared, "home"),
    ]:
        async with await start(factory, HOST, 0) as server:
            port = server.sockets[0].getsockname()[1]
            assert await on_threads((exchange, port, b"hi\n")) == [f"hi\n{expected}".encode()]


@known_only
async def test_a_task_that_an_earlier_request_left_behind_is_still_guarded():
    shown = [0]

    class Witness:
        def __str__(self):
            visits.append(place())
            return "witness"

    async def watch():
        while str(shown[0]) != "witness":
            await asyncio.sleep(0.001)

    async def spawn(request):
        asyncio.create_task(watch())  # noqa: RUF006 (its timer keeps it alive)
        return web.Response(text=place())

    visits.clear()
    async with (
        serving(app_with(spawn=spawn, where=where)) as port,
        aiohttp.ClientSession(f"http://{HOST}:{port}") as session,
    ):
        for path in "/spawn", "/where":
            async with session.get(path) as response:
                assert await response.text() == away()
        shown[0] = Witness()
        while not visits:
            await asyncio.sleep(0.001)
    assert visits == ["home"]


@known_only
@parallel_only
@pytest.mark.gmploop_only
async def test_light_requests_follow_the_trial_and_those_that_block_do_not(monkeypatch):
    async def nap(request):
        time.sleep(0.0001)
        return web.Response(text=place())

    def requests():
        for trial.stays_home in (False, True, False):
            yield from ["/where"] * 20 + ["/nap"] * 20

    monkeypatch.setattr("gmploop.scheduler.cost.SHORT_STEP", 1)
    trial = asyncio.get_running_loop().decision.trial
    async with serving(app_with(where=where, nap=nap)) as port:
        ((*answers,),) = await on_threads((converse, port, requests()))
    places = [text for _, text in answers]
    assert places[19::20] == ["away", "away", "home", "away", "away", "away"]

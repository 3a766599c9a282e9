"""Stateful handlers whose heavy statements leave home, each behind a real server."""

import concurrent.futures
import json
import socket
import sys
import time

import pytest

from support.commands import environment, fetch, write
from support.services import HOST, free_port, require_library, server_process

COMMON = """
import asyncio, sys, threading, time
PORT, counts, sessions, SIZES = int(sys.argv[1]), {"all": 0, "views": 0}, {}, {"n": 30_000}

def heavy(size=30_000):
    sum(number * number for number in range(size))
    return "home" if threading.current_thread().name == "MainThread" else "away"

def sized():
    return heavy(SIZES["n"])
"""

AIOHTTP = """
import aiohttp
from aiohttp import web
SESSION = web.AppKey("session", aiohttp.ClientSession)

@web.middleware
async def counting(request, handler):
    sessions["last"] = []
    counts["all"] += 1
    return await handler(request)

async def session(app):
    async with aiohttp.ClientSession(f"http://127.0.0.1:{PORT}") as app[SESSION]:
        yield

async def rows(request):
    return web.json_response([{"n": 1}, {"n": 2}])

async def last(request):
    counts["views"] += 1
    return web.json_response(heavy(int(request.query.get("n", 30_000))))

async def first(request):
    async with request.app[SESSION].get("/rows") as response:
        found = await response.json()
    found.append(heavy())
    sessions[len(sessions)] = found
    return web.json_response(found[-1])

async def reading(request):
    async with request.app[SESSION].get("/rows") as response:
        await response.read()
    return web.json_response(sized())

async def after_a_check(request):
    place = heavy()
    sessions[counts["all"]] = place
    return web.json_response(place)

async def between(request):
    counts["views"] += 1
    place = heavy()
    counts["views"] -= 1
    return web.json_response(place)

async def writing_then_reading(request):
    SIZES["n"] = 30_000
    return web.json_response(sized())

async def given_an_argument(request):
    SIZES["n"] = 30_000
    place = heavy(SIZES["n"])
    return web.json_response(place)

app = web.Application(middlewares=[counting])
app.cleanup_ctx.append(session)
handlers = rows, last, first, reading, after_a_check, between, writing_then_reading
for handler in *handlers, given_an_argument:
    app.router.add_get(f"/{handler.__name__}", handler)
async def main():
    await (runner := web.AppRunner(app)).setup()
    await web.TCPSite(runner, "127.0.0.1", PORT).start()
    await asyncio.Future()
asyncio.run(main())
"""

FASTAPI = """
import functools, uvicorn
from fastapi import Depends, FastAPI
app = FastAPI()

@app.middleware("http")
async def counting(request, call_next):
    counts["all"] += 1
    return await call_next(request)

def counted(handler):
    @functools.wraps(handler)
    async def wrapper():
        counts["views"] += 1
        return await handler()
    return wrapper

async def sizes():
    return SIZES

@app.get("/last")
@counted
async def last():
    return heavy()

@app.get("/first")
async def first():
    place = heavy()
    sessions[len(sessions)] = place
    return place

@app.get("/reading")
async def reading(sizes=Depends(sizes)):
    return sized()

async def checked():
    return len(sessions)

@app.get("/after_a_check")
async def after_a_check(key=Depends(checked)):
    place = heavy()
    sessions[key] = place
    return place

@app.get("/between")
async def between():
    counts["views"] += 1
    place = heavy()
    counts["views"] -= 1
    return place

@app.get("/writing_then_reading")
@counted
async def writing_then_reading():
    return sized()

@app.get("/given_an_argument")
@counted
async def given_an_argument():
    return heavy(SIZES["n"])

async def main():
    await uvicorn.Server(uvicorn.Config(app, port=PORT, log_level="error")).serve()
asyncio.run(main())
"""

PLACES = {
    "/last": "away",
    "/first": "away",
    "/reading": "away",
    "/given_an_argument": "away",
    "/after_a_check": "home",
    "/between": "home",
    "/writing_then_reading": "home",
}


@pytest.mark.parametrize(
    ("library", "source"), [("aiohttp", AIOHTTP), ("fastapi", FASTAPI)], ids=["aiohttp", "fastapi"]
)
def test_only_statements_at_either_end_of_a_step_leave(tmp_path, library, source):
    require_library(library)
    port, script = free_port(), write(tmp_path, "app.py", COMMON + source)
    command = [sys.executable, "-m", "gmploop", "run", script, str(port)]
    with (
        server_process(command, port, cwd=tmp_path, env=environment(GMPLOOP_COST_RULE="off")),
        concurrent.futures.ThreadPoolExecutor(3) as clients,
    ):
        found = {path: [*clients.map(fetch, [port] * 12, [path] * 12)] for path in PLACES}
    away = {path for path, places in found.items() if "away" in map(json.loads, places)}
    assert away == {path for path, place in PLACES.items() if place == "away"}


LITESTAR = """
import litestar, uvicorn

@litestar.get("/last")
async def last() -> str:
    sessions["last"] = []
    return heavy()

@litestar.get("/nap")
async def nap() -> str:
    counts["views"] += 1
    place = time.sleep(0.002) or heavy()
    counts["all"] += 1
    return place

app = litestar.Litestar([last, nap])
async def main():
    await uvicorn.Server(uvicorn.Config(app, port=PORT, log_level="error")).serve()
asyncio.run(main())
"""

QUART = """
import quart
app = quart.Quart(__name__)

@app.get("/last")
async def last():
    sessions["last"] = []
    return heavy()

@app.get("/nap")
async def nap():
    counts["views"] += 1
    place = time.sleep(0.002) or heavy()
    counts["all"] += 1
    return place

async def main():
    await app.run_task(port=PORT)
asyncio.run(main())
"""

TORNADO = """
import tornado.web

class Last(tornado.web.RequestHandler):
    async def get(self):
        self.write(heavy())

class Nap(tornado.web.RequestHandler):
    async def get(self):
        place = time.sleep(0.002) or heavy()
        self.write(place)

async def main():
    tornado.web.Application([("/last", Last), ("/nap", Nap)]).listen(PORT, "127.0.0.1")
    await asyncio.Future()
asyncio.run(main())
"""

MODELS = """
import fastapi, pydantic, uvicorn
from typing import Annotated
app = fastapi.FastAPI()

class Order(pydantic.BaseModel):
    size: int = 30_000
    tags: list[str] = ["new"]

@app.get("/last")
async def last(order: Annotated[Order, fastapi.Query()]):
    place = heavy(order.size + len(order.tags))
    sessions[order.size] = [order]
    return place

@app.get("/nap")
async def nap():
    counts["views"] += 1
    place = time.sleep(0.002) or heavy()
    counts["all"] += 1
    return place

async def main():
    await uvicorn.Server(uvicorn.Config(app, port=PORT, log_level="error")).serve()
asyncio.run(main())
"""


def once_it_leaves(port, path):
    """A handler gets its gates in the background, which takes a while on a busy machine."""
    until = time.monotonic() + 10
    while "away" not in str(found := fetch(port, path)) and time.monotonic() < until:
        pass
    return found


@pytest.mark.parametrize(
    ("library", "source"),
    [("fastapi", MODELS), ("litestar", LITESTAR), ("quart", QUART), ("tornado", TORNADO)],
    ids=["fastapi", "litestar", "quart", "tornado"],
)
def test_a_framework_is_a_line_of_data(tmp_path, library, source):
    require_library(library)
    port, script = free_port(), write(tmp_path, "app.py", COMMON + source)
    command = [sys.executable, "-m", "gmploop", "run", script, str(port)]
    with server_process(command, port, cwd=tmp_path, env=environment(GMPLOOP_COST_RULE="off")):
        found = [once_it_leaves(port, path) for path in ("/last", "/nap")]
    assert "away" in str(found[0])
    assert "away" in str(found[1])


TEMPLATES = """
import aiohttp_jinja2, jinja2
from aiohttp import web
PAGE = "{{ place() }} {{ user }} {% for row in rows %}{{ row | lower }}{% endfor %}"
seen = []

@web.middleware
async def counting(request, handler):
    sessions["last"] = []
    return await handler(request)

async def user(request):
    return {"user": "all"} if request.path == "/own" else {}

@aiohttp_jinja2.template("page")
async def own(request):
    sessions[request.query["n"]] = []
    return {"rows": [request.query["n"]]}

@aiohttp_jinja2.template("page")
async def shared(request):
    seen[:] = [request.query["n"]]
    return {"user": "all", "rows": seen}

@aiohttp_jinja2.template("page")
async def by_a_global(request):
    BY_A_GLOBAL
    return {"rows": [request.query["n"]]}

app = web.Application(middlewares=[counting])
app[web.AppKey("seen", list)] = seen
environment = aiohttp_jinja2.setup(
    app, loader=jinja2.DictLoader({"page": PAGE}), context_processors=[user]
)
environment.globals.update(place=heavy, user="all")
ALIAS
for handler in own, shared, by_a_global:
    app.router.add_get(f"/{handler.__name__}", handler)
async def main():
    await (runner := web.AppRunner(app)).setup()
    await web.TCPSite(runner, "127.0.0.1", PORT).start()
    await asyncio.Future()
asyncio.run(main())
"""


@pytest.mark.parametrize(
    ("alias", "store"),
    [
        ("", "pass"),
        ("", "environment.globals['user'] = 'all'"),
        ("NAMES = environment.globals", "NAMES['user'] = 'all'"),
        ("HELD = [environment.globals]", "HELD[0]['user'] = 'all'"),
        ("put = environment.globals.update", "put(user='all')"),
        ("", "environment.get_template('page', globals={'user': 'all'})"),
        ("", "environment.get_template('page', None, {'user': 'all'})"),
        ("environment.get_template('page', globals=(OWN := {}))", "OWN['user'] = 'all'"),
        ("", "environment.undefined = jinja2.Undefined"),
        ("SOURCES = environment.loader.mapping", "SOURCES['page'] = PAGE"),
    ],
)
def test_a_decorator_renders_away_unless_a_handler_may_change_what_it_reads(tmp_path, alias, store):
    require_library("aiohttp_jinja2")
    places = {"/shared": "home", "/own": "away"} if store == "pass" else {"/by_a_global": "home"}
    source = COMMON + TEMPLATES.replace("BY_A_GLOBAL", store).replace("ALIAS", alias)
    port, script = free_port(), write(tmp_path, "app.py", source)
    command = [sys.executable, "-m", "gmploop", "run", script, str(port)]
    with (
        server_process(command, port, cwd=tmp_path, env=environment(GMPLOOP_COST_RULE="off")),
        concurrent.futures.ThreadPoolExecutor(3) as clients,
    ):
        for path, place in places.items():
            paths = [f"{path}?n={number}" for number in range(24)]
            pages = [page.split() for page in clients.map(fetch, [port] * 24, paths)]
            assert [page[1:] for page in pages] == [["all", str(n)] for n in range(24)]
            assert min(page[0] for page in pages) == place


def ask_and_half_close(port):
    with socket.create_connection((HOST, port), timeout=30) as client:
        client.sendall(b"GET /last HTTP/1.0\r\n\r\n")
        client.shutdown(socket.SHUT_WR)
        with client.makefile("rb") as reply:
            return reply.read().rpartition(b"\r\n\r\n")[2].strip(b'"')


@pytest.mark.parametrize(
    ("library", "source"),
    [("aiohttp", AIOHTTP), ("litestar", LITESTAR)],
    ids=["aiohttp", "uvicorn"],
)
@pytest.mark.skipif(sys.version_info < (3, 12), reason="aiohttp then drops it on asyncio too")
def test_a_client_that_has_stopped_sending_gets_its_reply(tmp_path, library, source):
    require_library(library)
    port, script = free_port(), write(tmp_path, "app.py", COMMON + source)
    command = [sys.executable, "-m", "gmploop", "run", script, str(port)]
    with server_process(command, port, cwd=tmp_path, env=environment(GMPLOOP_COST_RULE="off")):
        places = []
        while places.count(b"away") < 10 and len(places) < 2000:
            places.append(ask_and_half_close(port))
            assert places[-1] in (b"home", b"away"), places
    assert b"away" in places

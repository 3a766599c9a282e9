"""aiohttp servers."""

import time
import zlib

import bcrypt
from aiohttp import web

from benchmarks.workloads.computing import compute

BODIES = tuple(bytes(10**power) for power in range(8))
MEGABYTE = b"".join(b"%09d," % (number * number % 999_983) for number in range(10_000)) * 10
SALT = bcrypt.gensalt(rounds=6)

hits = 0


async def hello(request: web.Request) -> web.Response:
    return web.Response(text="Hello, world")


async def rows(request: web.Request) -> web.Response:
    found = [
        {"id": number, "name": f"user {number}", "score": number * 7919 % 101, "active": True}
        for number in range(100)
    ]
    found.sort(key=lambda row: row["score"])
    return web.json_response(found)


async def cpu(request: web.Request) -> web.Response:
    return web.Response(text=str(compute(int(request.match_info["milliseconds"]))))


async def count(request: web.Request) -> web.Response:
    global hits
    hits += 1
    return web.Response(text=str(hits))


async def count_and_compute(request: web.Request) -> web.Response:
    global hits
    hits += 1
    return web.Response(text=str(compute(3)))


async def block(request: web.Request) -> web.Response:
    time.sleep(0.01)
    return web.Response(text="done")


async def hash_password(request: web.Request) -> web.Response:
    return web.Response(body=bcrypt.hashpw(b"correct horse", SALT))


async def compress(request: web.Request) -> web.Response:
    return web.Response(text=str(len(zlib.compress(MEGABYTE, 1))))


async def download(request: web.Request) -> web.Response:
    return web.Response(body=BODIES[int(request.match_info["power"])])


async def upload(request: web.Request) -> web.Response:
    return web.Response(text=str(len(await request.read())))


async def echo(request: web.Request) -> web.WebSocketResponse:
    websocket = web.WebSocketResponse()
    await websocket.prepare(request)
    async for message in websocket:
        await websocket.send_bytes(message.data)
    return websocket


def make_app(static_folder: str | None = None) -> web.Application:
    app = web.Application()
    app.router.add_get("/", hello)
    app.router.add_get("/rows", rows)
    app.router.add_get("/cpu/{milliseconds}", cpu)
    app.router.add_get("/count", count)
    app.router.add_get("/count-and-compute", count_and_compute)
    app.router.add_get("/block", block)
    app.router.add_get("/bcrypt", hash_password)
    app.router.add_get("/compress", compress)
    app.router.add_get("/download/{power}", download)
    app.router.add_post("/upload", upload)
    app.router.add_get("/echo", echo)
    if static_folder:
        app.router.add_static("/static", static_folder)
    return app


def make_stateful_app() -> web.Application:
    async def remember(request: web.Request) -> web.Response:
        visitors[request.remote] = {"path": request.path}
        return web.Response(text=str(len(visitors)))

    app, visitors = web.Application(), {}
    app.router.add_get("/", remember)
    return app

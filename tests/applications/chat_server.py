"""An aiohttp application: a chat room, a shared counter and a handler that shares nothing."""

import asyncio
import hashlib

from aiohttp import web

MEMBERS = web.AppKey("members", set)
VISITS = web.AppKey("visits", dict)


async def digest(request):
    return web.Response(text=hashlib.sha256(await request.read()).hexdigest())


async def visit(request):
    visits = request.app[VISITS]
    number = visits["count"] + 1
    sum(range(2000))  # Room for another thread to lose this update, if one could run.
    visits["count"] = number
    return web.json_response(number)


async def count_up(request):
    response = web.StreamResponse()
    await response.prepare(request)
    for number in range(5):
        await response.write(b"%d\n" % number)
        await asyncio.sleep(0.001)
    return response


async def chat(request):
    members = request.app[MEMBERS]
    websocket = web.WebSocketResponse()
    await websocket.prepare(request)
    members.add(websocket)
    try:
        await websocket.send_str("welcome")
        async for message in websocket:
            for member in list(members):
                await member.send_str(message.data)
    finally:
        members.discard(websocket)
    return websocket


def make_app():
    app = web.Application()
    app[MEMBERS] = set()
    app[VISITS] = {"count": 0}
    app.router.add_post("/digest", digest)
    app.router.add_get("/visit", visit)
    app.router.add_get("/count", count_up)
    app.router.add_get("/chat", chat)
    return app

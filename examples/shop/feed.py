"""A websocket that tells every visitor of each sale and announcement."""

import contextlib
import json
from typing import Any

from aiohttp import WSCloseCode, web

from .auth import USER, login_required
from .models import Announcement
from .validation import read_body

LISTENERS = web.AppKey("listeners", set[web.WebSocketResponse])

routes = web.RouteTableDef()


async def open_feed(app: web.Application) -> None:
    app[LISTENERS] = set()


async def close_feed(app: web.Application) -> None:
    for listener in list(app[LISTENERS]):
        await listener.close(code=WSCloseCode.GOING_AWAY)


async def broadcast(app: web.Application, event: dict[str, Any]) -> None:
    message = json.dumps(event)
    for listener in list(app[LISTENERS]):
        with contextlib.suppress(ConnectionError):
            await listener.send_str(message)


@routes.get("/feed")
async def feed(request: web.Request) -> web.WebSocketResponse:
    websocket = web.WebSocketResponse()
    await websocket.prepare(request)
    request.app[LISTENERS].add(websocket)
    try:
        await websocket.send_json({"event": "welcome"})
        async for _ in websocket:
            pass
    finally:
        request.app[LISTENERS].discard(websocket)
    return websocket


@routes.post("/api/announcements")
@login_required
async def announce(request: web.Request) -> web.Response:
    if request[USER] != "owner":
        raise web.HTTPForbidden(text="Only the owner may announce")
    announcement = await read_body(request, Announcement)
    await broadcast(request.app, {"event": "announcement", "text": announcement.text})
    return web.json_response({"sent": True})

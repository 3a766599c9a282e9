"""aiohttp servers whose requests share state."""

import collections
import sys

from aiohttp import web
from aiohttp.typedefs import Handler

from benchmarks.workloads.web import cpu

PRICES = web.AppKey("prices", dict[str, int])
STATUSES = web.AppKey("statuses", collections.Counter[int])
PAGES = web.AppKey("pages", dict[int, bytes])
PAGE_BYTES = 1000


async def histogram(request: web.Request) -> web.Response:
    bands: dict[int, int] = {}
    for cents in request.app[PRICES].values():
        bands[cents // 500] = bands.get(cents // 500, 0) + 1
    return web.json_response(bands)


async def raise_price(request: web.Request) -> web.Response:
    request.app[PRICES]["item 0"] += 1
    return web.Response(text="raised")


def make_table_app() -> web.Application:
    app = web.Application()
    app[PRICES] = {f"item {number}": number * 7919 % 5000 for number in range(5000)}
    app.router.add_get("/read", histogram)
    app.router.add_post("/write", raise_price)
    return app


@web.middleware
async def count_statuses(request: web.Request, handler: Handler) -> web.StreamResponse:
    response = await handler(request)
    request.app[STATUSES][response.status] += 1
    return response


def make_counting_app() -> web.Application:
    app = web.Application(middlewares=[count_statuses])
    app[STATUSES] = collections.Counter()
    app.router.add_get("/cpu/{milliseconds}", cpu)
    return app


async def checksum(request: web.Request) -> web.Response:
    pages = request.app[PAGES]
    return web.Response(text=str(sum(sum(pages[key]) for key in range(0, len(pages), 2000))))


def make_large_app() -> web.Application:
    app = web.Application()
    app[PAGES] = {key: key.to_bytes(4) * (PAGE_BYTES // 4) for key in range(200_000)}
    if gmploop := sys.modules.get("gmploop"):  # Too many objects for a verdict to keep checking.
        gmploop.threadsafe(app[PAGES])
    app.router.add_get("/", checksum)
    return app

"""Routes as people write them, behind a middleware that counts, use both databases on workers."""

import asyncio
import collections
import secrets

import aiohttp
import pytest
from aiohttp import web
from borrowing import is_away, no_cost_rule  # noqa: F401

from support.build import parallel_only
from support.loops import on_gmploop
from support.services import HOST, require_library

asyncpg, bcrypt = require_library("asyncpg"), require_library("bcrypt")
redis = require_library("redis").asyncio
pytestmark = parallel_only

CACHE, DATABASE = web.AppKey("cache", redis.Redis), web.AppKey("database", asyncpg.Pool)
HITS, SESSIONS = collections.Counter(), {}


@web.middleware
async def count(request, handler):
    HITS[request.match_info["name"]] += 1
    return await handler(request)


async def visit(request):
    name = request.match_info["name"]
    await request.app[CACHE].incr(f"visits:{name}")
    async with request.app[DATABASE].acquire() as connection:
        rows = await connection.fetch("SELECT $1 AS name FROM generate_series(1, 20)", name)
    return web.json_response({"away": is_away(), "names": [row["name"] for row in rows]})


async def login(request):
    name = request.match_info["name"]
    if not bcrypt.checkpw(b"secret", await request.app[CACHE].get("password")):
        raise web.HTTPUnauthorized
    SESSIONS[secrets.token_hex(8)] = name
    return web.json_response({"away": is_away(), "names": [name]})


async def browse(url, name):
    async with aiohttp.ClientSession(raise_for_status=True) as session:
        replies = [await (await session.get(f"{url}/{name}")).json() for _ in range(8)]
    assert {each for reply in replies for each in reply["names"]} == {name}
    return any(reply["away"] for reply in replies)


@pytest.mark.parametrize("handler", [visit, login])
async def test_each_request_is_answered_and_counted_once(handler, redis_url, postgresql_url):
    HITS.clear()
    SESSIONS.clear()
    app = web.Application(middlewares=[count])
    app.router.add_get("/{name}", handler)
    async with (
        redis.from_url(redis_url) as app[CACHE],
        asyncpg.create_pool(postgresql_url, min_size=2, max_size=2) as app[DATABASE],
    ):
        await app[CACHE].flushdb()
        await app[CACHE].set("password", bcrypt.hashpw(b"secret", bcrypt.gensalt(4)))
        await (runner := web.AppRunner(app, access_log=None)).setup()
        await web.TCPSite(runner, HOST, 0).start()
        url = f"http://{HOST}:{runner.addresses[0][1]}"
        went_away = await asyncio.gather(*(browse(url, name) for name in "abcdef"))
        await runner.cleanup()
        visits = await app[CACHE].mget([f"visits:{name}" for name in "abcdef"])
    assert any(went_away) == on_gmploop()
    assert dict.fromkeys("abcdef", 8) == HITS
    assert visits == [b"8"] * 6 if handler is visit else len(SESSIONS) == 48

"""An aiohttp site with databases, behind a middleware that counts."""

import secrets
from collections import Counter

import aiohttp
import asyncpg
import bcrypt
import redis.asyncio as redis
from aiohttp import web
from sqlalchemy import select
from sqlalchemy.ext.asyncio import async_sessionmaker, create_async_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

HTTP = web.AppKey("http", aiohttp.ClientSession)
REDIS = web.AppKey("redis", redis.Redis)
POOL = web.AppKey("pool", asyncpg.Pool)
DATABASE = web.AppKey("database", async_sessionmaker)
TABLE = """
    SELECT pg_advisory_xact_lock(1);
    CREATE TABLE IF NOT EXISTS items AS
    SELECT n AS id, 'item ' || n AS name, n * 7 AS cents FROM generate_series(1, 20) n
"""

statuses = Counter()
sessions = {}
views = 0


class Base(DeclarativeBase):
    pass


class Item(Base):
    __tablename__ = "items"
    id: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str]
    cents: Mapped[int]


@web.middleware
async def count(request, handler):
    response = await handler(request)
    statuses[response.status] += 1
    return response


async def rows(request):
    global views
    views += 1
    items = [{"id": n, "name": f"item {n}", "price": n * 1.5, "tags": ["new"]} for n in range(100)]
    return web.json_response(items)


async def login(request):
    form = await request.json()
    stored = await request.app[REDIS].get(f"password:{form['name']}")
    if stored is None or not bcrypt.checkpw(form["password"].encode(), stored):
        raise web.HTTPUnauthorized()
    token = secrets.token_hex(16)
    sessions[token] = form["name"]
    return web.json_response({"token": token})


async def proxy(request):
    async with request.app[HTTP].get("/rates") as response:
        return web.json_response(await response.json())


async def cached(request):
    return web.Response(body=await request.app[REDIS].get("greeting"))


async def query(request):
    records = await request.app[POOL].fetch("SELECT * FROM items LIMIT 20")
    return web.json_response([dict(record) for record in records])


async def models(request):
    async with request.app[DATABASE]() as session:
        items = (await session.scalars(select(Item).limit(20))).all()
    return web.json_response([{"id": i.id, "name": i.name, "cents": i.cents} for i in items])


async def make_app(database_url, redis_url, rates_url):
    app = web.Application(middlewares=[count])
    app[HTTP] = aiohttp.ClientSession(rates_url)
    app[REDIS] = redis.from_url(redis_url)
    app[POOL] = await asyncpg.create_pool(database_url)
    engine = create_async_engine(database_url.replace("://", "+asyncpg://"), pool_size=10)
    app[DATABASE] = async_sessionmaker(engine)
    await app[POOL].execute(TABLE)
    await app[REDIS].set("greeting", "Hello, world")
    await app[REDIS].set("password:owner", bcrypt.hashpw(b"correct horse", bcrypt.gensalt(6)))
    app.router.add_post("/login", login)
    for handler in rows, proxy, cached, query, models:
        app.router.add_get(f"/{handler.__name__}", handler)
    return app

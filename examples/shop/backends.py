"""The connections that all requests share."""

from collections.abc import AsyncIterator
from pathlib import Path

import aiohttp
import asyncpg
from aiohttp import web
from redis.asyncio import Redis

from .settings import SETTINGS

DATABASE = web.AppKey("database", asyncpg.Pool)
CACHE = web.AppKey("cache", Redis)
UPSTREAM = web.AppKey("upstream", aiohttp.ClientSession)


async def database(app: web.Application) -> AsyncIterator[None]:
    async with asyncpg.create_pool(app[SETTINGS].database_url) as app[DATABASE]:
        await app[DATABASE].execute(Path(__file__).with_name("schema.sql").read_text())
        yield


async def cache(app: web.Application) -> AsyncIterator[None]:
    async with Redis.from_url(app[SETTINGS].redis_url) as app[CACHE]:
        yield


async def upstream(app: web.Application) -> AsyncIterator[None]:
    timeout = aiohttp.ClientTimeout(total=10)
    async with aiohttp.ClientSession(timeout=timeout) as app[UPSTREAM]:
        yield

"""Database clients on real servers. Many tasks share each pool."""

import asyncio

import pytest

from support.network import LARGE
from support.services import require_library


async def test_asyncpg_pool_notifications_and_cancellation(postgresql_url):
    asyncpg = require_library("asyncpg")
    async with asyncpg.create_pool(postgresql_url, min_size=1, max_size=3) as pool:
        squares = [pool.fetchval("SELECT $1::int * $1::int", number) for number in range(30)]
        assert await asyncio.gather(*squares) == [number**2 for number in range(30)]
        assert await pool.fetchval("SELECT $1::bytea", LARGE) == LARGE
        async with pool.acquire() as listener:
            heard = asyncio.Queue()

            def hear(connection, process, channel, payload):
                heard.put_nowait(payload)

            await listener.add_listener("news", hear)
            await pool.execute("NOTIFY news, 'hello'")
            assert await heard.get() == "hello"
            await listener.remove_listener("news", hear)
            with pytest.raises(TimeoutError):
                await listener.execute("SELECT pg_sleep(30)", timeout=0.02)
            assert await listener.fetchval("SELECT 1") == 1


async def test_sqlalchemy_transactions_cross_greenlets(postgresql_url):
    require_library("asyncpg")
    require_library("greenlet")
    text = require_library("sqlalchemy").text
    url = postgresql_url.replace("postgresql", "postgresql+asyncpg", 1)
    engine = require_library("sqlalchemy.ext.asyncio").create_async_engine(url, max_overflow=0)

    async def deposit(amount):
        async with engine.begin() as connection:
            balance = await connection.scalar(text("SELECT balance FROM account FOR UPDATE"))
            update = text("UPDATE account SET balance = :balance")
            await connection.execute(update, {"balance": balance + amount})

    async with engine.begin() as connection:
        await connection.execute(text("CREATE TABLE account AS SELECT 0 AS balance"))
    await asyncio.gather(*map(deposit, range(20)))
    async with engine.begin() as connection:
        assert await connection.scalar(text("SELECT balance FROM account")) == sum(range(20))
        await connection.execute(text("DROP TABLE account"))
    await engine.dispose()


async def test_redis_commands_pipelines_and_subscriptions(redis_url):
    require_library("redis")
    async with require_library("redis.asyncio").from_url(redis_url) as client:
        await client.flushdb()
        counts = await asyncio.gather(*(client.incr("count") for _ in range(30)))
        assert sorted(counts) == list(range(1, 31))
        assert await client.pipeline().set("large", LARGE).get("large").execute() == [True, LARGE]
        async with client.pubsub() as subscription:
            await subscription.subscribe("news")
            assert (await subscription.get_message(timeout=5))["type"] == "subscribe"
            await client.publish("news", "hello")
            assert (await subscription.get_message(timeout=5))["data"] == b"hello"

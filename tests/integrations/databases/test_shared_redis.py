"""Tasks on every thread use one Redis client, which behaves as it does on asyncio."""

import asyncio
import contextlib
import functools
import random

import pytest
from borrowing import (
    at_home,
    expect,
    needs_a_task_per_thread,
    no_cost_rule,  # noqa: F401
    on_workers,
    placed,
    relay_to,
    until,
)

from isolation.programs import judge
from support import services
from support.loops import on_gmploop
from support.network import tls_contexts

redis = services.require_library("redis").asyncio
pytestmark = needs_a_task_per_thread


@contextlib.asynccontextmanager
async def client_of(url, size=None):
    """With a size, the pool makes its users wait."""
    if size is None:
        pool = redis.ConnectionPool.from_url(url)
    else:
        pool = redis.BlockingConnectionPool.from_url(url, max_connections=size)
    client = redis.Redis(connection_pool=pool)
    try:
        await client.flushdb()
        yield client
        assert not pool._in_use_connections
    finally:
        await pool.disconnect()


@contextlib.asynccontextmanager
async def one_connection_left(url):
    async with client_of(url, 2) as client, client.pipeline() as holder:
        await holder.watch("nothing")
        yield client


async def has_blocked(client, count):
    return (await client.info("clients"))["blocked_clients"] == count


async def echo(client, name, count):
    """Give the connections that it had. Each reply must be its own."""
    used = set()
    for number in range(count):
        text = f"{name}-{number}".encode() * (20_000 if number == 3 else 1)
        expect(await client.echo(text), text)
        reply, connection = await client.pipeline().echo(text).client_id().execute()
        expect(reply, text)
        used.add(connection)
    return used


async def test_a_pool_of_10_opens_at_most_10_connections_for_home_and_workers(redis_url):
    async with client_of(redis_url, 10) as client:
        users = [(client, name, 10) for name in range(30)]
        used = await on_workers(echo, users[:26], beside=users[26:])
        assert len(set().union(*used)) <= 10


async def test_connections_from_before_the_client_was_shared_are_used(redis_url):
    async with client_of(redis_url, 3) as client:
        before = await asyncio.gather(*(at_home(echo, client, name, 2) for name in range(6)))
        after = await on_workers(echo, [(client, name, 5) for name in range(6)])
        assert set().union(*before) >= set().union(*after)


async def pop(client, key):
    return await client.blpop(key)


async def test_a_pool_that_does_not_block_refuses_those_past_its_limit(redis_url):
    async with (
        client_of(redis_url) as other,
        redis.from_url(redis_url, max_connections=4) as client,
    ):
        tasks = [asyncio.create_task(placed(pop, client, "gate")) for _ in range(7)]
        for task in tasks[4:]:
            with pytest.raises(redis.ConnectionError, match="Too many"):
                await task
        await other.rpush("gate", *range(4))
        assert any(where for where, _ in await asyncio.gather(*tasks[:4])) == on_gmploop()


async def add_one(client):
    async with client.pipeline() as pipe:
        while True:
            try:
                await pipe.watch("sum")
                value = int(await pipe.get("sum") or 0)
                pipe.multi()
                return await pipe.set("sum", value + 1).execute()
            except redis.WatchError:
                pass


async def test_a_transaction_has_its_connection_to_itself(redis_url):
    async with client_of(redis_url, 4) as client:
        await on_workers(add_one, [(client,)] * 16, beside=[(client,)] * 4)
        assert await client.get("sum") == b"20"


async def scan_and_run(client, script, name):
    await client.mset({f"{name}:{number}": number for number in range(30)})
    keys = sorted([key async for key in client.scan_iter(f"{name}:*", count=50)])
    return await script(keys=keys)


async def test_scans_and_scripts(redis_url):
    async with client_of(redis_url) as client:
        await client.script_flush()
        count = functools.partial(scan_and_run, client, client.register_script("return #KEYS"))
        assert await on_workers(count, [(name,) for name in range(4)]) == [30] * 4


async def push(client, number):
    await client.rpush("order", number)


async def test_waiters_are_served_in_order(redis_url):
    async with one_connection_left(redis_url) as client, client_of(redis_url) as other:
        tasks = [asyncio.create_task(placed(pop, client, "gate"))]
        await until(lambda: has_blocked(other, 1))
        for number in range(8):
            tasks.append(asyncio.create_task(placed(push, client, number)))
            while len(client.connection_pool._condition._waiters) <= number:
                await asyncio.sleep(0.001)
        await other.rpush("gate", "open")
        assert any(where for where, _ in await asyncio.gather(*tasks)) == on_gmploop()
        assert list(map(int, await client.lrange("order", 0, -1))) == list(range(8))


async def test_tasks_that_start_together_wait_in_the_order_of_their_making(redis_url):
    async with one_connection_left(redis_url) as client:
        await client.connection_pool.disconnect()
        await on_workers(push, [(client, number) for number in range(40)])
        assert list(map(int, await client.lrange("order", 0, -1))) == list(range(40))


async def test_the_users_of_a_single_connection_stay_home(redis_url):
    async with client_of(redis_url, 1) as client:
        assert "only one connection" in judge(push(client, 0)).reason.why


async def hurry(client, name):
    draw = random.Random(name)
    for _ in range(25):
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(draw.random() * 0.004):
                await echo(client, name, 2)


async def test_timeouts_and_cancellations_at_any_moment_leave_the_pool_whole(redis_url):
    async with client_of(redis_url, 4) as client:
        work = asyncio.create_task(on_workers(hurry, [(client, name) for name in range(8)]))
        while not work.done():
            victims = [asyncio.create_task(echo(client, name, 99)) for name in "abc"]
            await asyncio.sleep(random.random() * 0.004)
            victims = [victim for victim in victims if victim.cancel()]
            await asyncio.gather(*victims, return_exceptions=True)
            assert all(victim.cancelled() for victim in victims), victims
        await work
        used = await on_workers(echo, [(client, name, 3) for name in range(8)])
        assert len(set().union(*used)) <= 4


async def persist(client, name):
    """Go on through failures, until told to stop."""
    while True:
        try:
            await echo(client, name, 2)
            if await client.exists("stop"):
                return
        except (redis.RedisError, AttributeError, OSError):  # The second is old versions' own.
            await asyncio.sleep(0.002)


async def stop(url):
    async with redis.from_url(url) as other:
        await other.set("stop", 1)


@pytest.mark.parametrize("size", [3, None])
async def test_disconnecting_under_load_hangs_nobody(redis_url, size):
    async with client_of(redis_url, size) as client:
        work = asyncio.create_task(on_workers(persist, [(client, name) for name in range(6)]))
        for _ in range(4):
            await asyncio.sleep(0.02)
            await client.connection_pool.disconnect()
        await stop(redis_url)
        await work


def ignore_broken_streams(loop, context):
    """asyncio's streams log such an error if the collector happens to free their future first."""
    is_unread = (
        "never retrieved" in context["message"] and type(context["future"]) is asyncio.Future
    )
    if not (is_unread and isinstance(context.get("exception"), ConnectionError)):
        loop.default_exception_handler(context)


async def test_a_server_that_restarts(tmp_path):
    asyncio.get_running_loop().set_exception_handler(ignore_broken_streams)
    port = services.free_port()
    program = services.require_program("redis-server")
    command = [program, "--bind", services.HOST, "--port", str(port), "--save", ""]
    async with contextlib.AsyncExitStack() as stack:
        with services.server_process(command, port, cwd=tmp_path):
            client = await stack.enter_async_context(client_of(f"redis://{services.HOST}:{port}"))
            await on_workers(echo, [(client, name, 1) for name in range(8)])
            work = asyncio.create_task(on_workers(persist, [(client, name) for name in range(4)]))
            await asyncio.sleep(0.05)
        await asyncio.sleep(0.02)
        with services.server_process(command, port, cwd=tmp_path):
            await stop(f"redis://{services.HOST}:{port}")
            await work
            await on_workers(persist, [(client, name) for name in range(8)])


async def test_tls(redis_url):
    async with relay_to(redis_url, ssl=tls_contexts()[0]) as (port, clients):
        url = f"rediss://{services.HOST}:{port}?ssl_cert_reqs=none&ssl_check_hostname=no"
        async with client_of(url, 2) as client:
            await on_workers(
                echo, [(client, name, 5) for name in range(5)], beside=[(client, 5, 5)]
            )
            for writer in clients:
                writer.close()
            await stop(redis_url)
            await on_workers(persist, [(client, name) for name in range(5)])


@pytest.mark.skipif(not hasattr(redis, "maint_notifications"), reason="it is new in 8.1")
async def test_a_server_that_announces_a_move_has_every_connection_replaced(redis_url):
    async with relay_to(redis_url) as (port, clients):
        endpoint = f"{services.HOST}:{port}"
        async with client_of(f"redis://{endpoint}", 4) as client:
            await on_workers(echo, [(client, name, 3) for name in range(4)])
            old = clients.copy()
            work = asyncio.create_task(on_workers(persist, [(client, name) for name in range(4)]))
            await asyncio.sleep(0.05)
            old[0].write(f">4\r\n+MOVING\r\n:1\r\n:1\r\n+{endpoint}\r\n".encode())

            async def are_closed():
                return all(writer.is_closing() for writer in old)

            await until(are_closed)
            await stop(redis_url)
            await work


async def publish(client, number):
    return await client.publish("news", number)


async def test_a_subscription_at_home_hears_what_workers_publish(redis_url):
    async with client_of(redis_url, 3) as client:
        await on_workers(echo, [(client, name, 1) for name in range(6)])
        async with client.pubsub() as news:
            await news.subscribe("news")
            await news.get_message(timeout=5)
            assert await on_workers(publish, [(client, n) for n in range(20)]) == [1] * 20
            heard = [int((await news.get_message(timeout=5))["data"]) for _ in range(20)]
        assert sorted(heard) == list(range(20))
        await on_workers(echo, [(client, name, 2) for name in range(6)])

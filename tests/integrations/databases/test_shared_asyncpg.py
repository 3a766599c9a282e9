"""Tasks on every thread use one asyncpg pool, which behaves as it does on asyncio."""

import asyncio
import contextlib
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

from isolation.programs import judge, load
from support.loops import on_gmploop
from support.network import tls_contexts
from support.services import HOST, require_library

asyncpg = require_library("asyncpg")
pytestmark = needs_a_task_per_thread

IS_OLD = asyncpg.__version__.startswith("0.31")
OTHERS = "FROM pg_stat_activity WHERE application_name = 'pooled'"


@contextlib.asynccontextmanager
async def pool_of(url, size, least=0, **options):
    settings = {"application_name": "pooled"}
    options |= {"min_size": least, "max_size": size, "server_settings": settings}
    options.setdefault("ssl", False)
    async with asyncio.timeout(60), asyncpg.create_pool(url, **options) as pool:
        yield pool


@pytest.fixture
async def watcher(postgresql_url):
    """A connection from outside the pool, with an empty table."""
    connection = await asyncpg.connect(postgresql_url)
    await connection.execute("CREATE TABLE lent (place serial, number int)")
    yield connection
    await connection.execute("DROP TABLE lent")
    await connection.close()


async def has_open(watcher, count):
    return await watcher.fetchval(f"SELECT count(*) {OTHERS}") == count


async def echo(pool, name, count):
    """Give the connections that it had. Each reply, and each setting, must be its own."""
    used = set()
    for number in range(count):
        text = f"{name}-{number}" * (20_000 if number == 3 else 1)
        expect(await pool.fetchval("SELECT $1::text", text), text)
        async with pool.acquire() as connection:
            await connection.execute("SELECT set_config('test.owner', $1, false)", str(name))
            row = await connection.fetchrow(
                "SELECT current_setting('test.owner'), pg_backend_pid()"
            )
        expect(row[0], str(name))
        used.add(row[1])
    return used


async def test_a_pool_of_10_opens_at_most_10_connections_for_home_and_workers(postgresql_url):
    async with pool_of(postgresql_url, 10, least=4) as pool:
        users = [(pool, name, 6) for name in range(30)]
        used = await on_workers(echo, users[:26], beside=users[26:])
        assert len(set().union(*used)) <= pool.get_idle_size() <= 10


async def insert(pool, number):
    await pool.execute("INSERT INTO lent (number) VALUES ($1)", number)


async def inserted(watcher):
    return await watcher.fetchval("SELECT array_agg(number ORDER BY place) FROM lent")


async def insert_twice(pool, number):
    await insert(pool, number)
    await insert(pool, -number)


async def test_waiters_are_served_in_order_and_nobody_pushes_in(postgresql_url, watcher):
    async with pool_of(postgresql_url, 2) as pool, pool.acquire():
        tasks, queue = [], pool._queue
        async with pool.acquire():
            for number in range(1, 13):
                tasks.append(asyncio.create_task(placed(insert_twice, pool, number)))
                while len(getattr(queue, "_waiting", queue._getters)) < number:
                    await asyncio.sleep(0.001)
        assert any(where for where, _ in await asyncio.gather(*tasks)) == on_gmploop()
    assert (await inserted(watcher))[:12] == list(range(1, 13))


async def test_tasks_that_start_together_wait_in_the_order_of_their_making(postgresql_url, watcher):
    async with pool_of(postgresql_url, 2, least=2) as pool, pool.acquire():
        await on_workers(insert, [(pool, number) for number in range(40)], beside=[(pool, 40)])
    assert await inserted(watcher) == list(range(41))


async def test_tasks_that_waited_before_the_pool_was_shared_go_first(postgresql_url, watcher):
    async with pool_of(postgresql_url, 2) as pool, pool.acquire():
        async with pool.acquire():
            tasks = [asyncio.create_task(at_home(insert, pool, number)) for number in range(3)]
            await asyncio.sleep(0.01)
            tasks += [asyncio.create_task(insert(pool, number)) for number in range(3, 6)]
            await asyncio.sleep(0.01)
        await asyncio.gather(*tasks)
        assert await inserted(watcher) == list(range(6))
        await on_workers(echo, [(pool, name, 1) for name in range(3)])


async def test_the_users_of_a_single_connection_stay_home(postgresql_url):
    async with pool_of(postgresql_url, 1) as pool:
        assert "only one connection" in judge(insert(pool, 0)).reason.why


async def transfer(pool, number):
    async with pool.acquire() as connection, connection.transaction():
        statement = await connection.prepare("INSERT INTO lent (number) VALUES ($1)")
        await statement.fetch(number)
        with contextlib.suppress(asyncpg.DivisionByZeroError):
            async with connection.transaction():
                await statement.fetch(-1)
                await connection.execute("SELECT 1 / 0")
        cursor = connection.cursor("SELECT generate_series(1, $1)", number, prefetch=7)
        return sum([row[0] async for row in cursor])


async def test_transactions_statements_and_cursors(postgresql_url, watcher):
    async with pool_of(postgresql_url, 3) as pool:
        sums = await on_workers(transfer, [(pool, number) for number in range(24)])
        assert sums == [number * (number + 1) // 2 for number in range(24)]
        assert sorted(await inserted(watcher)) == list(range(24))
        async with pool.acquire() as connection:  # The dropped statements are closed.
            assert await connection.fetchval("SELECT count(*) FROM pg_prepared_statements") < 5


# A program of its own, since a codec anywhere in this one would keep every other pool at home.
HOOKS = """
async def init(connection):
    await connection.set_type_codec(
        "json", encoder=json.dumps, decoder=json.loads, schema="pg_catalog"
    )

async def setup(connection):
    await connection.execute("SET timezone = 'Asia/Tokyo'")

async def round_trip(pool, number):
    return tuple(await pool.fetchrow("SELECT $1::json, current_setting('timezone')", [number]))
"""


async def test_hooks_and_codecs(postgresql_url):
    program = load(HOOKS)
    async with pool_of(postgresql_url, 3, init=program.init, setup=program.setup) as pool:
        found = await on_workers(program.round_trip, [(pool, number) for number in range(9)])
        assert found == [([number], "Asia/Tokyo") for number in range(9)]


async def hurry(pool, name):
    draw = random.Random(name)
    for _ in range(12):
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(draw.random() * 0.006):
                await echo(pool, name, 2)
        with contextlib.suppress(TimeoutError):
            await pool.release(await pool.acquire(timeout=draw.random() * 0.002))


async def test_timeouts_and_cancellations_at_any_moment_leave_the_pool_whole(postgresql_url):
    def unless_abandoned(loop, context):
        if "never retrieved" not in context["message"]:
            loop.default_exception_handler(context)

    if IS_OLD:  # It abandons a future whenever connecting is cancelled.
        asyncio.get_running_loop().set_exception_handler(unless_abandoned)
    async with pool_of(postgresql_url, 4, least=4) as pool:
        work = asyncio.create_task(on_workers(hurry, [(pool, name) for name in range(8)]))
        while not work.done():
            victims = [asyncio.create_task(echo(pool, name, 99)) for name in "abc"]
            await asyncio.sleep(random.random() * 0.006)
            for victim in victims:
                victim.cancel()
            await asyncio.wait(victims)
        await work
        async with contextlib.AsyncExitStack() as stack:
            for _ in range(4):
                await stack.enter_async_context(pool.acquire())
            assert pool._queue.empty()


async def persist(pool, name, count):
    """Go on through failures. Give the number of rounds that went well before the pool closed."""
    done = 0
    while done < count:
        try:
            await echo(pool, name, 1)
            done += 1
        except (asyncpg.PostgresError, asyncpg.InterfaceError, OSError) as error:
            if "pool is clos" in str(error):
                break
        except (asyncpg.InternalClientError, AttributeError):  # As on asyncio, in a release.
            pass
    return done


async def test_idle_connections_that_the_server_ends_are_replaced(postgresql_url, watcher):
    async def are_gone():
        return not pool.get_size()

    async with pool_of(postgresql_url, 3) as pool:
        await on_workers(echo, [(pool, name, 1) for name in range(3)])
        await watcher.execute(f"SELECT pg_terminate_backend(pid) {OTHERS}")
        await until(are_gone)
        await on_workers(echo, [(pool, name, 1) for name in range(3)])


@pytest.mark.skipif(IS_OLD, reason="asyncpg 0.31 loses such connections on any loop")
async def test_busy_connections_that_the_server_ends_are_replaced(postgresql_url, watcher):
    async with pool_of(postgresql_url, 6, least=2) as pool:
        await on_workers(echo, [(pool, name, 1) for name in range(6)])
        work = asyncio.create_task(on_workers(persist, [(pool, name, 40) for name in range(3)]))
        for _ in range(4):
            await watcher.execute(f"SELECT pg_terminate_backend(pid) {OTHERS}")
            await asyncio.sleep(0.02)
        assert await work == [40] * 3
        assert await on_workers(persist, [(pool, name, 2) for name in range(8)]) == [2] * 8
    await until(lambda: has_open(watcher, 0))


@pytest.mark.parametrize("gently", [True, False])
async def test_closing_under_load_hangs_nobody(postgresql_url, watcher, gently):
    async with pool_of(postgresql_url, 4, least=4) as pool:
        await on_workers(persist, [(pool, name, 1) for name in range(4)])
        work = asyncio.create_task(on_workers(persist, [(pool, n, 10**6) for n in range(4)]))
        await asyncio.sleep(0.05)
        await pool.close() if gently else pool.terminate()
        await work
        await until(lambda: has_open(watcher, 0))


async def test_connections_and_statements_expire(postgresql_url, watcher):
    limits = {"max_inactive_connection_lifetime": 0.05, "max_cached_statement_lifetime": 0.003}
    async with pool_of(postgresql_url, 3, max_queries=30, **limits) as pool:
        first = await on_workers(echo, [(pool, name, 8) for name in range(5)])
        assert len(set().union(*first)) > 3
        await pool.expire_connections()
        second = await on_workers(echo, [(pool, name, 1) for name in range(5)])
        assert set().union(*first).isdisjoint(set().union(*second))
        await until(lambda: has_open(watcher, 0))


async def select_all(pool):
    async with pool.acquire() as connection, connection.transaction():
        return len(await connection.fetch("SELECT * FROM lent, pg_sleep(0.01)"))


async def select_and_recover(pool):
    await pool.fetch("SELECT * FROM lent, pg_sleep(0.01)")


async def test_one_connection_tells_the_others_of_a_new_schema(postgresql_url, watcher):
    async with pool_of(postgresql_url, 3, least=3) as pool:
        await on_workers(select_all, [(pool,)] * 3)
        await watcher.execute("ALTER TABLE lent ADD more int")
        await on_workers(select_and_recover, [(pool,)] * 1)
        assert await on_workers(select_all, [(pool,)] * 3) == [0] * 3


async def test_tls(postgresql_url):
    server, client = tls_contexts()

    async def accept_tls(reader, writer):
        await reader.readexactly(8)
        writer.write(b"S")
        await writer.start_tls(server)

    async with relay_to(postgresql_url, accept_tls) as (port, clients):
        url = f"postgresql://postgres@{HOST}:{port}"
        async with pool_of(url, 2, ssl=client) as pool:
            await on_workers(echo, [(pool, name, 4) for name in range(5)], beside=[(pool, 5, 4)])
            for writer in clients:
                writer.close()
            assert await on_workers(persist, [(pool, name, 2) for name in range(5)]) == [2] * 5


async def notify(pool, number):
    await pool.execute("SELECT pg_notify('news', $1)", str(number))


async def test_a_listener_at_home_hears_what_workers_send(postgresql_url):
    heard = asyncio.Queue()

    def hear(connection, process, channel, payload):
        heard.put_nowait(int(payload))

    async with pool_of(postgresql_url, 3) as pool:
        await on_workers(echo, [(pool, name, 1) for name in range(6)])
        async with pool.acquire() as listener:
            await listener.add_listener("news", hear)
            await on_workers(notify, [(pool, number) for number in range(20)])
            assert sorted([await heard.get() for _ in range(20)]) == list(range(20))
            await listener.remove_listener("news", hear)

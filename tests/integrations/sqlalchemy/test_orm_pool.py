"""An engine that tasks on several threads share behaves as it does on asyncio."""

import asyncio
import contextlib
import gc
import itertools
import random

import aiohttp
import pytest
import sqlalchemy
from aiohttp import web
from ormtools import marks, running

from gmploop.isolation import Level
from gmploop.scheduler import pins, threads
from isolation.programs import judge
from support.services import HOST

pytestmark = marks

WORK = """
async def borrow(number, seconds=0.0):
    async with engine.begin() as c:
        began = await c.scalar(text("SELECT clock_timestamp()"))
        await c.execute(text("SELECT pg_sleep(:s)"), {"s": seconds})
        query = text("SELECT pg_backend_pid(), clock_timestamp(), :n + 0")
        process, ended, echo = (await c.execute(query, {"n": number})).one()
    assert echo == number
    return process, began, ended, is_away()

async def repeat(times, seconds=0.0):
    return [await borrow(number, seconds) for number in range(times)]

async def names():
    async with Session() as s:
        users = await s.scalars(select(User).options(selectinload(User.posts)).order_by(User.id))
        return [(user.name, user.posts[0].text) for user in users], is_away()

async def at_home(work):
    SHARED["home"] = []
    return await work
"""
NAMES = [(name, f"by {name}") for name in ("ann", "bob", "cy")]


@contextlib.asynccontextmanager
async def shared(url, options="pool_size=2, max_overflow=0", source=""):
    """Yield a program whose tasks leave home. At the end, all connections must be back."""
    async with running(url, WORK + source, options) as program:
        for start in (lambda: program.borrow(0), lambda: program.repeat(0), program.names):
            verdict = judge(start())
            assert verdict.level is Level.READING, verdict.reason
        yield program
        async with asyncio.timeout(10):
            while getattr(program.engine.pool, "checkedout", int)():
                await asyncio.sleep(0.005)


def check_loans(loans):
    """Some were away, and no connection had two borrowers."""
    assert any(away for *_, away in loans)
    for one, following in itertools.pairwise(sorted(loans)):
        assert one[0] != following[0] or one[2] < following[1]


def most_at_once(loans):
    return max(sum(other[1] <= loan[1] <= other[2] for other in loans) for loan in loans)


@pytest.mark.parametrize("more", ["", "pool_use_lifo=True, pool_pre_ping=True"])
async def test_limits_hold_for_home_and_workers_together(postgresql_url, more):
    async with shared(postgresql_url, f"pool_size=2, max_overflow=1, {more}") as program:
        work = [program.repeat(8) for _ in range(10)]
        work += [program.at_home(program.repeat(8)) for _ in range(3)]
        loans = [loan for each in await asyncio.gather(*work) for loan in each]
        check_loans(loans)
        assert most_at_once(loans) <= 3


async def test_an_engine_without_a_pool(postgresql_url):
    async with shared(postgresql_url, "poolclass=sa.NullPool") as program:
        check_loans(await asyncio.gather(*map(program.borrow, range(4))))


async def test_waiters_are_served_in_order(postgresql_url):
    async with (
        shared(postgresql_url, "pool_size=2, max_overflow=0") as program,
        program.engine.connect(),
    ):
        await asyncio.gather(program.borrow(0), program.borrow(0))
        tasks, waiters = [], program.engine.pool._pool._queue._getters
        async with program.engine.connect():
            for count in range(1, 7):
                tasks.append(asyncio.create_task(program.repeat(3)))
                while len(waiters) < count:
                    await asyncio.sleep(0.001)
        rounds = await asyncio.gather(*tasks)
        loans = [loan for each in zip(*rounds, strict=True) for loan in each]
        check_loans(loans)
        assert loans[:6] == sorted(loans)[:6]  # Nobody has had a second turn before a first.


async def test_tasks_join_the_queue_in_the_order_in_which_they_were_made(postgresql_url):
    source = """
async def after_work(number):
    sum(range((8 - number) * 20_000))
    return await borrow(number)
"""
    async with (
        shared(postgresql_url, "pool_size=2, max_overflow=0", source) as program,
        program.engine.connect(),
    ):
        judge(program.after_work(0))
        check_loans(loans := await asyncio.gather(*map(program.after_work, range(8))))
        assert loans == sorted(loans)


async def test_tasks_that_waited_before_the_pool_was_shared(postgresql_url):
    async with (
        running(postgresql_url, WORK, "pool_size=2, max_overflow=0") as program,
        program.engine.connect(),
    ):
        async with program.engine.connect():
            early = [asyncio.create_task(program.at_home(program.borrow(n))) for n in range(3)]
            await asyncio.sleep(0.01)
            judge(program.borrow(0))
            later = [asyncio.create_task(program.borrow(n)) for n in range(3)]
            await asyncio.sleep(0.01)
            early.pop(1).cancel()
        check_loans(await asyncio.gather(*later, *early))


async def test_the_users_of_a_single_connection_stay_home(postgresql_url):
    async with running(postgresql_url, WORK, "pool_size=1, max_overflow=0") as program:
        assert "only one connection" in judge(program.borrow(0)).reason.why


async def test_a_waiter_times_out(postgresql_url):
    async with (
        shared(postgresql_url, "pool_size=2, max_overflow=0, pool_timeout=0.05") as program,
        program.engine.connect(),
    ):
        async with program.engine.connect():
            errors = await asyncio.gather(*map(program.borrow, range(4)), return_exceptions=True)
        assert set(map(type, errors)) == {sqlalchemy.exc.TimeoutError}
        check_loans([await asyncio.create_task(program.borrow(1))])


@pytest.mark.filterwarnings("error")
async def test_cancellation_at_any_moment(postgresql_url, loop_errors):
    delay = random.Random(1).uniform
    async with shared(postgresql_url, "pool_size=3, max_overflow=0") as program:
        for _ in range(12):
            tasks = [asyncio.create_task(program.names()) for _ in range(6)]
            for task in tasks:
                await asyncio.sleep(delay(0, 0.004))
                task.cancel()
            for outcome in await asyncio.gather(*tasks, return_exceptions=True):
                assert isinstance(outcome, asyncio.CancelledError) or outcome[0] == NAMES
        check_loans(await asyncio.gather(*map(program.borrow, range(6))))
    gc.collect()  # On any loop, asyncpg leaves this error behind if it is cancelled as it connects.
    loop_errors[:] = [each for each in loop_errors if "connection_lost" not in str(each.exc_info)]


async def test_a_timeout_inside_the_task(postgresql_url):
    source = """
async def impatient():
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(0.02):
            await borrow(0, 30)
    return await borrow(1)
"""
    async with shared(postgresql_url, source=source) as program:
        judge(program.impatient())
        check_loans(await asyncio.gather(*(program.impatient() for _ in range(4))))


@pytest.mark.parametrize("pings", [False, True])
async def test_a_server_that_drops_its_connections(postgresql_url, pings):
    drop = """SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity
        WHERE pid <> pg_backend_pid() AND backend_type = 'client backend'"""
    options = f"pool_size=3, max_overflow=0, pool_pre_ping={pings}"
    async with shared(postgresql_url, options) as program:
        await asyncio.gather(*map(program.borrow, range(6)))
        other = program.create_async_engine(program.URL, poolclass=sqlalchemy.NullPool)
        async with other.connect() as connection:
            await connection.exec_driver_sql(drop)
        outcomes = await asyncio.gather(*map(program.borrow, range(6)), return_exceptions=True)
        errors = [each for each in outcomes if isinstance(each, BaseException)]
        assert all(each.connection_invalidated for each in errors)
        assert bool(errors) is not pings
        judge(program.borrow(0))
        check_loans(await asyncio.gather(*map(program.borrow, range(6))))


async def test_dispose_under_load(postgresql_url):
    async with shared(postgresql_url, "pool_size=6, max_overflow=0") as program:
        old = program.engine.pool
        tasks = [asyncio.create_task(program.repeat(6, 0.005)) for _ in range(4)]
        while not old.checkedout():
            await asyncio.sleep(0.001)
        await program.engine.dispose()
        assert [len(each) for each in await asyncio.gather(*tasks)] == [6] * 4
        await sqlalchemy.util.greenlet_spawn(old.dispose)


async def test_calls_go_on_while_threads_lose_their_ps(postgresql_url, monkeypatch):
    monkeypatch.setattr(threads, "_MOST_KEPT", 2)
    monkeypatch.setattr(pins, "LONG_STEP", 0)
    async with shared(postgresql_url) as program:
        loans = await asyncio.gather(*(program.repeat(3) for _ in range(8)))
        check_loans([*itertools.chain(*loans)])


@pytest.mark.parametrize("debug", [False, True])
async def test_calls_go_on_after_a_recall(postgresql_url, debug):
    asyncio.get_running_loop().set_debug(debug)
    async with shared(postgresql_url) as program:
        tasks = [asyncio.create_task(program.repeat(3, 0.02)) for _ in range(4)]
        scheduler = asyncio.get_running_loop().scheduler
        while not any(g.pins for g in scheduler.away()):
            await asyncio.sleep(0.001)
        scheduler.recall(lambda g: True)
        assert not scheduler.away()
        assert [len(each) for each in await asyncio.gather(*tasks)] == [3] * 4


def test_a_run_that_ends_in_the_middle_of_calls(postgresql_url, loop_factory):
    async def start():
        program = await stack.enter_async_context(shared(postgresql_url))
        tasks = [asyncio.create_task(program.borrow(n, 0.05)) for n in range(4)]
        while not any(g.pins for g in asyncio.get_running_loop().scheduler.away()):
            await asyncio.sleep(0.001)
        return tasks

    async def finish(tasks):
        tasks.pop().cancel()
        check_loans(await asyncio.gather(*tasks))
        await stack.aclose()

    stack = contextlib.AsyncExitStack()
    with asyncio.Runner(loop_factory=loop_factory) as runner:
        runner.run(finish(runner.run(start())))


async def test_a_session_that_is_never_closed_gives_its_place_back(postgresql_url):
    source = """
async def careless():
    return await Session().scalar(select(User.name).limit(1))
"""
    async with shared(postgresql_url, source=source) as program:
        assert judge(program.careless()).level is Level.READING
        with pytest.warns(sqlalchemy.exc.SAWarning, match="garbage collector"):
            assert await asyncio.gather(program.careless(), program.careless()) == ["ann"] * 2
            while program.engine.pool.checkedout():
                gc.collect()
                await asyncio.sleep(0.005)
        check_loans(await asyncio.gather(*map(program.borrow, range(4))))


async def test_routes_behind_middlewares(postgresql_url, monkeypatch):
    source = """
hits = 0
SESSION = web.RequestKey("session", AsyncSession) if hasattr(web, "RequestKey") else "session"

@web.middleware
async def counting(request, handler):
    global hits
    hits += 1
    return await handler(request)

@web.middleware
async def with_session(request, handler):
    async with Session.begin() as request[SESSION]:
        return await handler(request)

async def write(request):
    s = request[SESSION]
    s.add(post := Post(text=request.query["text"], user_id=1))
    await s.flush()
    stored = await s.scalar(select(Post.text).where(Post.id == post.id))
    return web.json_response([stored, is_away()])

app = web.Application(middlewares=[counting, with_session])
app.router.add_get("/", write)
"""

    async def client(name):
        async with aiohttp.ClientSession(f"http://{HOST}:{runner.addresses[0][1]}") as session:
            for number in range(15):
                async with session.get("/", params={"text": f"{name} {number}"}) as response:
                    text, is_away = await response.json()
                assert text == f"{name} {number}"
                places.append([is_away])

    monkeypatch.setattr("gmploop.io.judgement._LONGEST_WAIT", 20)
    async with shared(postgresql_url, source=source) as program:
        await (runner := web.AppRunner(program.app)).setup()
        try:
            await web.TCPSite(runner, HOST, 0).start()
            places = []
            await asyncio.gather(*(program.at_home(client(name)) for name in range(6)))
        finally:
            await runner.cleanup()
        assert [True] in places
        assert program.hits == 90
        async with program.Session() as s:
            assert await s.scalar(sqlalchemy.func.count(program.Post.id).select()) == 93

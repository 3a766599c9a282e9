"""A client's call is a wait, and a look at its result belongs to that wait."""

import asyncio
import textwrap

import gated
import pytest

import gmploop
from support.services import require_library

PROGRAM = """
import struct
%s

async def talk(reader, writer):
    with contextlib.suppress(EOFError, OSError), contextlib.closing(writer):
        while True:
            writer.write(await answer(reader))

async def main():
    async with await asyncio.start_server(talk, "127.0.0.1", 0) as server:
        async with connect(server.sockets[0].getsockname()[1]) as client:
            for _ in range(4):
                await work(client)
        server.abort_clients() if hasattr(server, "abort_clients") else None

def measure(value):
    return heavy(30_000 + len(value))

async def work(client):
%s
"""

HTTPX = r"""
import httpx
async def answer(reader):
    await reader.readuntil(b"\r\n\r\n")
    return b'HTTP/1.1 200 OK\r\nContent-Length: 10\r\n\r\n{"a": [1]}'
def connect(port):
    return httpx.AsyncClient(base_url=f"http://127.0.0.1:{port}", trust_env=False)
async def fetch(client):
    response = await client.get("/")
    response.raise_for_status()
    if response.status_code != 200:
        return None
    return response.text
"""

MONGO = """
import bson, %s
async def answer(reader):
    size, number, _, kind = struct.unpack("<4i", await reader.readexactly(16))
    await reader.readexactly(size - 16)
    reply = bson.encode({"ok": 1, "ismaster": True, "minWireVersion": 0, "maxWireVersion": 21})
    body = (bytes(5) if kind == 2013 else struct.pack("<iqii", 0, 0, 0, 1)) + reply
    return struct.pack("<4i", 16 + len(body), 0, number, 2013 if kind == 2013 else 1) + body
@contextlib.asynccontextmanager
async def connect(port):
    yield (client := %s("127.0.0.1", port, directConnection=True))
    await %s
"""
PYMONGO = MONGO % ("pymongo", "pymongo.AsyncMongoClient", "client.close()")
MOTOR = MONGO % (
    "motor.motor_asyncio",
    "motor.motor_asyncio.AsyncIOMotorClient",
    "asyncio.to_thread(client.close)",
)
PING = "reply = await client.admin.command('ping')\nlog.append(measure(reply))"
GET = "\n    reply = await client.get('/')\n%slog.append(measure(reply.text))"


@pytest.mark.parametrize(
    ("library", "client", "body"),
    [
        ("httpx", HTTPX, "log.append(measure((await client.get('/')).text))"),
        ("httpx", HTTPX, "reply = await client.get('/')\nlog.append(measure(reply.json()['a']))"),
        ("httpx", HTTPX, "log.append(measure(await fetch(client)))"),
        ("httpx", HTTPX, "async with asyncio.Semaphore(2):" + GET % ""),
        ("httpx", HTTPX, "try:" + GET % "except OSError:\n    return\n"),
        ("httpx", HTTPX, "r = await client.get('/')\nn = heavy()\nlog.append(measure(n + r.text))"),
        ("pymongo", PYMONGO, PING),
        ("motor", MOTOR, PING),
    ],
    ids=["text", "json", "helper", "semaphore", "try", "later", "pymongo", "motor"],
)
def test_the_work_on_a_reply_leaves(tmp_path, library, client, body):
    (pytest.importorskip if library == "motor" else require_library)(library)
    program = gated.load(tmp_path, PROGRAM % (client, textwrap.indent(body, "    ")))
    gmploop.run(program["main"]())
    assert program["log"][-1] == "away"


def test_a_response_that_others_have_keeps_the_work_on_it_at_home(tmp_path):
    require_library("httpx")
    body = """    r = await keep(client)\n    n = heavy()\n    log.append(measure(n + r.text))
async def keep(client):
    last[0] = r = await client.get('/')
    return await wait(client, r)
async def wait(client, r):
    await client.get('/')
    return r
last = [None]"""
    program = gated.load(tmp_path, PROGRAM % (HTTPX, body))
    gmploop.run(program["main"]())
    assert set(program["log"]) == {"home"}


def test_a_response_that_a_nested_function_sees_keeps_the_work_on_it_at_home(tmp_path):
    require_library("httpx")
    body = """    r = await client.get('/')
    SERVED.append(lambda: r)
    await client.get('/')
    n = heavy()
    log.append(measure(n + r.text))"""
    program = gated.load(tmp_path, PROGRAM % (HTTPX, body))
    gmploop.run(program["main"]())
    assert set(program["log"]) == {"home"}


AIOHTTP = (
    HTTPX.partition("def connect")[0]
    + """
import aiohttp
def connect(port):
    connector = aiohttp.TCPConnector(limit_per_host=LIMIT)
    return aiohttp.ClientSession(f"http://127.0.0.1:{port}", connector=connector)
"""
)
REDIS = """
import redis.asyncio as redis
answer = None
def connect(port):
    return redis.Redis.from_pool(redis.BlockingConnectionPool.from_url(URL, max_connections=LIMIT))
"""
ASYNCPG = """
import asyncpg
answer = None
def connect(port):
    return asyncpg.create_pool(URL, min_size=1, max_size=LIMIT)
"""
SQLALCHEMY = """
import sqlalchemy, sqlalchemy.ext.asyncio as orm
answer, ONE = None, sqlalchemy.text("SELECT 'a'")
@contextlib.asynccontextmanager
async def connect(port):
    url = URL.replace("://", "+asyncpg://")
    yield (engine := orm.create_async_engine(url, pool_size=LIMIT, max_overflow=0))
    await engine.dispose()
"""


def places_after(request, folder, library, client, body, limit=2):
    require_library(library)
    fixture = "redis_url" if client is REDIS else "postgresql_url"
    url = request.getfixturevalue(fixture) if "URL" in client else ""
    body += "\nplace = measure('')\nlog.append(place)\nglobals()['whole_task_stays'] = True"
    client += f"\nURL, LIMIT = {url!r}, {limit}"
    program = gated.load(folder, PROGRAM % (client, textwrap.indent(body, "    ")))
    gmploop.run(program["main"]())
    return set(program["log"][-2:])


@pytest.mark.parametrize(("limit", "place"), [(1, "home"), (2, "away")])
@pytest.mark.parametrize(
    ("library", "client", "body"),
    [
        (
            "aiohttp",
            AIOHTTP,
            "async with client.get('/') as r:\n    await r.read()\nawait r.text()",
        ),
        (
            "httpx",
            HTTPX.replace("False)", "False, limits=httpx.Limits(max_connections=LIMIT))"),
            "await client.get('/')",
        ),
        ("redis", REDIS, "await client.get('key')"),
        ("asyncpg", ASYNCPG, "await client.fetchval('SELECT 1')"),
        ("asyncpg", ASYNCPG, "async with client.acquire() as c:\n    await c.fetch('SELECT 1')"),
        ("sqlalchemy", SQLALCHEMY, "async with client.connect() as c:\n    await c.scalar(ONE)"),
    ],
    ids=["aiohttp", "httpx", "redis", "asyncpg", "acquire", "sqlalchemy"],
)
def test_replies_over_a_single_connection_keep_their_order(
    request, tmp_path, library, client, body, limit, place
):
    assert places_after(request, tmp_path, library, client, body, limit) == {place}


def test_no_cancellation_can_lose_a_job_that_has_been_taken(request, tmp_path):
    body = "await client.rpush('jobs', 1)\nawait client.blpop('jobs')"
    assert places_after(request, tmp_path, "redis", REDIS, body) == {"home"}


@pytest.mark.parametrize(
    "request_made",
    [
        "(lambda: client.get('/'))()",
        "getattr(client, 'get')('/')",
        "aiohttp.request('GET', client._base_url, connector=client.connector)",
    ],
)
def test_a_single_connection_is_seen_however_it_is_used(request, tmp_path, request_made):
    body = f"async with {request_made} as r:\n    await r.text()"
    assert places_after(request, tmp_path, "aiohttp", AIOHTTP, body, limit=1) == {"home"}


def test_closing_a_pool_waits_for_the_steps_of_its_borrowers(tmp_path, postgresql_url):
    require_library("asyncpg")
    source = """
        import asyncpg
        async def job(pool, acquired):
            async with pool.acquire() as connection:
                acquired.set()
                await connection.fetch("SELECT 1")
            place = heavy(500_000)
            log.append(place)
        async def main(url):
            counts = []
            for _ in range(5):
                pool = await asyncpg.create_pool(url, min_size=2, max_size=2)
                task = asyncio.create_task(job(pool, acquired := asyncio.Event()))
                await acquired.wait()
                await pool.close()
                counts.append(len(log))
                await task
            return counts
    """
    program = gated.load(tmp_path, source)
    assert gmploop.run(program["main"](postgresql_url)) == [1, 2, 3, 4, 5]
    assert "away" in program["log"]


def test_a_connection_that_the_server_ends_is_not_lent_again(tmp_path, postgresql_url):
    require_library("asyncpg")
    source = """
        import asyncpg
        async def main(url):
            async with asyncpg.create_pool(url, min_size=2, max_size=2) as pool:
                async with pool.acquire() as doomed, pool.acquire() as other:
                    connections = asyncio.get_running_loop().decision.connections
                    connections.hold(task := asyncio.current_task(), None)  # As during a trip.
                    doomed.add_termination_listener(lambda _: ended.set())
                    ended, process = asyncio.Event(), doomed.get_server_pid()
                    try:
                        await other.execute("SELECT pg_terminate_backend($1)", process)
                        await asyncio.wait_for(ended.wait(), 10)
                    finally:
                        connections.release(task)
                return await asyncio.gather(*(pool.fetchval("SELECT 1") for _ in range(4)))
    """
    assert gmploop.run(gated.load(tmp_path, source)["main"](postgresql_url)) == [1] * 4


def test_a_single_connection_is_seen_if_a_commit_opens_it(request, tmp_path):
    client = SQLALCHEMY + "\nFIRST = [lambda session: session.execute(ONE)]"
    body = """if FIRST:
    async with orm.async_sessionmaker(client).begin() as session:
        sqlalchemy.event.listen(session.sync_session, "before_commit", FIRST.pop())
async with client.connect() as c:
    await c.scalar(ONE)"""
    assert places_after(request, tmp_path, "sqlalchemy", client, body, limit=1) == {"home"}


def test_a_websocket_that_says_goodbye_meanwhile_gets_its_replies(tmp_path):
    require_library("websockets")
    source = r"""
        from websockets.asyncio.server import serve
        from websockets.sync.client import connect
        async def handler(websocket):
            async for message in websocket:
                place = heavy(2_000_000)
                await websocket.send(place)
                log.append(place)
        def ask(port):
            with connect(f"ws://127.0.0.1:{port}", proxy=None) as websocket:
                count = len(log)
                websocket.socket.sendall(b"\x81\x81\0\0\0\0j" * 2)  # Two messages at once.
                while not BUSY() and len(log) == count:
                    time.sleep(0.001)
        async def main():
            async with serve(handler, "127.0.0.1", 0) as server:
                for _ in range(5):
                    await asyncio.to_thread(ask, server.sockets[0].getsockname()[1])
    """
    program, loop = gated.load(tmp_path, source), gmploop.new_event_loop()
    program["BUSY"] = lambda: any(m.in_step for m in loop.scheduler.ms.copy())
    with asyncio.Runner(loop_factory=lambda: loop) as runner:
        runner.run(program["main"]())
    assert len(program["log"]) == 10
    assert "away" in program["log"]


def test_a_websocket_still_gets_its_pongs_meanwhile(tmp_path):
    require_library("websockets")
    source = """
        import sys
        from websockets.asyncio.client import connect
        from websockets.asyncio.server import serve
        async def handler(websocket):
            connections = asyncio.get_running_loop().decision.connections
            connections.hold(task := asyncio.current_task(), sys._getframe())  # As during a trip.
            try:
                assert websocket.transport._holds
                await asyncio.wait_for(await websocket.ping(), 10)
            finally:
                connections.release(task)
            await websocket.send("answered")
        async def main():
            async with serve(handler, "127.0.0.1", 0) as server:
                url = f"ws://127.0.0.1:{server.sockets[0].getsockname()[1]}"
                async with connect(url, proxy=None) as websocket:
                    return await websocket.recv()
    """
    assert gmploop.run(gated.load(tmp_path, source)["main"]()) == "answered"

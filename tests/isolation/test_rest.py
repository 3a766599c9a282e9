"""Query at home, then leave."""

import contextlib
import sys

import pytest
from aiohttp import web
from aiohttp.test_utils import make_mocked_request

from gmploop import isolation
from gmploop.isolation import Level
from isolation.programs import cases, checked, load

pytestmark = pytest.mark.skipif(sys.version_info < (3, 14), reason="needs Python 3.14")

POOL = """
BOX = []
class Pool:
    def __await__(self):
        BOX.append(1)
        yield
    def fetch(self): return self
    async def __aenter__(self): return self
    def __aexit__(self, *error): return self
POOL = Pool()
"""


@contextlib.contextmanager
def suspended(source, *arguments, waits=1):
    program = load(POOL + source)
    coro = program.subject(*arguments)
    try:
        for _ in range(waits):
            coro.send(None)
        yield program, coro
    finally:
        with contextlib.suppress(RuntimeError):
            coro.close()


def judge_with_rows(coro):
    rows = [{"id": number, "tags": []} for number in range(3)]
    return checked(isolation.judge_rest(coro, rows))


@cases("""
## rendering
---
BOX.append(1)
rows = await POOL.fetch()
rows.sort(key=lambda row: row["id"])
return web.json_response([dict(row) for row in rows])
## earlier local
---
found = {"rows": []}
found["rows"] = await POOL.fetch()
## variable of a later closure
---
limit = 2
rows = await POOL.fetch()
return sum(len(rows) + limit for _ in rows)
## call under way
---
return web.json_response({"page": 1, "rows": await POOL.fetch()})
## method under way
---
return ", ".join(map(str, await POOL.fetch()))
## chain of frames
async def query(): return await POOL.fetch()
---
try:
    rows = await query()
except KeyError:
    rows = []
finally:
    logging.getLogger("rest").info("done")
rows.append(1)
""")
def test_a_private_rest(source):
    with suspended(source) as (program, coro):
        for _ in range(2):
            verdict = judge_with_rows(coro)
            assert verdict.level is Level.PRIVATE, verdict.reason
            del verdict
        assert isolation.may_leave(program.subject)


@cases("""
## later write
---
await POOL.fetch()
BOX.append(1)
## later query
---
await POOL.fetch()
await POOL.fetch()
## finally
---
try:
    await POOL.fetch()
finally:
    BOX.append(1)
## caller's except
async def query(): return await POOL.fetch()
---
try:
    await query()
except Exception:
    BOX.append(1)
## __aexit__
---
async with POOL as connection:
    await connection.fetch()
## loop
---
while True:
    BOX.append(1)
    await POOL.fetch()
## alias of a shared list
---
box = BOX
box += await POOL.fetch()
## local that was published
---
mine = {"rows": []}
BOX.append(mine["rows"])
mine["rows"] += await POOL.fetch()
## local that is weakly held
---
mine = set()
BOX.append(weakref.ref(mine))
mine.update(await POOL.fetch())
## cell that was published
---
count = 0
BOX.append(lambda: count)
await POOL.fetch()
count = 1
## list behind a published cell
---
mine = []
BOX.append(lambda: mine)
mine.extend(await POOL.fetch())
## shared method under way
---
BOX.extend(await POOL.fetch())
## shared argument under way
---
heapq.heappush(BOX, await POOL.fetch())
## task
---
await POOL.fetch()
asyncio.create_task(asyncio.sleep(1))
## library's frame
async def query(): return await POOL.fetch()
---
async with contextlib.AsyncExitStack() as stack:
    stack.push_async_callback(query)
""")
def test_a_rest_that_stays(source):
    with suspended(source) as (_, coro):
        assert judge_with_rows(coro).level is Level.HOME


@cases("""
## after the block
---
async with POOL as connection:
    rows = await connection.fetch() or [{}]
rows.append(1)
## returned from the block
async def query():
    async with POOL as connection:
        return await connection.fetch() or [{}]
---
(await query()).append(1)
""")
def test_the_end_of_an_async_with_is_a_place_to_leave(source):
    with suspended(source, waits=2) as (_, coro):
        verdict = checked(isolation.judge_rest(coro, None))
        assert verdict.level is Level.PRIVATE, verdict.reason


def test_a_value_is_private_only_if_nothing_else_refers_to_it():
    with suspended("---\nreturn str(await POOL.fetch())\n") as (program, coro):
        value = [{"tags": []}]
        assert isolation.judge_rest(coro, value).level is Level.PRIVATE
        program.BOX.append(value)
        assert isolation.judge_rest(coro, value).level is Level.READING
        assert isolation.judge_rest(coro, value, references=2).level is Level.PRIVATE
        program.BOX[-1] = value[0]["tags"]
        verdict = isolation.judge_rest(coro, value)
        assert verdict.level is Level.READING and verdict.guard(None)()
        program.BOX[-1].append(program.POOL)
        assert not verdict.guard(None)()
        value = program.asyncio.Queue()
        assert isolation.judge_rest(coro, value).level is Level.HOME


@pytest.mark.parametrize(
    ("rest", "level"),
    [
        ("return request.query.get('a'), request.match_info.get('a')", Level.PRIVATE),
        ("return request.app[REST_KEY]['size']", Level.READING),
        ("return str(request['user'])", Level.READING),
        ("request['user'].append(1)", Level.HOME),
        ("request['user'] = 1", Level.HOME),
        ("await request.json()", Level.HOME),
        ("await web.StreamResponse().prepare(request)", Level.HOME),
    ],
)
@pytest.mark.filterwarnings("ignore:It is recommended")
def test_the_request_in_a_rest(rest, level):
    app, key = web.Application(), web.AppKey("key")
    app[key] = {"size": 1}
    request = make_mocked_request("GET", "/", app=app)
    request["user"] = []
    with suspended(f"---\nawait POOL.fetch()\n{rest}\n", request) as (program, coro):
        program.REST_KEY = key
        verdict = judge_with_rows(coro)
        assert verdict.level is level, verdict.reason


def test_records_are_plain_data():
    make_record = pytest.importorskip("asyncpg.protocol.protocol")._create_record
    source = "---\nrows = await POOL.fetch()\nrows.pop()\nreturn [dict(row) for row in rows]\n"
    with suspended(source) as (_, coro):
        rows = [make_record({"id": 0, "tags": 1}, (number, [number])) for number in range(3)]
        assert isolation.judge_rest(coro, rows).level is Level.PRIVATE


@pytest.mark.parametrize("body", ["BOX.append(1)", "await POOL.fetch()\nBOX.append(1)"])
def test_a_handler_that_can_never_leave(body):
    assert not isolation.may_leave(load(f"{POOL}---\n{body}\n").subject)

"""Which uses of a shared asyncpg pool may leave home. Nothing here connects."""

import contextvars

import pytest

from gmploop.isolation import Level
from isolation.programs import cases, judge, judge_text, load
from support.services import require_library

asyncpg = require_library("asyncpg")

HEAD = """
import asyncpg, ssl
BOX = []
make = functools.partial(asyncpg.create_pool, "postgresql://127.0.0.1:1", loop=object())
pool = make(server_settings={"jit": "off"})
"""
CODEC = """
async def init(connection):
    await connection.set_type_codec("json", encoder={}, decoder={}, schema="pg_catalog")
pool = make(init=init)
"""


@cases(f"""
## queries on the pool
---
await pool.execute("INSERT INTO t VALUES ($1, $2)", uuid.uuid4(), [1, 2])
await pool.executemany("INSERT INTO t VALUES ($1)", [(n,) for n in range(3)])
row = await pool.fetchrow("SELECT 1")
rows = [dict(row) for row in await pool.fetch("SELECT 1", timeout=1)]
return json.dumps(rows), row["when"].isoformat(), row.get("a"), await pool.fetchval("SELECT 1") + 1
## a transaction
---
async with pool.acquire() as connection, connection.transaction(isolation="serializable"):
    try:
        await connection.execute("INSERT INTO t VALUES (1)")
    except asyncpg.UniqueViolationError as error:
        return error.constraint_name
    except asyncpg.exceptions.PostgresError:
        raise
## without with
---
connection = await pool.acquire(timeout=1)
transaction = connection.transaction()
await transaction.start()
await connection.copy_records_to_table("t", records=[(1,)])
await transaction.commit()
await pool.release(connection)
## statements and cursors
---
async with pool.acquire() as connection, connection.transaction():
    statement = await connection.prepare("SELECT $1")
    cursor = await connection.cursor("SELECT 1")
    rows = [row[0] async for row in statement.cursor(1)]
    return rows, await cursor.fetch(2), await statement.fetchval(1)
## JSON codecs
{CODEC.format("json.dumps", "json.loads")}
---
return (await pool.fetchval("SELECT $1::json", {{"a": 1}}))["a"]
## codecs of the application's
{CODEC.format("lambda value: json.dumps(value, default=str)", "lambda text: json.loads(text)")}
---
return await pool.fetch("SELECT $1::json", [1])
## hooks, and TLS
async def setup(connection): await connection.execute("SET search_path = a")
pool = make(setup=setup, reset=setup, ssl=ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))
---
return await pool.fetch("SELECT 1")
""")
def test_reads(source):
    verdict = judge_text(HEAD + source)
    assert verdict.level is Level.READING, verdict.reason


BORROW = "async with pool.acquire() as connection: "
KEEPS = "async def keep(connection): BOX.append(connection)\n"


@pytest.mark.parametrize(
    ("setup", "use", "word"),
    [
        ("", "await pool.close()", "close"),
        ("", "return pool.get_idle_size()", "get_idle_size"),
        ("", "return await pool.acquire()", "belongs to this task"),
        ("", BORROW + "BOX.append(connection)", "BOX"),
        ("", BORROW + "await connection.add_listener('a', len)", "add_listener"),
        ("", BORROW + "await connection.copy_from_query('', output='a')", "copy_from_query"),
        ("", BORROW + "await connection.set_type_codec('a', encoder=str, decoder=str)", "codec"),
        ("class Row(asyncpg.Record): pass", "await pool.fetch('', record_class=Row)", "function"),
        ("class Row(asyncpg.Record): pass\npool = make(record_class=Row)", "", "record_class"),
        ("class Own(asyncpg.Connection): pass\npool = make(connection_class=Own)", "", "class"),
        ("pool = make(password=lambda: BOX.pop())", "", "connect_kwargs"),
        (KEEPS + "pool = make(connect=keep)", "", "connect"),
        (KEEPS + "pool = make(init=keep)", "", "BOX"),
        (KEEPS + "pool = make(setup=keep)", "", "BOX"),
        (KEEPS + "pool = make(reset=keep)", "", "BOX"),
        (CODEC.format("lambda it: BOX.append(it)", "str"), "await pool.fetch('', [])", "BOX"),
        (CODEC.format("str", "lambda it: BOX"), "return await pool.fetchval('')", "BOX"),
        (CODEC.format("str", "{'a': []}.get"), "", "state of its own"),
        ("async def init(it): it.add_query_logger(len)\npool = make(init=init)", "", "logger"),
        ("def later(it): it.add_termination_listener(BOX.append)", "", "later"),
        ("def later(it): return it.set_type_codec('a', decoder=BOX.append)", "", "later"),
    ],
)
def test_stays_home(setup, use, word):
    verdict = judge_text(f"{HEAD}{setup}\n---\n{use or 'await pool.fetch(str(1))'}\n")
    assert verdict.level is Level.HOME
    assert word in verdict.reason.why


@pytest.mark.parametrize(
    "change",
    [
        lambda pool, patch: pool.set_connect_args(password=lambda: ""),
        lambda pool, patch: patch.setattr(asyncpg.Connection, "fetch", lambda *_: None),
    ],
)
def test_a_later_change_voids_the_verdict(change, monkeypatch):
    program = load(HEAD + "---\nawait pool.fetch('')\n")
    verdict = contextvars.Context().run(judge, program.subject())
    assert verdict.level is Level.READING
    change(program.pool, monkeypatch)
    assert not verdict.holds()

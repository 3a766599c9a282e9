"""A client's call is a wait, and a look at its result belongs to that wait."""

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
        ("pymongo", PYMONGO, PING),
        ("motor", MOTOR, PING),
    ],
    ids=["text", "json", "helper", "semaphore", "try", "pymongo", "motor"],
)
def test_the_work_on_a_reply_leaves(tmp_path, library, client, body):
    (pytest.importorskip if library == "motor" else require_library)(library)
    program = gated.load(tmp_path, PROGRAM % (client, textwrap.indent(body, "    ")))
    gmploop.run(program["main"]())
    assert program["log"][-1] == "away"


def test_the_work_on_replies_over_a_single_connection_keeps_their_order(tmp_path):
    require_library("httpx")
    client = HTTPX.replace("False)", "False, limits=httpx.Limits(max_connections=1))")
    body = "    log.append(measure((await client.get('/')).text))"
    source = (PROGRAM % (client, body)).replace(
        "await work(client)", "await asyncio.gather(work(client), work(client))"
    )
    program = gated.load(tmp_path, source)
    gmploop.run(program["main"]())
    assert program["log"] == ["home"] * 8

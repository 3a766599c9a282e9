"""uvicorn, the websockets package and aiofastnet."""

import asyncio
import hashlib
import signal
import sys
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from support.loops import import_name
from support.network import LARGE, tls_contexts
from support.services import HOST, free_port, require_library, server_process


def test_uvicorn_serves_starlette_and_stops_on_ctrl_c(loop_factory):
    require_library("uvicorn")
    require_library("starlette")
    port, loop_name = free_port(), import_name(loop_factory)
    command = [sys.executable, "-m", "uvicorn", "starlette_server:app", "--loop", loop_name]
    command += ["--host", HOST, "--port", str(port)]
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def fetch(path, body=None):
        with opener.open(f"http://{HOST}:{port}{path}", body, timeout=10) as response:
            return response.read()

    with server_process(command, port, cwd=Path(__file__).parent) as server:
        assert fetch("/loop").decode() == loop_name.partition(":")[0]
        with ThreadPoolExecutor(4) as clients:
            assert list(clients.map(fetch, ["/echo"] * 8, [LARGE] * 8)) == [LARGE] * 8
            assert list(clients.map(fetch, ["/upper/go"] * 8)) == [b"GO"] * 8
        server.send_signal(signal.SIGINT)
        assert server.wait(10) == 0


async def test_websockets_package_echoes_and_pings_over_tls():
    websockets = require_library("websockets")
    server_tls, client_tls = tls_contexts()

    async def echo(connection):
        async for message in connection:
            await connection.send(message)

    async def converse(url):
        async with websockets.connect(url, ssl=client_tls, proxy=None) as connection:
            await (await connection.ping())
            await connection.send(["frag", "ments"])
            await connection.send(LARGE)
            return [await connection.recv(), await connection.recv()]

    async with websockets.serve(echo, HOST, 0, ssl=server_tls) as server:
        url = f"wss://{HOST}:{server.sockets[0].getsockname()[1]}"
        assert await asyncio.gather(converse(url), converse(url)) == [["fragments", LARGE]] * 2


async def test_aiohttp_on_aiofastnet_transports():
    """aiofastnet bypasses create_server(), and refuses calls from other threads."""
    aiofastnet = require_library("aiofastnet")
    aiohttp = require_library("aiohttp")
    runner = require_library("aiohttp.web").AppRunner(require_library("chat_server").make_app())
    await runner.setup()
    server = await aiofastnet.create_server(asyncio.get_running_loop(), runner.server, HOST, 0)

    async def browse(session):
        async with session.post("/digest", data=LARGE) as response:
            assert await response.text() == hashlib.sha256(LARGE).hexdigest()
        async with session.get("/visit") as response:
            return await response.json()

    url = f"http://{HOST}:{server.sockets[0].getsockname()[1]}"
    async with server, aiohttp.ClientSession(url) as session:
        visits = await asyncio.gather(*(browse(session) for _ in range(10)))
    await runner.cleanup()
    assert sorted(visits) == list(range(1, 11))

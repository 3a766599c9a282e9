"""A request that starts as it is read has the outcome that it would have had on asyncio."""

import asyncio
import collections
import contextlib
import contextvars
import re
import socket
from types import SimpleNamespace

import pytest
from aiohttp import web
from webtools import app_with, on_threads, parallel_only, serving, shortcuts_only

import gmploop
from gmploop.integrations.aiohttp import prompt
from gmploop.scheduler import cost
from support.services import HOST

pytestmark = [parallel_only, shortcuts_only]


USER = contextvars.ContextVar("user", default="nobody")


async def act(request):
    """One route for all, so that it has been measured before it does anything unusual."""
    match request.query.get("do"):
        case "echo":
            return web.Response(body=await request.read())
        case "sleep":
            await asyncio.sleep(0.001)
        case "fail":
            raise ValueError("on purpose")
        case "redirect":
            raise web.HTTPFound("/")
        case "cancel":
            future = asyncio.get_running_loop().create_future()
            future.cancel()
            await future
        case "exit":
            raise SystemExit(7)
        case "large":
            return web.Response(body=bytes(8_000_000))
        case "last":
            response = web.Response(text="last")
            response.force_close()
            return response
        case "login":
            USER.set("alice")
            await request.read()
        case "who":
            return web.Response(text=f"{USER.get()} done")
    return web.Response(text="done")


@pytest.fixture(autouse=True)
def tries(monkeypatch):
    """Counts the requests that were ended at once, taken over, or left alone."""
    monkeypatch.setattr(cost, "LIGHT_STEP", 3600)
    monkeypatch.setattr(prompt, "_REST", 0)
    counts, answer = collections.Counter(), prompt.RequestHandler._answer

    def counting(self, *args):
        ended = answer(self, *args)
        counts["ended" if ended else "taken over" if self._gmp_begun else "left"] += 1
        return ended

    monkeypatch.setattr(prompt.RequestHandler, "_answer", counting)
    return counts


def get(target="/act", headers=""):
    return f"GET {target} HTTP/1.1\r\nHost: a\r\n{headers}\r\n".encode()


@contextlib.contextmanager
def warm(port):
    with socket.create_connection((HOST, port), timeout=20) as sock:
        for _ in range(20):
            ask(sock, get())
        yield sock


def ask(sock, request):
    sock.sendall(request)
    received = b""
    while not received.endswith(b"done"):
        received += sock.recv(4096)
    return received.partition(b"\r\n\r\n")[2]


def talk(port, request):
    """Send a request, and another once the first has had some answer."""
    with warm(port) as sock:
        sock.sendall(request)
        received = bytearray(sock.recv(1))
        with contextlib.suppress(ConnectionError):
            sock.sendall(get(headers="Connection: close\r\n"))
            while more := sock.recv(2**20):
                received += more
        return re.sub(rb"Date: [^\r]+", b"Date", received)


REQUESTS = {
    **{name: get(f"/act?do={name}") for name in ("fail", "redirect", "cancel", "last")},
    **{name: get(f"/act?do={name}") for name in ("sleep", "large")},
    "close": get(headers="Connection: close\r\n"),
    "body": get("/act?do=echo", "Content-Length: 4\r\n") + b"body",
    "pipelined": get("/act?do=sleep") + get("/act?do=redirect"),
    "missing": get("/missing"),
    "garbage": b"\0 garbage\r\n\r\n",
    "upgrade": get(headers="Connection: upgrade\r\nUpgrade: websocket\r\n"),
}
TAKEN_OVER = {"fail", "cancel", "last", "sleep", "large", "close"}


@pytest.mark.parametrize("kind", REQUESTS)
def test_bytes_and_logs_are_asyncios(kind, tries, caplog):
    async def main():
        async with serving(app_with(act=act)) as port:
            (received,) = await on_threads((talk, port, REQUESTS[kind]))
        logged = [(record.name, record.levelname) for record in caplog.records]
        caplog.clear()
        return received, logged

    assert gmploop.run(main()) == asyncio.run(main())
    assert tries["ended"]
    assert tries["taken over"] >= (kind in TAKEN_OVER)


def test_a_request_that_resumes_the_reading_leaves_its_context_to_no_other(tries):
    def chat(port):
        with warm(port) as sock:
            ask(sock, get("/act?do=login", "Content-Length: 900000\r\n") + bytes(900_000))
            tries.clear()
            return {ask(sock, get("/act?do=who")) for _ in range(5)}

    async def main():
        async with serving(app_with(act=act), read_bufsize=1024) as port:
            return await on_threads((chat, port))

    assert gmploop.run(main()) == [{b"nobody done"}]
    assert tries["ended"]


async def cancel_own_task(request):
    if "do" in request.query:
        request.task.cancel()
        await asyncio.sleep(20)
    return web.Response(text="done")


def test_a_handler_can_cancel_its_connections_task():
    async def main():
        async with serving(app_with(act=cancel_own_task)) as port:
            return await on_threads((talk, port, get("/act?do=cancel")))

    assert gmploop.run(main()) == asyncio.run(main()) == [b""]


def test_requests_are_counted_and_keep_their_connection_alive(tries):
    def chat(port):
        with warm(port) as sock:
            return sock.recv(1)  # The end, once the connection has been idle.

    async def main():
        runner = web.AppRunner(app_with(act=act), keepalive_timeout=1)
        await runner.setup()
        await web.TCPSite(runner, HOST, 0).start()
        ends = await on_threads((chat, runner.addresses[0][1]))
        count = runner.server.requests_count
        await runner.cleanup()
        return ends, count

    assert gmploop.run(main()) == ([b""], 20)
    assert tries["ended"]


def test_a_handler_that_ends_the_program_runs_once(tries):
    def end(port):
        with warm(port) as sock:
            sock.sendall(get("/act?do=exit"))
            return sock.recv(1)

    async def main():
        async with serving(app_with(act=act)) as port:
            await on_threads((end, port))
            await asyncio.sleep(20)

    with pytest.raises(SystemExit) as caught:
        gmploop.run(main())
    assert (caught.value.code, tries["taken over"]) == (7, 0)
    assert tries["ended"]


def test_the_connections_task_takes_over_before_the_connection_can_be_lost(
    tries, monkeypatch, caplog
):
    ends, handle = [], web.RequestHandler._handle_request

    async def hang_up(protocol, request, *more):
        if "do" not in request.query:
            return await handle(protocol, request, *more)
        request.transport.close()
        try:
            await asyncio.sleep(20)
        except asyncio.CancelledError:
            ends.append("cancelled")
            raise

    async def main():
        async with serving(app_with(act=act), handler_cancellation=True) as port:
            await on_threads((talk, port, get("/act?do=nothing")))
            async with asyncio.timeout(10):
                while not ends:
                    await asyncio.sleep(0.002)

    # For `prompt` alone: a patch of aiohttp's own class would keep the connection at home.
    module = vars(prompt._module) | {"RequestHandler": SimpleNamespace(_handle_request=hang_up)}
    monkeypatch.setattr(prompt, "_module", SimpleNamespace(**module))
    gmploop.run(main())
    assert (ends, tries["taken over"], caplog.records) == (["cancelled"], 1, [])

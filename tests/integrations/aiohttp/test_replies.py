"""The shortcuts for plain routes and responses leave the same bytes and state as aiohttp does."""

import asyncio
import re

import pytest
from aiohttp import web, web_response
from aiohttp.abc import AbstractAccessLogger
from webtools import app_with, serving, shortcuts_only

import gmploop
from gmploop.integrations.aiohttp import replies
from support.services import HOST

pytestmark = shortcuts_only


def changed(change):
    def make():
        response = web.Response(text="text")
        change(response)
        return response

    return make


BRIEF = {
    "text": lambda: web.Response(text="héllo"),
    "json": lambda: web.json_response([1], status=201, headers={"X-A": "b"}),
    "bytes": lambda: web.Response(body=b"x"),
    "large": lambda: web.Response(body=bytes(8_000_000)),
    "reason": lambda: web.Response(text="x", status=418, reason="Short"),
    "preset": lambda: web.Response(text="x", headers={"Server": "s", "Connection": "c"}),
    "closing": changed(web.Response.force_close),
    "bad-header": lambda: web.Response(text="x", headers={"X-A": "b\r\nc"}),
}
OTHERS = {
    "empty": web.Response,
    "no-content": lambda: web.Response(status=204, body=b"x"),
    "bytearray": lambda: web.Response(body=bytearray(b"x")),
    "length": lambda: web.Response(text="xy", headers={"Content-Length": "2"}),
    "cookie": changed(lambda response: response.set_cookie("a", "b")),
    "chunked": changed(web.Response.enable_chunked_encoding),
    "compressed": changed(lambda response: response.enable_compression(web.ContentCoding.deflate)),
}
REQUESTS = ["GET / HTTP/1.1", "GET /?a=b HTTP/1.1", "HEAD / HTTP/1.1", "GET / HTTP/1.0"]


def outcome(run, make, line):
    """Return what a client gets for the same request twice, and what an access logger sees."""
    logged = []

    class Logger(AbstractAccessLogger):
        def log(self, request, response, time):
            match = request.match_info
            for each in response, request.writer:
                simple = (bool, int, str, type(None))
                logged.append({k: v for k, v in vars(each).items() if isinstance(v, simple)})
            logged.append((type(match), dict(match), match.route.method, len(match.apps)))
            logged.append((list(response.headers), match.current_app is request.app))

    async def handler(request):
        return make()

    async def main():
        app = app_with(web.get("/", handler))
        async with serving(app, access_log_class=Logger) as port:
            reader, writer = await asyncio.open_connection(HOST, port)
            head = f"{line}\r\nHost: a\r\n"
            writer.write(f"{head}\r\n{head}Connection: close\r\n\r\n".encode())
            received = await reader.read()
            writer.close()
            return re.sub(rb"Date: [^\r]+", b"Date", received)

    return run(main()), logged


@pytest.mark.parametrize("line", REQUESTS)
@pytest.mark.parametrize("kind", BRIEF | OTHERS)
def test_bytes_and_state_are_aiohttps(kind, line, monkeypatch):
    started, start = [], replies.start
    monkeypatch.setattr(replies, "start", lambda *args: started.append(1) or start(*args))
    make = (BRIEF | OTHERS)[kind]
    assert outcome(gmploop.run, make, line) == outcome(asyncio.run, make, line)
    assert bool(started) == (kind in BRIEF and line in REQUESTS[:2])


@pytest.mark.parametrize("method", ["prepare", "write_eof", "_prepare_headers", "_write_headers"])
def test_a_patched_method_is_called(method, monkeypatch):
    calls, original = [], getattr(web.Response, method)
    monkeypatch.setattr(web.Response, method, lambda *args: calls.append(1) or original(*args))
    outcome(gmploop.run, BRIEF["text"], REQUESTS[0])
    assert len(calls) == 2


def test_a_replaced_server_name_is_sent(monkeypatch):
    monkeypatch.setattr(web_response, "SERVER_SOFTWARE", "hidden")
    assert b"Server: hidden" in outcome(gmploop.run, BRIEF["text"], REQUESTS[0])[0]


def test_an_apps_hooks_run_when_its_server_has_a_wrapped_handler():
    async def handler(request):
        return web.Response(text="text")

    async def add_header(request, response):
        response.headers["X-Hook"] = "ran"

    async def main():
        app = app_with(web.get("/", handler))
        app.on_response_prepare.append(add_header)
        runner = web.AppRunner(app)
        await runner.setup()
        handle = runner.server.request_handler
        runner.server.request_handler = lambda request: handle(request)
        await web.TCPSite(runner, HOST, 0).start()
        reader, writer = await asyncio.open_connection(HOST, runner.addresses[0][1])
        writer.write(b"GET / HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n")
        received = await reader.read()
        writer.close()
        await runner.cleanup()
        return received

    assert b"X-Hook: ran" in gmploop.run(main())

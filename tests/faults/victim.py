"""The server that the fault tests run: an aiohttp app, an echo protocol, and one that is broken.

It prints its three ports. Everything but ``/control`` and ``/count`` can run away from home.
"""

import asyncio
import json
import os
import resource
import signal
import sys
import threading
import time
import warnings

from aiohttp import web

import gmploop

HOST = "127.0.0.1"
IMPOSSIBLE_STACK = 2**48  # The system refuses a thread that asks for this much.
counts = {"hits": 0, "signals": 0}


class Planned(Exception):
    pass


def fail(place, *_):
    raise Planned(place)


async def fail_later(place):
    await asyncio.sleep(0.001)
    raise Planned(place)


class Echo(asyncio.Protocol):
    """A connection that begins with ``!name`` fails in that kind of callback."""

    def __init__(self):
        self.place = None

    def connection_made(self, transport):
        self.transport = transport

    def data_received(self, data):
        if self.place is None:
            self.place = data[1:].decode() if data.startswith(b"!") else ""
            self.schedule_failure(asyncio.get_running_loop())
        self.fail_in("data_received")
        self.transport.write(data)

    def schedule_failure(self, loop):
        if self.place == "call_soon":
            loop.call_soon(fail, self.place)
        elif self.place == "call_later":
            loop.call_later(0.001, fail, self.place)
        elif self.place == "done_callback":
            future = loop.create_future()
            future.add_done_callback(self.on_done)
            future.set_result(None)
        elif self.place in ("pause_writing", "resume_writing"):
            while self.transport.is_reading():  # A quick client can take any one write whole.
                self.transport.write(bytes(4_000_000))

    def on_done(self, future):
        fail("done_callback")

    def pause_writing(self):
        self.transport.pause_reading()
        self.fail_in("pause_writing")

    def resume_writing(self):
        self.transport.resume_reading()
        self.fail_in("resume_writing")

    def eof_received(self):
        self.fail_in("eof_received")

    def connection_lost(self, error):
        self.fail_in("connection_lost")

    def fail_in(self, place):
        if place == self.place:
            fail(place)


class Broken(asyncio.Protocol):
    def connection_made(self, transport):
        transport.close()
        fail("connection_made")


async def echo(request):
    return web.Response(body=await request.read())


async def count(request):
    counts["hits"] += 1
    return web.Response(body=await request.read())


async def block(request):
    time.sleep(0.005)
    return web.Response(body=await request.read())


async def flood(request):
    response = web.StreamResponse()
    await response.prepare(request)
    while True:
        await response.write(bytes(65536))


async def never(request):
    how = request.match_info["how"]
    if how == "blocks":
        time.sleep(3600)
    while how == "computes":
        pass
    await asyncio.sleep(3600)


async def failing_body():
    yield b"a start"
    fail("body")


async def raises(request):
    place = request.match_info["place"]
    if place == "handler":
        fail(place)
    if place == "task":
        await asyncio.create_task(fail_later(place))
    return web.Response(body=failing_body() if place == "body" else b"")


@web.middleware
async def middleware(request, handler):
    if request.path == "/raises/middleware":
        fail("middleware")
    return await handler(request)


async def on_prepare(request, response):
    if request.path == "/raises/on_response_prepare" and response.status == 200:
        fail("on_response_prepare")


async def control(request):
    scheduler = asyncio.get_running_loop().scheduler
    match request.match_info["action"]:
        case "limit_descriptors":
            limit = len(os.listdir("/dev/fd")) + 10
            resource.setrlimit(resource.RLIMIT_NOFILE, (limit, limit))
        case "refuse_threads":
            threading.stack_size(IMPOSSIBLE_STACK)
        case "allow_threads":
            threading.stack_size(0)
        case "fork":
            await fork()
    return web.json_response(counts | {"steps": sum(p.load.steps for p in scheduler.ps)})


async def fork():
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        child = os.fork()
    if not child:
        os._exit(gmploop.run(use_a_new_loop()))
    _, status = await asyncio.to_thread(os.waitpid, child, 0)
    assert os.waitstatus_to_exitcode(status) == 42


async def use_a_new_loop():
    return await asyncio.to_thread(int, "40") + await gmploop.go(asyncio.sleep(0.001, 2))


def note_signal(*_):
    counts["signals"] += 1


async def serve():
    loop = asyncio.get_running_loop()
    app = web.Application(middlewares=[middleware], client_max_size=2**26)
    app.on_response_prepare.append(on_prepare)
    app.router.add_routes(
        [
            web.post("/echo", echo),
            web.post("/count", count),
            web.post("/block", block),
            web.post("/flood", flood),
            web.post("/never/{how}", never),
            web.post("/raises/{place}", raises),
            web.post("/control/{action}", control),
        ]
    )
    runner = web.AppRunner(app, shutdown_timeout=0.2)
    await runner.setup()
    await web.TCPSite(runner, HOST, 0).start()
    servers = [await loop.create_server(protocol, HOST, 0) for protocol in (Echo, Broken)]
    stopped = asyncio.Event()
    loop.add_signal_handler(signal.SIGTERM, stopped.set)
    loop.add_signal_handler(signal.SIGUSR1, note_signal)
    signal.signal(signal.SIGUSR2, lambda *_: loop.call_soon_threadsafe(note_signal))
    addresses = [runner.addresses[0], *(server.sockets[0].getsockname() for server in servers)]
    try:
        print(json.dumps([address[1] for address in addresses]), flush=True)
        await stopped.wait()
    finally:
        for server in servers:
            server.close()
        await runner.cleanup()


if __name__ == "__main__":
    # With a handler of the program's own, Ctrl-C raises at once, wherever home happens to be.
    own_handler = "--raise-at-once" in sys.argv
    signal.signal(
        signal.SIGINT,
        (lambda *how: signal.default_int_handler(*how))
        if own_handler
        else signal.default_int_handler,
    )
    if "--no-threads" in sys.argv:
        threading.stack_size(IMPOSSIBLE_STACK)
    try:
        gmploop.run(serve(), procs=3)
    except KeyboardInterrupt:
        sys.exit(130)

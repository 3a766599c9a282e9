"""`web.run_app` drains its requests side by side and stops on time, whatever a handler does."""

import concurrent.futures
import contextlib
import http.client
import signal
import subprocess
import sys

import pytest
from webtools import known_only

from support.services import HOST

pytestmark = known_only

PROGRAM = """
import asyncio, socket, sys, time
from aiohttp import web
import gmploop

seen = []

@web.middleware
async def stateful(request, handler):
    seen.append(request.path)
    return await handler(request)

async def block(request):
    await asyncio.sleep(float(request.query["first"]))
    began = time.monotonic()
    time.sleep(float(request.query["then"]))
    return web.Response(text=f"{began} {time.monotonic()}")

async def count(request):
    return web.Response(text=str(request.protocol._manager.server.requests_count))

async def cleanup(app):
    print("cleaned up", flush=True)

app = web.Application(middlewares=[stateful] if sys.argv[3] == "handler" else [])
app.add_routes([web.get("/block", block), web.get("/count", count)])
app.on_cleanup.append(cleanup)
sock = socket.create_server((sys.argv[1], 0))
print(sock.getsockname()[1], flush=True)
loop = gmploop.new_event_loop(2)
web.run_app(app, sock=sock, print=None, loop=loop, shutdown_timeout=float(sys.argv[2]))
"""

what_leaves = pytest.mark.parametrize("leaves", ["connection", "handler"])


def ask(port, path):
    with contextlib.closing(http.client.HTTPConnection(HOST, port, timeout=30)) as connection:
        connection.request("GET", path)
        return connection.getresponse().read().decode()


@contextlib.contextmanager
def stopped_during(folder, paths, leaves, shutdown_timeout, stop=signal.SIGTERM):
    """Yield the server and the answers to come, once the signal has met all of these requests."""
    (script := folder / "app.py").write_text(PROGRAM)
    command = [sys.executable, script, HOST, str(shutdown_timeout), leaves]
    with (
        concurrent.futures.ThreadPoolExecutor(len(paths)) as threads,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as app,
    ):
        try:
            port = int(app.stdout.readline())
            answers, polls = [threads.submit(ask, port, path) for path in paths], 1
            while int(ask(port, "/count")) < len(paths) + polls:
                polls += 1
            app.send_signal(stop)
            yield app, answers
        finally:
            app.kill()


@what_leaves
def test_requests_that_wait_and_then_block_drain_side_by_side(tmp_path, leaves):
    with stopped_during(tmp_path, ["/block?first=1&then=0.5"] * 30, leaves, 60) as (app, answers):
        spans = [tuple(map(float, answer.result().split())) for answer in answers]
        assert app.communicate(timeout=20)[0] == "cleaned up\n"
    assert max(sum(began <= now < ended for began, ended in spans) for now, _ in spans) > 5
    assert app.returncode == 0


@what_leaves
@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
def test_a_handler_that_is_blocked_for_good_holds_up_nothing(tmp_path, leaves, stop):
    paths = ["/block?first=0&then=3600", "/block?first=0.6&then=3600"]
    paths += ["/block?first=0.6&then=0.01"] * 4
    with stopped_during(tmp_path, paths, leaves, 1, stop) as (app, answers):
        assert all(answer.result() for answer in answers[2:])
        assert app.communicate(timeout=15)[0] == "cleaned up\n"
    assert app.returncode == 0

"""SIGTERM and SIGINT end a loaded `web.run_app` cleanly. SHUTDOWN_RUNS says how many of each."""

import concurrent.futures
import contextlib
import http.client
import os
import signal
import subprocess
import sys
import threading

import pytest

from support.services import HOST

RUNS = int(os.environ.get("SHUTDOWN_RUNS", "3"))
PROGRAM = """
import asyncio, logging, socket, sys, time
from aiohttp import web
import gmploop

if not gmploop.compat.runtime.runs_in_parallel():
    logging.getLogger("gmploop").setLevel(logging.ERROR)
hits = 0

async def compute(request):
    return web.Response(text=str(sum(range(20_000))))

async def block(request):
    time.sleep(0.005)
    return web.Response(text="done")

async def count(request):
    global hits
    hits += 1
    return web.Response(text="counted")

async def slow(request):
    response = web.StreamResponse()
    await response.prepare(request)
    await asyncio.sleep(0.3)
    await response.write(b"finished")
    return response

async def cleanup(app):
    print("cleaned up")

app = web.Application()
app.add_routes([web.get(f"/{each.__name__}", each) for each in (compute, block, count, slow)])
app.on_cleanup.append(cleanup)
sock = socket.create_server((sys.argv[1], 0))
print(sock.getsockname()[1], flush=True)
web.run_app(app, sock=sock, print=None, loop=gmploop.new_event_loop(4))
"""


def load(port, paths, answered):
    """Ask until the server goes. An answer that has begun must be whole."""
    with contextlib.closing(http.client.HTTPConnection(HOST, port, timeout=20)) as connection:
        for number in range(100_000):
            try:
                connection.request("GET", paths[number % len(paths)])
                response = connection.getresponse()
            except ConnectionError:
                return
            assert response.status == 200
            assert response.read()
            if number == 5:
                answered.release()


@pytest.mark.parametrize("run", range(RUNS))
@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
def test_requests_finish_and_cleanup_runs(stop, run):
    mixes = [["/compute"], ["/block"], ["/compute", "/count"], ["/count", "/block"]] * 2
    answered = threading.Semaphore(0)
    # An old aiohttp turns the GIL back on, and Python warns of that.
    command = [sys.executable, "-Wignore:The global interpreter lock", "-c", PROGRAM, HOST]
    with (
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as app,
        concurrent.futures.ThreadPoolExecutor(len(mixes)) as threads,
        contextlib.ExitStack() as stack,
    ):
        stack.callback(app.kill)
        port = int(app.stdout.readline())
        clients = [threads.submit(load, port, paths, answered) for paths in mixes]
        assert all(answered.acquire(timeout=20) for _ in mixes)
        connection = http.client.HTTPConnection(HOST, port, timeout=20)
        stack.callback(connection.close)
        connection.request("GET", "/slow")
        in_flight = connection.getresponse()
        app.send_signal(stop)
        assert in_flight.read() == b"finished"
        assert app.communicate(timeout=20) == ("cleaned up\n", "")
        assert app.returncode == 0
        for client in clients:
            client.result()

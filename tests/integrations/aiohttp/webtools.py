"""An aiohttp server on the loop under test, and clients on plain threads."""

import asyncio
import concurrent.futures
import contextlib
import http.client
import re
import sys
import threading

import aiohttp
import pytest
from aiohttp import web

from support.build import parallel_only as parallel_only
from support.loops import on_gmploop
from support.services import HOST

AIOHTTP = tuple(map(int, re.findall(r"\d+", aiohttp.__version__)[:3]))
is_known = (3, 13) <= AIOHTTP <= (3, 14, 5)
known_only = pytest.mark.skipif(not is_known, reason="this aiohttp has not been read")
shortcuts_only = pytest.mark.skipif(
    AIOHTTP != (3, 14, 5), reason="the shortcuts need aiohttp 3.14.5"
)
free_connections_only = pytest.mark.skipif(
    sys.version_info < (3, 14), reason="connections stay at home before 3.14"
)


def away():
    """Where isolated code should run."""
    return "away" if on_gmploop() and is_known else "home"


def place():
    return "home" if threading.current_thread().name == "MainThread" else "away"


async def where(request):
    return web.Response(text=place())


def app_with(*routes, middlewares=(), **handlers):
    app = web.Application(middlewares=middlewares)
    app.add_routes([*routes, *(web.route("*", f"/{name}", h) for name, h in handlers.items())])
    return app


@contextlib.asynccontextmanager
async def serving(app, tls=None, **options):
    """Yield the port of a running app."""
    runner = web.AppRunner(app, **options)
    await runner.setup()
    try:
        await web.TCPSite(runner, HOST, 0, ssl_context=tls).start()
        yield runner.addresses[0][1]
    finally:
        await runner.cleanup()


def converse(port, requests, tls=None):
    """Send paths, or (path, body, headers), on one connection. Return each status and text."""
    if tls is None:
        connection = http.client.HTTPConnection(HOST, port, timeout=20)
    else:
        connection = http.client.HTTPSConnection(HOST, port, timeout=20, context=tls)
    with contextlib.closing(connection):
        answers = []
        for request in requests:
            path, body, headers = (request, None, {}) if isinstance(request, str) else request
            connection.request("GET" if body is None else "POST", path, body, headers)
            response = connection.getresponse()
            answers.append((response.status, response.read().decode()))
        return answers


async def on_threads(*calls):
    """Make each (function, *args) call on a thread of its own."""
    loop = asyncio.get_running_loop()
    with concurrent.futures.ThreadPoolExecutor(len(calls)) as threads:
        return await asyncio.gather(*(loop.run_in_executor(threads, *call) for call in calls))


async def texts(port, *requests, tls=None):
    (answers,) = await on_threads((converse, port, requests, tls))
    return [text for _, text in answers]

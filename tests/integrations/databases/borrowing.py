"""What the tests of the database clients have in common."""

import asyncio
import contextlib
import functools
import sys
import threading
from urllib.parse import urlsplit

import pytest

import gmploop
from support.loops import on_gmploop
from support.services import HOST

HOME = threading.get_ident()

needs_a_task_per_thread = pytest.mark.skipif(
    sys.version_info < (3, 14), reason="these clients ask for the current task"
)


@pytest.fixture(autouse=True)
def no_cost_rule(monkeypatch):
    monkeypatch.setenv("GMPLOOP_COST_RULE", "off")


def expect(found, wanted):
    """pytest's `assert` would keep a task at home."""
    if found != wanted:
        raise AssertionError(f"{found!r:.80} is not {wanted!r:.80}")


def is_away():
    return threading.get_ident() != HOME


async def placed(function, first, *args):
    """Give the result, and whether the task began on a worker."""
    return is_away(), await functools.partial(function, first)(*args)


async def at_home(function, *args):
    asyncio.all_tasks()
    return await function(*args)


async def on_workers(function, arguments, *, beside=()):
    """Run a task for each tuple of arguments, and more at home. Give the results of them all."""
    away = [placed(function, *each) for each in arguments]
    async with asyncio.timeout(30):
        found = await asyncio.gather(*away, *(at_home(function, *each) for each in beside))
    assert any(where for where, _ in found[: len(away)]) == on_gmploop(), str(gmploop.report())
    return [result for _, result in found[: len(away)]] + found[len(away) :]


async def until(condition):
    async with asyncio.timeout(10):
        while not await condition():
            await asyncio.sleep(0.005)


async def _pump(reader, writer):
    with contextlib.closing(writer), contextlib.suppress(OSError):
        while data := await reader.read(65536):
            writer.write(data)


@contextlib.asynccontextmanager
async def relay_to(url, greet=None, **options):
    """Yield the port of a proxy for a server, and the writers that lead to its clients."""
    clients, tasks = [], []

    async def serve(reader, writer):
        tasks.append(asyncio.current_task())
        if greet is not None:
            await greet(reader, writer)
        clients.append(writer)
        from_server, to_server = await asyncio.open_connection(HOST, urlsplit(url).port)
        await asyncio.gather(_pump(reader, to_server), _pump(from_server, writer))
        with contextlib.suppress(OSError):  # Or a later test would be blamed for the error.
            await writer.wait_closed()

    async with await asyncio.start_server(serve, HOST, 0, **options) as server:
        yield server.sockets[0].getsockname()[1], clients
        await asyncio.gather(*tasks)

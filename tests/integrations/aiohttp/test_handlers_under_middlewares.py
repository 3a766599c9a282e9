"""Handlers whose statements leave home, while their middlewares and their connection stay."""

import asyncio
import contextvars
import threading
import time
import traceback

import pytest
from aiohttp import web
from webtools import app_with, away, converse, on_threads, serving, texts

import gmploop

pytestmark = pytest.mark.usefixtures("no_cost_rule")

seen = []
tables = {}
note = contextvars.ContextVar("note", default="")


def place():
    """Other tests' `setattr` could reach the one in `webtools`, and so a caller could not block."""
    return "home" if threading.current_thread().name == "MainThread" else "away"


@pytest.fixture(autouse=True)
def _forget():
    seen.clear()


@web.middleware
async def stateful(request, handler):
    tables["last"] = []
    note.set("from the middleware")
    try:
        return await handler(request)
    except ValueError as error:
        seen.append([frame.name for frame in traceback.extract_tb(error.__traceback__)][-1])
        return web.Response(text=str(error))
    finally:
        seen.append(place())


async def last_of_three(handler, *body):
    """The first request is timed at home, unless it looks as if it blocks."""
    async with serving(app_with(it=handler, middlewares=[stateful])) as port:
        return (await texts(port, *[("/it", *body, {}) if body else "/it"] * 3))[-1]


async def test_a_handler_leaves_its_stateful_middleware_at_home():
    async def handler(request):
        return web.Response(text=f"{place()} {note.get()}")

    assert await last_of_three(handler) == f"{away()} from the middleware"
    assert seen == ["home"] * 3


async def test_its_exception_reaches_the_middleware():
    async def fail(request):
        raise ValueError(place())

    assert await last_of_three(fail) == away()
    assert seen[-2:] == ["fail", "home"]


@pytest.mark.parametrize("size", [1, 900_000])
async def test_it_reads_the_body(size):
    async def measure(request):
        return web.Response(text=str(len(await request.read())) + place())

    assert await last_of_three(measure, bytes(size)) == f"{size}{away()}"


async def test_it_reads_a_form():
    def checked(name, password):
        return f"{name} {password.decode()} {place()}"

    async def log_in(request):
        form = await request.post()
        name = form["name"]
        answer = checked(name, form["password"].encode())
        tables[name] = []
        return web.Response(text=answer)

    request = "/it", b"name=ann&password=1", {"Content-Type": "application/x-www-form-urlencoded"}
    async with serving(app_with(it=log_in)) as port:
        assert (await texts(port, *[request] * 3))[-1] == f"ann 1 {away()}"


async def test_a_view_leaves_too():
    class Page(web.View):
        async def get(self):
            return web.Response(text=place())

    assert await last_of_three(Page) == away()


async def test_it_blocks_after_a_sleep():
    async def nap(request):
        await asyncio.sleep(0.001)
        time.sleep(0.001)
        return web.Response(text=place())

    assert await last_of_three(nap) == away()


@pytest.mark.gmploop_only
async def test_blocking_handlers_overlap_from_the_first_request():
    barrier = gmploop.threadsafe(threading.Barrier(12, timeout=10))

    async def meet(request):
        time.sleep(0.001)
        barrier.wait()
        return web.Response(text=place())

    async with serving(app_with(meet=meet, middlewares=[stateful])) as port:
        assert await on_threads(*[(converse, port, ["/meet"])] * 12) == [[(200, "away")]] * 12


@pytest.mark.parametrize("door", ["match_info", "method"])
async def test_a_request_that_a_middleware_has_altered_stays_home(door):
    async def text():
        return "replaced"

    @web.middleware
    async def alter(request, handler):
        tables["last"] = []
        if door == "match_info":
            request.match_info["cart"] = seen
        else:
            request.text = text
        return await handler(request)

    async def read(request):
        return web.Response(text=place() + request.path)

    async with serving(app_with(read=read, middlewares=[alter])) as port:
        assert await texts(port, *["/read"] * 3) == ["home/read"] * 3

"""Handlers that leave home without their connection."""

import asyncio
import contextvars
import sys
import threading
import time
import traceback

import pytest
from aiohttp import web
from webtools import (
    app_with,
    away,
    converse,
    on_threads,
    place,
    serving,
    texts,
    where,
)

import gmploop

pytestmark = pytest.mark.usefixtures("no_cost_rule")

seen = []
note = contextvars.ContextVar("note", default="")


@pytest.fixture(autouse=True)
def _forget():
    seen.clear()


@web.middleware
async def stateful(request, handler):
    seen.append(place())
    note.set("from the middleware")
    try:
        return await handler(request)
    except ValueError as error:
        seen.append([frame.name for frame in traceback.extract_tb(error.__traceback__)][-1])
        return web.Response(text=str(error))
    finally:
        seen.append((place(), note.get()))


async def test_a_handler_leaves_its_stateful_middleware_at_home():
    async def handler(request):
        text = f"{place()} {note.get()}"
        note.set("from the handler")
        return web.Response(text=text)

    async with serving(app_with(handler=handler, middlewares=[stateful])) as port:
        assert await texts(port, "/handler") == [f"{away()} from the middleware"]
    assert seen == ["home", ("home", "from the handler")]


async def test_its_exception_reaches_the_middleware():
    async def fail(request):
        raise ValueError(place())

    async with serving(app_with(fail=fail, middlewares=[stateful])) as port:
        assert await texts(port, "/fail") == [away()]
    assert seen[1] == "fail"


@pytest.mark.parametrize("size", [1, 900_000])
async def test_it_reads_the_body(size, monkeypatch):
    monkeypatch.setattr("gmploop.integrations.aiohttp.excursions._BODY_PATIENCE", 20)

    async def measure(request):
        return web.Response(text=f"{len(await request.read())} {place()}")

    async with serving(app_with(measure=measure, middlewares=[stateful])) as port:
        assert await texts(port, *[("/measure", bytes(size), {})] * 3) == [f"{size} {away()}"] * 3


async def test_a_middlewares_timeout_cancels_it():
    @web.middleware
    async def limit(request, handler):
        try:
            async with asyncio.timeout(0.3):
                return await handler(request)
        except TimeoutError:
            seen.append(asyncio.current_task().cancelling())
            return web.Response(text="too slow")

    async def slow(request):
        await asyncio.sleep(30)

    async with serving(app_with(slow=slow, middlewares=[limit])) as port:
        assert await texts(port, "/slow") == ["too slow"]
    assert seen == [0]


async def test_its_own_timeout_works():
    async def limited(request):
        try:
            async with asyncio.timeout(0.01):
                await asyncio.sleep(30)
        except TimeoutError:
            return web.Response(text=place())

    async with serving(app_with(limited=limited, middlewares=[stateful])) as port:
        assert await texts(port, "/limited") == [away() if sys.version_info >= (3, 14) else "home"]


@pytest.mark.gmploop_only
async def test_blocking_handlers_overlap():
    barrier = gmploop.threadsafe(threading.Barrier(12, timeout=20))

    async def meet(request):
        time.sleep(0.001)
        barrier.wait()
        return web.Response(text=place())

    async with serving(app_with(meet=meet, middlewares=[stateful])) as port:
        assert await on_threads(*[(converse, port, ["/meet"])] * 12) == [[(200, "away")]] * 12


class Guarded(web.View):
    login_required = True


class Secret(Guarded):
    async def get(self):
        return web.Response(text="the secret")


async def test_a_middleware_sees_the_handlers_attributes():
    @web.middleware
    async def guard(request, handler):
        seen.append(handler.__name__)
        if getattr(handler, "login_required", False):
            return web.Response(text="denied")
        return await handler(request)

    async with serving(app_with(secret=Secret, where=where, middlewares=[guard])) as port:
        assert await texts(port, "/secret", "/where") == ["denied", away()]
    assert seen == ["Secret", "where"]


async def test_a_middleware_that_compares_handlers_gets_the_real_one():
    @web.middleware
    async def compare(request, handler):
        seen.append(handler is where)
        return await handler(request)

    async with serving(app_with(where=where, middlewares=[compare])) as port:
        assert await texts(port, "/where") == ["home"]
    assert seen == [True]


async def test_a_middleware_may_pass_more_than_the_request():
    @web.middleware
    async def inject(request, handler):
        seen.append(None)
        return await handler(request, user="owner")

    async def greet(request, user="nobody"):
        return web.Response(text=user)

    async with serving(app_with(greet=greet, middlewares=[inject])) as port:
        assert await texts(port, "/greet") == ["owner"]


@pytest.mark.parametrize("door", ["match_info", "method"])
async def test_a_request_that_a_middleware_has_altered_stays_home(door):
    async def text():
        return "replaced"

    @web.middleware
    async def alter(request, handler):
        seen.append(None)
        if door == "match_info":
            request.match_info["cart"] = seen
        else:
            request.text = text
        return await handler(request)

    async with serving(app_with(where=where, middlewares=[alter])) as port:
        assert await texts(port, "/where") == ["home"]

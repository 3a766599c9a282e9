"""Each app reads a count through one door to shared state, computes, and writes it back."""

import contextvars
import functools
import itertools
import logging.handlers
import os
import time
from collections import defaultdict

import pytest
from aiohttp import web
from aiohttp.abc import AbstractAccessLogger
from webtools import app_with, converse, free_connections_only, on_threads, serving, where

from gmploop import isolation
from gmploop.integrations.aiohttp import judging

pytestmark = [pytest.mark.gmploop_only, pytest.mark.usefixtures("no_cost_rule")]

CLIENTS, REQUESTS = 6, 8
COUNT = web.AppKey("count", list)

doors = []
hits = 0
table = {}
inherited = contextvars.ContextVar("inherited")


def door(make):
    doors.append(make)
    return make


def bump(count):
    time.sleep(0.0005)
    return count + 1


def answer():
    return web.Response(text="ok")


def by_call(action, **options):
    async def handler(request):
        action()
        return answer()

    return app_with(door=handler, **options)


@door
def rebound_global(patch, folder):
    patch.setitem(globals(), "hits", 0)

    async def handler(request):
        global hits
        hits = bump(hits)
        return answer()

    return app_with(door=handler), lambda: hits


@door
def mutable_global(patch, folder):
    table["n"] = 0
    return by_call(lambda: table.update(n=bump(table["n"]))), lambda: table["n"]


@door
def closure_cell(patch, folder):
    count = 0

    def action():
        nonlocal count
        count = bump(count)

    return by_call(action), lambda: count


@door
def class_attribute(patch, folder):
    class Stats:
        count = 0

        @classmethod
        def add(cls):
            cls.count = bump(cls.count)

    return by_call(Stats.add), lambda: Stats.count


@door
def function_attribute(patch, folder):
    def action():
        action.count = bump(action.count)

    action.count = 0
    return by_call(action), lambda: action.count


def add_to(box):
    box[0] = bump(box[0])


@door
def mutable_default(patch, folder):
    def action(box=[0]):  # noqa: B006
        add_to(box)

    return by_call(action), lambda: action.__defaults__[0][0]


@door
def cached_result(patch, folder):
    @functools.cache
    def box():
        return [0]

    box()
    return by_call(lambda: add_to(box())), lambda: box()[0]


@door
def partial_argument(patch, folder):
    box = [0]
    return by_call(functools.partial(add_to, box)), lambda: box[0]


class Counter:
    count = 0

    async def handle(self, request):
        self()
        return answer()

    def __call__(self):
        self.count = bump(self.count)

    def __add__(self, other):
        self()

    @property
    def next(self):
        self()


@door
def bound_method(patch, folder):
    counter = Counter()
    return app_with(door=counter.handle), lambda: counter.count


@door
def callable_instance(patch, folder):
    counter = Counter()
    return by_call(counter), lambda: counter.count


@door
def operator_overload(patch, folder):
    counter = Counter()
    return by_call(lambda: counter + 1), lambda: counter.count


@door
def property_that_writes(patch, folder):
    counter = Counter()
    return by_call(lambda: counter.next), lambda: counter.count


@door
def decorator(patch, folder):
    box = [0]

    @functools.wraps(where)
    async def wrapper(request):
        add_to(box)
        return await where(request)

    return app_with(door=wrapper), lambda: box[0]


@door
def context_variable(patch, folder):
    inherited.set(box := [0])
    return by_call(lambda: add_to(inherited.get())), lambda: box[0]


def by_request(find):
    async def handler(request):
        add_to(find(request))
        return answer()

    app = app_with(door=handler)
    app[COUNT] = [0]
    return app, lambda: app[COUNT][0]


@door
def request_app(patch, folder):
    return by_request(lambda request: request.app[COUNT])


@door
def config_dict(patch, folder):
    return by_request(lambda request: request.config_dict[COUNT])


@door
def match_info(patch, folder):
    return by_request(lambda request: request.match_info.apps[0][COUNT])


@door
def request_state(patch, folder):
    box, key = [0], getattr(web, "RequestKey", web.AppKey)("box", list)

    @web.middleware
    async def provide(request, handler):
        request[key] = box
        return await handler(request)

    async def handler(request):
        add_to(request[key])
        return answer()

    return app_with(door=handler, middlewares=[provide]), lambda: box[0]


@door
def middleware(patch, folder):
    box = [0]

    @web.middleware
    async def counting(request, handler):
        add_to(box)
        return await handler(request)

    return app_with(door=where, middlewares=[counting]), lambda: box[0]


@door
def on_response_prepare(patch, folder):
    box, app = [0], app_with(door=where)

    async def prepare(request, response):
        add_to(box)

    app.on_response_prepare.append(prepare)
    return app, lambda: box[0]


@door
def body_generator(patch, folder):
    box = [0]

    async def body():
        add_to(box)
        yield b"ok"

    async def handler(request):
        return web.Response(body=body())

    return app_with(door=handler), lambda: box[0]


@door
def expect_handler(patch, folder):
    box = [0]

    async def expect(request):
        add_to(box)

    return app_with(web.get("/door", where, expect_handler=expect)), lambda: box[0]


@door
def access_logger(patch, folder):
    box = [0]

    class Counting(AbstractAccessLogger):
        def log(self, request, response, time):
            add_to(box)

    return app_with(door=where), lambda: box[0], {"access_log_class": Counting}


@door
def log_filter(patch, folder):
    box, logger = [0], logging.Logger("door")
    logger.addFilter(lambda record: add_to(box))
    return by_call(lambda: logger.error("hello")), lambda: box[0]


@door
def patched_framework(patch, folder):
    box, write_eof = [0], web.Response.write_eof

    async def counting(self, *args):
        add_to(box)
        await write_eof(self, *args)

    patch.setattr(web.Response, "write_eof", counting)
    return app_with(door=where), lambda: box[0]


@door
def environment(patch, folder):
    patch.setenv("DOOR_COUNT", "0")

    def action():
        os.environ["DOOR_COUNT"] = str(bump(int(os.environ["DOOR_COUNT"])))

    return by_call(action), lambda: int(os.environ["DOOR_COUNT"])


@door
def file_system(patch, folder):
    path = str(folder)

    def action():
        open(os.path.join(path, str(bump(len(os.listdir(path))))), "w").close()

    return by_call(action), lambda: len(os.listdir(path))


@door
def default_dictionary(patch, folder):
    seen = defaultdict(int)
    return by_call(lambda: seen[bump(len(seen))]), lambda: len(seen)


@door
def shared_iterator(patch, folder):
    numbers, pairs = itertools.count(), logging.Logger("pairs")
    pairs.addHandler(handler := logging.handlers.BufferingHandler(1000))

    def action():
        if bump(next(numbers)) == next(numbers):
            pairs.error("consecutive")

    return by_call(action), lambda: len(handler.buffer)


async def count_after_load(make, patch, folder):
    app, count, *options = make(patch, folder)
    requests = [("/door", None, {"Expect": "100-continue"} if make is expect_handler else {})]
    async with serving(app, **options[0] if options else {}) as port:
        answers = await on_threads(*[(converse, port, requests * REQUESTS)] * CLIENTS)
    assert {status for each in answers for status, _ in each} == {200}
    return count()


@pytest.mark.parametrize("make", doors)
async def test_no_update_is_lost(make, monkeypatch, tmp_path):
    assert await count_after_load(make, monkeypatch, tmp_path) == CLIENTS * REQUESTS


@free_connections_only
@pytest.mark.parametrize("make", doors)
async def test_updates_are_lost_when_the_verdict_is_forced(make, monkeypatch, tmp_path):
    private = isolation.Verdict(isolation.Level.PRIVATE, may_block=True)
    monkeypatch.setattr(judging, "judge_route", lambda *args, **options: private)
    assert await count_after_load(make, monkeypatch, tmp_path) < CLIENTS * REQUESTS

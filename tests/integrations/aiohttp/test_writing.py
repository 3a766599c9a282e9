"""Routes and tasks that write plain shared data run on several threads, and stay atomic."""

import asyncio
import random
import socket
from collections import Counter

import pytest
from aiohttp import web
from webtools import app_with, converse, known_only, on_threads, parallel_only, place, serving

from gmploop.isolation.domain import written
from gmploop.placement import probed_lock
from support.services import HOST

pytestmark = [parallel_only, known_only, pytest.mark.gmploop_only]
pytestmark.append(pytest.mark.usefixtures("no_cost_rule"))

CLIENTS, REQUESTS = 6, 40
hits = 0


@pytest.fixture(autouse=True)
def _never_rest(monkeypatch):
    monkeypatch.setattr(probed_lock, "_MOSTLY_LOCKED", 2)
    monkeypatch.setattr("gmploop.scheduler.turns._NEGLIGIBLE", 1000)


def slowly(value):
    for _ in range(4000):
        pass
    return value


def a_global():
    globals()["hits"] = 0

    async def handler(request):
        global hits
        mine = hits = slowly(hits) + 1
        return web.Response(text=f"{place()} {mine}")

    return app_with(door=handler)


def a_closure_and_a_helper():
    count = 0

    def store(value):
        nonlocal count
        count = value

    async def handler(request):
        mine = slowly(count) + 1
        store(mine)
        return web.Response(text=f"{place()} {mine}")

    return app_with(door=handler)


def two_attributes():
    class Stats:
        def __init__(self):
            self.begun = self.ended = 0

        async def handle(self, request):
            self.begun += 1
            slowly(0)
            self.ended += 1
            mine = self.ended if self.begun == self.ended else -1
            return web.Response(text=f"{place()} {mine}")

    return app_with(door=Stats().handle)


def check_then_fill():
    taken = set()

    async def handler(request):
        mine = len(taken) + 1
        if slowly(mine not in taken):
            taken.add(mine)
        return web.Response(text=f"{place()} {mine}")

    return app_with(door=handler)


def a_middleware_and_its_handler():
    stats = {"n": 0}

    @web.middleware
    async def reading(request, handler):
        request["n"] = stats["n"]
        return await handler(request)

    async def handler(request):
        stats["n"] = mine = int(slowly(request["n"])) + 1
        return web.Response(text=f"{place()} {mine}")

    return app_with(door=handler, middlewares=[reading])


APPS = [a_global, a_closure_and_a_helper, two_attributes, check_then_fill]
APPS.append(a_middleware_and_its_handler)


async def answers_of(app, *paths):
    async with serving(app) as port:
        for path in paths:  # So that each has its verdict.
            await on_threads((converse, port, [f"{path}?first"]))
        calls = [(converse, port, [paths[n % len(paths)]] * REQUESTS) for n in range(CLIENTS)]
        return [text.split() for each in await on_threads(*calls) for _, text in each]


@pytest.mark.filterwarnings("ignore:It is recommended")
@pytest.mark.parametrize("make", APPS)
async def test_each_request_gets_a_number_of_its_own(make):
    answers = await answers_of(make(), "/door")
    assert sorted(int(number) for _, number in answers) == [*range(2, CLIENTS * REQUESTS + 2)]
    assert Counter(where for where, _ in answers)["away"] > len(answers) / 2


@pytest.mark.filterwarnings("ignore:It is recommended")
@pytest.mark.parametrize("make", APPS)
async def test_numbers_repeat_without_the_lock(make, monkeypatch):
    monkeypatch.setattr(written.Lock, "take", lambda *_: None)
    for _ in range(20):
        answers = await answers_of(make(), "/door")
        if len({number for _, number in answers}) < len(answers):
            return
    pytest.fail("no two steps overlapped")


@pytest.mark.parametrize("total", ["by_key", "by_view"])
async def test_a_reader_sees_no_half_of_a_transfer(total):
    accounts = {"a": 100, "b": 100}

    async def transfer(request):
        accounts["a"] -= 1
        accounts["b"] += slowly(1)
        return web.Response(text=f"{place()} 200")

    async def by_key(request):
        return web.Response(text=f"{place()} {slowly(accounts['a']) + accounts['b']}")

    async def by_view(request):
        return web.Response(text=f"{place()} {sum(map(slowly, accounts.values()))}")

    app = app_with(transfer=transfer, by_key=by_key, by_view=by_view)
    answers = await answers_of(app, f"/{total}", "/transfer")
    assert {number for _, number in answers} == {"200"}
    assert Counter(where for where, _ in answers)["away"] > len(answers) / 2


async def test_tasks_write_in_order_until_they_wait_for_io():
    started, counts, places = [], Counter(), Counter()

    async def user(number, port):
        started.append((slowly(number), random.random()))
        reader, writer = await asyncio.open_connection(HOST, port)
        for _ in range(10):
            writer.write(b"GET /door HTTP/1.1\r\nHost: here\r\n\r\n")
            await reader.readuntil(b"\r\n\r\n")
            counts["replies"] = slowly(counts["replies"]) + 1
            places[place()] += 1
        writer.close()

    async def empty(request):
        return web.Response()

    random.seed(1)
    async with serving(app_with(door=empty)) as port:
        await asyncio.gather(*(user(number, port) for number in range(20)))
    expected = random.Random(1)
    assert started == [(number, expected.random()) for number in range(20)]
    assert counts["replies"] == 200
    assert places["away"] > 100


async def test_a_task_whose_last_write_can_be_seen_is_done():
    saved = set()

    async def fetch(number, port):
        reader, writer = await asyncio.open_connection(HOST, port)
        writer.write(b"GET /door HTTP/1.0\r\n\r\n")
        await reader.read()
        writer.close()
        saved.add(slowly(number))
        return place()

    async def empty(request):
        return web.Response()

    async with serving(app_with(door=empty)) as port:
        tasks = [asyncio.create_task(fetch(number, port)) for number in range(60)]
        while len(saved) < len(tasks):
            await asyncio.sleep(0)
            assert {number for number, task in enumerate(tasks) if task.done()} == saved
    assert "away" in await asyncio.gather(*tasks)


async def test_a_route_that_holds_the_lock_throughout_goes_back_home(monkeypatch):
    monkeypatch.setattr(probed_lock, "_MOSTLY_LOCKED", 0.01)
    monkeypatch.setattr(probed_lock, "_REVIEW_AFTER", 0)
    monkeypatch.setattr(probed_lock, "_SHORTEST_REST", 60)
    answers = await answers_of(a_global(), "/door")
    assert Counter(where for where, _ in answers)["home"] > len(answers) / 2


async def test_a_peer_that_has_had_its_answer_finds_the_step_done():
    index = {}

    async def serve(reader, writer):
        while line := await reader.readline():
            if line.startswith(b"set"):
                writer.write(place().encode() + b"\n")
                for _ in range(100):
                    slowly(0)
                index[line[3:]] = 1
            else:
                writer.write(b"%d\n" % index.get(line[3:], 0))
        writer.close()

    def talk(address):
        with socket.create_connection(address) as one, socket.create_connection(address) as other:
            for key in range(40):
                one.sendall(b"set%d\n" % key)
                where = one.recv(99)
                other.sendall(b"get%d\n" % key)
                assert other.recv(99) == b"1\n"
            return where

    async with await asyncio.start_server(serve, HOST, 0) as server:
        assert await asyncio.to_thread(talk, server.sockets[0].getsockname()) == b"away\n"


async def test_a_route_whose_checks_do_not_pay_stops_making_them(monkeypatch):
    decision, checks = asyncio.get_running_loop().decision, []
    monkeypatch.setattr(decision, "_is_worth_a_check", lambda cost: checks.append(cost.name))
    monkeypatch.setattr("gmploop.scheduler.cost._REST", 1e9)
    monkeypatch.setattr("gmploop.scheduler.cost._LONGEST_REST", 600)
    answers = await answers_of(a_global(), "/door")
    assert len(answers) == CLIENTS * REQUESTS
    assert 0 < max(Counter(checks).values()) <= CLIENTS

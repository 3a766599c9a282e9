"""The example shop gives the same answers, and ends in the same state, on asyncio and gmploop."""

import asyncio
import collections
import json
import random
import re
import signal
import sys

import aiohttp
import asyncpg
import jwt
import pytest
import redis

from benchmarks import shop, soak
from benchmarks.machine import PROJECT
from support.services import HOST, free_port, nginx, server_process

ON_GMPLOOP = ["-m", "examples.shop"]
ON_ASYNCIO = [
    "-c",
    """if True:
    from aiohttp import web
    from examples.shop.app import make_app
    from examples.shop.settings import Settings
    settings = Settings.from_environment()
    web.run_app(make_app(settings), host=settings.host, port=settings.port)
    """,
]
CLIENTS = 12
ROUNDS = 3
SCARCE = 180  # Every client orders this product, until it runs out.


def script(client):
    """One client's requests. It has a product of its own, so that its answers are known."""
    own = client + 1
    requests = ROUNDS * [
        ("GET", "/", None),
        ("GET", "/categories/garden", None),
        ("GET", "/categories/attic", None),
        ("GET", f"/thumbnails/64/{own}.jpg", None),
        ("GET", f"/thumbnails/65/{own}.jpg", None),
        ("GET", f"/api/products/{own}", None),
        ("GET", "/api/categories", None),
        ("GET", "/api/rates", None),
        ("POST", "/login", {"name": "owner", "password": "wrong"}),
        ("POST", "/api/orders", {"product_id": own, "quantity": 2}),
        ("POST", "/api/orders", {"product_id": own, "quantity": 0}),
        ("POST", "/api/orders", {"product_id": SCARCE, "quantity": 5}),
        ("POST", "/api/announcements", {"text": f"from {client}"}),
    ]
    random.Random(client).shuffle(requests)
    return requests


async def browse(url, client):
    name, password = sorted(shop.DEMO_PASSWORDS.items())[client % 2]
    answers, contested = [], []
    async with aiohttp.ClientSession(url) as session:
        async with session.post("/login", json={"name": name.upper(), "password": password}) as r:
            token = (await r.json())["token"]
        assert jwt.decode(token, shop.SECRET, algorithms=["HS256"])["sub"] == name
        session.headers["Authorization"] = f"Bearer {token}"
        for method, path, body in script(client):
            async with session.request(method, path, json=body) as response:
                answer = path, response.status, response.content_type, await response.read()
            (contested if body and body.get("product_id") == SCARCE else answers).append(answer)
    return answers, contested


async def replay(url):
    async with aiohttp.ClientSession(url) as session, session.ws_connect("/feed") as feed:
        assert await feed.receive_json() == {"event": "welcome"}
        results = await asyncio.gather(*(browse(url, client) for client in range(CLIENTS)))
        async with session.get("/metrics") as response:
            counts = re.findall(r"^shop_\w+_(?:total|count)\{.*", await response.text(), re.M)
        owner = dict([shop.OWNER.split(": ")])
        async with session.post("/api/announcements", json={"text": "end"}, headers=owner):
            events = []
            while '"end"' not in (event := await feed.receive_str()):
                events.append(event)
    return {
        "answers": [answers for answers, _ in results],
        "contested": collections.Counter(each for _, contested in results for each in contested),
        "counts": sorted(counts),
        "events": sorted(events),
    }


async def take_tables(database_url):
    database = await asyncpg.connect(database_url)
    try:
        stock = await database.fetch("SELECT id, stock FROM products")
        sold = await database.fetch("SELECT product_id, sum(quantity) FROM orders GROUP BY 1")
        await database.execute("DROP TABLE orders, products")
    finally:
        await database.close()
    return {"stock": dict(stock), "sold": dict(sold)}


def outcome(arguments, settings):
    port = free_port()
    environment = shop.environment(settings | shop.QUICK | {"port": port}) | {"GMPLOOP_PROCS": "4"}
    with server_process([sys.executable, *arguments], port, cwd=PROJECT, env=environment) as server:
        seen = asyncio.run(replay(f"http://{HOST}:{port}"))
        server.send_signal(signal.SIGTERM)
        assert server.wait(30) == 0
    with redis.Redis.from_url(settings["redis_url"]) as cache:
        seen["cached"] = json.loads(cache.getdel("categories"))
    return seen | asyncio.run(take_tables(settings["database_url"]))


def test_one_workload_has_one_outcome_on_both_loops(postgresql_url, redis_url):
    with nginx(shop.RATES) as rates_url:
        settings = {"database_url": postgresql_url, "redis_url": redis_url, "rates_url": rates_url}
        expected, found = outcome(ON_ASYNCIO, settings), outcome(ON_GMPLOOP, settings)
    statuses = {answer[1] for answers in expected["answers"] for answer in answers}
    assert statuses == {200, 201, 401, 403, 404, 422}
    assert (expected["stock"][SCARCE], expected["sold"][SCARCE]) == (0, 100)
    assert expected["counts"] and expected["events"]
    for part in expected:
        assert found[part] == expected[part], part


@pytest.mark.parametrize(
    ("errors", "growth", "is_well"), [(0, 0, True), (1, 0, False), (0, 1, False)]
)
def test_a_soak_fails_on_an_error_or_on_growth(errors, growth, is_well):
    outcomes = collections.Counter(["right"] * 10 + ["TimeoutError"] * errors)
    samples = [soak.Resources(100, 30, 5 + growth * number) for number in range(soak.SAMPLES)]
    assert soak.report(outcomes, samples) == is_well

"""bcrypt, PyJWT and prometheus-client, and the shop's routes that use them."""

import os
import sys

import pytest

from gmploop.isolation import Level
from isolation.libraries.checks import THREADS, require_home, require_isolated, run
from isolation.programs import cases, judge, load
from support import commands

PRELUDE = """
import bcrypt, jwt
from concurrent.futures import ThreadPoolExecutor
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest
BOX, KEY, REGISTRY = [], "k" * 32, CollectorRegistry()
HITS = Counter("hits", "", ["route"], registry=REGISTRY)
BUSY = Gauge("busy", "", registry=REGISTRY)
TIMES = Histogram("times", "", registry=REGISTRY)
"""
MEASURED = """
@TIMES.time()
def work(n): return n + 1
---
with TIMES.time(), BUSY.track_inprogress(), HITS.labels("errors").count_exceptions():
    for n in range(200):
        HITS.labels(route=n).inc()
return work(1)
"""


@cases("""
## passwords
---
return bcrypt.checkpw(b"a", bcrypt.hashpw(b"a", bcrypt.gensalt(4)))
## key pair
from cryptography.hazmat.primitives.asymmetric import ec
PRIVATE = ec.generate_private_key(ec.SECP256R1()); PUBLIC = PRIVATE.public_key()
---
return jwt.decode(jwt.encode({"a": 1}, PRIVATE, "ES256"), PUBLIC, ["ES256"])
## tokens
---
token = jwt.encode({"sub": "a", "exp": datetime.datetime(2100, 1, 1)}, KEY, algorithm="HS256")
claims = jwt.decode(token, KEY, algorithms=["HS256"], options={"require": ["exp"]})
claims["header"] = jwt.get_unverified_header(token)
try:
    jwt.decode(token + "a", KEY, algorithms=["HS256"])
except jwt.exceptions.InvalidTokenError as error:
    return claims, str(error)
""")
def test_passwords_and_tokens_are_private(source):
    require_isolated(PRELUDE + source, Level.PRIVATE)


def test_updates_of_metrics_take_turns_with_a_scrape_and_none_is_lost():
    assert require_isolated(PRELUDE + MEASURED).level is Level.READING
    program = load(PRELUDE + MEASURED)
    with program.ThreadPoolExecutor(THREADS) as pool:
        list(pool.map(run, [program] * 40))
    value = program.REGISTRY.get_sample_value
    assert {value("hits_total", {"route": str(n)}) for n in range(200)} == {40}
    assert (value("times_count"), value("busy")) == (80, 0)


@pytest.mark.parametrize(
    "statement",
    ["BUSY.set(1)", "with BUSY.time(): pass", "HITS.clear()", "generate_latest(REGISTRY)"],
)
def test_what_depends_on_the_order_of_updates_stays_home(statement):
    assert judge(load(f"{PRELUDE}---\n{statement}\n").subject()).level is Level.HOME


@cases("""
## function under a timer
@TIMES.time()
def work(): BOX.append(1)
---
work()
## label's text
class Noisy:
    def __str__(self): BOX.append(1); return ""
---
HITS.labels(Noisy()).inc()
## subclass of a metric
class Noted(Counter):
    def inc(self): BOX.append(1)
NOTED = Noted("noted", "", registry=REGISTRY)
---
NOTED.inc()
## token's JSON encoder
class Encoder(json.JSONEncoder):
    def default(self, value): BOX.append(1)
---
jwt.encode({"a": {1}}, KEY, json_encoder=Encoder)
## token's algorithm
class Noted(jwt.algorithms.NoneAlgorithm):
    def sign(self, message, key): BOX.append(1); return b""
CODEC = jwt.PyJWT()
if not hasattr(CODEC, "_jws"):
    import pytest
    pytest.skip("this PyJWT has one signer for the whole process")
CODEC._jws.register_algorithm("noted", Noted())
---
CODEC.encode({}, "", "noted")
""")
def test_the_applications_own_code_counts(source):
    require_home(PRELUDE + source)


def test_the_shops_heavy_routes_are_isolated_behind_its_middlewares(tmp_path):
    """In a process of its own, since other tests can rebind the shop's names."""
    source = """
        import pathlib
        from examples.shop import auth, pages, photos
        from examples.shop.app import make_app
        from examples.shop.settings import Settings
        from gmploop.integrations.aiohttp.judging import judge_route

        app = make_app(Settings(database_url="", redis_url="", rates_url=""))
        app[auth.ACCOUNTS], app[photos.FOLDER] = {"owner": b"hash"}, pathlib.Path()
        app[pages.SHOP_WINDOW] = [{"id": 1, "name": "mug", "category": "kitchen", "cents": 199}]
        for handler in pages.front, auth.login, photos.thumbnail:
            verdict = judge_route(handler, apps=(app,), middlewares=app.middlewares)
            print(verdict.level.name, verdict.releases_gil)
    """
    done = commands.program(
        tmp_path, source, PYTHONPATH=os.pathsep.join(map(os.path.abspath, sys.path))
    )
    assert done.stdout.splitlines() == ["READING False", "READING True", "READING True"]

"""The rows of the programs in `workloads/ordinary`, and the inputs that they are given."""

import contextlib
import json
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from benchmarks import load, setups, shop
from benchmarks.machine import CORES
from benchmarks.measures import Conversation, Http, Options, Script
from benchmarks.processes import PER_CORE
from benchmarks.row import Row, Target
from tests.support import services

WORKLOADS = "benchmarks.workloads.ordinary"
LOGIN = json.dumps({"name": "owner", "password": "correct horse"})
SITES, PAGES, FILES, PAYMENTS, USERS = 8, 40, 96, 3000, 48


@contextlib.contextmanager
def sites() -> Iterator[Options]:
    text = "".join(f"<li><b>Item {n}</b> costs <i>{n}</i> a week</li>" for n in range(100))
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        for site in range(SITES):
            for page in range(PAGES):
                links = (f'<a href="{site}-{(3 * page + n) % PAGES}.html">on</a>' for n in range(4))
                html = f"<html><title>Page {page}</title><ul>{text}</ul>{''.join(links)}</html>"
                Path(folder, f"{site}-{page}.html").write_text(html)
        with setups.service(services.nginx(f"root {folder}; charset utf-8;")) as url:
            yield {"inputs": [f"{url}/{site}-0.html" for site in range(SITES)]}


@contextlib.contextmanager
def payments() -> Iterator[Options]:
    lines = [
        f"2026-{n % 12 + 1:02}-{n % 28 + 1:02} 09:{n % 60:02},{n}.50,{('EUR', 'GBP', 'USD')[n % 3]}"
        for n in range(PAYMENTS)
    ]
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, f"{number}.csv") for number in range(FILES)]
        for file in files:
            file.write_text("\n".join(["when,amount,currency", *lines]))
        yield {"inputs": list(map(str, files))}


@contextlib.contextmanager
def users() -> Iterator[Options]:
    with setups.nginx() as options:
        yield {"inputs": [options["url"]] * USERS}


def targets(ratio: float) -> tuple[Target, ...]:
    return Target(ratio, "uvloop"), Target(0.9, PER_CORE)


def script(name: str, title: str, ratio: float, setup: object) -> Row:
    measure = Script(f"ordinary.{name.replace('-', '_')}:main")
    return Row(f"ordinary-{name}", title, measure, targets(ratio), setup=setup)


def route(name: str, title: str, ratio: float, measure: Http, **settings: object) -> Row:
    measure = replace(measure, app=f"{WORKLOADS}.{settings.pop('app', 'site')}:make_app")
    settings = {"setup": shop.backends, "stretch": 1.5} | settings
    return Row(f"ordinary-{name}", title, measure, targets(ratio), **settings)


ROWS = [
    script("crawler", "Crawler: aiohttp and BeautifulSoup", 1.5, sites),
    script("crawler-httpx", "Crawler: httpx and BeautifulSoup", 1.4, sites),
    script("etl", "ETL: read a file, transform, write, print", 1.5, payments),
    script("frames", "A pandas job for each file", 1.4, payments),
    script("load-test", "Load test: one session, shared statistics", 1.3, users),
    Row("ordinary-fastapi", "FastAPI: an endpoint that computes",
        Http("/primes", 16 * CORES, workload="ordinary.api:serve", app=None), targets(1.7),
        stretch=2),
    Row("ordinary-rpc", "websockets: a call that computes",
        Conversation(load.websocket_call('{"n": 40000}', b'{"sum"'), 8 * CORES,
                     workload="ordinary.rpc:serve", app=None), targets(1.6), stretch=2),
    route("login", "aiohttp login: Redis, bcrypt, a dict of sessions", 1.7,
          Http("/login", 8 * CORES, body=LOGIN)),
    route("rows", "aiohttp: 100 JSON rows, with counters", 1.5, Http("/rows")),
    route("proxy", "aiohttp: a proxy route", 1.4, Http("/proxy")),
    route("redis", "aiohttp: a Redis route", 1.3, Http("/cached")),
    route("asyncpg", "aiohttp: an asyncpg route, 20 rows", 1.2, Http("/query")),
    route("orm", "aiohttp: a SQLAlchemy route, 20 rows", 1.25, Http("/models")),
    route("markdown", "aiohttp: a page by Markdown and Pygments", 1.6,
          Http("/article", 8 * CORES), app="pages", setup=None),
    route("marshmallow", "aiohttp: 150 rows by marshmallow, and structlog", 1.6,
          Http("/posts", 8 * CORES), app="pages", setup=None),
]  # fmt: skip

"""The rows of real applications. Run as a program, it serves the example shop until interrupted."""

import argparse
import contextlib
import itertools
import json
import os
import selectors
import signal
import socket
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

from benchmarks import load, setups
from benchmarks.load import Tally
from benchmarks.machine import CONNECTIONS, CORES, PROJECT
from benchmarks.measures import Http, Options, Server
from benchmarks.processes import PER_CORE, DidNotRun, Servers
from benchmarks.row import Row, Target
from examples.shop.auth import DEMO_PASSWORDS, make_token
from tests.support import services

SHOP = "benchmarks.workloads.shop:make_shop"
SHARING = "benchmarks.workloads.sharing"
SECRET = "a key for loopback only, and long enough for HS256"
QUICK = {"secret": SECRET, "bcrypt_rounds": 6}
"""Settings under which a load generator can sign its own tokens, and logins are many."""
RATES = """default_type application/json; return 200 '{"USD": 1.08, "GBP": 0.85}';"""
OWNER = f"Authorization: Bearer {make_token('owner', SECRET)}"
LOGIN = json.dumps({"name": "owner", "password": DEMO_PASSWORDS["owner"]})
LISTENERS = 32


@contextlib.contextmanager
def backends(**settings: object) -> Iterator[Options]:
    """Start the servers that the shop needs, and yield its settings."""
    with (
        setups.service(services.postgresql()) as database_url,
        setups.service(services.redis()) as redis_url,
        setups.service(services.nginx(RATES)) as rates_url,
    ):
        yield {
            "database_url": database_url,
            "redis_url": redis_url,
            "rates_url": rates_url,
        } | settings


def environment(settings: Options) -> dict[str, str]:
    """The variables from which the shop reads these settings."""
    return os.environ | {f"SHOP_{name.upper()}": str(value) for name, value in settings.items()}


@dataclass(frozen=True)
class Rotation:
    """A dialogue whose requests take turns."""

    requests: Iterator[bytes]
    like: load.Dialogue

    @property
    def request(self) -> bytes:
        return next(self.requests)

    def __getattr__(self, name: str) -> object:
        return getattr(self.like, name)


@dataclass(frozen=True)
class ReadMostly(Server):
    """Reads of a shared table, and one write in every so many requests."""

    one_in: int

    def apply_load(self, running: Servers, seconds: float) -> Tally:
        read = load.http_get("/read")
        write = read.request.replace(b"GET /read", b"POST /write")
        requests = itertools.cycle([write, *[read.request] * (self.one_in - 1)])
        with load.crowd(Rotation(requests, read), [running.port] * CONNECTIONS) as crowd:
            return crowd(seconds)


@dataclass(frozen=True)
class Broadcast(Http):
    """wrk makes announcements while websockets listen. Each process has its own listeners."""

    def apply_load(self, running: Servers, seconds: float) -> Tally:
        handshake = load.websocket_echo("/feed").handshake
        with contextlib.ExitStack() as stack:
            selector = stack.enter_context(selectors.DefaultSelector())
            for port in running.own_ports * LISTENERS:
                listener = stack.enter_context(socket.socket())
                load.connect(listener, port, handshake)
                selector.register(listener, selectors.EVENT_READ)
            pool = stack.enter_context(ThreadPoolExecutor(1))
            announcing = pool.submit(super().apply_load, running, seconds)
            while not announcing.done():
                for key, _ in selector.select(0.05):
                    if not key.fileobj.recv(65536):
                        raise DidNotRun("the server hung up on a listener")
            return announcing.result()


def shop(name: str, title: str, measure: Http, *targets: Target, **settings: object) -> Row:
    measure = replace(measure, app=SHOP, headers=(OWNER,))
    return Row(
        f"shop-{name}",
        f"Shop: {title}",
        measure,
        targets,
        setup=lambda: backends(**QUICK),
        **settings,
    )


def table(percent: int, target: Target) -> Row:
    measure = ReadMostly(100 // percent, app=f"{SHARING}:make_table_app")
    return Row(f"table-writes-{percent:02}", f"Shared table, {percent}% writes", measure, (target,))


STOCK = Target(1, "asyncio")
PARALLEL = Target(1.7, "uvloop")
MOSTLY_PARALLEL = Target(1.5, "uvloop")

ROWS = [
    shop("page", "a template page", Http("/"), PARALLEL, Target(0.95, PER_CORE), stretch=2),
    shop("login", "a bcrypt login", Http("/login", 8 * CORES, body=LOGIN), PARALLEL, stretch=2),
    shop("thumbnail", "a thumbnail", Http("/thumbnails/128/1.jpg", 8 * CORES), PARALLEL, stretch=2),
    shop("query-page", "a query, then a page", Http("/categories/garden"), MOSTLY_PARALLEL,
         stretch=2),
    shop("bare-query", "a bare query", Http("/api/products/1"), STOCK),
    shop("cache", "a value from Redis", Http("/api/categories"), STOCK),
    shop("proxy", "a proxy call", Http("/api/rates"), STOCK),
    shop("broadcast", f"a broadcast to {LISTENERS} websockets",
         Broadcast("/api/announcements", body='{"text": "Sale!"}'), STOCK, Target(0.95, "uvloop")),
    table(1, MOSTLY_PARALLEL),
    table(10, STOCK),
    table(50, Target(1, "uvloop")),
    Row("stateful-middleware", "1 ms handler behind a middleware that counts",
        Http("/cpu/1", app=f"{SHARING}:make_counting_app"), (MOSTLY_PARALLEL,), stretch=2),
    Row("table-memory", "Lookup table of 200 MB", Http("/", app=f"{SHARING}:make_large_app"),
        (Target(1 / 0.6, PER_CORE, "memory"),)),
]  # fmt: skip


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/shop", description="Serve the example shop.")
    parser.add_argument("--port", type=int, default=8080)
    port = parser.parse_args().port
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    command = [sys.executable, "-m", "examples.shop"]
    try:
        with (
            backends(port=port) as settings,
            # In a group of its own, so that Ctrl-C does not reach it a second time.
            subprocess.Popen(
                command, cwd=PROJECT, env=environment(settings), process_group=0
            ) as process,
        ):
            try:
                return process.wait()
            except KeyboardInterrupt:
                process.terminate()
                return process.wait()
    except DidNotRun as error:
        sys.exit(str(error))


if __name__ == "__main__":
    sys.exit(main())

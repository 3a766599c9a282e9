"""An ordinary aiohttp app. One line, near the end, puts it on every core.

Run it, then fetch /, /primes/2000 and /hits from http://127.0.0.1:8080.
"""

import argparse
import asyncio
import math

from aiohttp import web

import gmploop

hits = 0


def is_prime(number: int) -> bool:
    return number > 1 and all(number % divisor for divisor in range(2, math.isqrt(number) + 1))


async def hello(request: web.Request) -> web.Response:
    return web.Response(text="Hello, world\n")


async def primes(request: web.Request) -> web.Response:
    """Touches nothing that another request can, so it runs on any core."""
    limit = int(request.match_info["limit"])
    return web.json_response({"primes": sum(is_prime(number) for number in range(limit))})


async def count(request: web.Request) -> web.Response:
    """Writes a global. gmploop has requests take turns at that, so no count is lost."""
    global hits
    hits += 1
    return web.json_response({"hits": hits})


def make_app() -> web.Application:
    app = web.Application()
    app.router.add_get("/", hello)
    app.router.add_get(r"/primes/{limit:\d{1,6}}", primes)
    app.router.add_get("/hits", count)
    return app


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=8080)
    port = parser.parse_args().port

    asyncio.set_event_loop_policy(gmploop.GMPPolicy())
    web.run_app(make_app(), host="127.0.0.1", port=port)

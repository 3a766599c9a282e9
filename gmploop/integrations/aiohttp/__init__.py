"""All that gmploop knows of aiohttp, with every private name of aiohttp's that it uses.

A request passes through these modules, in this order:

1. `web_service` is the service for a `web.Server`, whose class `adopted_server` replaces.
2. `connection` is aiohttp's protocol. It takes each request to where its route may run, after
   `dispatch` has found the route and `holders` has shown that the connection is free to move.
3. `routes` keeps each route's verdict and permit. `judging` reaches the verdict, with `tables`.
4. `prompt` and `replies` are shortcuts for the start and the end of a request.

Beside them, `apps` reads an app's structure, `parsers` makes the C parsers safe for threads,
`connectors` shares a client's session, and `previews` serves `gmploop explain`. `versions` and
`originals` say whether this aiohttp is one that the rest was written against, so they are asked
before the rest is imported.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Mapping
from typing import Any

from gmploop.io.services import HomeService, Service
from gmploop.io.task_loop import TaskLoop

TABLES: Mapping[str, tuple[str, ...]] = {
    "aiohttp": (f"{__name__}.tables.server", f"{__name__}.tables.client"),
    "aiohttp_jinja2": (f"{__name__}.tables.templates",),
}


def adopt(loop: TaskLoop, factory: Any) -> Service | None:
    if getattr(sys.modules.get("aiohttp.web_server"), "Server", None) not in type(factory).__mro__:
        return None
    from gmploop.integrations.aiohttp import originals

    if why := originals.obstacle():
        return HomeService(loop, factory, why, "use versions that gmploop knows, without patches")
    from gmploop.integrations.aiohttp import web_service

    return web_service.adopt(loop, factory)


def prepare_for_threads() -> None:
    if "aiohttp.client_proto" in sys.modules:
        _guard_parsers()


@functools.cache
def _guard_parsers() -> None:
    from gmploop.compat.versions import unread
    from gmploop.integrations.aiohttp.versions import AIOHTTP

    if not unread(AIOHTTP):  # Code that uses another version never leaves home.
        from gmploop.integrations.aiohttp import parsers

        parsers.install()

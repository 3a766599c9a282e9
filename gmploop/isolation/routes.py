"""Judges what a server runs for one connection or request."""

from collections.abc import Iterable
from functools import partial
from typing import Any

from gmploop.isolation import judges
from gmploop.isolation.analysis import Analysis
from gmploop.isolation.libraries import aiohttp_server, streams
from gmploop.isolation.verdict import Verdict


def judge_route(
    handler: object,
    *,
    apps: tuple[Any, ...],
    middlewares: Iterable[object] = (),
    expect_handler: object = None,
    access_log_class: type | None = None,
    loggers: Iterable[object] = (),
    alone: bool = False,
    immutable_state: bool = False,
) -> Verdict:
    """Judge all of the application's code that aiohttp runs for one request on a route.

    With `alone`, judge only the handler, given a request that middlewares at home hold too. What
    they stored in it is then shared data, unless the caller checks it with `is_immutable` and says
    so with `immutable_state`.
    """
    route = aiohttp_server.Route(
        handler,
        tuple(apps),
        tuple(middlewares),
        expect_handler,
        access_log_class,
        tuple(loggers),
        alone,
        immutable_state,
    )

    def run(analysis: Analysis) -> None:
        judges.finish(analysis, aiohttp_server.serve(analysis, route), to_others=False)

    return judges.conclude(judges.code_of(handler), run)[0]


def judge_protocol(factory: object) -> Verdict:
    """Judge a protocol factory, and every callback of the protocols that it makes."""
    return judges.conclude(judges.code_of(factory), partial(streams.accept, factory))[0]

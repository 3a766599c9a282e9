"""Judges what a server runs for one connection or request."""

from collections.abc import Iterable
from typing import Any

from gmploop.isolation import judges
from gmploop.isolation.domain.analysis import Analysis
from gmploop.isolation.domain.values import only
from gmploop.isolation.rules import Effect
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

    A `handler` of None stands for the replies 404 and 405, and no `apps` for a low-level server.
    `middlewares` come outermost first. Call this in the context that the connections inherit.

    With `alone`, judge only the handler, given a request that middlewares at home hold too, and
    whose whole body has arrived. What they stored in it is then shared data. If the verdict has
    `uses_request_state`, the caller must check that with `is_plain`, or else with `is_immutable`,
    saying so with `immutable_state`.
    """
    from gmploop.isolation.libraries import aiohttp_request, aiohttp_server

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
        judges.finish(analysis, aiohttp_request.serve(analysis, route), to_others=False)
        if Effect.USES_REQUEST_STATE in analysis.effects:  # It lasts while the reply is sent.
            request = analysis.own("request", kind=aiohttp_server.REQUEST)
            analysis.write(analysis.waiting, only(request))

    return judges.conclude(judges.code_of(handler), run).verdict


def judge_protocol(factory: object) -> Verdict:
    """Judge a protocol factory, and every callback of the protocols that it makes."""
    from gmploop.isolation.libraries import streams

    def run(analysis: Analysis) -> None:
        analysis.outlives_calls = True
        streams.accept(factory, analysis)

    return judges.conclude(judges.code_of(factory), run).verdict

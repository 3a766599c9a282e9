"""Judges a route, by following one request through all that aiohttp runs of the application."""

from collections.abc import Iterable
from types import MethodType
from typing import Any

from gmploop.integrations.aiohttp.tables.server import (
    REQUEST,
    RESPONSE,
    Route,
    enter,
    handler_of,
    prepared,
    require_stock_routing,
)
from gmploop.isolation import catalogue, judges
from gmploop.isolation.domain.analysis import Analysis
from gmploop.isolation.domain.values import (
    NOTHING,
    SCALAR,
    Arguments,
    Native,
    Own,
    Value,
    join,
    only,
)
from gmploop.isolation.facts import classes
from gmploop.isolation.interpret import (
    attributes,
    calls,
    live,
    lookup,
    operations,
    patches,
    special_methods,
)
from gmploop.isolation.rules import Effect, Look
from gmploop.isolation.verdict import Verdict

_RUN_FOR_EVERY_REQUEST = (
    "aiohttp.web_app:Application",
    "aiohttp.web_request:Request",
    "aiohttp.web_response:Response",
    "aiohttp.web_protocol:RequestHandler",
    "aiohttp.http_writer:StreamWriter",
)


def judge_route(
    handler: object,
    *,
    apps: tuple[Any, ...],
    middlewares: Iterable[object] = (),
    expect_handler: object = None,
    access_log_class: type | None = None,
    loggers: Iterable[object] = (),
) -> Verdict:
    """Judge all of the application's code that aiohttp runs for one request on a route.

    A `handler` of None stands for the replies 404 and 405, and no `apps` for a low-level server.
    `middlewares` come outermost first. Call this in the context that the connections inherit.
    """
    route = Route(
        handler, tuple(apps), tuple(middlewares), expect_handler, access_log_class, tuple(loggers)
    )

    def run(analysis: Analysis) -> None:
        judges.finish(analysis, _serve(analysis, route), to_others=False)
        if Effect.USES_REQUEST_STATE in analysis.effects:  # It lasts while the reply is sent.
            request = analysis.own("request", kind=REQUEST)
            analysis.write(analysis.waiting, only(request))

    return judges.conclude(judges.code_of(handler), run).verdict


def _is_factory(middleware: Any) -> bool:
    """Whether it is in the old style: called with the application and a handler, to give one."""
    function = middleware.__func__ if type(middleware) is MethodType else middleware
    name = "__middleware_version__"
    version = classes.instance_dict(function).get(name, classes.find(type(function), name))
    return type(version) is not int or version != 1


def _wrap(analysis: Analysis, route: Route, position: int, inner: Value) -> Value:
    middleware = route.middlewares[position]
    function = live.constant(analysis, middleware, "a middleware")
    if _is_factory(middleware):
        apps = join(live.constant(analysis, app, "app") for app in route.apps)
        return operations.wait(analysis, calls.call_with(analysis, function, apps, inner))
    given = Arguments(keywords={"handler": inner})
    wrapper = analysis.atom(Native, ("middleware", position, inner), wraps=inner)
    analysis.write(wrapper.stands_for, inner)
    wrapper.run = lambda later: calls.call(analysis, function, given.then(later))
    return only(wrapper)


def _send(analysis: Analysis, route: Route, request: Value, outcome: Value) -> None:
    """Interpret the signal that aiohttp sends before a response's headers."""
    response = outcome | only(analysis.own("response", kind=RESPONSE))
    response |= analysis.read(prepared(analysis))
    for app in route.apps:
        signal = analysis.guards.item(vars(app), "_on_response_prepare")
        for receiver in list(signal):
            function = live.constant(analysis, receiver, "on_response_prepare")
            operations.wait(analysis, calls.call_with(analysis, function, request, response))


def _serve(analysis: Analysis, route: Route) -> Value:
    """Interpret one request, and give the response."""
    for name in _RUN_FOR_EVERY_REQUEST:
        patches.watch(analysis, catalogue.locate(name))
    for app in route.apps:
        require_stock_routing(analysis, app)
    chain = (*route.middlewares, ... if route.handler is None else route.handler)
    analysis.accesses.handlers = {id(judges.unwrap(each)) for each in chain}
    request, handler = enter(analysis, route), handler_of(analysis, route)
    for position in reversed(range(len(route.middlewares))):
        handler = _wrap(analysis, route, position, handler)
    if route.expect_handler is not None:
        handler |= live.constant(analysis, route.expect_handler, "the expect handler")
    response = operations.wait(analysis, calls.call_with(analysis, handler, request))
    _send(analysis, route, request, response)
    for atom in response | analysis.read(analysis.raised):
        if type(atom) is Own and atom.cls is not None:
            for name in lookup.overrides(analysis, atom.cls):
                method = attributes.defined(analysis, atom.cls, name, atom)
                calls.call_with(analysis, method or NOTHING, request)
    special_methods.look(analysis, analysis.read(analysis.raised), Look.TEXT)
    _log(analysis, route, request, response)
    return response


def _log(analysis: Analysis, route: Route, request: Value, response: Value) -> None:
    for logger in route.loggers:
        if logger is not None:
            for atom in live.constant(analysis, logger, "the server's logger"):
                calls.call_method(analysis, only(atom), "info", SCALAR)
    cls = route.access_log_class
    if cls is not None and not catalogue.is_application_class(cls):
        patches.watch(analysis, cls)
    elif cls is not None:
        loggers = join(live.constant(analysis, each, "the access log") for each in route.loggers)
        made = calls.call_with(analysis, only(analysis.constant(cls)), loggers, SCALAR)
        attributes.get(analysis, made, "enabled")
        sent = response | only(analysis.own("response", kind=RESPONSE))
        calls.call_method(analysis, made, "log", request, sent, SCALAR)

"""redis-py's asyncio client, on a pool. Subscriptions, locks, clusters and sentinels stay home."""

import sys
from dataclasses import replace
from typing import Any

from gmploop.integrations import stock
from gmploop.integrations.redis.commands import COMMANDS
from gmploop.isolation import catalogue, results
from gmploop.isolation.domain import kinds
from gmploop.isolation.domain.analysis import Analysis, once
from gmploop.isolation.domain.values import NOTHING, Value
from gmploop.isolation.facts import classes
from gmploop.isolation.interpret import lookup, operations
from gmploop.isolation.interpret.blocking import waits
from gmploop.isolation.libraries.asyncio import use_network
from gmploop.isolation.libraries.contextlib import context
from gmploop.isolation.libraries.logging import emit_through, warn_through
from gmploop.isolation.results import INERT, holding
from gmploop.isolation.rules import Call, Effect, Kind, Library, Result, Rule, each, hook

_MODULES = """asyncio.client asyncio.connection asyncio.retry commands.core commands.helpers
    _parsers backoff event retry utils"""
_CHANGE_CONNECTIONS = "register_connect_callback register_listeners set_parser"
_POOL_STATE = ("himport_registry", "maint_notifications_pool_handler")
"""The pool puts these among its settings. They are state, which the adapter looks after."""


@once(id)
def _rely_on_pool(analysis: Analysis, pool: object) -> None:
    from gmploop.integrations.redis import lending  # Only for a version that was read.

    names, stock_connection = vars(pool), "redis.asyncio.connection"
    if classes.module_of(analysis.guards.item(names, "connection_class")) != stock_connection:
        analysis.refuse("a Redis pool", "uses a Redis pool with a connection_class of its own")
    name = "_connection_kwargs" if "_connection_kwargs" in names else "connection_kwargs"
    settings = analysis.guards.item(names, name)
    stock.rely_on(analysis, settings, "a Redis pool", *(settings.keys() - _POOL_STATE))
    limit = analysis.guards.item(names, "max_connections")
    lending.ADAPTER.share(analysis, pool, "Redis client", [limit])
    stock.rely_on(analysis, pool, "a Redis pool", "encoder_class")


@once(id)
def _rely_on_client(analysis: Analysis, client: Any) -> None:
    if analysis.guards.item(vars(client), "single_connection_client"):
        why = "uses a Redis client whose tasks all share one connection"
        analysis.refuse("a Redis client", why, "leave out single_connection_client")
    stock.rely_on(analysis, client, "a Redis client", "response_callbacks")
    pool = analysis.guards.item(vars(client), "connection_pool")
    if catalogue.kind_of(type(pool)) is not POOL:
        analysis.refuse("a Redis pool", f"uses a {type(pool).__name__}, which is no plain pool")
    _rely_on_pool(analysis, pool)


def _rely_on(analysis: Analysis, shared: object) -> None:
    kind = catalogue.kind_of(type(shared))
    if kind is SCRIPT:
        shared = analysis.guards.item(vars(shared), "registered_client")
        if (kind := catalogue.kind_of(type(shared))) is not CLIENT:
            analysis.refuse("a script", "runs a script of a client that is not understood")
    if kind is CLIENT:
        _rely_on_client(analysis, shared)
    elif kind is POOL:
        _rely_on_pool(analysis, shared)


def _use(call: Call) -> None:
    """What the code makes from a client, such as a pipeline, was checked as it was made."""
    analysis = call.analysis
    for shared in results.targets(call.arguments.everything()):
        _rely_on(analysis, shared)
    results.forbid_callbacks(replace(call, seen=call.seen - call.first))
    analysis.affect(Effect.SPAWNS)  # A release that is cancelled goes on in a task.
    use_network(analysis, *(f"redis.{name}" for name in _MODULES.split()))
    emit_through(analysis, "redis", "push_response")
    warn_through(analysis)
    stock.forbid_names(analysis, "a Redis client", _CHANGE_CONNECTIONS)
    if "redis.observability.providers" in sys.modules:
        telemetry = catalogue.locate("redis.observability.providers:_observability_instance")
        stock.forbid_names(analysis, "a Redis client", "get_observability_instance")
        if getattr(telemetry, "_provider_manager", None):
            analysis.refuse("a Redis client", "uses a Redis client that reports to OpenTelemetry")


def _using(returns: Result) -> Rule:
    return Rule(returns, calls_back=False, effects=Effect.USES_TASK | Effect.VARIES).after(_use)


def _transaction(call: Call) -> Value:
    outcome = results.invoke(call, call.arguments.get(1, "func"), PIPELINE(call))
    given = frozenset(atom for atom in outcome if lookup.kind_of(atom) is not kinds.COROUTINE)
    _use(replace(call, seen=NOTHING))
    return given | operations.wait(call.analysis, outcome) | results.fresh(call)


def _run_script(call: Call) -> Value:
    for atom in call.arguments.get(3, "client") - call.analysis.scalars:
        if lookup.kind_of(atom) not in (CLIENT, OWN_CLIENT, PIPELINE):
            call.analysis.refuse("a script", "runs a script on a client that is not understood")
    return results.fresh(call)


def _on_shared_pool(call: Call) -> Value:
    pools = call.arguments.keywords.get("connection_pool", NOTHING)
    if pools != call.arguments.everything() or set(map(lookup.kind_of, pools)) != {POOL}:
        why = "makes a Redis client with settings or a pool of its own"
        call.analysis.refuse(call.name, why, "make one client at start-up, and share it")
    return OWN_CLIENT(call)


_COMMAND = waits(_using(results.fresh).but(awaitable=True))
_FINISHES = INERT.but(awaitable=True)

PIPELINE = Kind(
    "a Redis pipeline",
    methods={
        **context(results.first),
        **each(COMMANDS, _using(results.first)),
        # A command gives the pipeline itself, or its reply if keys are watched.
        "__await__": hook(lambda call: kinds.foreign(call.analysis)),
        **each("execute watch", _COMMAND),
        **each("unwatch discard reset aclose", _FINISHES),
        **each("multi __len__", INERT),
    },
    stays=True,
)
SCRIPT = Kind(
    "a Redis script",
    methods={"__call__": waits(_using(_run_script).but(awaitable=True))},
    by_identity=True,
)
POOL = Kind("a Redis pool", by_identity=True)
CLIENT = Kind(
    "a Redis client",
    methods={
        **each(COMMANDS, _COMMAND),
        **each(
            "scan_iter hscan_iter sscan_iter zscan_iter",
            _using(holding(kinds.GENERATOR, results.fresh)),
        ),
        "pipeline": _using(PIPELINE),
        "register_script": _using(SCRIPT),
        "transaction": hook(_transaction, awaitable=True, effects=_COMMAND.effects),
    },
    by_identity=True,
)
OWN_CLIENT = Kind(
    "a Redis client",
    methods={
        **CLIENT.methods,
        **context(results.first),
        "__await__": hook(results.first),
        **each("aclose close", hook(results.scalar, awaitable=True)),
    },
    stays=True,
)

LIBRARY = Library(
    packages=("redis", "hiredis"),
    read_against="redis 5.0.8 to 8.2, hiredis 3",
    functions={"redis.asyncio.client:Redis": _using(_on_shared_pool)},
    instances={
        "redis.asyncio.client:Redis": CLIENT,
        **each("ConnectionPool BlockingConnectionPool", POOL, "redis.asyncio.connection"),
        "redis.commands.core:AsyncScript": SCRIPT,
    },
)

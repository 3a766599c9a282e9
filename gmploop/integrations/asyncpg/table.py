"""asyncpg's pool, with all that is borrowed from it. Listeners and shared connections stay home."""

from gmploop.integrations import stock
from gmploop.isolation import results
from gmploop.isolation.domain.analysis import Analysis
from gmploop.isolation.domain.values import SCALAR, Cell, Value
from gmploop.isolation.interpret import escapes, live, operations, special_methods
from gmploop.isolation.interpret.blocking import waits
from gmploop.isolation.libraries import decimal
from gmploop.isolation.libraries.asyncio import WAITS, use_network
from gmploop.isolation.libraries.contextlib import context
from gmploop.isolation.libraries.logging import emit_through, warn_through
from gmploop.isolation.results import CONVERTS, INERT, held, holding
from gmploop.isolation.rules import Call, Effect, Kind, Library, Look, Result, Rule, each, hook

_MODULES = """compat connect_utils connection connresource cursor exceptions._base pool
    prepared_stmt protocol transaction"""
_SETTINGS = ("_connect", "_connect_args", "_connect_kwargs", "_connection_class", "_record_class")
_OUTLAST_A_LOAN = "set_type_codec add_query_logger add_termination_listener"
"""A connection keeps what these are given, and calls it for its next borrower."""
_EFFECTS = Effect.USES_TASK | Effect.VARIES


def _codecs(analysis: Analysis, role: str) -> Cell:
    return analysis.cell(("asyncpg", role))


def _set_codec(call: Call) -> Value:
    for role in ("encoder", "decoder"):
        function = call.arguments.get(None, role)
        if escapes.own_state(call.analysis, function):
            call.analysis.refuse(role, f"gives a connection a {role} with state of its own")
        call.analysis.write(_codecs(call.analysis, role), function)
    return SCALAR


def _borrow(call: Call) -> None:
    """The pool may open a connection, and runs its hooks in the borrower's task."""
    from gmploop.integrations.asyncpg import lending  # Only for a version that was read.

    analysis = call.analysis
    for pool in results.targets(call.first):
        lending.share(analysis, pool)
        stock.rely_on(analysis, pool, "an asyncpg pool", *_SETTINGS)
        for name in ("_init", "_setup", "_reset"):
            function = live.constant(analysis, stock.read(analysis, pool, name), name[1:])
            operations.wait(analysis, results.invoke(call, function, IN_A_HOOK(call)))
    analysis.affect(Effect.SPAWNS)  # A release has a task of its own, which is never cancelled.
    stock.forbid_names(analysis, "an asyncpg pool", _OUTLAST_A_LOAN)
    use_network(analysis, *(f"asyncpg.{name}" for name in _MODULES.split()))
    emit_through(analysis, "asyncpg")
    warn_through(analysis)


def _rows(call: Call) -> Value:
    """Records behave as plain data. Codecs see the arguments, and make some of the values."""
    analysis = call.analysis
    results.forbid_callbacks(call)
    decimal.compute(analysis)
    encoders, decoders = (analysis.read(_codecs(analysis, role)) for role in ("encoder", "decoder"))
    encoded = results.invoke(call, encoders, call.seen - call.first)
    special_methods.look(analysis, encoded, Look.DEEP)
    decoded = results.invoke(call, decoders, results.fresh(call))
    return decoded | analysis.plain(decoded, "rows")


def _querying(returns: Result) -> Rule:
    return Rule(returns, calls_back=False, effects=_EFFECTS)


_FETCHES = waits(_querying(_rows).but(awaitable=True))
_EXECUTES = waits(_querying(results.scalar).after(_rows).but(awaitable=True))
_QUERIES = {
    **each("fetch fetchrow fetchval fetchmany", _FETCHES),
    **each("execute executemany copy_records_to_table", _EXECUTES),
}

CURSOR = Kind("a cursor", each("fetch fetchrow forward", _FETCHES), stays=True)
CURSOR_FACTORY = Kind("a cursor", {"__aiter__": hook(held), "__await__": hook(CURSOR)}, stays=True)
_OPENS_CURSOR = _querying(holding(CURSOR_FACTORY, _rows))
STATEMENT = Kind(
    "a prepared statement",
    methods={
        **_QUERIES,
        "cursor": _OPENS_CURSOR,
        **each("get_name get_query get_statusmsg get_parameters get_attributes", INERT),
    },
    stays=True,
)
TRANSACTION = Kind(
    "a transaction",
    methods={
        **context(results.scalar),
        **each("start commit rollback __aenter__", waits(WAITS)),
    },
    stays=True,
)
CONNECTION = Kind(
    "a database connection",
    methods={
        **_QUERIES,
        "cursor": _OPENS_CURSOR,
        "prepare": waits(_querying(STATEMENT).after(results.forbid_callbacks).but(awaitable=True)),
        "transaction": CONVERTS.but(returns=TRANSACTION),
        **each("is_closed is_in_transaction get_server_pid get_server_version terminate", INERT),
        "close": WAITS,
    },
    stays=True,
)
IN_A_HOOK = Kind(
    "a database connection",
    methods={
        **CONNECTION.methods,
        "set_type_codec": waits(WAITS.but(returns=_set_codec)),
        "set_builtin_type_codec": waits(WAITS),
    },
    stays=True,
)
LOAN = Kind("a pool's acquire()", context(held) | {"__await__": hook(held)}, stays=True)
POOL = Kind(
    "an asyncpg pool",
    methods={
        **{name: rule.after(_borrow) for name, rule in _QUERIES.items()},
        "acquire": _querying(holding(LOAN, CONNECTION)).after(_borrow),
        "release": WAITS.but(effects=_EFFECTS),
        **each("get_min_size get_max_size", INERT),
    },
    by_identity=True,
)

LIBRARY = Library(
    packages=("asyncpg",),
    read_against="asyncpg 0.31 to 0.32",
    instances={"asyncpg.pool:Pool": POOL},
    scalars=("asyncpg.pgproto.pgproto:UUID",),
    records=("asyncpg:Record",),
)

"""asyncio's transports, protocols and streams, as the code's own connection."""

from gmploop.isolation import results
from gmploop.isolation.domain.analysis import Analysis
from gmploop.isolation.domain.values import SCALAR, Value, only
from gmploop.isolation.interpret import calls, escapes, live, operations, special_methods
from gmploop.isolation.interpret.blocking import waits
from gmploop.isolation.libraries import standard_table
from gmploop.isolation.libraries.asyncio import LOOP, WAITS, use_network
from gmploop.isolation.libraries.system import SOCKET
from gmploop.isolation.results import CONVERTS, INERT, PURE
from gmploop.isolation.rules import Call, Effect, Kind, Look, Rule, each, hook

_CALLBACKS = ("data_received", "eof_received", "pause_writing", "resume_writing", "buffer_updated")


def _extra_info(call: Call) -> Value:
    names = results.strings(call.arguments.get(1, "name"))
    if names is None or {"ssl_object", "sslcontext"} & set(names):
        call.analysis.refuse("get_extra_info", "may get the TLS objects behind a connection")
    found = results.fresh(call) | call.arguments.get(2, "default")
    return found | SOCKET(call) if "socket" in names else found


def sends(rule: Rule) -> Rule:
    return rule.after(lambda call: call.analysis.accesses.note_moment(call.analysis))


EXTRA_INFO = hook(_extra_info)
_WRITING = {
    **each("write write_eof close", sends(CONVERTS)),
    **each("can_write_eof is_closing", CONVERTS),
    "writelines": sends(PURE),
    "get_extra_info": EXTRA_INFO,
}
TRANSPORT = Kind(
    "a transport",
    methods={
        **_WRITING,
        "abort": sends(INERT),
        **each("pause_reading resume_reading is_reading", INERT),
        **each("set_write_buffer_limits get_write_buffer_limits get_write_buffer_size", CONVERTS),
    },
    stays=True,
)
READER = Kind(
    "a stream reader",
    methods={
        **each("read readline readexactly readuntil readany readchunk", waits(WAITS)),
        **each("at_eof is_eof", INERT),
        "__aiter__": waits(INERT),
        **each("iter_chunked iter_any iter_chunks", CONVERTS.but(returns=results.first)),
    },
    attributes={"total_bytes": results.scalar},
    stays=True,
)
WRITER = Kind(
    "a stream writer",
    methods={**_WRITING, **each("drain wait_closed", WAITS)},
    attributes={"transport": TRANSPORT},
    stays=True,
)


def _connect(analysis: Analysis, factory: Value) -> Value:
    """Make a protocol, and call all that a transport calls."""
    use_network(analysis)
    protocol = calls.call_with(analysis, factory)
    transport = only(analysis.own("transport", kind=TRANSPORT))
    for atom in operations.change(analysis, protocol):
        if atom.cls is not None:
            instance = only(atom)
            calls.call_method(analysis, instance, "connection_made", transport)
            calls.call_method(analysis, instance, "connection_lost", analysis.caught())
            operations.change(analysis, calls.call_method(analysis, instance, "get_buffer", SCALAR))
            for name in _CALLBACKS:
                operations.truth(analysis, calls.call_method(analysis, instance, name, SCALAR))
    return analysis.record(transport, protocol)


def accept(factory: object, analysis: Analysis) -> None:
    """Interpret all that runs for one connection to a server with this protocol factory."""
    _connect(analysis, live.constant(analysis, factory, "the protocol factory"))
    special_methods.look(analysis, analysis.read(analysis.raised), Look.TEXT)
    escapes.hand_over(analysis, analysis.read(analysis.raised), "raises", to_others=False)


def _create_connection(call: Call) -> Value:
    special_methods.look(call.analysis, call.arguments.everything(2), Look.TEXT)
    return _connect(call.analysis, call.arguments.get(1, "protocol_factory"))


def _streams(call: Call) -> Value:
    use_network(call.analysis, "asyncio.streams")
    if call.arguments.get(None, "happy_eyeballs_delay"):
        call.analysis.affect(Effect.USES_TASK)
    return call.analysis.record(READER(call), WRITER(call))


def _serve_streams(call: Call) -> Value:
    callback = results.closed_over(call, "client_connected_cb")
    operations.wait(call.analysis, results.invoke(call, callback, READER(call), WRITER(call)))
    return SCALAR


LOOP.methods |= each(
    "create_connection create_unix_connection",
    hook(_create_connection, awaitable=True, effects=Effect.USES_TASK | Effect.SPAWNS),
)
PROTOCOL = Kind(
    "a protocol",
    methods=each(
        f"__init__ connection_made connection_lost get_buffer {' '.join(_CALLBACKS)}", INERT
    ),
)

LIBRARY = standard_table(
    functions={
        **each(
            "open_connection open_unix_connection",
            waits(Rule(_streams, looks=Look.TEXT, awaitable=True)),
            "asyncio",
        ),
        **each(
            "start_server.<locals>.factory start_unix_server.<locals>.factory",
            hook(_serve_streams, effects=Effect.USES_TASK),
            "asyncio.streams",
        ),
    },
    bases=each("BaseProtocol Protocol BufferedProtocol", PROTOCOL, "asyncio"),
)

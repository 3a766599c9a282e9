"""aiohttp's client, with a session that the code makes itself, or one that it shares."""

import sys
import weakref
from typing import Any

from gmploop.integrations.aiohttp import prepare_for_threads
from gmploop.integrations.aiohttp.tables.server import WEBSOCKET
from gmploop.integrations.aiohttp.versions import READ_AGAINST
from gmploop.isolation import catalogue, results
from gmploop.isolation.domain.analysis import Analysis, once
from gmploop.isolation.domain.values import Value
from gmploop.isolation.facts import rebinding
from gmploop.isolation.facts.classes import Missing
from gmploop.isolation.interpret import calls, live
from gmploop.isolation.interpret.blocking import waits
from gmploop.isolation.libraries.asyncio import WAITS, use_network
from gmploop.isolation.libraries.contextlib import context
from gmploop.isolation.libraries.logging import emit_through
from gmploop.isolation.libraries.settings import read_environment
from gmploop.isolation.libraries.streams import READER
from gmploop.isolation.libraries.system import use_tls_context
from gmploop.isolation.results import INERT, held, holding
from gmploop.isolation.rules import Call, Effect, Kind, Library, Result, Rule, each, hook

RESPONSE = Kind(
    "a client response",
    methods={
        **context(results.first),
        **each("read text wait_for_close", WAITS),
        "json": Rule(results.decoded, awaitable=True),
        **each("raise_for_status release close get_encoding", INERT),
    },
    attributes={
        **each(
            "status reason ok method url real_url host version headers raw_headers content_type"
            " charset content_length closed request_info content_disposition",
            results.scalar,
        ),
        "cookies": results.part,
        "content": READER,
        "history": lambda call: call.analysis.container(call.first),
    },
    stays=True,
)
CLIENT_WEBSOCKET = Kind(
    "a client websocket",
    methods={name: rule.but(effects=Effect.NONE) for name, rule in WEBSOCKET.methods.items()}
    | context(results.first),
    attributes=WEBSOCKET.attributes,
    stays=True,
)
PENDING = Kind("a client request", methods=context(held) | {"__await__": hook(held)}, stays=True)
PENDING.methods["__aenter__"] = waits(PENDING.methods["__aenter__"])
_CONNECTOR = "aiohttp.connector"
_MODULES = ("client", "client_proto", "client_reqrep", "connector", "cookiejar", "resolver")
_TLS_CONTEXTS = ("_SSL_CONTEXT_VERIFIED", "_SSL_CONTEXT_UNVERIFIED")
"""All sessions share these. aiohttp does not change them, nor load a certificate into them."""


@once(id)
def _share(analysis: Analysis, session: Any) -> None:
    from gmploop.integrations.aiohttp import connectors  # Only for a version that was read.

    alive, found = weakref.ref(session), connectors.obstacle(session)
    analysis.guards.check(lambda: connectors.obstacle(alive()) == found)
    if found:
        analysis.refuse("the session", f"uses a shared session that {found}")
    names = vars(session)
    connector, jar = (analysis.guards.item(names, name) for name in ("_connector", "_cookie_jar"))
    limits = [analysis.guards.item(vars(connector), name) for name in ("_limit", "_limit_per_host")]
    connectors.CONNECTORS.share(analysis, connector, "session", limits)
    connectors.JARS.share(analysis, jar, "session")
    context = analysis.guards.item(vars(connector), "_ssl")
    if type(context) not in (bool, Missing, catalogue.locate("aiohttp.client_reqrep:Fingerprint")):
        use_tls_context(analysis, context)
    if analysis.guards.item(names, "_trust_env"):
        read_environment(analysis)


def _serialise(call: Call, session: object) -> None:
    """A shared session's serialisers are given the request's data."""
    from gmploop.integrations.aiohttp import connectors

    for name in connectors.SERIALISERS:
        function = call.analysis.guards.item(vars(session), name)
        if callable(function) and (data := call.arguments.get(None, "json")):
            calls.call_with(call.analysis, live.constant(call.analysis, function, name), data)


def _connecting(returns: Result) -> Rule:
    def connect(call: Call) -> Value:
        analysis = call.analysis
        results.forbid_callbacks(call)
        prepare_for_threads()  # It replaces code, which would make the verdict stale.
        for session in results.targets(call.first):
            if catalogue.kind_of(type(session)) is SHARED_SESSION:
                _share(analysis, session)
                _serialise(call, session)
        use_network(analysis, "aiohappyeyeballs", *(f"aiohttp.{name}" for name in _MODULES))
        emit_through(analysis, "aiohttp.client", "aiohttp.internal")
        if call.arguments.get(None, "trust_env"):
            read_environment(analysis)
        for name in _TLS_CONTEXTS:
            use_tls_context(analysis, analysis.guards.item(vars(sys.modules[_CONNECTOR]), name))
            if rebinding.is_mentioned(name):
                analysis.reads(name)
        if "aiodns" in sys.modules:
            why = "resolves names with aiodns, whose resolver all sessions of a loop share"
            analysis.refuse("aiodns", why)
        return returns(call)

    return Rule(connect, effects=Effect.USES_TASK | Effect.VARIES)


_VERBS = "request get head post put patch delete options"
_REQUEST = waits(_connecting(holding(PENDING, RESPONSE)))
SESSION = Kind(
    "a client session",
    methods={
        **context(results.first),
        **each(_VERBS, _REQUEST),
        "ws_connect": _connecting(holding(PENDING, CLIENT_WEBSOCKET)),
        "close": WAITS,
    },
    attributes={"closed": results.scalar, **each("headers cookie_jar", results.part)},
    stays=True,
)
SHARED_SESSION = Kind(
    "a shared client session",
    methods={name: SESSION.methods[name] for name in f"{_VERBS} ws_connect".split()},
    attributes={"closed": results.reading("a session")},
    by_identity=True,
)
CONNECTOR = Kind("a connector", methods=context(results.first) | {"close": WAITS}, stays=True)

LIBRARY = Library(
    packages=("aiohappyeyeballs", "idna"),
    read_against=READ_AGAINST,
    functions={
        "aiohttp.client:ClientSession": _connecting(SESSION),
        "aiohttp.client:request": _REQUEST,
        **each("TCPConnector UnixConnector", _connecting(CONNECTOR), _CONNECTOR),
        **each("CookieJar DummyCookieJar", results.FRESH, "aiohttp.cookiejar"),
        "aiohttp.formdata:FormData": Rule(results.mixed),
    },
    instances={"aiohttp.client:ClientSession": SHARED_SESSION},
    scalars=("aiohttp.client:ClientTimeout", "aiohttp.helpers:BasicAuth"),
)

"""httpx's `AsyncClient`, whether the code makes one or shares one."""

import weakref
from importlib import import_module
from typing import Any

from gmploop.compat import refcounts
from gmploop.isolation import catalogue, results
from gmploop.isolation.domain.analysis import Analysis, once
from gmploop.isolation.domain.values import NOTHING, Value
from gmploop.isolation.facts import rebinding
from gmploop.isolation.interpret.blocking import waits
from gmploop.isolation.libraries.asyncio import WAITS, use_network
from gmploop.isolation.libraries.contextlib import context
from gmploop.isolation.libraries.logging import emit_through
from gmploop.isolation.libraries.settings import read_environment
from gmploop.isolation.libraries.standard import forbid_imitations
from gmploop.isolation.libraries.system import TLS_CONTEXT, use_tls_context
from gmploop.isolation.results import CONVERTS, INERT, held, holding
from gmploop.isolation.rules import (
    Call,
    Effect,
    Kind,
    Library,
    LiveRequest,
    Result,
    Rule,
    each,
    hook,
)

_VERBS = "request get head post put patch delete options"
_MODULES = (
    "httpx._client", "httpx._models", "httpx._transports.default", "httpcore._async.connection",
    "httpcore._async.connection_pool", "httpcore._async.http11", "httpcore._backends.anyio",
    "httpcore._backends.auto", "anyio._backends._asyncio",
)  # fmt: skip
"""Where a patch would be. The first request imports some, which would make its verdict stale."""


def _adapter() -> Any:
    return import_module("gmploop.integrations.httpx.connections")  # For a version that was read.


def _use_context(analysis: Analysis, live: object) -> None:
    use_tls_context(analysis, live)
    _adapter().CONTEXTS.share(analysis, live, "TLS context")


@once(id)
def _share(analysis: Analysis, client: Any) -> None:
    adapter, alive = _adapter(), weakref.ref(client)
    found = adapter.obstacle(client)
    analysis.guards.check(lambda: adapter.obstacle(alive()) == found)
    if found:
        analysis.refuse("the client", f"uses a shared client that {found}")
    pool = analysis.guards.item(vars(analysis.guards.item(vars(client), "_transport")), "_pool")
    limit = analysis.guards.item(vars(pool), "_max_connections")
    adapter.POOLS.share(analysis, pool, limits=[limit])
    cookies = analysis.guards.item(vars(client), "_cookies")
    adapter.JARS.share(analysis, analysis.guards.item(vars(cookies), "jar"))
    _use_context(analysis, analysis.guards.item(vars(pool), "_ssl_context"))


def _connecting(returns: Result, **settings: Any) -> Rule:
    def connect(call: Call) -> Value:
        analysis = call.analysis
        results.forbid_callbacks(call)
        forbid_imitations(call)
        for name in _MODULES:
            import_module(name)
        for live in results.targets(call.seen | call.first):
            if (kind := catalogue.kind_of(type(live))) is SHARED_CLIENT:
                _share(analysis, live)
            elif kind is TLS_CONTEXT:
                _use_context(analysis, live)
        use_network(analysis, *_MODULES)
        emit_through(analysis, "httpx", "httpcore.connection", "httpcore.http11")
        if rebinding.is_mentioned("start_soon"):  # The task may be in a scope that others share.
            analysis.refuse("httpx", "uses httpx in a program that has anyio's task groups")
        return returns(call)

    return Rule(connect, effects=Effect.USES_TASK | Effect.VARIES, **settings)


def _new_client(call: Call) -> Value:
    for name in ("transport", "mounts", "http2"):
        if call.arguments.get(None, name):
            call.analysis.refuse(name, f"gives an httpx client {name}")
    read_environment(call.analysis)
    return CLIENT(call)


def _response(name: str, *, stays: bool) -> Kind:
    return Kind(
        name,
        methods={
            "json": Rule(results.decoded),
            "raise_for_status": hook(results.first),
            **each("aread aclose", WAITS),
            **each("aiter_bytes aiter_text aiter_lines aiter_raw", CONVERTS.but(returns=_BODY)),
        },
        attributes={
            **each(
                "status_code reason_phrase http_version url text content encoding elapsed"
                " charset_encoding num_bytes_downloaded is_success is_error is_redirect"
                " is_client_error is_server_error is_informational is_closed",
                results.scalar,
            ),
            **each("headers cookies links", results.part),
        },
        stays=stays,
    )


def _is_private(response: Any) -> bool:
    """It has all come. One variable refers to it, as do its copy, this call and its stream."""
    is_plain = response.is_closed and type(response.default_encoding) is str
    is_bound = getattr(response.stream, "_response", None) is response
    return is_plain and refcounts.are_unshared([response], 3 + is_bound)


def _enter_live(analysis: Analysis, _: object, __: Value, name: str) -> Value:
    return analysis.container(NOTHING, name, RECEIVED)


_BODY = Kind("a response's body", {"__aiter__": waits(INERT)}, stays=True)
RESPONSE = _response("a response of httpx", stays=False)
STREAMED = _response("a streamed response of httpx", stays=True)
RECEIVED = Kind(
    "a response of httpx",
    methods={"json": RESPONSE.methods["json"]},
    attributes={name: rule for name, rule in RESPONSE.attributes.items() if rule is results.scalar},
)
"""One that a running coroutine holds. Its parts are left out, since others may have them."""
_HELD = LiveRequest(_is_private, lambda _: (0, None), _enter_live, may_be_shared=False)
STREAM = Kind("a request of httpx", methods=context(held), stays=True)
STREAM.methods["__aenter__"] = waits(STREAM.methods["__aenter__"])

_REQUEST = waits(_connecting(RESPONSE, awaitable=True))
_SENDING = {**each(_VERBS, _REQUEST), "stream": waits(_connecting(holding(STREAM, STREAMED)))}
CLIENT = Kind(
    "an httpx client",
    methods={**_SENDING, **context(results.first), "aclose": WAITS},
    attributes={"is_closed": results.scalar, **each("headers cookies", results.part)},
    stays=True,
)
SHARED_CLIENT = Kind(
    "a shared httpx client",
    methods=_SENDING,
    attributes={"is_closed": results.reading("a client")},
    by_identity=True,
)
SETTING = Kind("a setting of httpx")
_SETTINGS = "httpx._config:Timeout", "httpx._config:Limits", "httpx._auth:BasicAuth"

LIBRARY = Library(
    packages=("httpx", "httpcore", "h11", "anyio", "sniffio", "certifi", "idna"),
    read_against="httpx 0.28 to 0.29, httpcore 1.0.9, anyio 4.12 to 4.17, h11 0.16",
    functions={
        "httpx._client:AsyncClient": _connecting(_new_client),
        **{f"httpx._client:AsyncClient.{verb}": _REQUEST for verb in _VERBS.split()},
        **dict.fromkeys(_SETTINGS, Rule(SETTING)),
    },
    instances={"httpx._client:AsyncClient": SHARED_CLIENT, **dict.fromkeys(_SETTINGS, SETTING)},
    requests={"httpx._models:Response": _HELD},
    scalars=("httpx._urls:URL", "httpx._client:UseClientDefault"),
)

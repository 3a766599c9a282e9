"""aiohttp's server: the objects that it gives the application."""

from collections.abc import Callable
from typing import Any, NamedTuple

from gmploop.integrations.aiohttp.versions import READ_AGAINST
from gmploop.isolation import catalogue, results
from gmploop.isolation.domain import kinds
from gmploop.isolation.domain.analysis import Analysis, once
from gmploop.isolation.domain.values import (
    NOTHING,
    SCALAR,
    Arguments,
    Cell,
    Own,
    Value,
    join,
    only,
)
from gmploop.isolation.facts import classes, plain
from gmploop.isolation.interpret import (
    attributes,
    calls,
    live,
    lookup,
    operations,
    patches,
    special_methods,
)
from gmploop.isolation.libraries.asyncio import CURRENT_TASK, LOOP, WAITS
from gmploop.isolation.libraries.logging import emit_through
from gmploop.isolation.libraries.standard import BUFFER, dumped
from gmploop.isolation.libraries.streams import EXTRA_INFO, READER, TRANSPORT, sends
from gmploop.isolation.results import CONVERTS, INERT, PURE, affecting, held
from gmploop.isolation.rules import (
    Call,
    Effect,
    Kind,
    Library,
    LiveRequest,
    Look,
    Result,
    Rule,
    each,
    hook,
)

_CONNECTION, _STATE = Effect.USES_CONNECTION, Effect.USES_REQUEST_STATE
_VERBS = ("get", "post", "put", "patch", "delete", "head", "options", "trace", "connect", "query")


class Route(NamedTuple):
    """What a request's analysis knows of its surroundings. `judge_route` explains the fields."""

    handler: object
    apps: tuple[Any, ...]
    middlewares: tuple[object, ...] = ()
    expect_handler: object = None
    access_log_class: type | None = None
    loggers: tuple[object, ...] = ()
    state: Value = NOTHING
    """The request's own dictionary, if a running coroutine holds the request. Otherwise empty."""


@once()
def _routes(analysis: Analysis) -> list[Route]:
    """Those that the analysis has entered. The last is the current one."""
    return []


def _route(call: Call) -> Route:
    return _routes(call.analysis)[-1]


def _logging(returns: Result) -> Result:
    """For what parses cookies, bodies or frames, and complains of them to aiohttp's loggers."""

    def run(call: Call) -> Value:
        emit_through(call.analysis, "aiohttp.internal", "aiohttp.websocket")
        return returns(call)

    return run


def _mapping(value: Result, **settings: Any) -> dict[str, Rule]:
    """The reading methods of a mapping whose keys are scalars. `value` is given the key."""

    def any_value(call: Call) -> Value:
        return value(Call(call.analysis, Arguments((call.first, SCALAR)), call.name))

    def items(call: Call) -> Value:
        return call.analysis.container(call.analysis.record(SCALAR, any_value(call)))

    def present(call: Call) -> Value:
        value(call) if call.arguments.get(1) else any_value(call)
        return SCALAR

    def compare_key(call: Call) -> None:
        special_methods.look(call.analysis, call.arguments.get(1, "key"), Look.COMPARE)

    def rule(returns: Result) -> Rule:
        return hook(returns, tiny=True, **settings).after(compare_key)

    return {
        "__getitem__": rule(value),
        "get": rule(lambda call: value(call) | call.arguments.get(2, "default") | SCALAR),
        **each("__contains__ __len__ __iter__", rule(present)),
        "keys": rule(lambda call: call.analysis.container(present(call))),
        "values": rule(lambda call: call.analysis.container(any_value(call))),
        "items": rule(items),
    }


# The application and its router.


def _app_state(call: Call) -> Value:
    apps = results.targets(call.first) or _route(call).apps
    analysis, found = call.analysis, NOTHING
    for app in apps:
        state = live.constant(analysis, analysis.guards.item(vars(app), "_state"), "app")
        found |= operations.get_item(analysis, state, call.arguments.get(1))
    return found


def _apps(call: Call) -> Value:
    return join(live.constant(call.analysis, app, "app") for app in _route(call).apps)


def _app_logger(call: Call) -> Value:
    apps = results.targets(call.first)
    loggers = [call.analysis.guards.item(vars(app), "logger") for app in apps]
    return join(live.constant(call.analysis, logger, "app.logger") for logger in loggers)


def _require_stock(analysis: Analysis, cls: type, is_run: Callable[[str], bool]) -> None:
    """aiohttp runs some methods in its own frames, where the analysis does not follow."""
    if catalogue.is_application_class(cls):
        for name in filter(is_run, lookup.overrides(analysis, cls)):
            name = f"{classes.name_of(cls)}.{name}"
            analysis.refuse(name, f"relies on {name}, which replaces aiohttp's", "use a middleware")


def _require_stock_resources(analysis: Analysis, app: Any, *names: str) -> None:
    router = analysis.guards.item(vars(app), "_router")
    for cls in dict.fromkeys(map(type, classes.instance_dict(router).get("_resources", ()))):
        _require_stock(analysis, cls, names.__contains__)


def require_stock_routing(analysis: Analysis, app: Any) -> None:
    """For all that finds a request's route. How a resource serves concerns only its own routes."""
    for cls in type(app), type(analysis.guards.item(vars(app), "_router")):
        _require_stock(analysis, cls, bool)
    _require_stock_resources(analysis, app, "resolve", "_match")


def _of_resource(call: Call) -> Value:
    for app in {id(app): app for route in _routes(call.analysis) for app in route.apps}.values():
        _require_stock_resources(call.analysis, app, call.name, "_get_file_hash")
    return SCALAR


def _url_for(call: Call) -> Value:
    _of_resource(call)
    if call.arguments.get(None, "filename"):  # It may hash the file, to append a version.
        call.analysis.affect(Effect.READS_FILES, "url_for")
    return SCALAR


RESOURCE = Kind("a route", methods={"url_for": PURE.but(returns=_url_for)}, threadsafe=True)
RESOURCE.attributes = {**each("name method canonical", _of_resource), "resource": RESOURCE}
ROUTER = Kind("the router", methods=_mapping(RESOURCE), threadsafe=True)
APPLICATION = Kind(
    "app",
    methods=_mapping(_app_state),
    attributes={"router": ROUTER, "logger": _app_logger, "loop": LOOP, "debug": results.scalar},
    by_identity=True,
    with_subclasses=True,
)
CONFIGURATION = Kind("request.config_dict", methods=_mapping(_app_state), read_only=True)
MATCH_INFO = Kind(
    "request.match_info",
    methods=_mapping(results.scalar) | {"get_info": results.FRESH},
    attributes={
        "route": RESOURCE,
        "handler": lambda call: handler_of(call.analysis, _route(call)),
        "http_exception": results.caught,
    },
    read_only=True,
)
# A key's own name begins with the module that made it.
KEY = Kind("a key", by_identity=True, name_as_key=lambda key: str(key._name).rpartition(".")[2])


# The request.


def _slots(call: Call) -> list[str]:
    """Where the request keeps what is stored under a key, which may be any of them."""
    key = call.arguments.get(1)
    known = [f"[{int(atom)}]" for atom in key if operations.exact_key(atom) is not classes.MISSING]
    return known if len(known) == len(key) else ["*"]


def _request_state(call: Call) -> Value:
    analysis, route, found = call.analysis, _route(call), SCALAR
    if route.state:
        return operations.get_item(analysis, route.state, call.arguments.get(1))
    for atom in call.first:
        assert type(atom) is Own
        for slot in _slots(call):
            found |= attributes.field(analysis, atom, slot)
            found |= analysis.all_fields(atom) if slot == "*" else NOTHING
    return found


def _set_request_state(call: Call) -> Value:
    value = call.arguments.get(2, "default")
    operations.change(call.analysis, _route(call).state)
    for atom in operations.change(call.analysis, call.first):
        for slot in _slots(call):
            call.analysis.write(call.analysis.field(atom, slot), value)
    return _request_state(call) if call.name in ("setdefault", "pop") else SCALAR


def _decoded(call: Call) -> Value:
    return results.fresh(call) | calls.call_back(call.analysis, results.rest(call), SCALAR)


def _body(returns: Result) -> Rule:
    def read(call: Call) -> Value:
        if _route(call).state:  # The body may still be arriving.
            call.analysis.affect(_CONNECTION)
        return returns(call)

    return hook(read, awaitable=True)


def _form(call: Call) -> Value:
    return call.analysis.container(SCALAR | UPLOAD(call), "form")


UPLOAD = Kind(
    "an uploaded file",
    attributes={**each("name filename content_type headers", results.scalar), "file": BUFFER},
    otherwise_plain=True,
)
PARTS = Kind("a multipart reader", stays=True)
PARTS.methods = {
    "next": hook(results.first, awaitable=True),
    "__aiter__": hook(results.first),
    **each("read read_chunk readline text json form release", WAITS.but(returns=results.fresh)),
    **each("at_eof decode", CONVERTS),
}
PARTS.attributes = each("name filename headers", results.scalar)


def _server_logger(call: Call) -> Value:
    if not (loggers := _route(call).loggers):
        call.analysis.refuse("logger", "uses the server's logger", "use a logger of your own")
    return live.constant(call.analysis, loggers[0], "the server's logger")


PROTOCOL = Kind(
    "request.protocol",
    attributes={
        "logger": _server_logger,
        "debug": results.scalar,
        "transport": TRANSPORT,
    },
    read_only=True,
    stays=True,
)
_FIXED_PARTS = """method scheme secure host remote version url rel_url path path_qs raw_path query
    query_string headers raw_headers content_type charset content_length keep_alive
    forwarded http_range if_modified_since if_unmodified_since if_match if_none_match if_range
    body_exists can_read_body has_body client_max_size"""
REQUEST = Kind(
    "the request",
    methods={
        **_mapping(_request_state, effects=_STATE),
        **each("__setitem__ __delitem__ setdefault pop", hook(_set_request_state, effects=_STATE)),
        **each("read text", _body(results.scalar)),
        "json": _body(_decoded),
        "post": _body(_form),
        "multipart": hook(PARTS, awaitable=True, effects=_CONNECTION),
        "release": WAITS.but(effects=_CONNECTION),
        "get_extra_info": EXTRA_INFO.but(effects=_CONNECTION),
        "clone": PURE.but(returns=results.first),
        "__bool__": INERT,
    },
    attributes={
        **each(_FIXED_PARTS, results.scalar),
        "cookies": _logging(results.scalar),
        "match_info": MATCH_INFO,
        "app": _apps,
        "config_dict": CONFIGURATION,
        "loop": LOOP,
        "content": affecting(_CONNECTION, _logging(READER)),
        "transport": affecting(_CONNECTION, TRANSPORT),
        "task": affecting(_CONNECTION, CURRENT_TASK),
        "protocol": affecting(_CONNECTION, PROTOCOL),
        "writer": affecting(_CONNECTION, Kind("request.writer", stays=True)),
        # A request has no `prepare`. It is listed since vouched-for code that names it may reply.
        "prepare": affecting(_CONNECTION, results.scalar),
    },
    settable=frozenset({"*"}),
    stays=True,
    real_class="aiohttp.web:Request",
)


# Responses and websockets.


def prepared(analysis: Analysis) -> Cell:
    """The responses that the code sends itself. It need not return them."""
    return analysis.cell("prepared")


def _prepare(call: Call) -> Value:
    call.analysis.write(prepared(call.analysis), call.first)
    return SCALAR


_SENDS = sends(Rule(results.scalar, mutates=(0,), awaitable=True, effects=_CONNECTION))
_PREPARE = sends(hook(_prepare, mutates=(0,), awaitable=True, effects=_CONNECTION))
_SETTINGS = """set_status set_cookie del_cookie force_close enable_chunked_encoding
    enable_compression"""
_PROPERTIES = """status reason content_type charset content_length last_modified etag prepared
    keep_alive chunked compression body_length text"""


def _new_response(call: Call) -> Value:
    """A response copies its headers, and keeps its body."""
    made = RESPONSE(call)
    operations.add(call.analysis, made, call.arguments.get(None, "body"))
    return made


RESPONSE = Kind(
    "a response",
    methods={
        **each(_SETTINGS, PURE.but(mutates=(0,))),
        **each("write write_eof drain", _SENDS),
        "prepare": _PREPARE,
        "__init__": PURE.but(stores=lambda call: call.arguments.get(None, "body")),
        "__bool__": INERT,
    },
    attributes={
        **each(_PROPERTIES, results.scalar),
        **each("headers cookies", results.part),
        "body": lambda call: held(call) | SCALAR,
        "task": affecting(_CONNECTION, CURRENT_TASK),
    },
    settable=frozenset({"body", *_PROPERTIES.split()}),
    otherwise_plain=True,
)
MESSAGE = Kind(
    "a websocket message",
    methods={"json": hook(_decoded), **each("__iter__ __getitem__", INERT)},
    attributes=each("type data extra size", results.scalar),
)
_RECEIVES = hook(_decoded, awaitable=True, effects=_CONNECTION)
WEBSOCKET = Kind(
    "a websocket",
    methods={
        **each("send_str send_bytes send_json send_json_bytes send_frame ping pong close", _SENDS),
        **each("receive_str receive_bytes receive_json", _RECEIVES),
        **each("receive __anext__", _RECEIVES.but(returns=MESSAGE)),
        "__aiter__": hook(MESSAGE, effects=_CONNECTION),
        "prepare": _PREPARE.but(effects=_CONNECTION | Effect.USES_TASK),
        "can_prepare": hook(results.fresh),
        "exception": hook(results.caught),
        "get_extra_info": EXTRA_INFO,
        **each(_SETTINGS, PURE),
        "__bool__": INERT,
    },
    attributes={
        **RESPONSE.attributes,
        **each("closed close_code ws_protocol protocol compress", results.scalar),
    },
    stays=True,
)


# Classes that an application subclasses.


def _keep_request(call: Call) -> Value:
    results.keep(call, "request", results.rest(call))
    return SCALAR


def _dispatch(call: Call) -> Value:
    methods = join(attributes.get(call.analysis, call.first, verb, True) for verb in _VERBS)
    return operations.wait(call.analysis, results.invoke(call, methods))


def _await_view(call: Call) -> Value:
    return operations.wait(call.analysis, calls.call_method(call.analysis, call.first, "_iter"))


VIEW = Kind(
    "a view",
    methods={
        "__init__": hook(_keep_request),
        "_iter": hook(_dispatch, awaitable=True),
        "__await__": hook(_await_view),
        "_raise_allowed_methods": INERT,
    },
    attributes=each("request _request", lambda call: results.kept(call, "request")),
)


def _keep_logger(call: Call) -> Value:
    results.keep(call, "logger", call.arguments.get(1, "logger"))
    return SCALAR


ACCESS_LOGGER = Kind(
    "an access logger",
    methods={"__init__": hook(_keep_logger), "log": INERT},
    attributes={
        "logger": lambda call: results.kept(call, "logger"),
        **each("log_format enabled", results.scalar),
    },
)


# Functions, and the start of a request's analysis.


def _pass_on(call: Call) -> Value:
    return results.invoke(call, call.arguments.get(1, "handler"), call.first)


def _serve_file(call: Call) -> Value:
    patches.watch(call.analysis, catalogue.locate("aiohttp.web_fileresponse:FileResponse"))
    call.analysis.affect(Effect.READS_FILES, "FileResponse")
    return RESPONSE(call)


def _serve_static(call: Call) -> Value:
    for atom in call.first:
        _require_stock(call.analysis, atom.cls or object, lambda name: name not in _NOT_SERVING)
    return _serve_file(call)


_NOT_SERVING = ("_handle", "_get_file_hash", "get_info", "url_for")
_SERVES_STATIC = hook(_serve_static, awaitable=True)
STATIC = Kind("a static resource", methods={"_handle": _SERVES_STATIC})


def _json_response(call: Call) -> Value:
    dumped(call)
    return _new_response(call)


def enter(analysis: Analysis, route: Route) -> Value:
    """Begin the analysis of a request, and give the request."""
    _routes(analysis).append(route)
    analysis.apps = route.apps
    request = analysis.own("request", kind=REQUEST)
    request.is_frozen = bool(route.state)  # Code at home may have given it attributes too.
    return only(request)


def is_stock_request(request: Any) -> bool:
    """Whether code at home has left a request as its table describes it, but for its state."""
    catalogue.refresh()
    cls, state = type(request), classes.instance_dict(request)
    if not catalogue.is_library(classes.module_of(cls)):
        return False
    if any(name[0] != "_" and hasattr(cls, name) for name in state):
        return False
    return all(map(plain.is_immutable, (state.get("_match_info") or {}).values()))


def _live_parts(request: Any) -> tuple[tuple[Any, ...], object]:
    """The applications and the state of a request that is being handled."""
    match_info = vars(request).get("_match_info")
    return () if match_info is None else match_info.apps, request._state


def _enter_live(analysis: Analysis, apps: tuple[Any, ...], state: Value, name: str) -> Value:
    earlier = (_routes(analysis) or [Route(None, apps)])[-1]
    if earlier.apps != apps:
        analysis.refuse(name, "holds the requests of several applications")
    return enter(analysis, Route(None, apps, state=earlier.state | state))


def handler_of(analysis: Analysis, route: Route) -> Value:
    if route.state:
        analysis.refuse("match_info.handler", "uses the route's handler")
    if route.handler is None:
        return calls.native(analysis, "no route", lambda _: kinds.awaitable(analysis, SCALAR))
    return live.constant(analysis, route.handler, "handler")


_MULTIDICT = Rule(results.mixed)

LIBRARY = Library(
    packages=("aiohttp", "aiosignal", "frozenlist", "multidict", "yarl", "propcache", "attr"),
    read_against=READ_AGAINST,
    functions={
        **each("Response StreamResponse", Rule(_new_response, tiny=True), "aiohttp.web_response"),
        **each("json_response json_bytes_response", Rule(_json_response), "aiohttp.web_response"),
        "aiohttp.web_fileresponse:FileResponse": Rule(_serve_file),
        "aiohttp.web_ws:WebSocketResponse": Rule(_logging(WEBSOCKET)),
        "aiohttp.web_urldispatcher:StaticResource._handle": _SERVES_STATIC,
        "aiohttp.helpers:parse_mimetype": CONVERTS,
        "aiohttp.web_urldispatcher:_default_expect_handler": INERT.but(awaitable=True),
        **each(
            "_fix_request_current_app.<locals>.impl normalize_path_middleware.<locals>.impl",
            hook(_pass_on),
            "aiohttp.web_middlewares",
        ),
        **each("MultiDict CIMultiDict MultiDictProxy CIMultiDictProxy", _MULTIDICT, "multidict"),
    },
    instances={
        "aiohttp.web_app:Application": APPLICATION,
        **each("AppKey RequestKey ResponseKey", KEY, "aiohttp.helpers"),
        **each(
            "PlainResource DynamicResource StaticResource ResourceRoute",
            RESOURCE,
            "aiohttp.web_urldispatcher",
        ),
    },
    scalars=(
        "yarl:URL", "multidict:istr", "aiohttp.http_writer:HttpVersion", "aiohttp.helpers:ETag",
    ),
    bases={
        **each("Response StreamResponse", RESPONSE, "aiohttp.web_response"),
        **each("HeadersMixin CookieMixin", None, "aiohttp.helpers"),
        **each(
            "AbstractResource PrefixResource StaticResource", STATIC, "aiohttp.web_urldispatcher"
        ),
        "aiohttp.web_urldispatcher:View": VIEW,
        "aiohttp.abc:AbstractView": VIEW,
        "aiohttp.abc:AbstractAccessLogger": ACCESS_LOGGER,
        "aiohttp.web_log:AccessLogger": ACCESS_LOGGER,
    },
    requests=each(
        "Request BaseRequest",
        LiveRequest(is_stock_request, _live_parts, _enter_live),
        "aiohttp.web_request",
    ),
    analysed=("aiohttp.web_urldispatcher:AbstractRoute.__init__.<locals>.handler_wrapper",),
)  # fmt: skip

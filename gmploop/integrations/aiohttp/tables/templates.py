"""aiohttp-jinja2, which finds a Jinja environment in the application."""

from gmploop.integrations.aiohttp.tables import server
from gmploop.isolation import catalogue, results
from gmploop.isolation.domain.values import SCALAR, Atom, Value
from gmploop.isolation.facts.classes import MISSING
from gmploop.isolation.interpret import attributes, calls, live, lookup, operations, special_methods
from gmploop.isolation.libraries import jinja2
from gmploop.isolation.rules import Call, Effect, Library, Look, each, hook


def _global(call: Call, name: str) -> Value:
    return live.constant(call.analysis, catalogue.locate(f"aiohttp_jinja2:{name}"), name)


def _configured(call: Call, request: Value, key: Value) -> Value:
    configuration = attributes.get(call.analysis, request, "config_dict")
    return operations.get_item(call.analysis, configuration, key)


def _render(call: Call, name: Value, request: Value, context: Value, key: Value) -> Value:
    analysis = call.analysis
    with analysis.reading_setup(MISSING not in map(operations.exact_key, key)):
        environments = _configured(call, request, key) - analysis.scalars
        processed = operations.get_item(analysis, request, _global(call, "REQUEST_CONTEXT_KEY"))
    analysis.setup |= processed
    for atom in environments:
        if lookup.kind_of(atom) is not jinja2.ENVIRONMENT:
            analysis.refuse(live.label(atom), "renders with an environment of another class")
    jinja2.render(analysis, jinja2.get_template(call, environments, name), context | processed)
    return SCALAR


def _render_string(call: Call) -> Value:
    given = call.arguments
    name, request = given.get(0, "template_name"), given.get(1, "request")
    key = given.keywords.get("app_key") or given.named | _global(call, "APP_KEY")
    return _render(call, name, request, given.get(2, "context"), key)


def _render_template(call: Call) -> Value:
    _render_string(call)
    return server.RESPONSE(call)


def _is_response(atom: Atom) -> bool:
    return lookup.kind_of(atom) in (server.RESPONSE, server.WEBSOCKET)


def _decorated(call: Call) -> Value:
    """A handler under `@template(...)` gives a context, or a response to send as it is."""
    handler, name, key = (
        results.closed_over(call, each) for each in ("func", "template_name", "app_key")
    )
    outcome = operations.wait(call.analysis, calls.call(call.analysis, handler, call.arguments))
    given = call.arguments.unnamed()
    views = frozenset(atom for atom in given if lookup.kind_of(atom) is server.VIEW)
    given |= attributes.get(call.analysis, views, "request")
    requests = frozenset(a for a in given if lookup.kind_of(a) is server.REQUEST)
    if not requests:
        call.analysis.refuse(call.name, "renders a template for a request that is not known")
    responses = frozenset(filter(_is_response, outcome))
    _render(call, name, requests, outcome - responses, key)
    return responses | server.RESPONSE(call)


def _process_context(call: Call) -> Value:
    """What each processor gives stands for the one dictionary that the middleware fills."""
    analysis, request = call.analysis, call.arguments.get(0, "request")
    processors = _configured(call, request, _global(call, "APP_CONTEXT_PROCESSORS_KEY"))
    added = calls.call_with(analysis, operations.elements(analysis, processors), request)
    key = _global(call, "REQUEST_CONTEXT_KEY")
    contexts = operations.wait(analysis, added)
    if earlier := operations.get_item(analysis, request, key) - contexts - analysis.scalars:
        calls.call_method(analysis, earlier, "update", contexts)
    operations.set_item(analysis, request, key, contexts)
    return calls.call_with(analysis, call.arguments.get(1, "handler"), request)


def _url(call: Call) -> Value:
    special_methods.look(call.analysis, results.rest(call), Look.DEEP)
    if call.arguments.get(None, "filename"):  # It may hash the file, to append a version.
        call.analysis.affect(Effect.READS_FILES, "url")
    return SCALAR


LIBRARY = Library(
    packages=("aiohttp_jinja2",),
    read_against="aiohttp-jinja2 1.6",
    functions={
        "aiohttp_jinja2:render_string": hook(_render_string),
        "aiohttp_jinja2:render_string_async": hook(_render_string, awaitable=True),
        "aiohttp_jinja2:render_template": hook(_render_template),
        "aiohttp_jinja2:render_template_async": hook(_render_template, awaitable=True),
        "aiohttp_jinja2:template.<locals>.wrapper.<locals>.wrapped": hook(
            _decorated, awaitable=True
        ),
        "aiohttp_jinja2:context_processors_middleware": hook(_process_context),
        **each("url_for static_url", hook(_url), "aiohttp_jinja2.helpers"),
    },
    analysed=("aiohttp_jinja2:get_env", "aiohttp_jinja2:request_processor"),
)

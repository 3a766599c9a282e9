"""requests. Each of its module's functions makes a session of its own."""

from collections.abc import Callable

from gmploop.isolation import results
from gmploop.isolation.domain.values import Atom, Own, Value
from gmploop.isolation.interpret import lookup
from gmploop.isolation.interpret.blocking import Act, blocks
from gmploop.isolation.libraries import settings, system
from gmploop.isolation.libraries.contextlib import context
from gmploop.isolation.libraries.logging import emit_through
from gmploop.isolation.libraries.standard import forbid_imitations
from gmploop.isolation.rules import Call, Kind, Library, Rule, each


def _mount(call: Call) -> Value:
    if any(lookup.kind_of(atom) is not SETTING for atom in call.arguments.get(2, "adapter")):
        call.analysis.refuse("mount", "sends requests through an adapter that is not described")
    return results.scalar(call)


def _lacks_no_proxy(call: Call, proxies: Atom) -> bool:
    if type(proxies) is not Own or proxies.entries is None:
        return False
    cells = (proxies.entries.get(key) for key in ("no_proxy", None))
    return not any(cell and call.analysis.read(cell) for cell in cells)


def _send(call: Call) -> Value:
    analysis = call.analysis
    results.forbid_callbacks(call)
    forbid_imitations(call)
    settings.use_sockets(analysis, "http.client", "requests", "urllib3")
    settings.read_environment(analysis)
    emit_through(analysis, "urllib3", "charset_normalizer", "py.warnings")
    for proxies in call.arguments.get(None, "proxies") - analysis.scalars:
        if not _lacks_no_proxy(call, proxies):
            why = 'may give requests a "no_proxy", which it puts into os.environ for a while'
            analysis.refuse(call.name, why, "write the proxies out in the call, without that key")
    return RESPONSE(call)


def _verbs(by_method: Callable[[Call], Act], module: str = "") -> dict[str, Rule]:
    return {
        **each("get head", blocks(Rule(_send), Act.READ), module),
        **each("post put patch delete options", blocks(Rule(_send), Act.REQUEST), module),
        **each("request", blocks(Rule(_send), by_method), module),
    }


_BODY = blocks(Rule(lambda call: results.mixed(call) - call.first), Act.NOTHING)
RESPONSE = Kind(
    "a response of requests",
    methods={
        **context(results.first),
        **each("iter_content iter_lines json", _BODY),
        **each("raise_for_status close", results.PURE),
    },
    attributes=each(
        "status_code ok reason url text content headers cookies elapsed encoding", results.part
    ),
    settable=frozenset({"encoding"}),
)
SETTING = Kind("a setting of requests")
SESSION = Kind(
    "a session of requests",
    methods={
        **context(results.first),
        **_verbs(system.by_method(1)),
        "close": results.PURE,
        "mount": Rule(_mount),
    },
    attributes=each("headers params cookies", results.part),
    settable=frozenset({"verify", "trust_env", "max_redirects"}),
)

LIBRARY = Library(
    packages=("requests", "urllib3", "certifi", "simplejson"),
    # Earlier releases of 2.32 load every client certificate into one shared TLS context.
    read_against="requests 2.32.5 to 2.34, urllib3 2.2 to 2.8",
    functions={
        **_verbs(system.by_method(0), "requests.api"),
        "requests.sessions:Session": Rule(SESSION),
        "requests.adapters:HTTPAdapter": Rule(SETTING),
        "requests.auth:HTTPBasicAuth": Rule(SETTING),
        "urllib3.util.retry:Retry": Rule(SETTING),
    },
)

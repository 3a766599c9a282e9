"""requests. Each of its module's functions makes a session of its own."""

from gmploop.isolation import catalogue, lookup, patches, results
from gmploop.isolation.libraries.contextlib import context
from gmploop.isolation.libraries.system import BLOCKS
from gmploop.isolation.rules import Call, Kind, Library, Result, Rule, each
from gmploop.isolation.values import Value

_VERBS = "request get head post put patch delete options"


def _mount(call: Call) -> Value:
    if any(lookup.kind_of(atom) is not SETTING for atom in call.arguments.get(2, "adapter")):
        call.analysis.refuse("mount", "sends requests through an adapter that is not described")
    return results.scalar(call)


def _given(kind: Kind) -> Result:
    def make(call: Call) -> Value:
        results.forbid_callbacks(call)
        for name in ("requests.sessions:Session", "requests.adapters:HTTPAdapter"):
            patches.watch(call.analysis, catalogue.locate(name))
        return kind(call)

    return make


RESPONSE = Kind(
    "a response of requests",
    methods={
        **context(results.first),
        **each(
            "iter_content iter_lines json", BLOCKS.but(returns=lambda c: results.mixed(c) - c.first)
        ),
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
        **each(_VERBS, BLOCKS.but(returns=_given(RESPONSE))),
        "close": results.PURE,
        "mount": Rule(_mount),
    },
    attributes=each("headers params cookies", results.part),
    settable=frozenset({"verify", "trust_env", "max_redirects"}),
)

LIBRARY = Library(
    packages=("requests", "urllib3"),
    read_against="requests 2.32",
    functions={
        **each(_VERBS, BLOCKS.but(returns=_given(RESPONSE)), "requests.api"),
        "requests.sessions:Session": Rule(SESSION),
        "requests.adapters:HTTPAdapter": Rule(SETTING),
        "requests.auth:HTTPBasicAuth": Rule(SETTING),
        "urllib3.util.retry:Retry": Rule(SETTING),
    },
)

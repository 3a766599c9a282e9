"""ujson and orjson, which keep no state between calls."""

from gmploop.isolation import results
from gmploop.isolation.domain.values import SCALAR, Value
from gmploop.isolation.interpret import calls
from gmploop.isolation.libraries.serialising import walk
from gmploop.isolation.rules import Call, Library, Rule, each, hook


def _dumps(call: Call) -> Value:
    hooks = results.rest(call)
    walk(call.analysis, call.arguments.everything(), hooks, "toDict __json__")
    return SCALAR


def _dump(call: Call) -> Value:
    file = call.arguments.get(1, "fp")
    return calls.call_method(call.analysis, file, "write", _dumps(call))


def _load(call: Call) -> Value:
    calls.call_method(call.analysis, call.first, "read")
    return results.fresh(call)


_LOADS = Rule(results.fresh, calls_back=False)

LIBRARY = Library(
    packages=("ujson", "orjson"),
    read_against="ujson 5.10 to 6.1, orjson 3.10 to 3.13",
    functions={
        **each("ujson:dumps ujson:encode orjson:dumps", hook(_dumps)),
        **each("ujson:loads ujson:decode orjson:loads", _LOADS),
        "ujson:dump": hook(_dump),
        "ujson:load": hook(_load),
    },
)

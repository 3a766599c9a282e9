"""PyYAML's safe functions. Each call makes its own loader or dumper, and only reads its tables."""

from gmploop.isolation import catalogue, results
from gmploop.isolation.domain.values import SCALAR, Value
from gmploop.isolation.facts import classes
from gmploop.isolation.interpret import calls, patches, special_methods
from gmploop.isolation.rules import Call, Library, Look, each, hook


def _require_stock(call: Call, owner: str, *registries: str) -> None:
    """The application can register constructors and representers on the safe classes too."""
    guards = call.analysis.guards
    patches.watch(call.analysis, catalogue.locate(owner))
    for registry in registries:
        for base in classes.mro(catalogue.locate(owner))[:-1]:
            entries = guards.item(classes.namespace_of(base), registry)
            if entries is not classes.MISSING:
                guards.contents(entries)
                for name in map(classes.name_of, list(entries.values())):
                    if not name.startswith("yaml."):
                        call.analysis.refuse(name, f"may run {name}, which is registered with yaml")
                break


def _load(call: Call) -> Value:
    _require_stock(call, "yaml.loader:SafeLoader", "yaml_constructors", "yaml_multi_constructors")
    calls.call_method(call.analysis, call.arguments.get(0, "stream"), "read", SCALAR)
    return results.fresh(call)


def _dump(call: Call) -> Value:
    _require_stock(call, "yaml.dumper:SafeDumper", "yaml_representers", "yaml_multi_representers")
    special_methods.look(call.analysis, call.arguments.everything(), Look.DEEP)
    calls.call_method(call.analysis, call.arguments.get(1, "stream"), "write", SCALAR)
    return SCALAR


LIBRARY = Library(
    packages=("yaml",),
    read_against="PyYAML 6.0.1 to 6.0",
    functions={
        **each("safe_load safe_load_all", hook(_load), "yaml"),
        **each("safe_dump safe_dump_all", hook(_dump), "yaml"),
    },
)

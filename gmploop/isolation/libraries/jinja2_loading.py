"""Finds the code that a Jinja template will run, without leaving a trace in its environment.

A template that is in the cache is judged as it is there. Any other is compiled into a copy that
only the analysis sees. That verdict rests on the source and on all the environment's settings, and
ends when the first rendering fills the cache. Where compiling would itself run the application's
code, the template stays home until then.
"""

import gc
import weakref
from collections.abc import Iterator
from functools import partial
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import Any

from gmploop.isolation import catalogue
from gmploop.isolation.domain.analysis import Analysis, once
from gmploop.isolation.facts import classes
from gmploop.isolation.interpret import patches

_LOADERS = ["FileSystemLoader", "PackageLoader", "DictLoader", "ChoiceLoader", "PrefixLoader"]
_OWN_SETTINGS = frozenset({"shared", "overlayed", "linked_to"})
_PLAIN_CALLABLES = (FunctionType, BuiltinFunctionType, MethodType, partial, type)
_CHAINED = ("Getattr", "Getitem", "Call", "Filter", "Test")
_AT_START_UP = "load the template at start-up"


def setting(analysis: Analysis, owner: object, name: str) -> Any:
    return analysis.guards.item(vars(owner), name)


def _require_stock(analysis: Analysis, part: object) -> None:
    """Refuse a loader, extension or cache that would run the application's code."""
    name, state = classes.name_of(part), classes.instance_dict(part)
    is_loader = name.startswith("jinja2.loaders.")
    if not name.startswith("jinja2.") or (is_loader and name.rpartition(".")[2] not in _LOADERS):
        analysis.refuse(name, f"compiles templates with {name}", "use one of Jinja's own")
    patches.watch(analysis, type(part))
    if not is_loader:
        return
    analysis.guards.contents(state)
    inner = state.get("loaders", state.get("mapping", ()))
    if type(inner) not in (dict, list, tuple) or any(map(callable, state.values())):
        analysis.refuse(name, f"loads templates through an object that {name} was given")
    if name.endswith("DictLoader"):  # It holds sources, which `load` guards one by one.
        return
    if type(inner) is not tuple:
        analysis.guards.contents(inner)
    for loader in list(inner.values() if type(inner) is dict else inner):
        _require_stock(analysis, loader)


def require_stock(analysis: Analysis, environment: Any) -> None:
    """Rely on an environment's methods, loader and extensions being Jinja's own."""
    for name in ("Environment", "Template"):
        patches.watch(analysis, catalogue.locate(f"jinja2.environment:{name}"))
    analysis.guards.size(vars(environment))
    for name in vars(environment).copy().keys() - _OWN_SETTINGS:
        if classes.find(type(environment), name) is not classes.MISSING:
            analysis.refuse(name, f"renders with an environment whose {name} is replaced")
    parts = [setting(analysis, environment, name) for name in ("loader", "bytecode_cache")]
    analysis.guards.contents(environment.extensions)
    for part in (*parts, *environment.extensions.values()):
        if part is not None:
            _require_stock(analysis, part)


def _may_be_constant(node: Any) -> bool:
    while type(node).__name__ in _CHAINED:
        node = node.node
    return type(node).__name__ != "Name"


def _used_in_compiling(environment: Any, source: str) -> Iterator[object]:
    """The hooks that compiling may call. It applies filters and tests to constants at once."""
    yield from (environment.autoescape, environment.finalize, environment.undefined)
    kinds = tuple(catalogue.locate(f"jinja2.nodes:{name}") for name in ("Filter", "Test"))
    for node in environment.parse(source).find_all(kinds):
        registry = environment.filters if type(node) is kinds[0] else environment.tests
        function = registry.get(node.name)
        if _may_be_constant(node) or type(function) not in _PLAIN_CALLABLES:
            yield function
            if node.name == "tojson":
                yield environment.policies["json.dumps_function"]
                yield from environment.policies["json.dumps_kwargs"].values()


@once(lambda environment, *others: (id(environment), others))
def compile_apart(analysis: Analysis, environment: Any, source: str, *origin: str | None) -> Any:
    """A template like the one that this source would give now. `origin` is its name and file."""
    name = str((*origin, "a template")[0])
    for settings in vars(environment), environment.filters, environment.tests, environment.policies:
        analysis.guards.contents(settings)
    # This refuses any patch, but drops the guards, since all of Jinja is too much to check again.
    patches.watch_modules(Analysis(analysis.subject), "jinja2")
    try:
        hooks = filter(callable, _used_in_compiling(environment, source))
        own = [each for each in hooks if not catalogue.is_genuine(each)]
        code = None if own else environment.compile(source, *origin)
    except Exception as error:
        analysis.refuse(name, f"renders {name}, which gives a {type(error).__name__}", "mend it")
    if own:
        why = f"compiles {name}, which may run {classes.name_of(own[0])}"
        analysis.refuse(name, why, _AT_START_UP)
    return environment.template_class.from_code(environment, code, environment.make_globals(None))


def _read(environment: Any, name: str) -> tuple[str, str | None] | None:
    """A template's source and file, if it can be read."""
    try:
        source, file, _ = environment.loader.get_source(environment, name)
    except Exception:
        return None
    return source, file


def load(analysis: Analysis, environment: Any, name: str) -> Any:
    """The template that `get_template` would give now, or one like it."""
    guards, cache = analysis.guards, setting(analysis, environment, "cache")
    if cache is None or environment.loader is None:
        why = f"loads {name} without a cache or without a loader"
        analysis.refuse(name, why, "give the environment both")
    entries = cache if type(cache) is dict else vars(cache)["_mapping"]
    template = guards.item(entries, (weakref.ref(environment.loader), name))
    if template is not classes.MISSING:
        if not setting(analysis, environment, "auto_reload") or template._uptodate is None:
            return template
        if template._uptodate():
            guards.check(template._uptodate)
            return template
    if environment.bytecode_cache is not None:
        analysis.refuse(name, f"loads {name} through a bytecode cache", _AT_START_UP)
    found = _read(environment, name)
    guards.check(lambda: _read(environment, name) == found)
    if found is None:
        analysis.refuse(name, f"renders {name}, which cannot be read", "mend it")
    return compile_apart(analysis, environment, found[0], name, found[1])


@once()
def default_environments(analysis: Analysis) -> list[Any]:
    """Those that `Template(source)` may use: any that it has made before, or a new one."""
    cls = catalogue.locate("jinja2.environment:Environment")
    cache = catalogue.locate("jinja2.environment:get_spontaneous_environment")
    made = cache.cache_info().misses
    analysis.guards.check(lambda: cache.cache_info().misses == made)
    for name in ("FILTERS", "TESTS", "NAMESPACE", "POLICIES"):
        analysis.guards.contents(catalogue.locate(f"jinja2.environment:DEFAULT_{name}"))
    patches.watch(analysis, cls)
    earlier = [each for each in gc.get_referents(cache) if type(each) is cls]
    return [*earlier, cls()]

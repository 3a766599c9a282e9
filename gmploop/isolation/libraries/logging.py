"""logging. Its handlers lock themselves, but the application's own need a verdict."""

import logging
from typing import Any

from gmploop.isolation import (
    attributes,
    calls,
    catalogue,
    classes,
    live,
    looks,
    lookup,
    marks,
    patches,
    results,
)
from gmploop.isolation.analysis import Analysis
from gmploop.isolation.results import INERT, PURE
from gmploop.isolation.rules import Call, Kind, Library, Look, Rule, each, hook
from gmploop.isolation.values import NOTHING, SCALAR, Constant, Value, join, only

_HOOKS = "filter handle emit format formatTime formatException formatMessage formatStack flush"
_SAFE_SINKS = frozenset({"io", "_io", "queue", "_queue", "multiprocessing", "_pytest", "tempfile"})
_BUFFERING = "logging.handlers.BufferingHandler"
_PARTS = ("formatter", "target", "stream", "queue")


def _root_module(target: object) -> str:
    return classes.module_of(target).partition(".")[0]


def _run_part(analysis: Analysis, part: Any, record: Value) -> None:
    """Interpret what a filter, handler or formatter runs of the application's code."""
    if part is None or part is classes.MISSING or marks.is_threadsafe(part):
        return
    name, guards = classes.name_of(part), analysis.guards
    if catalogue.is_known_by_identity(type(part)):
        calls.call_with(analysis, live.constant(analysis, part, name), record)
        return
    if any(classes.name_of(base) == _BUFFERING for base in classes.mro(type(part))):
        # Whoever fills the buffer formats the arguments of everybody's records.
        why = f"logs through {classes.with_article(name)}, which keeps records"
        analysis.refuse(name, why, "use a QueueHandler")
    if catalogue.is_application_class(type(part)) and _root_module(part) != "_pytest":
        methods = {*_HOOKS.split(), "__call__", "write", "put_nowait"}
        methods.update(lookup.overrides(analysis, type(part)))
        for atom in live.constant(analysis, part, name):
            for method in sorted(methods):
                calls.call_special(analysis, atom, method, record, SCALAR)
    elif _root_module(part) in _SAFE_SINKS:
        return
    elif _root_module(part) not in ("logging", "_pytest"):
        why = f"logs through {classes.with_article(name)}, which is not known to be thread-safe"
        analysis.refuse(name, why)
    state = classes.instance_dict(part)
    _run_assigned(analysis, part, record)
    for inner in [*_listed(analysis, state, "filters"), *(guards.item(state, n) for n in _PARTS)]:
        _run_part(analysis, inner, record)


def _run_assigned(analysis: Analysis, owner: object, record: Value) -> None:
    """Interpret the functions that were put on an instance, such as a formatter's `converter`."""
    state = classes.instance_dict(owner)
    for name, value in state.copy().items():
        is_hook = callable(value) and classes.find(type(owner), name) is not classes.MISSING
        if is_hook or name in _HOOKS.split():
            _run_part(analysis, analysis.guards.item(state, name), record)


def _listed(analysis: Analysis, state: dict[str, Any], name: str) -> list[Any]:
    found = analysis.guards.item(state, name)
    if type(found) is not list:
        return []
    analysis.guards.contents(found)
    return found.copy()


def _emit(analysis: Analysis, logger: object, given: Value) -> None:
    """Interpret the way of one record through a logger."""
    guards, record = analysis.guards, analysis.plain(given, "record") - SCALAR
    factory = guards.item(vars(logging), "_logRecordFactory")
    if factory is not logging.LogRecord:
        function = live.constant(analysis, factory, "the log record factory")
        record |= calls.call_back(analysis, function, given)
    state = classes.instance_dict(logger)
    patches.watch(analysis, logging.Logger)
    _run_assigned(analysis, logger, record)
    for part in _listed(analysis, state, "filters"):
        _run_part(analysis, part, record)
    while state:
        for part in _listed(analysis, state, "handlers"):
            _run_part(analysis, part, record)
        propagates = guards.item(state, "propagate")
        state = classes.instance_dict(guards.item(state, "parent")) if propagates else {}


def _log(call: Call) -> Value:
    if call.name == "exception" or call.arguments.get(None, "exc_info"):
        looks.look(call.analysis, call.analysis.caught(), Look.TEXT)
    is_method = call.target is None
    loggers = [atom.target for atom in call.first if type(atom) is Constant]
    for logger in loggers if is_method else [logging.root]:
        _emit(call.analysis, logger, call.seen)
    return SCALAR


def _get_logger(call: Call) -> Value:
    return _nearest(call.analysis, _names(call, call.arguments.get(0, "name")))


def _get_child(call: Call) -> Value:
    suffixes = _names(call, results.rest(call))
    parents = [atom.target for atom in call.first if type(atom) is Constant]
    prefixes = ["" if each is logging.root else f"{each.name}." for each in parents]
    return _nearest(call.analysis, [prefix + suffix for prefix in prefixes for suffix in suffixes])


def _names(call: Call, given: Value) -> list[str]:
    names = results.strings(given)
    if names is None:
        why = "gets a logger whose name is computed"
        call.analysis.refuse("getLogger", why, "get it at start-up")
    return names


def _nearest(analysis: Analysis, names: list[str]) -> Value:
    """The logger, or the nearest one above it, through which a new one would send everything."""
    found = NOTHING if names else only(analysis.constant(logging.root))
    for name in names:
        logger = None
        while name and not classes.inherits(type(logger), logging.Logger):
            logger = analysis.guards.item(logging.root.manager.loggerDict, name)
            name = name.rpartition(".")[0]
        is_logger = classes.inherits(type(logger), logging.Logger)
        found |= live.constant(analysis, logger if is_logger else logging.root, "a logger")
    return found


def _through_adapter(call: Call) -> Value:
    analysis = call.analysis
    names = ("logger", "extra")
    inner = join(attributes.field(analysis, atom, name) for atom in call.first for name in names)
    loggers = frozenset(atom for atom in inner if lookup.kind_of(atom) in (LOGGER, ADAPTER))
    return calls.call_method(analysis, loggers, call.name, results.rest(call) | inner - loggers)


def _make_adapter(call: Call) -> Value:
    made = call.analysis.own("adapter", kind=ADAPTER)
    call.analysis.write(call.analysis.field(made, "logger"), call.arguments.everything())
    return only(made)


_LEVELS = "debug info warning warn error exception critical fatal log"
_LOG = Rule(_log, looks=Look.TEXT, calls_back=False)
LOGGER = Kind(
    "a logger",
    methods={
        **each(_LEVELS, _LOG),
        **each("isEnabledFor getEffectiveLevel", INERT),
        "getChild": hook(_get_child),
    },
    attributes=each("name level", results.scalar),
    by_identity=True,
)
ADAPTER = Kind("a logger adapter", methods=each(_LEVELS, hook(_through_adapter)))
PART = Kind(
    "a logging handler, filter or formatter",
    methods=each(f"{_HOOKS} handleError usesTime", PURE.but(looks=Look.NOTHING, calls_back=False)),
    attributes=each("datefmt name level", results.scalar),
)

LIBRARY = Library(
    packages=("_pytest",),
    read_against="CPython 3.11 to 3.15",
    functions={
        **each(_LEVELS, _LOG, "logging"),
        "logging:getLogger": hook(_get_logger),
        "logging:LoggerAdapter": hook(_make_adapter),
        "logging:LogRecord": Rule(results.mixed),
    },
    instances={**each("Logger RootLogger", LOGGER, "logging"), "logging:LoggerAdapter": ADAPTER},
    bases=each("Filterer Filter Handler StreamHandler Formatter", PART, "logging"),
)

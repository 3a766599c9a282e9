"""logging. Its handlers lock themselves, but the application's own need a verdict."""

import logging
import sys
import warnings
from typing import Any

from gmploop.isolation import catalogue, results
from gmploop.isolation.domain import kinds
from gmploop.isolation.domain.analysis import Analysis, once
from gmploop.isolation.domain.values import NOTHING, SCALAR, Value, join, only
from gmploop.isolation.facts import classes, marks
from gmploop.isolation.interpret import attributes, calls, live, lookup, patches, special_methods
from gmploop.isolation.libraries import logging_setup, settings, standard_table
from gmploop.isolation.rules import Call, Kind, Look, Rule, each, hook

_HOOKS = "filter handle emit format formatTime formatException formatMessage formatStack flush"
_SAFE_SINKS = frozenset({"io", "_io", "queue", "_queue", "multiprocessing", "_pytest", "tempfile"})
_BUFFERING = "logging.handlers.BufferingHandler"
_FINDS_ITS_CALLER = "structlog.stdlib._FixedFindCallerLogger"
_STDERR = settings.Setting("sys.stderr", "redirect_stderr")
_WARNINGS = settings.Setting("the warning filters", "catch_warnings resetwarnings")
_PARTS = ("formatter", "target", "stream", "queue")


def _run_part(analysis: Analysis, part: Any, record: Value) -> None:
    """Interpret what a filter, handler or formatter runs of the application's code."""
    if part is None or part is classes.MISSING or marks.is_threadsafe(part):
        return
    name, guards = classes.name_of(part), analysis.guards
    if catalogue.is_known_by_identity(type(part)) and callable(part):
        passes = calls.call_with(analysis, live.constant(analysis, part, name), record)
        special_methods.coerce(analysis, passes)
        return
    if any(classes.name_of(base) == _BUFFERING for base in classes.mro(type(part))):
        # Whoever fills the buffer formats the arguments of everybody's records.
        why = f"logs through {classes.with_article(name)}, which keeps records"
        analysis.refuse(name, why, "use a QueueHandler")
    if name == "structlog.stdlib.ProcessorFormatter":  # Its entry finds the processors.
        calls.call_method(analysis, live.constant(analysis, part, name), "format", record)
        return
    if catalogue.is_application_class(type(part)) and classes.root_module_of(part) != "_pytest":
        methods = {*_HOOKS.split(), "__call__", "write", "put_nowait"}
        methods.update(lookup.overrides(analysis, type(part)))
        for atom in live.constant(analysis, part, name):
            for method in sorted(methods):
                passes = calls.call_special(analysis, atom, method, record, SCALAR)
                special_methods.coerce(analysis, passes)
    elif classes.root_module_of(part) in _SAFE_SINKS:
        return
    elif classes.root_module_of(part) not in ("logging", "_pytest"):
        why = f"logs through {classes.with_article(name)}, which is not known to be thread-safe"
        analysis.refuse(name, why)
    if part is logging.lastResort:
        _STDERR.read(analysis)
    for base in classes.mro(type(part)):
        if classes.root_module_of(base) == "logging":
            _watch(analysis, base)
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


def _watch(analysis: Analysis, cls: type) -> None:
    """Rely on one of logging's classes. A time converter is the one patch that it documents."""
    for name, patch in patches.found_in(analysis, cls).items():
        if not name.endswith("Formatter.converter"):
            patches.refuse(analysis, name, patch)
        given = kinds.foreign(analysis)
        calls.call_with(analysis, live.constant(analysis, patch, name), given, given)


def _require_stock(analysis: Analysis, cls: type) -> None:
    name = classes.name_of(cls)
    if cls not in (logging.Logger, logging.RootLogger) and name != _FINDS_ITS_CALLER:
        analysis.refuse(name, f"logs through {classes.with_article(name)}", "use logging.Logger")


def emit(analysis: Analysis, loggers: list[Any], given: Value) -> None:
    """Interpret the way of one record through any of these loggers."""
    guards, record = analysis.guards, analysis.plain(given, "record") - SCALAR
    logging_setup.read(analysis)
    factory = guards.item(vars(logging), "_logRecordFactory")
    if factory is not logging.LogRecord:
        function = live.constant(analysis, factory, "the log record factory")
        record |= calls.call_back(analysis, function, given)
    _watch(analysis, logging.Logger)
    _watch(analysis, logging.LogRecord)
    _watch(analysis, logging.Formatter)  # A handler that has none uses the default one.
    parts = {}
    for logger in loggers:
        _require_stock(analysis, type(logger))
        _run_assigned(analysis, logger, record)
        state, handlers = classes.instance_dict(logger), []
        filters = _listed(analysis, state, "filters")
        while state:
            handlers += _listed(analysis, state, "handlers")
            propagates = guards.item(state, "propagate")
            state = classes.instance_dict(guards.item(state, "parent")) if propagates else {}
        handlers = handlers or [guards.item(vars(logging), "lastResort")]
        parts.update({id(part): part for part in (*filters, *handlers)})
    for part in parts.values():
        _run_part(analysis, part, record)


class _Family:
    """The loggers at and below some names.

    As a guard, it holds while no logger that has joined them since has a handler or a filter.
    """

    def __init__(self, names: tuple[str, ...]) -> None:
        self._prefixes = tuple(f"{name}." for name in names)
        self._everyone = logging.root.manager.loggerDict
        size = len(self._everyone)
        self.members = self._find()
        self._newer = size, set[str]()  # Any thread may replace it whole.

    def _find(self) -> set[str]:
        return {name for name in self._everyone.copy() if f"{name}.".startswith(self._prefixes)}

    def __call__(self) -> bool:
        size, newer = self._newer
        if size != len(self._everyone):
            size, newer = self._newer = len(self._everyone), self._find() - self.members
        return not newer or all(map(_is_bare, map(self._everyone.get, newer)))


def _is_bare(logger: object) -> bool:
    if type(logger) is logging.Logger:
        return not (logger.handlers or logger.filters)
    return type(logger) is logging.PlaceHolder


@once()
def _members(analysis: Analysis, names: tuple[str, ...]) -> list[str]:
    family = _Family(names)
    analysis.guards.check(family)
    return sorted(family.members)


def emit_through(analysis: Analysis, *logger_names: str) -> None:
    """Judge what a library logs through these loggers, and through all those below them."""
    key = "emitted", logger_names
    if key in analysis.returned:
        return
    analysis.returned[key] = NOTHING
    members = _members(analysis, logger_names)
    loggers = [_nearest(analysis, name) for name in members]
    loggers += [_above(analysis, name) for name in logger_names if name not in members]
    emit(analysis, loggers, SCALAR)


def warn_through(analysis: Analysis) -> None:
    """Judge what a library's warnings run, and what they depend on."""
    if not getattr(sys.flags, "context_aware_warnings", False):
        _WARNINGS.read(analysis)
    for name in ("showwarning", "formatwarning"):
        function = analysis.guards.item(vars(warnings), name)
        if classes.root_module_of(function) == "logging":  # `captureWarnings` has put it there.
            emit_through(analysis, "py.warnings")
        elif not catalogue.is_genuine(function):
            calls.call_back(analysis, live.constant(analysis, function, name), analysis.caught())


def _level(call: Call) -> Value:
    logging_setup.read_level(call.analysis)
    return SCALAR


def _log(call: Call) -> Value:
    if call.name == "exception" or call.arguments.get(None, "exc_info"):
        special_methods.look(call.analysis, call.analysis.caught(), Look.TEXT)
    loggers = results.targets(call.first)
    if call.target is not None:
        loggers = [logging.root]
        if not _listed(call.analysis, vars(logging.root), "handlers"):
            why = f"calls {call.name}, which sets logging up if nothing else has"
            call.analysis.reads(call.name, why, "call logging.basicConfig() at start-up")
    emit(call.analysis, loggers, call.seen)
    return SCALAR


def _get_logger(call: Call) -> Value:
    return _loggers(call.analysis, _names(call, call.arguments.get(0, "name")) or [""])


def _get_child(call: Call) -> Value:
    suffixes = _names(call, results.rest(call))
    parents = results.targets(call.first)
    prefixes = ["" if each is logging.root else f"{each.name}." for each in parents]
    return _loggers(call.analysis, [prefix + suffix for prefix in prefixes for suffix in suffixes])


def _names(call: Call, given: Value) -> list[str]:
    names = results.strings(given)
    if names is None:
        why = "gets a logger whose name is computed"
        call.analysis.refuse("getLogger", why, "get it at start-up")
    return names


def _nearest(analysis: Analysis, name: str) -> logging.Logger:
    """The logger, or the nearest one above it, through which a new one would send everything."""
    if name in ("", "root"):
        return logging.root
    logger: logging.Logger = analysis.guards.item(logging.root.manager.loggerDict, name)
    return logger if classes.inherits(type(logger), logging.Logger) else _above(analysis, name)


def _above(analysis: Analysis, name: str) -> logging.Logger:
    """The parent that a new logger of this name would have."""
    guards, manager = analysis.guards, logging.root.manager
    chosen = guards.item(vars(manager), "loggerClass") or guards.item(vars(logging), "_loggerClass")
    _require_stock(analysis, chosen)
    return _nearest(analysis, name.rpartition(".")[0])


def _loggers(analysis: Analysis, names: list[str]) -> Value:
    return join(live.constant(analysis, _nearest(analysis, name), "a logger") for name in names)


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
        **each("isEnabledFor getEffectiveLevel", hook(_level, tiny=True)),
        "getChild": hook(_get_child),
    },
    attributes={"name": results.scalar, "level": _level},
    by_identity=True,
)
ADAPTER = Kind("a logger adapter", methods=each(_LEVELS, hook(_through_adapter)))
PART = Kind(
    "a logging handler, filter or formatter",
    methods=each(f"{_HOOKS} handleError usesTime", hook(results.scalar)),
    attributes=each("datefmt name level", results.scalar),
)

LIBRARY = standard_table(
    packages=("_pytest",),
    functions={
        **each(_LEVELS, _LOG, "logging"),
        "logging:getLogger": hook(_get_logger),
        "logging:LoggerAdapter": hook(_make_adapter),
        "logging:LogRecord": Rule(results.mixed),
    },
    instances={**each("Logger RootLogger", LOGGER, "logging"), "logging:LoggerAdapter": ADAPTER},
    bases=each("Filterer Filter Handler StreamHandler Formatter", PART, "logging"),
)

"""Codecs and error handlers, which are found by name. The application can register its own."""

import codecs
import encodings
import gc
from collections.abc import Callable
from encodings.aliases import aliases
from functools import cache
from types import BuiltinFunctionType
from typing import Any

from gmploop.isolation import results
from gmploop.isolation.domain.analysis import Analysis
from gmploop.isolation.domain.values import only
from gmploop.isolation.facts import classes
from gmploop.isolation.interpret import calls, live, special_methods
from gmploop.isolation.libraries.settings import Setting
from gmploop.isolation.rules import Call, Look, Rule

_STANDARD = frozenset({*aliases, *aliases.values(), "utf_8_sig", "idna", "unicode_escape"})
"""Encodings that `encodings` finds, before any other search function is asked."""
_HANDLERS = Setting("the error handlers of codecs", "register_error")
_CODECS = Setting("the registered codecs", "codecs.register codecs.unregister")


def _handler(name: str) -> object:
    try:
        return codecs.lookup_error(name)
    except LookupError:
        return None


@cache
def _handlers() -> dict[str, Any] | None:
    """The interpreter's error handlers. Nothing lists them, so they are found through one."""
    handler = _handler("namereplace")
    for holder in gc.get_referrers(handler):
        if type(holder) is dict and holder.get("namereplace") is handler and "strict" in holder:
            return holder
    return None  # `gc.freeze` has hidden it.


@cache
def _search_functions() -> list[Any] | None:
    """The interpreter's search functions, which are found in the same way."""
    holders = gc.get_referrers(encodings.search_function)
    found = [each for each in holders if type(each) is list and all(map(callable, each))]
    return found[0] if len(found) == 1 else None


@cache
def _stays_built_in(name: str) -> Callable[[], bool]:
    return lambda: _is_built_in(_handler(name))


def _is_built_in(handler: object) -> bool:
    return handler is None or (type(handler) is BuiltinFunctionType and handler.__self__ is None)


def _run_handler(analysis: Analysis, name: str, handler: object) -> None:
    if not _is_built_in(handler):
        function = live.constant(analysis, handler, f"the error handler {name!r}")
        special_methods.look(
            analysis, calls.call_with(analysis, function, only(analysis.error)), Look.TEXT
        )


def _check_errors(call: Call, names: list[str] | None) -> None:
    analysis = call.analysis
    _HANDLERS.read(analysis)
    if names is not None and all(_is_built_in(_handler(name)) for name in names):
        for name in names:
            analysis.guards.check(_stays_built_in(name))
        return
    handlers = _handlers()
    if handlers is None:
        analysis.refuse(call.name, "may use an error handler that the application has registered")
    if names is None:
        analysis.guards.size(handlers)
    for name in list(handlers) if names is None else names:
        _run_handler(analysis, name, analysis.guards.item(handlers, name))


def _check_encodings(call: Call, names: list[str] | None) -> None:
    analysis = call.analysis
    if names is not None and _STANDARD.issuperset(name.lower().replace("-", "_") for name in names):
        return
    _CODECS.read(analysis)
    functions, fix = _search_functions(), "name a standard encoding in the call"
    if functions is None:
        analysis.refuse(call.name, "may use a codec that the application has registered", fix)
    analysis.guards.contents(functions)
    for function in functions.copy():
        if function is not encodings.search_function:
            name = classes.name_of(function)
            analysis.refuse(name, f"may use a codec that is registered through {name}", fix)


def check_names(call: Call, position: int = 1, default: str = "strict") -> None:
    """Judge the `encoding` at this position of a call, and the `errors` that follow it."""
    encoding = call.arguments.get(position, "encoding")
    errors = call.arguments.get(position + 1, "errors")
    if not (encoding or errors) and any(call.target is cls for cls in (str, bytes, bytearray)):
        return  # As in `str(number)`, which decodes nothing.
    _check_encodings(call, results.strings(encoding))
    names = results.strings(errors)
    _check_errors(call, None if names is None else [default, *names])


def coding(rule: Rule, position: int = 1, default: str = "strict") -> Rule:
    """The rule for a function that also takes an encoding and an error handler by name."""
    return rule.after(lambda call: check_names(call, position, default))

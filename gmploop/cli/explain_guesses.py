"""Guesses what the target of `gmploop explain` is, and what it calls, without running it."""

import dis
import inspect
from collections.abc import Iterable
from itertools import pairwise
from types import CodeType, FunctionType, ModuleType
from typing import Any

from gmploop.compat import runtime
from gmploop.compat.recompiled import codes_in
from gmploop.integrations import previews

_SERVER_NAMES = {"create_server", "serve_forever"}
_CONSTANT_LOADS = {"LOAD_CONST", "LOAD_SMALL_INT", "LOAD_COMMON_CONSTANT"}


def is_app(value: object) -> bool:
    return previews.framework_of(value) is not None


def names_a_server(codes: Iterable[CodeType]) -> bool:
    """Guess whether some code goes on to serve a web app."""
    names = {name for code in codes for name in _names_in(code)}
    return any(names & framework.SERVING for framework in previews.frameworks())


def arguments_for(factory: Any) -> list[object] | None:
    """Return what to call a factory with, or None if it needs what only the program has."""
    try:
        parameters = inspect.signature(factory).parameters.values()
    except (TypeError, ValueError):
        return None
    variadic = inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD
    needed = [p.name for p in parameters if p.default is p.empty and p.kind not in variadic]
    if needed == ["argv"]:  # A framework's command may give a factory its arguments.
        return [[]]
    return None if needed else []


def makes_an_app(function: Any) -> bool:
    """Guess whether an `async def` returns an app. Only those are run: others might never end."""
    function = inspect.unwrap(function)
    if type(function) is not FunctionType or arguments_for(function) is None:
        return False
    functions = with_callees(function)
    names = {name for each in functions for name in _names_in(each.__code__)}
    apps = any(is_app(value) for each in functions for value in _globals_used_by(each))
    classes = {framework.APP.__name__ for framework in previews.frameworks()}
    if not (apps or names & classes) or names & _SERVER_NAMES:
        return False
    return any(
        after.opname == "RETURN_VALUE" and before.opname not in _CONSTANT_LOADS
        for before, after in pairwise(dis.get_instructions(function))
    )


def with_callees(root: FunctionType) -> list[FunctionType]:
    """Return a function, its class's others, and the application's that they name, at any depth."""
    found, package = [root], _package_of(root)
    for function in found:
        owner = function.__globals__.get(function.__qualname__.partition(".")[0])
        for value in (owner, *_globals_used_by(function)):
            for each in previews.functions_of(value):
                is_own = runtime.is_applications(each.__code__.co_filename)
                if each not in found and (is_own or _package_of(each) == package):
                    found.append(each)
    return found


def _package_of(function: FunctionType) -> str:
    return str(function.__module__).partition(".")[0]


def _globals_used_by(function: FunctionType) -> list[object]:
    names = dict.fromkeys(_names_in(function.__code__))
    values = [function.__globals__.get(name) for name in names]
    modules = [vars(value) for value in values if type(value) is ModuleType]
    return values + [module.get(name) for module in modules for name in names]


def _names_in(code: CodeType) -> list[str]:
    return [name for each in codes_in(code) for name in each.co_names]

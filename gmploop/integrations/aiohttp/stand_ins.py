"""Says whether a handler can be taken from under its middlewares without their noticing."""

import sys
from types import CodeType, FunctionType, MethodType
from typing import Any

from gmploop.compat import recompiled
from gmploop.isolation import catalogue
from gmploop.isolation.facts import bytecode, classes, plain
from gmploop.isolation.facts.bytecode import Instruction

_COPIED = frozenset({"__name__", "__qualname__", "__module__", "__doc__"})
_READERS = ("getattr", "hasattr")


def _is_same_on_stand_in(name: object) -> bool:
    return type(name) is str and (name in _COPIED or not name.startswith("__"))


def _is_harmless(before: list[Instruction], after: list[Instruction]) -> bool:
    """Whether the value that is loaded between these is only called, or asked for an attribute."""
    if after[0].name == "attribute":
        return _is_same_on_stand_in(after[0].argument)
    if sys.version_info >= (3, 13):
        is_called = after[0].name == "null"
    else:
        operations = [each.name for each in before[-2:]]
        is_called = operations[-1:] == ["null"] and operations[0] not in ("method", "super")
    if is_called:
        return True
    names = [each.argument for each in before[-2:] if each.name == "global"]
    is_read = len(names) == 1 and names[0] in _READERS and after[0].name == "constant"
    return is_read and _is_same_on_stand_in(after[0].argument)


def _only_calls(code: CodeType, variable: str) -> bool:
    if variable in code.co_cellvars:
        return False
    slot, listing = bytecode.decode(code).variables.index(variable), bytecode.instructions(code)
    return "locals" not in code.co_names and all(
        _is_harmless(listing[:index], listing[index + 1 :])
        for index, each in enumerate(listing)
        if each[:2] == ("load", slot)
    )


def accepts_stand_in(middleware: Any) -> bool:
    """Whether a middleware does nothing with its handler but call it and read its attributes.

    It then cannot tell the handler from another callable with the same attributes.
    """
    if type(middleware) is MethodType:
        middleware = middleware.__func__
    elif type(middleware) is not FunctionType:
        middleware = classes.find(type(middleware), "__call__")
    if type(middleware) is not FunctionType or not bytecode.SUPPORTED:
        return False
    code = recompiled.original(middleware.__code__)
    parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    return "handler" in parameters and _only_calls(code, "handler")


def is_stock_request(request: Any) -> bool:
    """Whether code at home has left a request as its table describes it, but for its state."""
    catalogue.refresh()
    cls, state = type(request), classes.instance_dict(request)
    if not catalogue.is_library(classes.module_of(cls)):
        return False
    if any(name[0] != "_" and hasattr(cls, name) for name in state):
        return False
    return all(map(plain.is_immutable, (state.get("_match_info") or {}).values()))

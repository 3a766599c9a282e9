"""Reads the frame of a coroutine that has not started: its code, and what it was given."""

from __future__ import annotations

import gc
import inspect
import sys
import weakref
from functools import partial
from operator import is_
from types import CodeType, CoroutineType, FunctionType
from typing import Any, NamedTuple

from gmploop.compat import recompiled
from gmploop.isolation.domain.guards import Source
from gmploop.isolation.facts import bytecode, classes, marks
from gmploop.isolation.facts.classes import MISSING

_MAXIMUM_VALUES = 256


class NewCoroutine(NamedTuple):
    """A new coroutine. Its parameters, then its free variables, are in a list from `first` on."""

    code: CodeType
    namespace: dict[str, Any]
    trusted: weakref.ref[FunctionType] | None
    first: int
    inner: dict[int, NewCoroutine]
    """The new coroutines among those values, by index."""


def is_new(coro: Any) -> bool:
    if type(coro) is not CoroutineType or coro.cr_suspended or coro.cr_running:
        return False
    return coro.cr_frame is not None


def _trusted(code: CodeType, namespace: dict[str, Any], values: list[Any]) -> FunctionType | None:
    """A frame does not show its function, and all of a decorator's wrappers have the same code."""
    for function in marks.trusted_with(code):
        held = map(classes.cell_contents, reversed(function.__closure__ or ()))
        if function.__globals__ is namespace and all(map(is_, held, reversed(values))):
            return function
    return None


def read(coro: Any, values: list[Any], key: list[object]) -> NewCoroutine:
    """Add a new coroutine's values to the list, and what tells it from others to the key."""
    frame = coro.cr_frame
    code, namespace, variables = recompiled.original(frame.f_code), frame.f_globals, frame.f_locals
    if code.co_flags & inspect.CO_VARKEYWORDS or code.co_freevars:
        own = [variables[name] for name in bytecode.parameters(code)]
        if code.co_flags & inspect.CO_VARKEYWORDS:
            own[-1] = tuple(own[-1].values())
        own += [variables.get(name, MISSING) for name in code.co_freevars]
    else:
        own = list(variables.values())
    if sys.version_info < (3, 13):
        variables.clear()  # It is a copy, which would keep the arguments for the frame's life.
    trusted = _trusted(code, namespace, own) if marks.any_trusted() else None
    start = NewCoroutine(code, namespace, trusted and weakref.ref(trusted), len(values), {})
    types = list(map(type, own))
    values += own
    key += id(code), id(namespace), id(trusted), *types
    if CoroutineType in types and len(values) < _MAXIMUM_VALUES:
        for index, value in enumerate(own[: len(bytecode.parameters(code))], start.first):
            if is_new(value):
                key.append(index)
                start.inner[index] = read(value, values, key)
    return start


def cells(start: NewCoroutine, values: list[Any], coro: Any) -> dict[int, Source]:
    """What fetches each free variable from its cell, by index."""
    found: dict[int, Source] = {}
    if start.code.co_freevars:
        # Only the collector shows a frame's function, which comes first. It stops every thread.
        function = next(each for each in gc.get_referents(coro) if type(each) is FunctionType)
        first = start.first + len(bytecode.parameters(start.code))
        for index, cell in enumerate(function.__closure__ or (), first):
            found[index] = partial(classes.cell_contents, cell)
    for index, inner in start.inner.items():
        found |= cells(inner, values, values[index])
    return found

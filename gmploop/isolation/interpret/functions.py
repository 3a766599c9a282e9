"""Enters a Python function: its cells, its parameters, recursion, and what the call gives."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from types import CodeType, FunctionType
from typing import Any

from gmploop.isolation.domain import kinds
from gmploop.isolation.domain.analysis import MAXIMUM_CALL_DEPTH, Analysis
from gmploop.isolation.domain.values import (
    NOTHING,
    SCALAR,
    Arguments,
    Cell,
    Closure,
    Value,
    Variable,
    join,
    only,
)
from gmploop.isolation.facts import classes, survey
from gmploop.isolation.interpret import accesses, blocking, interpreter, live


def interpretable(analysis: Analysis, target: FunctionType) -> Closure:
    """The atom for a live function. The verdict rests on it keeping its code."""
    function = analysis.atom(Closure, id(target))
    if function.live is None:
        function.live, function.namespace = target, target.__globals__
        function.code = code = analysis.guards.attribute(target, "__code__")
        analysis.functions.append(target)
        with analysis.off_the_clock():
            survey.include(function.namespace, code)
        function.cells = tuple(
            existing_variable(
                analysis,
                (id(target), name),
                functools.partial(live.free_variable, analysis, target, index),
            )
            for index, name in enumerate(code.co_freevars)
        )
    return function


def from_frame(
    analysis: Analysis, code: CodeType, namespace: dict[str, Any], values: list[Any], first: int
) -> Closure:
    """The function of a live frame. Its free variables are arguments, from `first` in `values`."""
    with analysis.off_the_clock():
        survey.include(namespace, code)
    cells = []
    for index, name in enumerate(code.co_freevars, first):
        is_set = values[index] is not classes.MISSING
        fixed = is_set and not live.is_rebound_variable(analysis, code, name)
        load = functools.partial(live.argument, analysis, index, values[index], name, fixed=fixed)
        cells.append(existing_variable(analysis, index, load))
    parts = {"code": code, "namespace": namespace, "defaults": Cell(), "cells": tuple(cells)}
    return analysis.atom(Closure, ("frame", id(code), first), **parts)


def existing_variable(analysis: Analysis, key: object, load: Callable[[], Value]) -> Value:
    """A closure variable that was made before the code ran, and so is shared with other code."""
    return only(analysis.atom(Variable, ("existing", key), load=load))


def _default(analysis: Analysis, function: Closure, index: int) -> Value:
    target, code = function.live, function.code
    if target is None:
        return analysis.read(function.defaults)
    name = code.co_varnames[index]
    if index < code.co_argcount:
        defaults = analysis.guards.attribute(target, "__defaults__") or ()
        position = index - code.co_argcount + len(defaults)
        return live.constant(analysis, defaults[position], name) if position >= 0 else NOTHING
    defaults = analysis.guards.attribute(target, "__kwdefaults__") or {}
    return live.constant(analysis, analysis.guards.item(defaults, name), name)


def _bind(analysis: Analysis, function: Closure, arguments: Arguments) -> list[Value]:
    """The value of each parameter."""
    code = function.code
    count, names = code.co_argcount, code.co_varnames
    values = list(arguments.positional[:count])
    for index in range(len(values), count + code.co_kwonlyargcount):
        by_name = index >= code.co_posonlyargcount
        if by_name and names[index] in arguments.keywords:
            values.append(arguments.keywords[names[index]])
        else:
            value = _default(analysis, function, index) | arguments.named
            values.append(value | arguments.more if index < count else value)
    if code.co_flags & inspect.CO_VARARGS:
        if arguments.more:
            values.append(analysis.container(arguments.unnamed(count), "arguments"))
        else:
            values.append(analysis.record(*arguments.positional[count:]))
    if code.co_flags & inspect.CO_VARKEYWORDS:
        taken = names[code.co_posonlyargcount : count + code.co_kwonlyargcount]
        rest = join(value for name, value in arguments.keywords.items() if name not in taken)
        values.append(analysis.dictionary(SCALAR, rest | arguments.named, "keywords"))
    return values


def call(analysis: Analysis, function: Closure, arguments: Arguments) -> Value:
    return run(analysis, function, _bind(analysis, function, arguments))


def run(analysis: Analysis, function: Closure, parameters: list[Value]) -> Value:
    """Interpret a function. A recursive call adds its arguments to the call under way."""
    frames = analysis.frames
    analysis.blocking.note_call(analysis, function)
    active = next((frame for frame in frames if frame.function is function), None)
    context = active.context if active else (function, accesses.site_of(analysis))
    result, *recursive = analysis.cells(context, len(parameters) + 1)
    if active:
        analysis.tiny = False
        for cell, value in zip(recursive, parameters, strict=True):
            analysis.write(cell, value)
        return analysis.read(result)
    key = context, *parameters
    if key not in analysis.returned:
        if len(frames) > MAXIMUM_CALL_DEPTH:
            analysis.too_large()
        frame = interpreter.Frame(analysis, function, context)
        frame.run(list(map(frozenset.union, parameters, map(analysis.read, recursive))))
        analysis.returned[key] = _outcome(analysis, frame, join(parameters) | only(function))
        analysis.write(result, analysis.returned[key])
    return analysis.returned[key]


def _outcome(analysis: Analysis, frame: interpreter.Frame, given: Value) -> Value:
    flags = frame.code.co_flags
    if flags & inspect.CO_COROUTINE:
        return kinds.awaitable(analysis, frame.returned, given, frame.function)
    if not flags & blocking.GENERATES:
        return frame.returned
    generator = analysis.own("generator", kind=kinds.GENERATOR)
    analysis.write(generator.given, given)
    is_async = flags & inspect.CO_ASYNC_GENERATOR  # A library that drives it may wait.
    analysis.write(analysis.waiting if is_async else generator.keeps, frame.at_yields)
    analysis.store(generator.items, frame.yielded)
    analysis.write(analysis.field(generator, "returned"), frame.returned)
    analysis.store(analysis.error.items, frame.returned)  # StopIteration carries it.
    return only(generator)

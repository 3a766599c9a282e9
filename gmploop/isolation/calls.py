"""Calls: of the application's functions and classes, and of whatever a table describes."""

from __future__ import annotations

import asyncio
import functools
import inspect
import typing
from collections.abc import Callable
from types import BuiltinFunctionType, CodeType, FunctionType
from typing import Any

from gmploop.isolation import (
    attributes,
    catalogue,
    classes,
    interpreter,
    kinds,
    live,
    looks,
    marks,
    operations,
    patches,
    rebinding,
    vouching,
)
from gmploop.isolation.analysis import MAXIMUM_CALL_DEPTH, Analysis
from gmploop.isolation.rules import Call, Effect, Look, Refusal, Rule
from gmploop.isolation.values import (
    NOTHING,
    SCALAR,
    SOME_CLASS,
    Arguments,
    Atom,
    Bound,
    Cell,
    Closure,
    Constant,
    Method,
    Native,
    Own,
    Value,
    Variable,
    join,
    only,
)

_TYPED_DICT = vars(typing)["_TypedDictMeta"]
_GENERATES = inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR


def call(analysis: Analysis, function: Value, arguments: Arguments) -> Value:
    analysis.steps += len(function)
    return join([_call_atom(analysis, atom, arguments) for atom in function])


def call_with(analysis: Analysis, function: Value, *positional: Value) -> Value:
    return call(analysis, function, Arguments(positional))


def call_method(analysis: Analysis, receiver: Value, name: str, *positional: Value) -> Value:
    return call(analysis, attributes.get(analysis, receiver, name, True), Arguments(positional))


def native(
    analysis: Analysis, tag: object, run: Callable[[Arguments], Value], wraps: Value = NOTHING
) -> Value:
    """A callable made at the current instruction, which `run` models with the help of `wraps`."""
    return only(analysis.atom(Native, (analysis.site(), tag, wraps), run=run, wraps=wraps))


def send_away(analysis: Analysis, function: Value, arguments: Arguments) -> Value:
    """Call something whose coroutine will run elsewhere. Making a coroutine runs none of it."""
    made, others = analysis.own("sent", kind=kinds.SENT_AWAY), function
    for atom in function:
        inner = atom.function if type(atom) is Bound else atom
        if (type(inner) is Constant and classes.is_async(inner.target)) or (
            type(inner) is Closure and inner.code.co_flags & inspect.CO_COROUTINE
        ):
            analysis.write(made.given, only(atom) | arguments.everything())
            others -= only(atom)
    return call(analysis, others, arguments) | (only(made) if others != function else NOTHING)


def _once(analysis: Analysis, atom: Atom, arguments: Arguments, run: Callable[..., Value]) -> Value:
    """Call something that may be given to itself as a callback, and stop if nothing is new."""
    key = "calling", atom, analysis.site(), arguments.everything()
    result: Cell = analysis.memory.setdefault(key, Cell())
    if key in analysis.this_pass:
        return analysis.read(result)
    # Without this, callbacks that are given each other would be tried in every order.
    exact = key, arguments.positional, *arguments.keywords.items(), arguments.more, arguments.named
    if exact not in analysis.returned:
        analysis.this_pass[key] = True
        analysis.returned[exact] = run(arguments)
        del analysis.this_pass[key]
        analysis.write(result, analysis.returned[exact])
    return analysis.returned[exact]


def _call_atom(analysis: Analysis, atom: Atom, arguments: Arguments) -> Value:
    if atom in analysis.scalars:
        return SCALAR
    if type(atom) is Constant:
        if attributes.kind_of(atom) and (method := attributes.special(analysis, atom, "__call__")):
            return call(analysis, method, arguments)
        return _call_live(analysis, atom.target, arguments)
    if type(atom) is Closure:
        return run(analysis, atom, bind(analysis, atom, arguments))
    if type(atom) is Bound:
        return _call_atom(analysis, atom.function, arguments.after(only(atom.receiver)))
    if type(atom) is Method:
        return _once(analysis, atom, arguments, functools.partial(_call_method, analysis, atom))
    if type(atom) is Native:
        return _once(analysis, atom, arguments, atom.run)
    if live.is_vouched(atom):
        return vouching.use(analysis, arguments)
    method = attributes.special(analysis, atom, "__call__")
    if method is not None:
        return call(analysis, method, arguments)
    if atom in SOME_CLASS or (type(atom) is Own and atom.kind is kinds.FOREIGN):
        analysis.refuse("a callable", "calls something that is only known at run time")
    if type(atom) is Own and atom.cls is None and atom.kind is None and not atom.is_frozen:
        return call(analysis, analysis.method(atom, "<any>"), arguments)
    return NOTHING


def _call_method(analysis: Analysis, method: Method, arguments: Arguments) -> Value:
    receiver, name = method.receiver, method.name
    kind = attributes.kind_of(receiver)
    rule = kind.methods.get(name) if kind else None
    if rule is None:
        rule = catalogue.plain_methods.get(name)
    if rule is None:
        rule = catalogue.plain_methods["<scalar>" if receiver in analysis.scalars else "<any>"]
    return apply(rule, Call(analysis, arguments.after(only(receiver)), name))


def _call_live(analysis: Analysis, target: Any, arguments: Arguments) -> Value:
    if marks.is_trusted(target):
        return vouching.call_trusted(analysis, target, arguments)
    if marks.is_threadsafe(target):
        return vouching.use(analysis, arguments)
    rule = catalogue.rule_for(target)
    is_function = rule is None and type(target) is FunctionType
    if is_function and catalogue.is_analysed(target.__code__, target.__globals__):
        function = interpretable(analysis, target)
        return run(analysis, function, bind(analysis, function, arguments))
    name = classes.name_of(target)
    if type(rule) is Refusal:
        analysis.refuse(name, f"calls {name}, which {rule.why}", rule.fix)
    if type(rule) is Rule:
        if classes.is_class(target):
            patches.watch(analysis, target)
        this = Call(analysis, arguments, name, target)
        return _once(analysis, analysis.constant(target), arguments, lambda _: apply(rule, this))
    if classes.is_class(target):
        return _construct(analysis, target, arguments)
    if type(target) is functools.partial:
        return _call_partial(analysis, target, arguments)
    if type(target) is classes.CACHED_FUNCTION:
        return _call_cached(analysis, target, arguments)
    if type(target) is BuiltinFunctionType and target.__name__ == "__new__":
        return allocate(analysis, arguments)
    method = attributes.builtin_method(analysis, target)
    if method:
        return call(analysis, method, arguments)
    if not callable(target):
        return NOTHING
    analysis.refuse(name, f"calls {name}, which is not known to be safe on another thread")


def _call_partial(analysis: Analysis, target: Any, arguments: Arguments) -> Value:
    name = classes.name_of(target.func)
    analysis.guards.contents(target.keywords)
    keywords = {key: live.constant(analysis, each, key) for key, each in target.keywords.items()}
    given = tuple(live.constant(analysis, each, f"an argument of {name}") for each in target.args)
    function = live.constant(analysis, target.func, name)
    return call(analysis, function, Arguments(given, keywords).then(arguments))


def _call_cached(analysis: Analysis, target: object, arguments: Arguments) -> Value:
    """The cache is thread-safe, but its callers share what it holds, and may both fill an entry."""
    wrapped = analysis.guards.item(classes.instance_dict(target), "__wrapped__")
    name = classes.name_of(wrapped)
    function = live.constant(analysis, wrapped, name)
    earlier, analysis.reading = analysis.reading, None
    result, effects = analysis.effects_of(lambda: call(analysis, function, arguments))
    analysis.reading = earlier or analysis.reading
    analysis.effects |= effects
    analysis.tiny = False
    if effects & (Effect.VARIES | Effect.BLOCKS):
        analysis.refuse(name, f"fills the cache of {name}, whose result may differ between calls")
    if not looks.is_immutable(analysis, result | arguments.everything()):
        why = f"shares mutable objects through the cache of {name}"
        analysis.refuse(name, why, "make its arguments and result immutable")
    return result


def allocate(analysis: Analysis, arguments: Arguments) -> Value:
    """What a builtin `__new__` does."""
    made = NOTHING
    for atom in arguments.get(0):
        if type(atom) is not Constant or not attributes.is_ordinary(analysis, atom.target):
            analysis.refuse("__new__", "calls __new__ with a class that is not understood")
        instance = analysis.own("instance", cls=atom.target)
        if classes.inherits(atom.target, BaseException):
            analysis.store(instance.items, arguments.everything(1))
        elif any(classes.inherits(atom.target, base) for base in (tuple, frozenset)):
            analysis.store(instance.items, operations.elements(analysis, arguments.everything(1)))
        elif any(catalogue.is_scalar(base) for base in classes.mro(atom.target)):
            looks.look(analysis, arguments.everything(1), Look.DEEP)
        made |= only(instance)
    return made


def _construct(analysis: Analysis, cls: type, arguments: Arguments) -> Value:
    name, value = classes.name_of(cls), only(analysis.constant(cls))
    if catalogue.is_scalar(cls):
        return apply(catalogue.plain_methods["<constructor>"], Call(analysis, arguments, name, cls))
    if type(cls) is _TYPED_DICT:
        return call(analysis, only(analysis.constant(dict)), arguments)
    if catalogue.is_base(cls) and classes.inherits(cls, BaseException):
        return apply(catalogue.plain_methods["<exception>"], Call(analysis, arguments, name, cls))
    if not attributes.is_ordinary(analysis, cls) or not catalogue.is_application_class(cls):
        why = f"makes {classes.with_article(name)}, which is not known to be safe on another thread"
        analysis.refuse(name, why)
    if classes.inherits(cls, asyncio.CancelledError):
        # Only a Task's own step can record which exception cancelled it.
        analysis.refuse(name, f"makes {name}, a kind of CancelledError", "raise another exception")
    if live.is_enum(cls):
        looks.look(analysis, arguments.everything(), Look.COMPARE)
        missing = attributes.defined(analysis, cls, "_missing_", None)
        return attributes.members(analysis, cls) | call(analysis, missing or NOTHING, arguments)
    new = attributes.defined(analysis, cls, "__new__", None)
    given = arguments.after(value)
    made = allocate(analysis, given) if new is None else call(analysis, new, given)
    for atom in made - analysis.scalars:
        call(analysis, attributes.get(analysis, only(atom), "__init__", True), arguments)
        call_with(analysis, attributes.special(analysis, atom, "__del__") or NOTHING)
    return made


def is_callable(analysis: Analysis, atom: Atom) -> bool:
    if type(atom) is Constant:
        kind = attributes.kind_of(atom)
        return callable(atom.target) if kind is None else "__call__" in kind.methods
    if type(atom) in (Closure, Bound, Method, Native) or atom in SOME_CLASS:
        return True
    return attributes.class_of(atom) is not None and bool(
        attributes.special(analysis, atom, "__call__")
    )


def call_back(analysis: Analysis, candidates: Value, given: Value) -> Value:
    """Call any callable among these with any of `given`, or with what such a call returned."""
    functions = frozenset(a for a in candidates - analysis.scalars if is_callable(analysis, a))
    if not functions:
        return NOTHING
    results: Cell = analysis.memory.setdefault(("callbacks", analysis.site()), Cell())
    made = analysis.plain(given - functions, "given")
    given = (given - functions) | analysis.read(results) | made
    analysis.write(results, call(analysis, functions, Arguments(more=given, named=given)))
    return results.value | made


def apply(rule: Rule, this: Call) -> Value:
    analysis, arguments = this.analysis, this.arguments
    if not rule.tiny:
        analysis.tiny = False
    if rule.effects is not Effect.NONE:
        analysis.affect(rule.effects, this.name)
    for place in rule.mutates:
        changed = arguments.get(place) if isinstance(place, int) else arguments.get(None, place)
        operations.change(analysis, changed)
    everything = arguments.everything()
    if Effect.SPAWNS in rule.effects:
        analysis.write(analysis.background, everything)
    looks.coerce(analysis, arguments.everything(1) if this.target is None else everything)
    this.seen = looks.look(analysis, everything, rule.looks)
    if rule.calls_back:
        returned = call_back(analysis, everything, this.seen)
        this.seen |= looks.look(analysis, returned, rule.looks)
    if rule.stores is not None:
        operations.add(analysis, this.first, rule.stores(this))
    result = rule.returns(this)
    return kinds.awaitable(analysis, result, everything) if rule.awaitable else result


def interpretable(analysis: Analysis, target: FunctionType) -> Closure:
    function = analysis.atom(Closure, id(target))
    if function.live is None:
        function.live, function.namespace = target, target.__globals__
        function.code = code = analysis.guards.attribute(target, "__code__")
        rebinding.survey_namespace(function.namespace, code)
        function.cells = tuple(
            existing_variable(
                analysis,
                (id(target), name),
                functools.partial(live.free_variable, analysis, code, name, cell),
            )
            for name, cell in classes.closure_of(target).items()
        )
    return function


def from_frame(
    analysis: Analysis, code: CodeType, namespace: dict[str, Any], values: list[Any], first: int
) -> Closure:
    """The function of a live frame. Its free variables are arguments, from `first` in `values`."""
    rebinding.survey_namespace(namespace, code)
    cells = []
    for index, name in enumerate(code.co_freevars, first):
        is_set = values[index] is not classes.MISSING
        fixed = is_set and not live.is_rebound_variable(analysis, code, name)
        load = functools.partial(live.argument, analysis, index, values[index], name, fixed=fixed)
        cells.append(existing_variable(analysis, index, load))
    parts = {"code": code, "namespace": namespace, "defaults": Cell(), "cells": tuple(cells)}
    return analysis.atom(Closure, ("frame", id(code), first), **parts)


def existing_variable(analysis: Analysis, key: object, load: Callable[[], Value]) -> Value:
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


def bind(analysis: Analysis, function: Closure, arguments: Arguments) -> list[Value]:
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


def run(analysis: Analysis, function: Closure, parameters: list[Value]) -> Value:
    """Interpret a function. A recursive call adds its arguments to the call under way."""
    frames = analysis.frames
    active = next((frame for frame in frames if frame.function is function), None)
    site = (id(frames[-1].code), frames[-1].offset) if frames else None
    context = active.context if active else (function, site)
    if context not in analysis.memory:
        analysis.memory[context] = [Cell() for _ in range(len(parameters) + 1)]
    result, *recursive = analysis.memory[context]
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
    if not flags & _GENERATES:
        return frame.returned
    generator = analysis.own("generator", kind=kinds.GENERATOR)
    analysis.write(generator.given, given)
    analysis.store(generator.items, frame.yielded)
    analysis.write(analysis.field(generator, "returned"), frame.returned)
    analysis.store(analysis.error.items, frame.returned)  # StopIteration carries it.
    return only(generator)

"""Decides what a call does: enter a function, make an instance, apply a rule, or refuse."""

from __future__ import annotations

import asyncio
import functools
import inspect
import typing
from collections.abc import Callable
from itertools import filterfalse
from types import BuiltinFunctionType, FunctionType
from typing import Any

from gmploop.isolation import catalogue
from gmploop.isolation.domain import kinds
from gmploop.isolation.domain.analysis import Analysis
from gmploop.isolation.domain.values import (
    NOTHING,
    SCALAR,
    SOME_CLASS,
    Arguments,
    Atom,
    Bound,
    Closure,
    Constant,
    Method,
    Native,
    Own,
    Shared,
    Value,
    join,
    only,
)
from gmploop.isolation.facts import classes, rebinding
from gmploop.isolation.interpret import (
    attributes,
    escapes,
    functions,
    live,
    local_classes,
    lookup,
    operations,
    patches,
    registries,
    special_methods,
    vouching,
)
from gmploop.isolation.rules import Call, Effect, Look, Refusal, Rule

_TYPED_DICT = vars(typing)["_TypedDictMeta"]


def call(analysis: Analysis, function: Value, arguments: Arguments) -> Value:
    analysis.spend(len(function))
    return join([_call_atom(analysis, atom, arguments) for atom in function])


def call_with(analysis: Analysis, function: Value, *positional: Value) -> Value:
    return call(analysis, function, Arguments(positional))


def call_method(analysis: Analysis, receiver: Value, name: str, *positional: Value) -> Value:
    return call(analysis, attributes.get(analysis, receiver, name, True), Arguments(positional))


def call_special(analysis: Analysis, atom: Atom, name: str, *positional: Value) -> Value:
    """Call a special method, if the application or a table defines it."""
    return call_with(analysis, attributes.special(analysis, atom, name) or NOTHING, *positional)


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


def _call_once(
    analysis: Analysis, atom: Atom, arguments: Arguments, run: Callable[..., Value]
) -> Value:
    """Call something that may be given to itself as a callback, and stop if nothing is new."""
    key = "calling", atom, analysis.site(), arguments.everything()
    (result,) = analysis.cells(key, 1)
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
        if lookup.kind_of(atom) and (method := attributes.special(analysis, atom, "__call__")):
            return call(analysis, method, arguments)
        return _call_live(analysis, atom.target, arguments)
    if type(atom) is Closure:
        return functions.call(analysis, atom, arguments)
    if type(atom) is Bound:
        return _call_atom(analysis, atom.function, arguments.after(only(atom.receiver)))
    if type(atom) is Method:
        return _call_once(
            analysis, atom, arguments, functools.partial(_call_method, analysis, atom)
        )
    if type(atom) is Native:
        return _call_once(analysis, atom, arguments, atom.run)
    if live.is_vouched(atom):
        return vouching.use(analysis, arguments, atom)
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
    kind = lookup.kind_of(receiver)
    rule = kind.methods.get(name) if kind else None
    if rule is None:
        rule = catalogue.plain_methods.get(name)
    if rule is None:
        rule = catalogue.plain_methods["<scalar>" if receiver in analysis.scalars else "<any>"]
    return _apply(rule, Call(analysis, arguments.after(only(receiver)), name))


def _call_live(analysis: Analysis, target: Any, arguments: Arguments) -> Value:
    """Call an existing object. The user's word comes first, then a table's, then the code."""
    if type(target) is FunctionType and (method := local_classes.behind(analysis, target)):
        return call(analysis, method, arguments)
    if (result := vouching.call(analysis, target, arguments)) is not None:
        return result
    rule = catalogue.rule_for(target)
    is_function = rule is None and type(target) is FunctionType
    if is_function and catalogue.is_analysed(target.__code__, target.__globals__):
        return functions.call(analysis, functions.interpretable(analysis, target), arguments)
    name = classes.name_of(target)
    if type(rule) is Refusal:
        analysis.refuse(name, f"calls {name}, which {rule.why}", rule.fix)
    if type(rule) is Rule:
        if classes.is_class(target):
            patches.watch(analysis, target)
        this = Call(analysis, arguments, name, target)
        return _call_once(
            analysis, analysis.constant(target), arguments, lambda _: _apply(rule, this)
        )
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
    registries.read(analysis, target, "keywords")
    if rebinding.is_a_global(registries.running_packages(analysis), target.keywords):
        analysis.reads(f"keywords of a partial of {name}")
    keywords = {key: live.constant(analysis, each, key) for key, each in target.keywords.items()}
    given = tuple(live.constant(analysis, each, f"an argument of {name}") for each in target.args)
    function = live.constant(analysis, target.func, name)
    return call(analysis, function, Arguments(given, keywords).then(arguments))


def _call_cached(analysis: Analysis, target: object, arguments: Arguments) -> Value:
    """Two threads may both fill an entry, so it must not show how often the function ran."""
    wrapped = analysis.guards.item(classes.instance_dict(target), "__wrapped__")
    name = classes.name_of(wrapped)
    function = live.constant(analysis, wrapped, name)
    visible_calls, shared_reads = analysis.visible_calls, analysis.shared_reads
    result, effects = analysis.effects_of(lambda: call(analysis, function, arguments))
    analysis.effects |= effects
    analysis.tiny = False
    if effects & (Effect.VARIES | Effect.BLOCKS):
        analysis.refuse(name, f"fills the cache of {name}, whose result may differ between calls")
    if effects & ~Effect.RELEASES_GIL or analysis.visible_calls != visible_calls:
        why = f"fills the cache of {name}, whose effects must happen only once"
        analysis.refuse(name, why, "compute it at start-up")
    if analysis.shared_reads != shared_reads:  # The cache shows when it was filled.
        analysis.visible_calls += 1
    if rebinding.is_mentioned("cache_info"):
        why = f"counts in the statistics of the cache of {name}, which the program may ask for"
        analysis.refuse(name, why, "do without cache_info()")
    if not escapes.is_immutable(analysis, result | arguments.everything()):
        why = f"shares mutable objects through the cache of {name}"
        analysis.refuse(name, why, "make its arguments and result immutable")
    if any(type(atom) not in (Shared, Constant) for atom in result - analysis.scalars):
        why = f"fills the cache of {name}, whose callers must all get the same object"
        analysis.refuse(name, why, "compute it at start-up")
    return result


def allocate(analysis: Analysis, arguments: Arguments) -> Value:
    """What a builtin `__new__` does."""
    made = NOTHING
    for atom in arguments.get(0):
        if type(atom) is not Constant or not lookup.is_ordinary(analysis, atom.target):
            analysis.refuse("__new__", "calls __new__ with a class that is not understood")
        instance = analysis.own("instance", cls=atom.target)
        if classes.inherits(atom.target, BaseException):
            analysis.store(instance.items, arguments.everything(1))
        elif any(classes.inherits(atom.target, base) for base in (tuple, frozenset)):
            analysis.store(instance.items, operations.elements(analysis, arguments.everything(1)))
        elif any(catalogue.is_scalar(base) for base in classes.mro(atom.target)):
            special_methods.look(analysis, arguments.everything(1), Look.DEEP)
        made |= only(instance)
    return made


def _construct(analysis: Analysis, cls: type, arguments: Arguments) -> Value:
    name, value = classes.name_of(cls), only(analysis.constant(cls))
    if catalogue.is_scalar(cls):
        return _apply(
            catalogue.plain_methods["<constructor>"], Call(analysis, arguments, name, cls)
        )
    if type(cls) is _TYPED_DICT:
        return call(analysis, only(analysis.constant(dict)), arguments)
    if classes.inherits(cls, asyncio.CancelledError):
        # Only a Task's own step can record which exception cancelled it.
        analysis.refuse(name, f"makes {name}, which cancels its task", "raise another exception")
    if catalogue.is_base(cls) and classes.inherits(cls, BaseException):
        return _apply(catalogue.plain_methods["<exception>"], Call(analysis, arguments, name, cls))
    if not lookup.is_ordinary(analysis, cls) or not catalogue.is_application_class(cls):
        why = f"makes {classes.with_article(name)}, which is not known to be safe on another thread"
        analysis.refuse(name, why)
    added = filterfalse(classes.is_compiled, classes.added_metaclasses(cls))
    metaclasses = map(classes.namespace_of, added)
    if any(analysis.guards.item(each, "__call__") is not classes.MISSING for each in metaclasses):
        analysis.refuse(
            name, f"makes {classes.with_article(name)}, through its metaclass's __call__"
        )
    if classes.is_enum(cls):
        special_methods.look(analysis, arguments.everything(), Look.COMPARE)
        missing = attributes.defined(analysis, cls, "_missing_", None)
        return attributes.enum_members(analysis, cls) | call(
            analysis, missing or NOTHING, arguments
        )
    new = attributes.defined(analysis, cls, "__new__", None)
    given = arguments.after(value)
    made = allocate(analysis, given) if new is None else call(analysis, new, given)
    for atom in made - analysis.scalars:
        call(analysis, attributes.get(analysis, only(atom), "__init__", True), arguments)
        call_special(analysis, atom, "__del__")
    return made


def is_callable(analysis: Analysis, atom: Atom) -> bool:
    if type(atom) is Constant:
        kind = lookup.kind_of(atom)
        return callable(atom.target) if kind is None else "__call__" in kind.methods
    if type(atom) in (Closure, Bound, Method, Native) or atom in SOME_CLASS:
        return True
    return atom.cls is not None and bool(attributes.special(analysis, atom, "__call__"))


def call_back(analysis: Analysis, candidates: Value, given: Value) -> Value:
    """Call any callable among these with any of `given`, or with what such a call returned."""
    callables = frozenset(a for a in candidates - analysis.scalars if is_callable(analysis, a))
    if not callables:
        return NOTHING
    results = analysis.cell(("callbacks", analysis.site()))
    made = analysis.plain(given - callables, "given")
    given = (given - callables) | analysis.read(results) | made
    analysis.write(results, call(analysis, callables, Arguments(more=given, named=given)))
    return results.value | made


def _is_visible(this: Call, given: Value) -> bool:
    """Whether a call may act on something that all tasks share, such as a logger or a channel."""
    if this.target is not None and classes.module_of(this.target) in ("logging", "_warnings"):
        return True
    described = filter(None, map(lookup.kind_of, given - this.analysis.scalars))
    return any((kind.threadsafe or kind.by_identity) and not kind.read_only for kind in described)


def _apply(rule: Rule, this: Call) -> Value:
    """Do to a call's arguments what its rule says, and give the result."""
    analysis, arguments = this.analysis, this.arguments
    if not rule.tiny:
        analysis.tiny = False
    if rule.effects is not Effect.NONE:
        analysis.affect(rule.effects, this.name)
    for place in rule.mutates:
        changed = arguments.get(place) if isinstance(place, int) else arguments.get(None, place)
        operations.change(analysis, changed)
    everything = arguments.everything()
    if _is_visible(this, everything):
        analysis.visible_calls += 1
    if Effect.SPAWNS in rule.effects:
        analysis.write(analysis.background, everything)
    special_methods.coerce(analysis, arguments.everything(1) if this.target is None else everything)
    this.seen = special_methods.look(analysis, everything, rule.looks)
    if rule.calls_back:
        returned = call_back(analysis, everything, this.seen)
        this.seen |= special_methods.look(analysis, returned, rule.looks)
    if rule.stores is not None:
        operations.add(analysis, this.first, rule.stores(this))
    result = rule.returns(this)
    for atom in result - everything:
        if type(atom) is Own:
            analysis.write(atom.keeps, everything - analysis.scalars)
    return kinds.awaitable(analysis, result, everything) if rule.awaitable else result

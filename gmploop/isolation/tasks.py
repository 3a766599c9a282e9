"""Judges a coroutine that has not started, with the arguments that its frame holds.

Whoever runs a task keeps its arguments until it is back home. That settles where they are freed,
but not when, so a task stays home if it could be the one to trigger a finaliser. The
user's word covers that too.
"""

from __future__ import annotations

import inspect
import weakref
from collections.abc import Callable
from contextlib import nullcontext
from contextvars import ContextVar
from dataclasses import replace
from functools import cache, partial
from operator import call
from types import AsyncGeneratorType, CodeType, GeneratorType
from typing import Any, NamedTuple

from gmploop.isolation import catalogue, judges
from gmploop.isolation.domain.analysis import Analysis
from gmploop.isolation.domain.guards import CHANGING, always
from gmploop.isolation.domain.values import (
    NOTHING,
    SCALAR,
    Arguments,
    Constant,
    Shared,
    Value,
    join,
)
from gmploop.isolation.facts import bytecode, coroutines, finalisers, marks
from gmploop.isolation.facts.classes import MISSING
from gmploop.isolation.facts.coroutines import NewCoroutine
from gmploop.isolation.facts.graphs import TooLargeError
from gmploop.isolation.interpret import calls, functions, live, lookup, operations, vouching
from gmploop.isolation.judges import Conclusion
from gmploop.isolation.variants import Check, Variants, check, remember
from gmploop.isolation.verdict import NOT_JUDGED, Level, Verdict, never

_MAXIMUM_REPEATS = 4
"""How often in a row the same large arguments are checked, before that is taken not to pay."""

_NOT_NEW = judges.at_home(None, "is not a native coroutine that has yet to start", name="the task")
_TOO_LARGE = judges.at_home(
    None,
    "is given data that would take longer to check than to use",
    "pass only the part that it needs; or, if nothing changes the data, declare it with "
    "gmploop.threadsafe()",
    "an argument",
)
_CHANGED = replace(
    judges.at_home(None, "is given data that cannot be checked", name="an argument"), holds=never
)


def _refuse_finalisers(analysis: Analysis, given: Value) -> None:
    """A task may hold the last reference to an argument, even to one that it never uses."""
    if analysis.operations is not None:  # A report is looking for the other reasons.
        return
    for atom in given:
        if type(atom) is not Shared or catalogue.is_home_bound(atom.cls):
            continue
        _, is_applications = lookup.find(analysis, atom.cls, "__del__")
        if atom.cls in (GeneratorType, AsyncGeneratorType) or is_applications:
            name = atom.path.name
            analysis.refuse(name, f"may run the finaliser of {name}", "pass only its data")


def _refuse_finalisers_in_context(analysis: Analysis) -> None:
    """Setting a context variable drops the value that the task inherited."""
    for key, cell in list(analysis.carried.items()):
        atom = key[-1] if type(key) is tuple else None
        if type(atom) is Constant and type(atom.target) is ContextVar and cell.value:
            variable = atom.target
            has_finaliser = finalisers.may_run([variable.get(None)])
            analysis.guards.check(partial(_is_as_judged, variable, has_finaliser))
            # This makes it known that the verdict rests on the context.
            live.inherited(analysis, ("set", atom), always(None), variable.name)
            if has_finaliser:
                why = f"may run a finaliser of what the context variable {variable.name} holds"
                analysis.refuse(variable.name, why, "use another variable")


def _is_as_judged(variable: ContextVar[Any], had_finaliser: bool) -> bool:
    return finalisers.may_run([variable.get(None)]) == had_finaliser


def _as_arguments(analysis: Analysis, code: CodeType, parameters: list[Value]) -> Arguments:
    count, named = code.co_argcount, code.co_argcount + code.co_kwonlyargcount
    keywords = dict(zip(code.co_varnames[count:named], parameters[count:named], strict=True))
    has_more, has_named = code.co_flags & inspect.CO_VARARGS, code.co_flags & inspect.CO_VARKEYWORDS
    return Arguments(
        tuple(parameters[:count]),
        keywords,
        operations.elements(analysis, parameters[named]) if has_more else NOTHING,
        operations.pairs(analysis, parameters[-1])[1] if has_named else NOTHING,
    )


def _interpret_call(analysis: Analysis, start: NewCoroutine, values: list[Any]) -> Value:
    """Interpret the call that made a coroutine."""
    code, namespace = start.code, start.namespace
    parameters = [
        _interpret_call(analysis, start.inner[index], values)
        if index in start.inner
        else live.argument(analysis, index, values[index], name, fixed=True)
        for index, name in enumerate(bytecode.parameters(code), start.first)
    ]
    if start.trusted is None:
        _refuse_finalisers(analysis, join(parameters))
    if code.co_flags & inspect.CO_VARKEYWORDS:
        given = operations.elements(analysis, parameters[-1])
        parameters[-1] = analysis.dictionary(SCALAR, given, start.first)
    trusted = start.trusted and start.trusted()
    is_taken = (
        trusted
        and marks.is_trusted(trusted)
        and vouching.accepts(analysis, trusted, join(parameters))
    )
    if not is_taken and catalogue.is_analysed(code, namespace):
        function = functions.from_frame(
            analysis, code, namespace, values, start.first + len(parameters)
        )
        return functions.run(analysis, function, parameters)
    target = trusted if is_taken else catalogue.function_with(code, namespace)
    analysis.guards.identity(target)
    if target is MISSING:
        analysis.refuse(code.co_qualname, f"runs {code.co_qualname}, which is a library's")
    called = live.constant(analysis, target, code.co_name)
    with vouching.overruling() if is_taken else nullcontext():
        return calls.call(analysis, called, _as_arguments(analysis, code, parameters))


def _run(start: NewCoroutine, values: list[Any], analysis: Analysis) -> None:
    judges.finish(analysis, operations.wait(analysis, _interpret_call(analysis, start, values)))
    _refuse_finalisers_in_context(analysis)


def _dropped(start: NewCoroutine, *, all_of_them: bool = False) -> list[int]:
    """The indexes of the values that a task may let go of before it ends."""
    names = bytecode.parameters(start.code) + start.code.co_freevars
    replaced = names if all_of_them else finalisers.replaced_parameters(start.code)
    indexes = [start.first + names.index(name) for name in replaced]
    for inner in start.inner.values():
        indexes += _dropped(inner, all_of_them=True)
    return [index for index in indexes if index not in start.inner]


def _guard(known: Conclusion, coro: object) -> Callable[[], bool]:
    values: list[Any] = []
    start = coroutines.read(coro, values, [])
    is_rebound = not all(path.fixed for _, path in known.arguments)
    cells = coroutines.cells(start, values, coro) if is_rebound else {}
    given = [(p, always(values[at]) if p.fixed else cells[at]) for at, p in known.arguments]
    return judges.watch_given(known, given)


def _with_guard(known: Conclusion) -> Conclusion:
    if not known.verdict.shares_arguments:
        return known
    return known._replace(verdict=replace(known.verdict, guard=partial(_guard, known)))


class _LastCheck(NamedTuple):
    """The latest task whose large arguments were checked against a verdict."""

    coro: weakref.ref[Any]
    identities: list[int]
    repeats: int


# By the identity of a verdict. Entries are replaced whole, and a lost one costs only time.
_last_checks: dict[int, _LastCheck] = {}


def _fits_large(coro: Any, values: list[Any], known: Conclusion) -> bool:
    """Check large arguments, but only once for tasks that are started together on the same ones."""
    identities = [id(values[index]) for index, _ in known.arguments]
    last, repeats = _last_checks.get(id(known.verdict)), 0
    if last is not None and last.identities == identities:
        if coroutines.is_new(last.coro()) and last.coro() is not coro:
            return True
        repeats = last.repeats + 1
        if repeats > _MAXIMUM_REPEATS:
            raise TooLargeError
    if not judges.fits(values, known):
        return False
    remember(_last_checks, id(known.verdict), _LastCheck(weakref.ref(coro), identities, repeats))
    return True


_tasks: dict[tuple[object, ...], tuple[Variants, Callable[[], list[int]]]] = {}
"""The verdicts on a coroutine, and what gives the indexes of the values that it may drop."""


def judge_task(
    coro: object, analyse: Callable[[Callable[[], Any]], Any] = call, holds: Check = check
) -> Verdict:
    """Judge a coroutine that has not started, with its arguments and the current context.

    This gives the coroutine a frame object, of some 200 bytes. If the verdict has
    `shares_arguments`, its `guard` gives the rest of what must be checked after home has run.

    If no verdict is known, `analyse` is given the work. It may have that done on another thread,
    and return None if it takes too long. The verdict is then there for a later task.
    `holds` says whether a known verdict is still true.
    """
    if not coroutines.is_new(coro):
        return _NOT_NEW
    values: list[Any] = []
    parts: list[object] = []
    try:
        start, key = coroutines.read(coro, values, parts), tuple(parts)
        entry = _tasks.get(key)
        if entry is None:
            entry = Variants(start.code, start), cache(partial(_dropped, start))
            remember(_tasks, key, entry)
        variants, dropped = entry
        known = variants.find(values, partial(_fits_large, coro, values), holds)
        if known is None:
            known = analyse(
                partial(variants.judge, values, partial(_run, start, values), _with_guard)
            )
            if known is None:
                return NOT_JUDGED
            if known.verdict.level is not Level.HOME:
                judges.fits(values, known)
        is_free = known.verdict.level is not Level.HOME and start.trusted is None
        if is_free and dropped() and finalisers.may_run([values[index] for index in dropped()]):
            why = "may drop an argument midway, and so run a finaliser"
            return judges.at_home(start.code, why, "leave its parameters as they are")
    except TooLargeError:
        return _TOO_LARGE
    except CHANGING:
        return _CHANGED
    return known.verdict

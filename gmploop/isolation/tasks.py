"""Judges a coroutine that has not started, with the arguments that its frame holds."""

from __future__ import annotations

import gc
import inspect
import sys
import weakref
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from operator import call, is_
from types import CodeType, CoroutineType, FunctionType
from typing import Any, NamedTuple

from gmploop.isolation import catalogue, judges
from gmploop.isolation.domain.analysis import Analysis
from gmploop.isolation.domain.guards import CHANGING, Guards, Source, always
from gmploop.isolation.domain.values import NOTHING, SCALAR, Arguments, Value, join
from gmploop.isolation.facts import classes, finalisers, marks, reach
from gmploop.isolation.facts.classes import MISSING
from gmploop.isolation.facts.graphs import TooLargeError
from gmploop.isolation.interpret import bytecode, calls, functions, live, operations
from gmploop.isolation.judges import Conclusion, Variants
from gmploop.isolation.verdict import NOT_JUDGED, Level, Verdict, never

_VARIADIC = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS
_MAXIMUM_VALUES = 256
_MAXIMUM_WALKS = 4
"""How often in a row the same large arguments are checked. They must then be large for the work."""

_NOT_NEW = judges.at_home(None, "is not a native coroutine that has yet to start", name="the task")
_TOO_LARGE = judges.at_home(
    None,
    "is given data that would take longer to check than to use",
    "pass only the part that it needs, or declare the data with gmploop.threadsafe()",
    "an argument",
)
_CHANGED = replace(
    judges.at_home(None, "is given data that cannot be checked", name="an argument"), holds=never
)


class Start(NamedTuple):
    """A new coroutine. Its parameters, then its free variables, are in a list from `first` on."""

    code: CodeType
    namespace: dict[str, Any]
    trusted: weakref.ref[FunctionType] | None
    first: int
    inner: dict[int, Start]
    """The new coroutines among those values, by index."""


def _parameters(code: CodeType) -> tuple[str, ...]:
    count = code.co_argcount + code.co_kwonlyargcount + (code.co_flags & _VARIADIC).bit_count()
    return code.co_varnames[:count]


def _is_new(coro: Any) -> bool:
    if type(coro) is not CoroutineType or coro.cr_suspended or coro.cr_running:
        return False
    return coro.cr_frame is not None


def _trusted(code: CodeType, namespace: dict[str, Any], values: list[Any]) -> FunctionType | None:
    """A frame does not show its function, and all of a decorator's wrappers have the same code."""
    for function in marks.trusted_with(code):
        cells = map(classes.cell_contents, reversed(function.__closure__ or ()))
        if function.__globals__ is namespace and all(map(is_, cells, reversed(values))):
            return function
    return None


def _read(coro: Any, values: list[Any], key: list[object]) -> Start:
    """Add a new coroutine's values to the list, and what tells it from others to the key."""
    frame = coro.cr_frame
    code, namespace, variables = frame.f_code, frame.f_globals, frame.f_locals
    if code.co_flags & inspect.CO_VARKEYWORDS or code.co_freevars:
        own = [variables[name] for name in _parameters(code)]
        if code.co_flags & inspect.CO_VARKEYWORDS:
            own[-1] = tuple(own[-1].values())
        own += [variables.get(name, MISSING) for name in code.co_freevars]
    else:
        own = list(variables.values())
    if sys.version_info < (3, 13):
        variables.clear()  # It is a copy, which would keep the arguments for the frame's life.
    trusted = _trusted(code, namespace, own) if marks.any_trusted() else None
    start = Start(code, namespace, trusted and weakref.ref(trusted), len(values), {})
    types = list(map(type, own))
    values += own
    key += id(code), id(namespace), id(trusted), *types
    if CoroutineType in types and len(values) < _MAXIMUM_VALUES:
        for index, value in enumerate(own[: len(_parameters(code))], start.first):
            if _is_new(value):
                key.append(index)
                start.inner[index] = _read(value, values, key)
    return start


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


def _make(analysis: Analysis, start: Start, values: list[Any]) -> Value:
    """Interpret the call that made a coroutine."""
    code, namespace = start.code, start.namespace
    parameters = [
        _make(analysis, start.inner[index], values)
        if index in start.inner
        else live.argument(analysis, index, values[index], name, fixed=True)
        for index, name in enumerate(_parameters(code), start.first)
    ]
    finalisers.refuse_among(analysis, join(parameters))
    if code.co_flags & inspect.CO_VARKEYWORDS:
        given = operations.elements(analysis, parameters[-1])
        parameters[-1] = analysis.dictionary(SCALAR, given, start.first)
    if start.trusted is None and catalogue.is_analysed(code, namespace):
        function = functions.from_frame(
            analysis, code, namespace, values, start.first + len(parameters)
        )
        return functions.run(analysis, function, parameters)
    target = start.trusted() if start.trusted else catalogue.function_with(code, namespace)
    analysis.guards.identity(target)
    if target is MISSING:
        analysis.refuse(code.co_qualname, f"runs {code.co_qualname}, which is a library's")
    called = live.constant(analysis, target, code.co_name)
    return calls.call(analysis, called, _as_arguments(analysis, code, parameters))


def _run(start: Start, values: list[Any], analysis: Analysis) -> None:
    judges.finish(analysis, operations.wait(analysis, _make(analysis, start, values)))
    finalisers.refuse_in_context(analysis)


def _dropped(start: Start, *, all_of_them: bool = False) -> list[int]:
    """The indexes of the values that a task may let go of before it ends."""
    code, names = start.code, _parameters(start.code)
    replaced = names + code.co_freevars if all_of_them else finalisers.replaced(code, names)
    indexes = [start.first + (names + code.co_freevars).index(name) for name in replaced]
    for inner in start.inner.values():
        indexes += _dropped(inner, all_of_them=True)
    return [index for index in indexes if index not in start.inner]


def _cells(start: Start, values: list[Any], coro: Any) -> dict[int, Source]:
    """What fetches each free variable from its cell, by index."""
    found: dict[int, Source] = {}
    if start.code.co_freevars:
        # Only the collector shows a frame's function, which comes first. It stops every thread.
        function = next(each for each in gc.get_referents(coro) if type(each) is FunctionType)
        first = start.first + len(_parameters(start.code))
        for index, cell in enumerate(function.__closure__ or (), first):
            found[index] = partial(classes.cell_contents, cell)
    for index, inner in start.inner.items():
        found |= _cells(inner, values, values[index])
    return found


def _guard(known: Conclusion, coro: object) -> Callable[[], bool]:
    values: list[Any] = []
    start = _read(coro, values, [])
    is_rebound = not all(path.fixed for _, path in known.arguments)
    cells = _cells(start, values, coro) if is_rebound else {}
    given = [(p, always(values[at]) if p.fixed else cells[at]) for at, p in known.arguments]
    return judges.watch_given(known, given)


def _with_guard(known: Conclusion) -> Conclusion:
    if not known.verdict.shares_arguments:
        return known
    return known._replace(verdict=replace(known.verdict, guard=partial(_guard, known)))


class _Walk(NamedTuple):
    coro: weakref.ref[Any]
    identities: list[int]
    repeats: int


# By the identity of a verdict. Entries are replaced whole, and a lost one costs only time.
_walks: dict[int, _Walk] = {}


def _fits_large(coro: Any, values: list[Any], known: Conclusion) -> bool:
    """Check large arguments, but only once for tasks that are started together on the same ones."""
    identities = [id(values[index]) for index, _ in known.arguments]
    last, repeats = _walks.get(id(known.verdict)), 0
    if last is not None and last.identities == identities:
        if _is_new(last.coro()) and last.coro() is not coro:
            return True
        repeats = last.repeats + 1
        if repeats > _MAXIMUM_WALKS:
            raise TooLargeError
    if not judges.fits(values, known):
        return False
    judges.remember(_walks, id(known.verdict), _Walk(weakref.ref(coro), identities, repeats))
    return True


_tasks: dict[tuple[object, ...], tuple[Variants, Callable[[], list[int]]]] = {}
"""The verdicts on a coroutine, and what gives the indexes of the values that it may drop."""


def judge_task(coro: object, analyse: Callable[[Callable[[], Any]], Any] = call) -> Verdict:
    """Judge a coroutine that has not started, with its arguments and the current context.

    This gives the coroutine a frame object, of some 200 bytes. If the verdict has
    `shares_arguments`, its `guard` gives the rest of what must be checked after home has run.

    If no verdict is known, `analyse` is given the work. It may have that done on another thread,
    and return None if it takes too long. The verdict is then there for a later task.
    """
    if not _is_new(coro):
        return _NOT_NEW
    values: list[Any] = []
    parts: list[object] = []
    try:
        start, key = _read(coro, values, parts), tuple(parts)
        entry = _tasks.get(key)
        if entry is None:
            entry = Variants(start.code, start), cache(partial(_dropped, start))
            judges.remember(_tasks, key, entry)
        variants, dropped = entry
        known = variants.find(values, partial(_fits_large, coro, values))
        if known is None:
            known = analyse(
                partial(variants.judge, values, partial(_run, start, values), _with_guard)
            )
            if known is None:
                return NOT_JUDGED
            if known.verdict.level is not Level.HOME:
                judges.fits(values, known)
        is_free = known.verdict.level is not Level.HOME
        if is_free and dropped() and finalisers.may_run([values[index] for index in dropped()]):
            why = "may drop an argument midway, and so run a finaliser"
            return judges.at_home(start.code, why, "leave its parameters as they are")
    except TooLargeError:
        return _TOO_LARGE
    except CHANGING:
        return _CHANGED
    return known.verdict


def _search(search: reach.Search, start: Start, values: list[Any]) -> None:
    code = start.code
    given = dict(zip(_parameters(code) + code.co_freevars, values[start.first :], strict=False))
    for index, inner in start.inner.items():
        del given[code.co_varnames[index - start.first]]
        _search(search, inner, values)
    if catalogue.is_analysed(code, start.namespace):
        search.add_code(code, start.namespace, given)
    else:
        function = catalogue.function_with(code, start.namespace)
        search.uses_task |= function is MISSING
        for name, value in {code.co_name: function, **given}.items():
            search.add(value, name, (code, 0))


def _covers_anything(code: CodeType) -> bool:
    return True


def _is_alike(cls: type) -> bool:
    """Whether a search finds the same in every instance."""
    kind = catalogue.kind_of(cls)
    return cls in catalogue.simple_scalars or (kind is not None and kind.threadsafe)


_vouched: dict[tuple[object, ...], tuple[Verdict, Guards, Start]] = {}
_ON_TRUST = Verdict(
    Level.PRIVATE,
    may_block=True,
    releases_gil=True,
    spawns=True,
    blocks_at=reach.is_blocking,
    covers=_covers_anything,
)
_ON_TRUST_IN_A_TASK = replace(_ON_TRUST, uses_task=True)


def judge_trusted(coro: Any) -> Verdict:
    """Take the user's word for a coroutine, unless it can reach an object that is bound to home."""
    if not _is_new(coro):
        return _ON_TRUST_IN_A_TASK
    if not bytecode.SUPPORTED:
        return judges.at_home(coro.cr_code, judges.UNKNOWN_BYTECODE, "")
    values: list[Any] = []
    parts: list[object] = []
    start, key = _read(coro, values, parts), tuple(parts)
    known = _vouched.get(key)
    if known is not None and known[1].hold():
        return known[0]
    with judges.lock:
        catalogue.refresh()
        guards = Guards()
        search = reach.Search(guards)
        _search(search, start, values)
        reason = search.run()
        guards.identity(start.trusted and start.trusted())
        guards.seal()
    if reason is not None:
        return Verdict(Level.HOME, reason)
    verdict = _ON_TRUST_IN_A_TASK if search.uses_task else _ON_TRUST
    if not search.enters_data and all(map(_is_alike, map(type, values))):
        judges.remember(_vouched, key, (verdict, guards, start))
    return verdict

"""Runs an analysis to its verdict, and judges tasks and functions."""

import gc
import inspect
import threading
from collections.abc import Callable, Hashable
from functools import partial
from types import CellType, CodeType, CoroutineType, FrameType, FunctionType, MethodType
from typing import Any, NamedTuple

from gmploop.isolation import calls  # isort: skip
from gmploop.isolation import bytecode, catalogue, classes, live, looks, marks, operations, reach
from gmploop.isolation import rebinding, shared
from gmploop.isolation.analysis import VOUCH, Analysis, OffenceError
from gmploop.isolation.guards import Guards
from gmploop.isolation.rules import Effect
from gmploop.isolation.shared import MAXIMUM_OBJECTS, Path, Source, TooLargeError
from gmploop.isolation.values import SCALAR, Arguments, Cell, Closure, Value
from gmploop.isolation.verdict import Level, Reason, Verdict

_MAXIMUM_CACHED = 4096
_MAXIMUM_VARIANTS = 16
_VARIADIC = inspect.CO_VARARGS, inspect.CO_VARKEYWORDS

_lock = threading.RLock()
"""Held during an analysis, which reads and fills the catalogue and the survey of assignments."""


def at_home(code: CodeType | None, name: str, why: str, fix: str = VOUCH) -> Verdict:
    file, line = (code.co_filename, code.co_firstlineno) if code else ("", 0)
    return Verdict(Level.HOME, Reason(file, line, name, why, fix=fix))


def _admits(path: Path, source: Source) -> bool:
    try:
        return path.admits([source()], MAXIMUM_OBJECTS, exactly=False)
    except TooLargeError:
        return False


def _guard_paths(analysis: Analysis) -> int:
    """Make the verdict rest on the types in shared data. Give the number of objects in it."""
    weight = 0
    for path, source in analysis.roots:
        if source is not None:
            analysis.guards.check(partial(_admits, path, source))
        elif path.forget_constants():
            analysis.guards.check(partial(_admits, path, partial(path.objects[:1].__getitem__, 0)))
        else:
            continue
        weight += sum(len(each.objects) for each in path.walk())
    return weight


def _blocks_at(lines: set[tuple[int, int]], frame: FrameType) -> bool:
    if (id(frame.f_code), frame.f_lineno) in lines:
        return True
    return bool(lines) and frame.f_globals.get("__name__") in catalogue.blocking_modules


def _covers(codes: dict[int, CodeType], trusts: bool, code: CodeType) -> bool:
    return trusts or id(code) in codes or catalogue.is_library_code(code)


def _verdict(analysis: Analysis) -> Verdict:
    effects = analysis.effects
    weight = _guard_paths(analysis)
    return Verdict(
        Level.READING if analysis.reading else Level.PRIVATE,
        analysis.reading,
        may_block=Effect.BLOCKS in effects,
        releases_gil=Effect.RELEASES_GIL in effects,
        uses_task=Effect.USES_TASK in effects,
        uses_connection=Effect.USES_CONNECTION in effects,
        uses_request_state=Effect.USES_REQUEST_STATE in effects,
        tiny=analysis.tiny,
        shares_arguments=any(
            not each.fixed or not all(map(live.is_immutable_class, each.types))
            for path in analysis.argument_roots.values()
            for each in path.walk()
        ),
        weight=weight,
        holds=analysis.guards.hold,
        blocks_at=partial(_blocks_at, analysis.blocking_lines),
        covers=partial(_covers, analysis.codes, analysis.trusts),
    )


def conclude(subject: CodeType | None, run: Callable[[Analysis], None]) -> tuple[Verdict, list[Any]]:
    """The verdict on whatever `run` interprets, and the paths taken into its arguments."""
    analysis = Analysis(subject)
    with _lock:
        try:
            if not bytecode.SUPPORTED:
                analysis.refuse("Python", "runs on an interpreter whose bytecode is not known", "")
            catalogue.refresh()
            rebinding.survey_application()
            analysis.settle(partial(run, analysis))
            verdict = _verdict(analysis)
        except OffenceError as offence:
            verdict = Verdict(Level.HOME, offence.reason, holds=analysis.guards.hold)
        except Exception as error:  # A fault in the analysis must cost speed and nothing else.
            name = type(error).__name__
            reason = analysis.reason(name, f"could not be analysed ({name})", VOUCH)
            verdict = Verdict(Level.HOME, reason, holds=analysis.guards.hold)
    for root in (*(path for path, _ in analysis.roots), *analysis.argument_roots.values()):
        for path in root.walk():
            path.objects = []
    arguments = list(analysis.argument_roots.items())
    # Abstract values form cycles, which would keep the program's objects until a collection.
    analysis.memory.clear()
    return verdict, arguments


def remember(cache: dict[Any, Any], key: Hashable, entry: object) -> None:
    if len(cache) >= _MAXIMUM_CACHED:
        cache.clear()
    cache[key] = entry


def code_of(target: Any) -> CodeType | None:
    """The code to point at for a callable."""
    while type(target) in (MethodType, partial):
        target = target.func if type(target) is partial else target.__func__
    return target.__code__ if type(target) is FunctionType else None


def finish(analysis: Analysis, result: Value, *, to_others: bool = True) -> None:
    looks.hand_over(analysis, result, "returns", to_others=to_others)
    looks.hand_over(analysis, analysis.read(analysis.raised), "raises", to_others=to_others)


class Start(NamedTuple):
    """A coroutine that has not started."""

    function: FunctionType
    values: list[Any]
    """Its parameters, and then its free variables."""


def _parameter_count(code: CodeType) -> int:
    variadic = sum(bool(code.co_flags & flag) for flag in _VARIADIC)
    return code.co_argcount + code.co_kwonlyargcount + variadic


def frame_contents(coro: Any) -> tuple[FunctionType | None, list[Any]]:
    """A coroutine's function, and what its variables and stack hold, without the empty slots.

    The garbage collector's view is the only one that shows the function, and it makes no frame.
    """
    parts, code = gc.get_referents(coro), coro.cr_code
    for index, part in enumerate(parts):
        if part is code and type(parts[index - 1]) is FunctionType:
            return parts[index - 1], parts[index + 1 :]
    return None, []


def _start_of(coro: Any) -> Start | None:
    if type(coro) is not CoroutineType or coro.cr_suspended or coro.cr_running:
        return None
    function, values = frame_contents(coro)
    if function is None:
        return None
    code = coro.cr_code
    flags = code.co_flags
    if flags & 12 or code.co_cellvars or code.co_freevars:  # The flags of *args and **kwargs.
        del values[_parameter_count(code) :]
        for index, name in enumerate(code.co_varnames[: len(values)]):
            if name in code.co_cellvars:
                values[index] = classes.cell_contents(values[index])
        if flags & inspect.CO_VARKEYWORDS:
            values[-1] = tuple(values[-1].values())
        values += map(classes.cell_contents, function.__closure__ or ())
    return Start(function, values)


def as_closure(analysis: Analysis, function: FunctionType, values: list[Any]) -> Closure:
    """The function, with its free variables as arguments: the last of `values`."""
    code = function.__code__
    rebinding.survey_namespace(function.__globals__, code)
    cells = []
    for index, name in enumerate(code.co_freevars, len(values) - len(code.co_freevars)):
        if values[index] is classes.MISSING or live.is_rebound_variable(analysis, code, name):
            load = partial(_rebound_argument, analysis, index, values[index], name)
        else:
            load = partial(live.argument, analysis, index, values[index], name, fixed=True)
        cells.append(calls.existing_variable(analysis, index, load))
    parts = {"code": code, "namespace": function.__globals__, "defaults": Cell()}
    return analysis.atom(Closure, "subject", cells=tuple(cells), **parts)


def _rebound_argument(analysis: Analysis, index: int, target: object, name: str) -> Value:
    return live.argument(analysis, index, target, name, fixed=False)


def _run_task(start: Start, analysis: Analysis) -> None:
    function, values = start
    code = function.__code__
    parameters = [
        live.argument(analysis, index, values[index], name, fixed=True)
        for index, name in enumerate(code.co_varnames[: _parameter_count(code)])
    ]
    if code.co_flags & inspect.CO_VARKEYWORDS:
        parameters[-1] = analysis.dictionary(SCALAR, operations.elements(analysis, parameters[-1]))
    if marks.is_trusted(function) or not catalogue.is_analysed(function):
        count = code.co_argcount
        keywords = dict(zip(code.co_varnames[count:], parameters[count:], strict=False))
        given = Arguments(tuple(parameters[:count]), keywords)
        coroutine = calls.call(analysis, live.constant(analysis, function, code.co_name), given)
    else:
        coroutine = calls.run(analysis, as_closure(analysis, function, values), parameters)
    finish(analysis, operations.wait(analysis, coroutine))


class Variant(NamedTuple):
    """A verdict on some code, for arguments like those that it was reached with."""

    verdict: Verdict
    paths: list[tuple[int, Path]]
    function: FunctionType | None
    """Set if the verdict is about this function alone, and not all with its code."""
    code: CodeType
    namespace: dict[str, Any]

    def fits(self, function: FunctionType, values: list[Any]) -> bool:
        if function.__globals__ is not self.namespace or self.function not in (None, function):
            return False
        exactly = self.verdict.level is Level.HOME
        try:
            for index, path in self.paths:
                if not path.admits([values[index]], MAXIMUM_OBJECTS, exactly=exactly):
                    return False
        except TooLargeError:
            return exactly
        return True


def judge_with(
    cache: dict[Any, list[Variant]],
    key: Hashable,
    start: Start,
    run: Callable[[Start, Analysis], None],
) -> Verdict:
    """Find or make the verdict for these values."""
    function, values = start
    variants = cache.get(key, [])
    for variant in variants:
        if variant.fits(function, values):
            if variant.verdict.holds():
                return variant.verdict
            variants = [other for other in variants if other is not variant]
    code = function.__code__
    if len(variants) >= _MAXIMUM_VARIANTS:
        return at_home(code, code.co_qualname, "is given different code or classes at every call")
    verdict, paths = conclude(code, partial(run, start))
    # The key holds the type of each value, which is all there is to know of a scalar.
    paths = [each for each in paths if type(values[each[0]]) not in catalogue.simple_scalars]
    alone = function if marks.is_trusted(function) or not catalogue.is_analysed(function) else None
    remember(cache, key, [*variants, Variant(verdict, paths, alone, code, function.__globals__)])
    return verdict


# Each cache is changed by single dictionary operations, and its entries never change.
_tasks: dict[Any, list[Variant]] = {}


def _not_native(coro: object) -> Verdict:
    name = classes.name_of(type(coro))
    return at_home(None, name, f"is a {name}, and not a native coroutine that has yet to start")


def judge_task(coro: object, *, fresh: bool = False) -> Verdict:
    """Judge a coroutine that has not started, with its arguments and the current context."""
    start = _start_of(coro)
    if start is None:
        return _not_native(coro)
    key = id(start.function.__code__), marks.is_trusted(start.function), *map(type, start.values)
    return judge_with(_tasks, key, start, _run_task)


def judge_function(function: object) -> Verdict:
    """Judge a call of a function, taking its arguments to be immutable."""

    def run(analysis: Analysis) -> None:
        code = code_of(function)
        names = code.co_varnames[code.co_argcount :][: code.co_kwonlyargcount] if code else ()
        arguments = Arguments(more=SCALAR, named=SCALAR if names else frozenset())
        result = calls.call(analysis, live.constant(analysis, function, "the function"), arguments)
        finish(analysis, operations.wait(analysis, result) if _is_async(function) else result)

    return conclude(code_of(function), run)[0]


def _is_async(function: object) -> bool:
    code = code_of(function)
    return code is None or bool(code.co_flags & inspect.CO_COROUTINE)


def judge_trusted(coro: object) -> Verdict:
    """Take the user's word for a coroutine, unless it can reach an object that is bound to home."""
    start = _start_of(coro)
    if start is None:
        return Verdict(Level.PRIVATE, may_block=True, uses_task=True, covers=lambda _: True)
    function, values = start
    code, guards = function.__code__, Guards()
    names = code.co_varnames[: _parameter_count(code)] + code.co_freevars
    with _lock:
        catalogue.refresh()
        search = reach.Search(guards)
        if catalogue.is_analysed(function):
            search.add_code(code, function.__globals__, dict(zip(names, values, strict=False)))
        else:
            search.add(function, code.co_name)
            for name, value in zip(names, values, strict=False):
                search.add(value, name, (code, 0))
        reason = search.run()
    if reason is not None:
        return Verdict(Level.HOME, reason)
    return Verdict(
        Level.PRIVATE,
        may_block=True,
        releases_gil=True,
        uses_task=search.uses_task,
        covers=lambda _: True,
    )

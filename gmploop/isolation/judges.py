"""Runs an analysis to its verdict, and keeps verdicts for values that are alike."""

import inspect
import threading
import weakref
from collections.abc import Callable, Hashable
from functools import partial
from types import CodeType, FrameType, FunctionType, MethodType
from typing import Any, NamedTuple

from gmploop.isolation import (
    bytecode,
    calls,
    catalogue,
    escapes,
    live,
    operations,
    reach,
    rebinding,
)
from gmploop.isolation.analysis import VOUCH, Analysis, OffenceError
from gmploop.isolation.guards import CHANGING
from gmploop.isolation.rules import Effect
from gmploop.isolation.shared import Path, Source, TooLargeError
from gmploop.isolation.values import NOTHING, SCALAR, Arguments, Value
from gmploop.isolation.verdict import Level, Reason, Verdict

_MAXIMUM_CACHED = 4096
_MAXIMUM_VARIANTS = 16
_QUICK_LOOK = 256
"""As many objects as are always worth checking."""

# An analysis costs as much as a hundred look-ups. Code that keeps needing new ones must earn them.
_PRICE_OF_AN_ANALYSIS, _CREDIT_FOR_A_HIT, _CREDIT_FOR_A_MISS = 64, 4, 1
_MAXIMUM_CREDIT = _PRICE_OF_AN_ANALYSIS * _MAXIMUM_VARIANTS

lock = threading.RLock()
"""Held during an analysis, which reads and fills the catalogue and the survey of assignments."""


def at_home(code: CodeType | None, why: str, fix: str = VOUCH, name: str = "") -> Verdict:
    """A verdict of HOME that needed no analysis."""
    if code is None:
        return Verdict(Level.HOME, Reason("", 0, name, why, fix=fix))
    name = name or code.co_qualname
    return Verdict(Level.HOME, Reason(code.co_filename, code.co_firstlineno, name, why, fix=fix))


def _within_limit(check: Callable[[list[Any], int], bool], objects: list[Any], limit: int) -> bool:
    try:
        return check(objects, limit)
    except (TooLargeError, *CHANGING):
        return False


def _admits(path: Path, source: Source) -> bool:
    return _within_limit(path.admits, [source()], path.limit)


def admit_all(roots: list[tuple[Path, object]]) -> bool:
    """Whether each of these objects is as the path that starts at it assumed."""
    return all(_within_limit(path.admits, [value], path.limit) for path, value in roots)


def _size(path: Path) -> int:
    return sum(len(each.objects) for each in path.walk())


def _guard_paths(analysis: Analysis) -> int:
    """Make the verdict rest on the types in shared data. Give the number of objects in it."""
    weight = 0
    for root, source in analysis.roots:
        if source is not None:
            analysis.guards.check(partial(_admits, root, source))
            weight += _size(root)
            continue
        for path, before in root.unsettled():
            analysis.guards.check(partial(_within_limit, path.follows, before, path.limit))
            weight += _size(path)
    return weight


def can_change(root: Path) -> bool:
    """Whether the code relies on anything mutable below the start of this path."""
    return any(not path.fixed for path in root.walk())


def _blocks_at(lines: set[tuple[int, int]], trusts: bool, frame: FrameType) -> bool:
    if (id(frame.f_code), frame.f_lineno) in lines or (trusts and reach.is_blocking(frame)):
        return True
    return bool(lines) and frame.f_globals.get("__name__") in catalogue.blocking_modules


def _covers(codes: dict[int, CodeType], trusts: bool, code: CodeType) -> bool:
    return trusts or id(code) in codes or catalogue.is_library_code(code)


def _verdict(analysis: Analysis) -> Verdict:
    effects, arguments = analysis.effects, analysis.argument_roots.values()
    inherited = [path for path, _ in analysis.context_roots]
    return Verdict(
        Level.READING if analysis.reading else Level.PRIVATE,
        analysis.reading,
        may_block=Effect.BLOCKS in effects,
        releases_gil=Effect.RELEASES_GIL in effects,
        uses_task=Effect.USES_TASK in effects,
        uses_connection=Effect.USES_CONNECTION in effects,
        uses_request_state=Effect.USES_REQUEST_STATE in effects,
        spawns=Effect.SPAWNS in effects,
        tiny=analysis.tiny,
        shares_arguments=any(map(can_change, (*arguments, *inherited))),
        uses_context=bool(inherited),
        weight=_guard_paths(analysis) + sum(map(_size, filter(can_change, arguments))),
        functions=weakref.WeakSet(analysis.functions),
        holds=analysis.guards.hold,
        blocks_at=partial(_blocks_at, analysis.blocking.lines, analysis.trusts),
        covers=partial(_covers, analysis.codes, analysis.trusts),
    )


class Conclusion(NamedTuple):
    """A verdict, with what tells whether it also applies to other values."""

    verdict: Verdict
    arguments: list[tuple[int, Path]]
    """The paths taken into the values that the code was given, by the index of each."""
    context: list[tuple[Path, Source]]
    """The paths taken into context variables."""

    def is_for(self, values: list[Any], *, exactly: bool) -> bool:
        """Take a quick look at these values and the current context, or raise `TooLargeError`."""
        for index, path in self.arguments:
            if not path.admits([values[index]], _QUICK_LOOK, exactly):
                return False
        return not self.context or all(
            path.admits([source()], _QUICK_LOOK, exactly) for path, source in self.context
        )


def fits(values: list[Any], known: Conclusion) -> bool:
    """Whether these values are as a verdict assumed, however long that takes to check."""
    return admit_all([(path, values[index]) for index, path in known.arguments])


def conclude(subject: CodeType | None, run: Callable[[Analysis], None]) -> Conclusion:
    """The verdict on whatever `run` interprets."""
    analysis = Analysis(subject)
    with lock:
        try:
            if not bytecode.SUPPORTED:
                analysis.refuse("Python", "runs on an interpreter whose bytecode is not known", "")
            catalogue.refresh()
            rebinding.survey_application()
            analysis.settle(partial(run, analysis))
            analysis.blocking.check(analysis)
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
    # Abstract values form cycles, which would keep the program's objects until a collection.
    for kept in analysis.memory, analysis.this_pass, analysis.returned, analysis.frames:
        kept.clear()
    return Conclusion(verdict, list(analysis.argument_roots.items()), analysis.context_roots)


def remember(cache: dict[Any, Any], key: Hashable, entry: object) -> None:
    """Single dictionary operations guard a cache. A lost entry is only worked out again."""
    if len(cache) >= _MAXIMUM_CACHED:
        cache.clear()
    cache[key] = entry


class Variants:
    """The verdicts on some code, each for values like those that it was reached with.

    Any thread may use it. Its fields are replaced whole, and a lost update costs only time.
    """

    def __init__(self, code: CodeType, subject: object, *, check_every: int = 1) -> None:
        """`check_every` is for callers that check each verdict themselves before its use."""
        self._check_every, self._uses = check_every, 0
        self._code = code
        self._subject = subject  # Keeps alive whatever the cache's key holds the identity of.
        self._known: tuple[Conclusion, ...] = ()
        self._credit = _MAXIMUM_CREDIT

    def find(
        self, values: list[Any], fits_large: Callable[[Conclusion], bool]
    ) -> Conclusion | None:
        """What is known for these values. For those that are slow to check, `fits_large` says.

        Raises `TooLargeError` if checking them would cost more than the code itself.
        """
        for known in self._known:
            verdict = known.verdict
            is_home = verdict.level is Level.HOME
            try:
                if known.is_for(values, exactly=is_home):
                    return self._use(known)
            except TooLargeError:
                if verdict.tiny:
                    raise
                if is_home or fits_large(known):
                    return self._use(known)
        return None

    def _use(self, known: Conclusion) -> Conclusion | None:
        self._uses += 1
        if not self._uses % self._check_every and not known.verdict.holds():
            self._known = tuple(other for other in self._known if other is not known)
            return None
        if self._credit < _MAXIMUM_CREDIT:
            self._credit += _CREDIT_FOR_A_HIT
        return known

    def judge(
        self,
        values: list[Any],
        run: Callable[[Analysis], None],
        complete: Callable[[Conclusion], Conclusion] = lambda known: known,
    ) -> Conclusion:
        """Reach a new verdict for these values, and keep what `complete` makes of it."""
        if self._credit < _PRICE_OF_AN_ANALYSIS:
            self._credit += _CREDIT_FOR_A_MISS
            return Conclusion(at_home(self._code, "meets other code or classes every time"), [], [])
        self._credit -= _PRICE_OF_AN_ANALYSIS
        verdict, paths, context = conclude(self._code, run)
        # The key holds the type of each value, which is all there is to know of a scalar.
        paths = [each for each in paths if type(values[each[0]]) not in catalogue.simple_scalars]
        known = complete(Conclusion(verdict, paths, context))
        self._known = (*self._known[1 - _MAXIMUM_VARIANTS :], known)
        return known


def unwrap(target: Any) -> Any:
    """The function inside any methods and partials."""
    while type(target) is MethodType or type(target) is partial:
        target = target.__func__ if isinstance(target, MethodType) else target.func
    return target


def code_of(target: object) -> CodeType | None:
    """The code to point at for a callable."""
    function = unwrap(target)
    return function.__code__ if type(function) is FunctionType else None


def finish(analysis: Analysis, result: Value, *, to_others: bool = True) -> None:
    """Check what the code returns or raises, to other tasks or only to its own caller."""
    raised = analysis.read(analysis.raised)
    escapes.hand_over(analysis, result, "returns", to_others=to_others)
    escapes.hand_over(analysis, raised, "raises", to_others=to_others)
    if to_others:
        escapes.check_background(analysis, result | raised)


def judge_function(function: object) -> Verdict:
    """Judge a call of a function, taking its arguments to be immutable."""
    code = code_of(function)

    def run(analysis: Analysis) -> None:
        arguments = Arguments(more=SCALAR, named=SCALAR if code else NOTHING)
        result = calls.call(analysis, live.constant(analysis, function, "the function"), arguments)
        is_async = code is not None and code.co_flags & inspect.CO_COROUTINE
        finish(analysis, operations.wait(analysis, result) if is_async else result)

    return conclude(code, run).verdict

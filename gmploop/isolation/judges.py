"""Runs an analysis to its verdict, and keeps verdicts for values that are alike."""

import inspect
import threading
import weakref
from collections.abc import Callable, Hashable
from functools import partial
from types import CodeType, FrameType, FunctionType, MethodType
from typing import Any, NamedTuple

from gmploop.isolation import catalogue
from gmploop.isolation.domain.analysis import VOUCH, Analysis, OffenceError
from gmploop.isolation.domain.guards import Source, always, is_fixed
from gmploop.isolation.domain.shared import Path, Watch
from gmploop.isolation.domain.values import NOTHING, SCALAR, Arguments, Value
from gmploop.isolation.facts import reach, survey
from gmploop.isolation.facts.graphs import MAXIMUM_GIVEN, Budget, TooLargeError
from gmploop.isolation.interpret import bytecode, calls, escapes, live, operations
from gmploop.isolation.rules import Effect
from gmploop.isolation.verdict import Level, Reason, Verdict, never

_MAXIMUM_CACHED = 4096
_MAXIMUM_VARIANTS = 16
_QUICK_LOOK = 2048
"""As many objects as are always worth checking."""

# An analysis costs as much as a hundred look-ups. Code that keeps needing new ones must earn them.
_PRICE_OF_AN_ANALYSIS, _CREDIT_FOR_A_HIT, _CREDIT_FOR_A_MISS = 64, 4, 1
_MAXIMUM_CREDIT = _PRICE_OF_AN_ANALYSIS * _MAXIMUM_VARIANTS

UNKNOWN_BYTECODE = "runs on an interpreter whose bytecode is not known"

lock = threading.RLock()
"""Held during an analysis, which reads and fills the catalogue and the survey of assignments."""


def at_home(code: CodeType | None, why: str, fix: str = VOUCH, name: str = "") -> Verdict:
    """A verdict of HOME that needed no analysis."""
    if code is None:
        return Verdict(Level.HOME, Reason("", 0, name, why, fix=fix))
    name = name or code.co_qualname
    return Verdict(Level.HOME, Reason(code.co_filename, code.co_firstlineno, name, why, fix=fix))


def alone(source: Source) -> Source:
    """The list of the one object that a source gives."""
    return lambda: [source()]


def _guard_paths(analysis: Analysis, *, one_context: bool) -> None:
    """Make the verdict rest on the types in shared data."""
    guards, starts = analysis.guards, []
    inherited = {path: alone(source) for path, source in analysis.context_roots}
    for root, source in analysis.roots:
        if source is not None:
            if one_context or root not in inherited:
                starts.append((root, alone(source)))
            continue
        (target,) = root.objects
        if root.types and not is_fixed(type(target)):
            starts.append((root, alone(guards.source_of(target))))
            continue
        for path in root.unsettled():
            starts.append(
                (path, alone(guards.source_of(target)) if path is root else always(path.objects))
            )
    # What one task holds of its own context is for its own guard to watch.
    in_context = Watch(() if one_context else inherited.items(), for_holders=False)
    for watch in filter(None, (Watch(starts), in_context)):
        try:
            if not watch.check():
                raise RuntimeError("shared data changed during the analysis")
        except TooLargeError:
            largest = max(analysis.paths(), key=lambda path: len(path.objects))
            live.refuse_large(analysis, largest.name)
        guards.check(watch)


def _seal(analysis: Analysis) -> None:
    guards = analysis.guards
    for path in analysis.paths():
        for target in path.pinned:
            if type(target) is MethodType:
                guards.method(target)
            else:
                guards.identity(target)
    for root, _ in analysis.roots:
        if root.types:
            guards.let_go(root.objects[0])
    guards.seal()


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
        budget = Budget(_QUICK_LOOK)
        for index, path in self.arguments:
            if not path.admits([values[index]], budget, exactly):
                return False
        return not self.context or all(
            path.admits([source()], budget, exactly) for path, source in self.context
        )


def fits(values: list[Any], known: Conclusion) -> bool:
    """Take a full look at these values, or raise `TooLargeError`."""
    budget = Budget(MAXIMUM_GIVEN)
    return all(path.admits([values[index]], budget) for index, path in known.arguments)


def watch_given(known: Conclusion, given: list[tuple[Path, Source]]) -> Callable[[], bool]:
    """The check of what one task was given, and of its context."""
    given = given + [(path, always(source())) for path, source in known.context]
    watch = Watch((path, alone(source)) for path, source in given if can_change(path))
    is_held = any(path.is_held for root, _ in given for path in root.walk())
    return never if is_held and not watch() else watch


def _judge(analysis: Analysis, run: Callable[[Analysis], None], one_context: bool) -> Verdict:
    holds = analysis.guards.hold
    try:
        if not bytecode.SUPPORTED:
            analysis.refuse("Python", UNKNOWN_BYTECODE, "")
        with analysis.off_the_clock():
            catalogue.refresh()
            survey.refresh()
        analysis.guards.check(survey.guard())
        analysis.settle(partial(run, analysis))
        analysis.blocking.check(analysis)
        reason = next(filter(None, analysis.uses.values()), None)
        if reason is None:
            escapes.mark_held(analysis)
        _guard_paths(analysis, one_context=one_context)
        if reason is None:
            return _verdict(analysis)
    except OffenceError as offence:
        reason = offence.reason
    except (TooLargeError, RecursionError):
        reason = analysis.reason("the code", "reaches more than the analysis follows", VOUCH)
    except Exception as error:
        # Data has changed under the analysis, or it has a fault, which must cost only speed.
        name, holds = type(error).__name__, never
        reason = analysis.reason(name, f"could not be analysed ({name})", VOUCH)
    return Verdict(Level.HOME, reason, holds=holds)


def conclude(
    subject: CodeType | None, run: Callable[[Analysis], None], *, one_context: bool = True
) -> Conclusion:
    """The verdict on whatever `run` interprets, for this context alone or for any like it."""
    with lock:
        analysis = Analysis(subject)
        try:
            verdict = _judge(analysis, run, one_context)
            _seal(analysis)
            return Conclusion(verdict, [*analysis.argument_roots.items()], analysis.context_roots)
        finally:
            analysis.close()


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
        verdict, paths, context = conclude(self._code, run, one_context=False)
        # The key holds the type of each value, which is all there is to know of a fixed scalar.
        scalars = catalogue.simple_scalars
        paths = [(at, p) for at, p in paths if not p.fixed or type(values[at]) not in scalars]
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

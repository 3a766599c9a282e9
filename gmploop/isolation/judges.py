"""Runs an analysis to its verdict, and turns what it assumed into guards."""

import inspect
import threading
import weakref
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from operator import call
from types import CodeType, FunctionType, MethodType
from typing import Any, NamedTuple

from gmploop import registry
from gmploop.compat import recompiled, runtime
from gmploop.isolation import catalogue, locking, refusals
from gmploop.isolation.domain.analysis import VOUCH, Analysis, OffenceError
from gmploop.isolation.domain.guards import Source, always, is_fixed
from gmploop.isolation.domain.shared import Path, Watch
from gmploop.isolation.domain.values import NOTHING, SCALAR, Arguments, Value
from gmploop.isolation.facts import blocked, bytecode, survey
from gmploop.isolation.facts.graphs import MAXIMUM_GIVEN, Budget, TooLargeError
from gmploop.isolation.interpret import calls, escapes, live, operations, vouching
from gmploop.isolation.rules import Effect
from gmploop.isolation.verdict import Level, Locking, Reason, Verdict, never

_QUICK_LOOK = 2048
"""Checking this many objects is always cheap enough."""

UNKNOWN_BYTECODE = "runs on an interpreter whose bytecode is not known"

lock = threading.RLock()
"""Held during an analysis, which reads and fills the catalogue and the survey."""


def at_home(code: CodeType | None, why: str, fix: str = VOUCH, name: str = "") -> Verdict:
    """A verdict of HOME that needed no analysis."""
    if code is None:
        return Verdict(Level.HOME, Reason("", 0, name, why, fix=fix))
    name = name or code.co_qualname
    return Verdict(Level.HOME, Reason(code.co_filename, code.co_firstlineno, name, why, fix=fix))


def _listing(source: Source) -> Source:
    """A source of the list of the one object that this source gives."""
    return lambda: [source()]


def _guard_paths(analysis: Analysis, *, one_context: bool) -> None:
    """Make the verdict rest on the types in shared data."""
    guards, starts = analysis.guards, []
    inherited = {path: _listing(source) for path, source in analysis.context_roots}
    for root, source in analysis.roots:
        if source is not None:
            if one_context or root not in inherited:
                starts.append((root, _listing(source)))
            continue
        (target,) = root.objects
        if root.types and not is_fixed(type(target)):
            starts.append((root, _listing(guards.source_of(target))))
            continue
        for path in root.guard_starts():
            starts.append(
                (path, _listing(guards.source_of(target)) if path is root else always(path.objects))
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


def _can_change(root: Path) -> bool:
    """Whether the code relies on anything mutable below the start of this path."""
    return any(not path.fixed or path.avoids is not None for path in root.walk())


def _covers(codes: dict[int, CodeType], trusts: bool, code: CodeType) -> bool:
    return trusts or id(recompiled.original(code)) in codes or catalogue.is_library_code(code)


def _may_block(analysis: Analysis) -> bool:
    """With the GIL, reading a file does not count: the wait to get the GIL back takes longer."""
    counts = runtime.runs_in_parallel() or analysis.trusts or analysis.blocking.are_made()
    return bool(counts) and Effect.BLOCKS in analysis.effects


def _verdict(analysis: Analysis, plan: Locking | None) -> Verdict:
    effects, arguments = analysis.effects, analysis.argument_roots.values()
    inherited = [path for path, _ in analysis.context_roots]
    return Verdict(
        Level.WRITING if analysis.writing else Level.READING if analysis.reading else Level.PRIVATE,
        analysis.writing or analysis.reading,
        locking=plan,
        may_block=_may_block(analysis),
        releases_gil=Effect.RELEASES_GIL in effects,
        uses_task=Effect.USES_TASK in effects,
        uses_connection=Effect.USES_CONNECTION in effects,
        spawns=Effect.SPAWNS in effects,
        reads_clock=Effect.READS_CLOCK in effects,
        is_visible=bool(analysis.visible_calls or analysis.trusts),
        tiny=analysis.tiny,
        shares_arguments=any(map(_can_change, (*arguments, *inherited))),
        uses_context=bool(inherited),
        functions=weakref.WeakSet(analysis.functions),
        holds=analysis.guards.hold,
        blocks_at=partial(blocked.is_blocked, analysis.blocking.lines, analysis.trusts),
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
    watch = Watch((path, _listing(source)) for path, source in given if _can_change(path))
    is_held = any(path.is_held for root, _ in given for path in root.walk())
    return never if is_held and not watch() else watch


def _barred_write(analysis: Analysis) -> Reason | None:
    return None if locking.may_write(analysis) else analysis.writing


def _presumed_wrongly(analysis: Analysis) -> bool:
    """Whether a name that was presumed constant can be rebound.

    Asking may add code to the survey. Earlier answers did not see it, so that counts as well.
    """
    count = len(survey.sources)
    with analysis.off_the_clock():
        return any(map(call, (analysis.presumed or {}).values())) or len(survey.sources) != count


def _judge(
    analysis: Analysis, run: Callable[[Analysis], None], one_context: bool
) -> Verdict | None:
    """None if a name was wrongly presumed constant, so that the analysis must be repeated."""
    holds = analysis.guards.hold
    try:
        if not bytecode.SUPPORTED:
            analysis.refuse("Python", UNKNOWN_BYTECODE, "")
        with analysis.off_the_clock():
            catalogue.refresh()
            survey.refresh()
        analysis.guards.check(survey.guard())
        analysis.settle(partial(run, analysis))
        if _presumed_wrongly(analysis):
            return None
        analysis.blocking.check(analysis)
        if barred := _barred_write(analysis):
            raise OffenceError(barred)
        reason, plan = next(filter(None, analysis.uses.values()), None), None
        if reason is None:
            escapes.mark_held(analysis)
            plan = None if analysis.is_sketch else locking.plan(analysis)
        _guard_paths(analysis, one_context=one_context)
        if reason is None:
            return _verdict(analysis, plan)
    except OffenceError as offence:
        reason = _barred_write(analysis) or offence.reason
        if registry.wants_all_reasons:
            found = refusals.find_all(analysis.subject, run)
            reason = replace(reason, others=tuple(each for each in found if each != reason))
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
        return vouching.with_word_or_without(partial(_conclude, subject, run, one_context))


def _conclude(
    subject: CodeType | None,
    run: Callable[[Analysis], None],
    one_context: bool,
    presumes: bool = True,
) -> Conclusion:
    analysis = Analysis(subject, presumes=presumes)
    try:
        if verdict := _judge(analysis, run, one_context):
            _seal(analysis)
            return Conclusion(verdict, [*analysis.argument_roots.items()], analysis.context_roots)
    finally:
        analysis.close()
    return _conclude(subject, run, one_context, presumes=False)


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

"""Judges some statements of a running coroutine, with the values that its variables hold."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, field, fields, replace
from enum import Enum, auto
from functools import partial
from pathlib import PosixPath, PurePosixPath
from types import CodeType, SimpleNamespace
from typing import Any, Generic, NamedTuple

from gmploop.compat import refcounts, runtime
from gmploop.isolation import catalogue, judges
from gmploop.isolation.domain import written
from gmploop.isolation.domain.analysis import Analysis
from gmploop.isolation.domain.guards import CHANGING, Source, always
from gmploop.isolation.domain.shared import Path
from gmploop.isolation.domain.values import NOTHING, SCALAR, Cell, Closure, Own, Value
from gmploop.isolation.facts import bytecode, classes, graphs, marks, plain, survey
from gmploop.isolation.facts.classes import MISSING
from gmploop.isolation.facts.graphs import Budget, TooLargeError
from gmploop.isolation.interpret import escapes, interpreter, live, vouching
from gmploop.isolation.judges import Conclusion
from gmploop.isolation.libraries.system import FILE
from gmploop.isolation.rules import Effect
from gmploop.isolation.variants import Variants
from gmploop.isolation.verdict import Level, Locking, Verdict

_LARGEST_VALUE = 50_000
_CHECK_EVERY = 16
_MOST_KINDS = 64
_HOLDERS = 2  # Of a value that only one variable has: the frame, and the copy of its variables.
_OUTLASTING = Effect.USES_CONNECTION | Effect.USES_TASK | Effect.SPAWNS
_REPEATABLE = Effect.RELEASES_GIL | Effect.VARIES | Effect.USES_REQUEST_STATE | Effect.BLOCKS
_REPEATABLE |= Effect.READS_FILES
_OPENING = frozenset(
    {"_io.open", "io.open", "open", "read_bytes", "read_text", "gzip.open", "bz2.open"}
)
_LISTED = {*classes.CONTAINERS, Counter, defaultdict, Generic, SimpleNamespace, object}
_LISTED |= {PosixPath, PurePosixPath}


class Place(NamedTuple):
    """An instruction. Gated code has it at the same position in the source."""

    code: CodeType
    position: object


@dataclass(frozen=True, eq=False, slots=True)
class SpanVerdict(Verdict):
    makes_blocking_call: bool = False
    """It may block in something other than a file."""
    always_blocks: bool = False
    """It cannot end without such a call."""
    reads_only_setup: bool = False
    """No code that may still run changes the shared data that it reads."""
    what_it_reads: Callable[[], list[object] | None] | None = None
    """For a span that can be run again without showing: lists the shared data that it reads."""
    opens_files: tuple[Place, ...] = ()
    """The calls by which such a span opens files. It makes no other use of the file system."""
    what_it_owns: Callable[[dict[str, Any]], list[object] | None] | None = None
    """For a span without effects: lists what it could change, given its variables."""


def _extended(verdict: Verdict, **more: Any) -> SpanVerdict:
    return SpanVerdict(
        **{each.name: getattr(verdict, each.name) for each in fields(verdict)} | more
    )


_SLOW_TO_CHECK = _extended(
    judges.at_home(None, "holds data that is slow to check", name="the coroutine")
)


class Data(Enum):
    """The sorts of plain data that no other code can change."""

    IMMUTABLE = auto()
    UNSHARED = auto()


@dataclass(frozen=True)
class _Setting:
    """What a library's decorator was given, such as the name of a template."""

    identity: int
    value: object = field(compare=False)


def _sort(
    variables: dict[str, Any], name: str, *, is_shared: bool, is_setting: bool
) -> tuple[Any, object]:
    """Give what a verdict depends on, and the shared data whose paths it has to check."""
    cls = type(variables.get(name, MISSING))
    if is_setting and name in variables and (cls is str or catalogue.is_known_by_identity(cls)):
        return _Setting(id(variables[name]), variables[name]), None
    if cls in catalogue.simple_scalars:
        return (Data.IMMUTABLE, None) if name in variables else (None, None)
    request = catalogue.live_request(cls)
    if request and (request.may_be_shared or not is_shared) and request.is_stock(variables[name]):
        setting, state = request.parts(variables[name])
        return (request, setting), state
    if (containers := plain.containers_in(variables[name], _LARGEST_VALUE)) is not None:
        if not plain.can_change(containers):
            return Data.IMMUTABLE, None
        if not is_shared and refcounts.are_unshared(containers, _HOLDERS):
            return Data.UNSHARED, None
    return cls, variables[name]


def _value(analysis: Analysis, index: int, name: str, sort: Any, data: object) -> Value:
    if sort is None or sort is Data.IMMUTABLE:
        return SCALAR if sort else NOTHING
    if type(sort) is _Setting:
        return live.constant(analysis, sort.value, name)
    if sort is Data.UNSHARED:
        return analysis.plain(tag=name)
    value = live.argument(analysis, index, data, name, fixed=True)
    return sort[0].enter(analysis, sort[1], value, name) if type(sort) is tuple else value


class Span:
    """`function` holds the statements. Its parameters are the variables of `code` that they name.

    A list or a dictionary of plain values is the span's own if only one variable refers to it,
    unless that is among `shared`. Any other object is shared data.

    If `shared` is None, every variable counts as shared. The span then changes nothing older than
    itself, and so its verdict may have `what_it_reads`.
    """

    def __init__(
        self,
        function: CodeType,
        code: CodeType,
        namespace: dict[str, Any],
        shared: frozenset[str] | None,
    ) -> None:
        self._function, self._code = function, code
        self.namespace, self._shared = namespace, shared
        self._is_sketch = False
        self._names = function.co_varnames[: function.co_argcount]
        self._settings = () if runtime.is_applications(code.co_filename) else code.co_freevars
        self._variants: dict[tuple[object, ...], Variants] = {}  # By the sorts of the values.

    def as_a_sketch(self) -> Span:
        """A copy in which plain writes count as reads. No code may run on its verdict."""
        span = Span(self._function, self._code, self.namespace, self._shared)
        span._is_sketch = True
        return span

    def repeatable(self) -> Span:
        """A copy in which every variable counts as shared."""
        return Span(self._function, self._code, self.namespace, None)

    def judge(
        self,
        variables: dict[str, Any],
        analyse: Callable[[Callable[[], Any]], Any],
        *,
        is_slow: bool,
    ) -> SpanVerdict | None:
        """`variables` is a copy of the frame's. `analyse` is as for `judge_task`.

        None means that there is no verdict yet. Any other answer is for this pass alone: check its
        `holds` and its `guard` before the span runs. A slow span is judged again as soon as
        they fail.
        """
        try:
            shared = self._names if self._shared is None else self._shared
            found = [
                _sort(variables, name, is_shared=name in shared, is_setting=name in self._settings)
                for name in self._names
            ]
            sorts, values = tuple(sort for sort, _ in found), [data for _, data in found]
            if (variants := self._variants.get(sorts)) is None:
                if len(self._variants) >= _MOST_KINDS:
                    return _SLOW_TO_CHECK
                variants = Variants(
                    self._function, None, check_every=1 if is_slow else _CHECK_EVERY
                )
                self._variants[sorts] = variants
            known = variants.find(values, partial(judges.fits, values))
        except (TooLargeError, *CHANGING):
            return _SLOW_TO_CHECK
        known = known or analyse(partial(self._judge, variants, sorts, values))
        if known is None:
            return None
        verdict = known.verdict
        if not isinstance(verdict, SpanVerdict):
            return _extended(verdict)
        if verdict.level is Level.HOME:
            return verdict
        given = [(path, always(values[index])) for index, path in known.arguments]
        if verdict.what_it_reads is not None:
            verdict = replace(verdict, what_it_reads=partial(verdict.what_it_reads, *given))
        if verdict.shares_arguments:
            verdict = replace(verdict, guard=lambda _: judges.watch_given(known, given))
        return verdict

    def _judge(self, variants: Variants, sorts: tuple[Any, ...], values: list[Any]) -> Conclusion:
        found: dict[str, Any] = {}

        def run(analysis: Analysis) -> None:
            analysis.is_sketch = self._is_sketch
            self._run(sorts, values, analysis)
            if not analysis.unsettled:  # This is the last pass of this analysis.
                found.clear()
                found.update(self._findings(analysis, sorts))

        def complete(known: Conclusion) -> Conclusion:
            verdict = known.verdict
            if verdict.locking is not None:  # A probe in `function` would never be reached.
                verdict = replace(verdict, locking=Locking(throughout=written.READ))
            more = {} if verdict.level is Level.HOME else found
            return known._replace(verdict=_extended(verdict, **more))

        with marks.ignored() if self._shared is None else nullcontext():
            return variants.judge(values, run, complete)

    def _findings(self, analysis: Analysis, sorts: tuple[Any, ...]) -> dict[str, Any]:
        found: dict[str, Any] = {
            "is_visible": bool(analysis.visible_calls),  # Vouched-for code may start early.
            "makes_blocking_call": analysis.blocking.are_made(),
            "reads_only_setup": analysis.reads_only_setup,
            "always_blocks": analysis.blocking.are_certain(analysis, self._function),
        }
        if not _has_effects(analysis):
            own = [n for n, sort in zip(self._names, sorts, strict=True) if sort is Data.UNSHARED]
            found["what_it_owns"] = partial(_own_contents, own)
        if self._shared is None and analysis.reading:
            roots, places = _roots_if_repeatable(analysis), _openings(analysis)
            if roots is not None and places is not None:
                found.update(what_it_reads=partial(_contents, *roots), opens_files=places)
        return found

    def _run(self, sorts: tuple[Any, ...], values: list[Any], analysis: Analysis) -> None:
        with analysis.off_the_clock():
            survey.include(self.namespace, self._code)
        parameters = [
            _value(analysis, index, name, sorts[index], values[index])
            for index, name in enumerate(self._names)
        ]
        if vouching.run_statements(
            analysis, self._function, self._code, self.namespace, parameters
        ):
            _check_effects(analysis)
            return
        for name, sort in zip(self._names, sorts, strict=True):
            is_free = name in self._code.co_freevars
            if is_free and (sort is None or live.is_rebound_variable(analysis, self._code, name)):
                analysis.refuse(name, f"reads {name}, which a function assigns to")
        parts = {"code": self._function, "namespace": self.namespace, "defaults": Cell()}
        function = analysis.atom(Closure, "span", **parts)
        frame = interpreter.Frame(analysis, function, function)
        frame.run(parameters)
        _check_effects(analysis)
        judges.finish(analysis, frame.returned, to_others=False)
        kept = frame.ever_stored.union(frame.returned, *parameters)
        for atom in escapes.reachable(analysis, kept):
            if type(atom) is Own and atom.cls and escapes.is_freed_visibly(analysis, atom.cls):
                name = live.label(atom)
                analysis.refuse(
                    name, f"keeps {name}, whose end a finaliser or a weak reference could see"
                )


def _check_effects(analysis: Analysis) -> None:
    if analysis.effects & _OUTLASTING:
        analysis.refuse("the coroutine", "uses its connection or its task, or starts a task")
    if Effect.SETS_CONTEXT in analysis.effects:  # A span runs in a copy of the context.
        analysis.refuse("a context variable", "sets a context variable", "set it elsewhere")


def _openings(analysis: Analysis) -> tuple[Place, ...] | None:
    """List the calls that open files. None if the code uses the file system in any other way."""
    places = []
    for identity, offset, name in analysis.file_uses:
        if name not in FILE.methods:
            code = analysis.codes[identity]
            operations = {
                each.name for each in bytecode.instructions(code) if each.offset == offset
            }
            if name not in _OPENING or "call" not in operations:
                return None
            places.append(Place(code, [*code.co_positions()][offset // 2]))
    return tuple(places)


def _has_effects(analysis: Analysis) -> bool:
    is_seen = analysis.effects & ~_REPEATABLE or analysis.visible_calls or analysis.trusts
    return bool(is_seen) or analysis.blocking.are_made()


def _own_contents(names: list[str], variables: dict[str, Any]) -> list[object] | None:
    found: list[object] = []
    for name in names:
        if (containers := plain.containers_in(variables[name], _LARGEST_VALUE)) is None:
            return None
        for each in containers:
            found += each, *graphs.contents(type(each), [each], Budget())
    return found


def _roots_if_repeatable(analysis: Analysis) -> list[tuple[Path, Source]] | None:
    """Give the starts of all that the code reads, if it has no effect and reads nothing else."""
    if _has_effects(analysis) or not analysis.reads_only_paths:
        return None
    if not all(_shows_its_state(cls) for path in analysis.paths() for cls in path.types):
        return None
    methods = [(Path("", [], fixed=False), source) for source in analysis.class_attributes]
    return methods + [
        (root, source or analysis.guards.source_of(root.objects[0]))
        for root, source in analysis.roots
    ]


def _shows_its_state(cls: type) -> bool:
    """Say whether a path lists all that instances hold. It lists no array's numbers, for one."""
    if cls in _LISTED or catalogue.is_scalar(cls) or catalogue.is_record(cls):
        return True
    hidden = (
        base for base in classes.mro(cls) if base not in _LISTED and classes.is_compiled(base)
    )
    return catalogue.is_application_class(cls) and not any(hidden)


def _contents(*roots: tuple[Path, Source]) -> list[object] | None:
    budget = Budget()
    try:
        return [each for path, source in roots for each in path.contents([source()], budget)]
    except (TooLargeError, *CHANGING):
        return None

"""The state of one analysis: its abstract heap, what it has found, and what that rests on.

The heap ignores order: a cell holds all that is ever stored in it. So the code is interpreted
again until a pass stores nothing new in a cell that the same pass had already read.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import wraps
from itertools import count
from types import CodeType, FunctionType
from typing import TYPE_CHECKING, Any, Concatenate, NoReturn, ParamSpec, TypeVar

from gmploop.isolation.domain import clock
from gmploop.isolation.domain.guards import Guards, Source
from gmploop.isolation.domain.shared import Path
from gmploop.isolation.domain.values import (
    FIRST_SERIAL,
    NOTHING,
    SCALAR,
    SLICE,
    Atom,
    Bound,
    Cell,
    Constant,
    Literal,
    Method,
    Own,
    Value,
    only,
)
from gmploop.isolation.facts import bytecode
from gmploop.isolation.facts.classes import is_installed
from gmploop.isolation.interpret.accesses import Accesses, Read
from gmploop.isolation.interpret.blocking import BlockingCalls
from gmploop.isolation.rules import Effect, Kind
from gmploop.isolation.verdict import Reason

if TYPE_CHECKING:
    from gmploop.isolation.interpret.interpreter import Frame, Operation

A = TypeVar("A", bound=Atom)
P = ParamSpec("P")
T = TypeVar("T")

MAXIMUM_PASSES = 30
MAXIMUM_STEPS = 200_000
MAXIMUM_SECONDS = 1.0
"""Of the CPU time of the thread that runs the analysis."""
MAXIMUM_CALL_DEPTH = 48

VOUCH = (
    "if you know that this one call is safe on several threads at once, put it alone in a function"
    " marked @gmploop.parallel"
)
DECLARE = (
    "make one for each use; or, only if its documentation says that threads may share it, declare"
    " it with gmploop.threadsafe()"
)
HAND_BACK = "return the value from the heavy work, and store it in a later statement"


class OffenceError(Exception):
    """Ends the analysis: the code must stay home."""

    def __init__(self, reason: Reason) -> None:
        self.reason = reason


def once(
    key: Callable[..., Hashable] = lambda *arguments: arguments,
) -> Callable[[Callable[Concatenate[Analysis, P], T]], Callable[Concatenate[Analysis, P], T]]:
    """Run a function once in each analysis for each key, and keep what it gives.

    `key` is given the arguments that follow the analysis. Live objects must go by their `id`.
    """

    def decorate(
        work: Callable[Concatenate[Analysis, P], T],
    ) -> Callable[Concatenate[Analysis, P], T]:
        @wraps(work)
        def remembered(analysis: Analysis, /, *arguments: P.args, **named: P.kwargs) -> T:
            results: dict[Hashable, tuple[T, set[Read], bool]] = analysis._results[work]
            entry, recording = key(*arguments, **named), analysis.accesses.recording
            if entry not in results:
                recording.append(set())
                before = analysis.shared_reads
                try:
                    result = work(analysis, *arguments, **named)
                    results[entry] = result, recording[-1], analysis.shared_reads != before
                finally:
                    recording.pop()
            result, reads, is_shared = results[entry]
            analysis.shared_reads += is_shared
            if reads:  # Each instruction that asks makes these reads again.
                analysis.accesses.note_reads(analysis, reads)
            return result

        return remembered

    return decorate


class Analysis:
    def __init__(self, subject: CodeType | None, *, presumes: bool = False) -> None:
        self.subject = subject
        """Where to point when a reason arises outside any frame."""
        self.presumed: dict[Hashable, Callable[[], bool]] | None = {} if presumes else None
        """The questions that `is_rebound` has put off. None if it must answer each at once."""
        self.guards = Guards()
        self.roots: list[tuple[Path, Source | None]] = []
        """Paths into shared data. One without a source starts at a guarded constant."""
        self.argument_roots: dict[int, Path] = {}
        """Paths into the values that the code was given, by the index of each."""
        self.context_roots: list[tuple[Path, Source]] = []
        """Those of `roots` that start at a context variable."""
        self.reading: Reason | None = None
        """The first read of shared data, which is the reason for a verdict of READING."""
        self.shared_reads = 0
        """Grows with each read of shared data."""
        self.writing: Reason | None = None
        """The first write."""
        self.is_sketch = False
        """Whether any plain write passes for a read, since the code will not run as judged."""
        self.accesses = Accesses()
        self.class_attributes: list[Source] = []
        """What fetches each class attribute that the code reads and some function assigns to."""
        self.reads_only_paths = True
        """Whether all shared data that it reads is in `class_attributes`, `paths` or files."""
        self.reads_only_setup = True
        """Whether no code that may still run changes the shared data that it reads."""
        self.setup: Value = NOTHING  # Shared mappings that stay as they are while others run.
        self.file_uses: set[tuple[int, int, str]] = set()
        """Each call that reads the file system: the id of the code, the offset and the name."""
        self.effects = Effect.NONE
        self.tiny = True
        self.codes: dict[int, CodeType] = {}
        """All the code that was interpreted, by identity."""
        self.functions: list[FunctionType] = []
        """The existing functions that the code may call."""
        self.packages: dict[Hashable, None] = {}
        """The packages of the interpreted code, in the order in which they were reached."""
        self.blocking = BlockingCalls()
        self.trusts = False
        """Whether it calls code that the user vouched for, which may then run anything."""
        self.visible_calls = 0
        """How often it was seen to call what others can observe, such as a logger."""
        self.uses: dict[Hashable, Reason | None] = {}
        """The instructions that need an object, each with a reason while it has met none."""

        self.frames: list[Frame] = []
        self.operations: dict[str, Operation] | None = None
        """Replaces the meaning of the instructions. See `refusals`."""
        self.steps = 0
        """The work done so far, which `MAXIMUM_STEPS` caps."""
        self._deadline = clock.now() + MAXIMUM_SECONDS
        self.writes = 0
        """How often the heap has grown. What was read from it is valid while this is the same."""
        self.current_pass = 0
        self.unsettled = False
        """Whether a cell has grown after this pass read it, so that another pass is needed."""
        self._results: dict[object, dict[Hashable, Any]] = defaultdict(dict)
        """What each function that is marked `once` has given, by key."""
        self._atoms: dict[type[Atom], dict[Hashable, Any]] = defaultdict(dict)
        """The atoms of each class, by key."""
        self.carried: dict[object, Cell] = {}
        """The cells that rules have asked for, by key."""
        self.this_pass: dict[Hashable, bool] = {}
        """Flags for this pass: the calls under way, and the objects whose fields were all read."""
        self.returned: dict[object, Value] = {}
        """The results of the calls made so far in this pass."""
        self.apps: tuple[object, ...] = ()
        """Mappings that vouched-for code can reach through the request that it is given."""
        self.scalars: set[Atom] = {*SCALAR, *SLICE}
        """The atoms that are immutable and run no code, which most operations skip."""
        self._literals: set[Atom] = set()
        self._serials = count(FIRST_SERIAL)

        self.background = Cell()
        """All that is given to tasks and callbacks which may outlive the code."""
        self.waiting = Cell()
        """All that a frame holds while it waits."""
        self.hidden = Cell()
        """All that the interpreter or a library may keep out of the code's sight."""
        self.outlives_calls = False
        """Whether the code's own objects last from one callback to the next, as a protocol does."""
        self.sent = Cell()
        """All that is sent into generators."""
        self.raised = Cell()
        """All that the code raises itself."""
        self.error = self.own("error")
        """Any exception that the interpreter or a library raises."""
        self.store(self.error.items, SCALAR | only(self.error))

    def close(self) -> None:
        """Abstract values form cycles, which would keep objects until the next collection."""
        for path in self.paths():
            path.objects, path.pinned = [], []
        for atoms in self._atoms.values():
            for made in atoms.values():
                vars(made).clear()
        vars(self).clear()

    def paths(self) -> Iterator[Path]:
        for root in (*(path for path, _ in self.roots), *self.argument_roots.values()):
            yield from root.walk()

    # The budget.

    def spend(self, steps: int) -> None:
        """Count some work, and give up once there has been too much."""
        before, self.steps = self.steps, self.steps + steps
        if before >> 6 != self.steps >> 6 and (  # The clock is a system call.
            self.steps > MAXIMUM_STEPS or clock.now() > self._deadline
        ):
            self.too_large()

    off_the_clock = staticmethod(clock.paused)

    def is_rebound(self, key: Hashable, ask: Callable[[], bool], *, is_unlikely: bool) -> bool:
        """Whether a name can be rebound, as `ask` says.

        That is slow to find out, and it does not matter to code that stays home for another
        reason. So an unlikely yes may be presumed a no, and checked when the code has passed.
        """
        if is_unlikely and self.presumed is not None:
            self.presumed[key] = ask
            return False
        with self.off_the_clock():
            return ask()

    # The heap.

    def settle(self, run: Callable[[], None]) -> None:
        """Run passes until the heap stops growing behind them."""
        for self.current_pass in range(1, MAXIMUM_PASSES + 1):
            self.unsettled = False
            self.this_pass.clear()
            self.returned.clear()
            run()
            if not self.unsettled:
                return
        self.too_large()

    def cell(self, key: object) -> Cell:
        """The cell with this key, for what a rule must carry from one pass to the next."""
        return self.carried.setdefault(key, Cell())

    @once()
    def cells(self, key: Hashable, count: int) -> list[Cell]:
        """Cells for the interpreter's own use. The code is not taken to hold what is in them."""
        return [Cell() for _ in range(count)]

    def read(self, cell: Cell) -> Value:
        cell.read_in = self.current_pass
        return cell.value

    def write(self, cell: Cell, value: Value) -> None:
        if not value <= cell.value:
            cell.value |= value
            self.writes += 1
            if cell.read_in == self.current_pass:
                self.unsettled = True

    def store(self, cell: Cell, value: Value) -> None:
        """Write into a container, where exact strings would only make values large."""
        if not self._literals.isdisjoint(value):
            value = (value - self._literals) | SCALAR
        self.write(cell, value)

    def field(self, owner: Own, name: str) -> Cell:
        if name not in owner.fields:
            owner.fields[name] = Cell()
            if ("fields", owner) in self.this_pass:
                self.read(owner.fields[name])  # Whoever read them all has missed it.
        return owner.fields[name]

    def all_fields(self, owner: Own) -> Value:
        self.this_pass["fields", owner] = True
        return NOTHING.union(*map(self.read, owner.fields.values()))

    def caught(self) -> Value:
        """Any exception that a handler may catch."""
        return self.read(self.raised) | SCALAR | only(self.error)

    # Making values.

    def site(self) -> Hashable:
        """The current instruction, in the current call."""
        return (self.frames[-1].context, self.frames[-1].offset) if self.frames else None

    def atom(self, cls: type[A], key: Hashable, /, **attributes: object) -> A:
        """The atom with this key, made with these attributes if it is new."""
        made: A | None = self._atoms[cls].get(key)
        if made is None:
            made = self._atoms[cls][key] = cls(next(self._serials))
            vars(made).update(attributes)
        return made

    def own(self, tag: Hashable, *, cls: type | None = None, kind: Kind | None = None) -> Own:
        """The objects made at the current instruction. The tag tells several of them apart."""
        made = self.atom(Own, (self.site(), tag, id(cls), kind))
        if not vars(made):
            made.items, made.keys, made.fields, made.cls, made.kind = Cell(), Cell(), {}, cls, kind
            made.given, made.keeps = Cell(), Cell()
        self.accesses.note_new_object(self)
        return made

    def container(self, items: Value, tag: Hashable = "list", kind: Kind | None = None) -> Value:
        """A new mutable container, or an instance of `kind`, that holds these items."""
        made = self.own(tag, kind=kind)
        self.store(made.items, items)
        return only(made)

    def frozen(self, items: Value) -> Value:
        """A tuple of unknown length, or a frozenset."""
        made = self.own("frozen")
        made.is_frozen = True
        self.store(made.items, items)
        return only(made)

    def dictionary(self, keys: Value, items: Value, tag: Hashable = "dict") -> Value:
        made = self.own(tag)
        made.is_dict = True
        self.store(made.keys, keys)
        self.store(made.items, items)
        return only(made)

    def record(self, *parts: Value) -> Value:
        """A tuple of known length."""
        made = self.own(("tuple", len(parts)))
        if made.shape is None:
            made.shape, made.is_frozen = tuple(Cell() for _ in parts), True
        for cell, part in zip(made.shape, parts, strict=True):
            self.write(cell, part)
            self.store(made.items, part)
        return only(made)

    def plain(self, contents: Value = NOTHING, tag: Hashable = "plain") -> Value:
        """New data of any depth: a scalar, or containers of scalars and of these contents."""
        made = self.own(tag)
        value = SCALAR | only(made)
        self.store(made.items, value | contents)
        return value

    @once()
    def literal(self, value: str | bool | None) -> Value:
        made = only(self.atom(Literal, value, value=value))
        self._literals |= made
        self.scalars |= made
        return made

    def constant(self, target: object) -> Constant:
        return self.atom(Constant, id(target), target=target)

    def bound(self, function: Value, receiver: Atom) -> Value:
        return frozenset(
            self.atom(Bound, (each, receiver), function=each, receiver=receiver)
            for each in function
        )

    def method(self, receiver: Atom, name: str) -> Value:
        return only(self.atom(Method, (receiver, name), receiver=receiver, name=name))

    # Findings.

    def affect(self, effects: Effect, name: str = "") -> None:
        self.effects |= effects
        if Effect.READS_CLOCK in effects:
            self.accesses.note_moment(self)
        if Effect.READS_FILES in effects:
            why = f"reads the file system with {name}"
            self.reads(name, why, "load the file at start-up", by_path=bool(self.frames))
            self.file_uses.update((id(each.code), each.offset, name) for each in self.frames[-1:])
        self.blocking.note_effects(self, effects, name)

    def effects_of(self, run: Callable[[], Value]) -> tuple[Value, Effect]:
        """Run a part of the analysis, and keep its effects apart from the rest."""
        outer = self.effects, self.returned
        self.effects, self.returned = Effect.NONE, {}
        value, effects = run(), self.effects
        self.effects, self.returned = outer
        return value, effects

    def reason(self, name: str, why: str, fix: str) -> Reason:
        places = [(frame.code, bytecode.line_at(frame.code, frame.offset)) for frame in self.frames]
        # Generated code, such as a dataclass's __init__, has no line that the user could look at.
        places = [each for each in places if each[0].co_filename != "<string>"] or places
        chain = tuple(f"{code.co_qualname} ({code.co_filename}:{line})" for code, line in places)
        # The user can change their own line, but not that of an installed package.
        places = [each for each in places if not is_installed(each[0].co_filename)] or places
        if not places and self.subject is not None:
            places = [(self.subject, self.subject.co_firstlineno)]
        file, line = (places[-1][0].co_filename, places[-1][1]) if places else ("", 0)
        return Reason(file, line, name, why, chain, fix)

    def reads(self, name: str, why: str = "", fix: str = "", *, by_path: bool = False) -> None:
        """Note a read of shared data: the verdict is READING at best."""
        self.shared_reads += 1
        self.reads_only_paths &= by_path
        self.reads_only_setup = False
        if self.reading is None:
            fix = fix or "make it a constant: a tuple, frozenset or frozen dataclass, set once"
            self.reading = self.reason(name, why or f"reads the shared {name}", fix)

    @contextmanager
    def reading_setup(self, is_setup: bool) -> Iterator[None]:
        """With `is_setup`, the reads in this block leave `reads_only_setup` as it is."""
        before = self.reads_only_setup
        yield
        self.reads_only_setup |= before and is_setup

    def needs_object(self, value: Value, what: str) -> None:
        """The current instruction does to a value what cannot be done to an immutable one.

        If it meets no other, then it is meant for what some shared place will hold later.
        """
        frame = self.frames[-1]
        key = id(frame.code), frame.offset
        # In a compiled template, which has no module, scalars stand for the library's own objects.
        if not value <= self.scalars or "__name__" not in frame.function.namespace:
            self.uses[key] = None
        elif self.reading and value >= SCALAR and key not in self.uses:
            why = f"{what} a shared value that is not there yet"
            self.uses[key] = self.reason(self.reading.name, why, "make it at start-up")

    def refuse(self, name: str, why: str, fix: str = VOUCH) -> NoReturn:
        """End the analysis: the verdict is HOME."""
        raise OffenceError(self.reason(name, why, fix))

    def refuse_at(self, place: Reason, name: str, why: str, fix: str) -> NoReturn:
        """The same, for a line that was interpreted earlier."""
        raise OffenceError(replace(place, name=name, why=why, fix=fix))

    def too_large(self) -> NoReturn:
        name = self.subject.co_qualname if self.subject else "the code"
        self.refuse(name, "reaches more code than the analysis follows")

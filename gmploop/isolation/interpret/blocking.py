"""Finds the blocking calls of some code, and refuses code that makes a sequence of them in a step.

Other tasks run during a blocking call that is made away from home, as they would during an awaited
one. But asyncio runs nothing between a GET and a PUT, and programs count on that. So a step may
leave home only if its calls add up to one, which `_FOLLOWS` decides along every path of the code.

The analysis interprets a generator, a lazy callback or a coroutine where it is made, but it may run
later, in any step. If such code blocks, no `await` is taken to separate two calls.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import Enum, auto
from types import CodeType, FunctionType
from typing import TYPE_CHECKING, NamedTuple, NoReturn, cast

from gmploop.isolation.domain.values import Closure, Constant, Method, Native
from gmploop.isolation.facts import bytecode, graphs
from gmploop.isolation.rules import Call, Effect, Rule

if TYPE_CHECKING:
    from gmploop.isolation.domain.analysis import Analysis
    from gmploop.isolation.interpret.interpreter import Frame


class Act(Enum):
    """What a blocking call does. As a state, it is the last thing that a step has done."""

    NOTHING = auto()
    """Nothing that counts, as in reading the rest of a reply, or closing."""
    SLEEP = auto()
    READ = auto()
    """A GET, a HEAD or a look-up of a name."""
    REQUEST = auto()
    """Any other whole request, and any call that its table says no more about."""
    CONNECT = auto()
    SEND = auto()
    """A piece of a request."""
    SEND_WHOLE = auto()
    RECEIVE = auto()


_FOLLOWS: dict[Act, set[Act]] = {
    Act.SLEEP: {Act.SLEEP},
    Act.READ: {Act.READ, Act.CONNECT},
    Act.REQUEST: {Act.CONNECT},
    Act.CONNECT: set(),
    Act.SEND: {Act.CONNECT, Act.SEND},
    Act.SEND_WHOLE: {Act.CONNECT},
    Act.RECEIVE: {Act.CONNECT, Act.SEND, Act.SEND_WHOLE, Act.RECEIVE},
}
"""For each act, those that it may come right after and still be part of the same call."""

_CALL_ONCE = frozenset(
    {"call", "call_unpacked", "attribute", "method", "set_attribute", "get_item", "set_item"}
    | {"exit_with_error", "await"}
)
"""Other operations may run a special method many times, as `in` does with `__eq__`."""
_AWAITS = ("await", "await_next")
GENERATES = inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR
_FIX = (
    "if other tasks may run between the calls, make them in asyncio.to_thread(),"
    " or mark the function with @gmploop.parallel"
)


def blocks(rule: Rule, act: Act | Callable[[Call], Act]) -> Rule:
    """The rule for a call that blocks, and says what it does meanwhile."""

    def note(call: Call) -> None:
        call.analysis.blocking.note_act(call, act if isinstance(act, Act) else act(call))

    return rule.after(note).but(effects=rule.effects | Effect.BLOCKS)


def waits(rule: Rule) -> Rule:
    """The rule for a call whose `await` ends the step: it suspends, or waits for the network."""
    return rule.after(lambda call: call.analysis.blocking.note_wait(call))


@dataclass(eq=False, repr=False)
class Noted:
    """What one instruction may do. Each of its acts and callees is an alternative."""

    acts: dict[str, set[Act]] = field(default_factory=dict)
    """By the name of the library's function."""
    callees: set[int] = field(default_factory=set)
    repeated: set[int | str] = field(default_factory=set)
    """Those functions and callees that a library may call any number of times, now or later."""
    waits: bool = False
    calls_handler: bool = False


def with_callers(noted: dict[int, dict[int, Noted]], codes: set[int]) -> set[int]:
    """This code, and all that calls it."""
    callers: dict[int, set[int]] = {}
    for code, instructions in noted.items():
        for callee in (each for at in instructions.values() for each in at.callees):
            callers.setdefault(callee, set()).add(code)
    return graphs.closure(codes, lambda code: callers.get(code, ()))


def _library_calls(analysis: Analysis) -> int:
    """How many calls that may repeat a callback are under way at the current instruction."""
    site, count = analysis.site(), 0
    for key in analysis.this_pass:
        if type(key) is tuple and key[0] == "calling" and key[2] == site:
            count += not _passes_on(key[1])
    return count


def _passes_on(callee: object) -> bool:
    """Whether this is a partial, a view or a decorator's wrapper, which calls what it has once."""
    if type(callee) is Constant:
        return type(callee.target) is FunctionType and "<locals>" in callee.target.__qualname__
    if type(callee) is Method:
        return callee.name in ("__await__", "_iter")
    return type(callee) is Native


class BlockingCalls:
    """What one analysis has found out about calls and waits. Code objects are known by `id`."""

    def __init__(self) -> None:
        self.lines: set[tuple[int, int]] = set()
        """The code and the line of each blocking call."""
        self.instructions: dict[int, dict[int, Noted]] = {}
        """By code and offset."""
        self.outside = Noted()
        """What a framework does, outside any frame."""
        self.entered: dict[int, list[int]] = {}
        """By pass, the code that was called from outside any frame."""
        self._outermost: dict[int, None] = {}
        """The code of each outermost frame. That of a span is run without being called."""
        self.is_in_thread = False
        self.waits_for_io = False

    @contextmanager
    def in_thread(self) -> Iterator[None]:
        """What is interpreted meanwhile runs in an executor, and so in no step."""
        outer, self.is_in_thread = self.is_in_thread, True
        try:
            yield
        finally:
            self.is_in_thread = outer

    def _here(self, analysis: Analysis) -> Noted:
        if self.is_in_thread or not analysis.frames:
            return Noted() if self.is_in_thread else self.outside
        frame = analysis.frames[-1]
        self._outermost[id(analysis.frames[0].code)] = None
        known = self.instructions.setdefault(id(frame.code), {})
        return known.get(frame.offset) or known.setdefault(frame.offset, Noted())

    def note_effects(self, analysis: Analysis, effects: Effect, name: str) -> None:
        """The current instruction calls a library's function that has these effects."""
        if Effect.BLOCKS in effects and analysis.frames:
            code, offset = analysis.frames[-1].code, analysis.frames[-1].offset
            self.lines.add((id(code), bytecode.line_at(code, offset)))
            if name and Effect.READS_FILES not in effects:  # Vouched-for code has no name.
                here = self._here(analysis)
                here.acts.setdefault(name, set())
                if _library_calls(analysis) > 1:
                    here.repeated.add(name)

    def note_act(self, call: Call, act: Act) -> None:
        self._here(call.analysis).acts.setdefault(call.name, set()).add(act)

    def note_wait(self, call: Call) -> None:
        self.waits_for_io |= not call.name.endswith("sleep")
        if _library_calls(call.analysis) <= 1:
            self._here(call.analysis).waits = True

    def note_call(self, analysis: Analysis, function: Closure) -> None:
        """The current instruction, if there is one, runs this code, perhaps through a library."""
        callee = function.code
        if not (analysis.frames or self.is_in_thread):
            self.entered.setdefault(analysis.current_pass, []).append(id(callee))
        here = self._here(analysis)
        is_handler = id(function.live) in analysis.accesses.handlers
        here.calls_handler = is_handler and (here.calls_handler or not here.callees)
        here.callees.add(id(callee))
        if _library_calls(analysis) or callee.co_name in ("__new__", "__del__"):
            here.repeated.add(id(callee))

    def check(self, analysis: Analysis) -> None:
        """Refuse a sequence of blocking calls. Call it once all the code has been interpreted."""
        if self.lines:
            entered = self.entered.get(analysis.current_pass, [])
            spans = [code for code in self._outermost if code not in entered]
            _Paths(analysis, self.instructions).follow_all([*entered, *spans])

    def are_made(self) -> bool:
        """Whether the code may block in anything but the file system."""
        return any(each.acts for noted in self.instructions.values() for each in noted.values())

    def are_certain(self, analysis: Analysis, code: CodeType) -> bool:
        """Whether this code makes one on every path by which it returns."""
        if not self.are_made() or id(code) not in self.instructions:
            return False
        return _Paths(analysis, self.instructions).always_blocks(id(code))


class _LastCall(NamedTuple):
    """The last blocking call of a step so far."""

    act: Act
    name: str


class _Outcome(NamedTuple):
    """How a step may stand after a call of some code."""

    returned: frozenset[_LastCall]
    raised: frozenset[_LastCall]


class _Place(NamedTuple):
    """As much of a frame as a reason needs."""

    code: CodeType
    offset: int


_NO_CALL = _LastCall(Act.NOTHING, "")
_NEVER = _Outcome(frozenset(), frozenset())


def _acts(instruction: Noted) -> list[_LastCall]:
    return [
        _LastCall(act, name)
        for name, acts in instruction.acts.items()
        for act in Act
        if act in (acts or {Act.REQUEST}) and act is not Act.NOTHING
    ]


class _Paths:
    """Follows the flow of control through the code that blocks or waits."""

    def __init__(self, analysis: Analysis, noted: dict[int, dict[int, Noted]]) -> None:
        self._analysis, self._noted = analysis, noted
        self._blocking = self._reaching(lambda instruction: bool(_acts(instruction)))
        self._waiting = self._reaching(lambda instruction: instruction.waits)
        self._outcomes: dict[tuple[int, _LastCall, bool], _Outcome] = {}
        self._visited: set[tuple[int, _LastCall, bool]] = set()
        self._places: list[_Place] = []
        """The calls that led here."""
        self._waits_end_steps = True

    def _reaching(self, is_wanted: Callable[[Noted], bool]) -> set[int]:
        """The code that has such an instruction, or calls code that does."""
        found = {code for code, noted in self._noted.items() if any(map(is_wanted, noted.values()))}
        return with_callers(self._noted, found)

    def follow_all(self, outermost: list[int]) -> None:
        """Go round until the outcomes of recursive calls are settled."""
        outermost = [code for code in outermost if code in self._blocking]
        self._waits_end_steps = len(outermost) == 1  # One may be awaited in the middle of another.
        before = None
        while before != (now := (self._outcomes.copy(), self._waits_end_steps)):
            before, states = now, {_NO_CALL}
            self._visited.clear()
            for code in outermost:
                outcomes = [self._follow(code, state, False) for state in sorted(states, key=str)]
                states = states.union(*(each.raised for each in outcomes))

    def always_blocks(self, code: int) -> bool:
        self.follow_all([code])
        return _NO_CALL not in self._follow(code, _NO_CALL, False).returned

    def _follow(self, code: int, start: _LastCall, later: bool) -> _Outcome:
        """`later` is for code that may run at another time than where it is made."""
        key = code, start, later
        if key in self._visited:
            return self._outcomes.get(key, _NEVER)
        self._visited.add(key)
        program = bytecode.decode(self._analysis.codes[code])
        known = self._outcomes.get(key, _NEVER)
        returned, raised = {*known.returned}, {*known.raised, start}
        pending, reached = [(0, start)], {(0, start)}
        while pending:
            offset, state = pending.pop()
            block = program.blocks[offset]
            states, passed = self._follow_block(code, block, state, later)
            raised |= passed
            if block.instructions and block.instructions[-1].name == "return":
                returned |= states
            flows = {(target, each) for target in block.successors() for each in states}
            if block.handler:
                flows |= {(block.handler.target, each) for each in passed}
            pending += sorted(flows - reached, key=str)
            reached |= flows
        self._outcomes[key] = outcome = _Outcome(frozenset(returned), frozenset(raised))
        return outcome

    def _follow_block(
        self, code: int, block: bytecode.Block, start: _LastCall, later: bool
    ) -> tuple[set[_LastCall], set[_LastCall]]:
        """The states at the end of a block, and those in which an exception may leave it."""
        states, passed, noted = {start}, {start}, self._noted[code]
        listing = block.instructions
        for index, (operation, _, offset) in enumerate(listing):
            following = listing[index + 1] if index + 1 < len(listing) else None
            if offset in noted and (following is None or following.offset != offset):
                awaited = operation in _AWAITS or (following and following.name == "await")
                self._places.append(_Place(self._analysis.codes[code], offset))
                states = self._run(noted[offset], operation, bool(awaited), later, states, passed)
                self._places.pop()
                passed |= states
        return states, passed

    def _run(
        self,
        instruction: Noted,
        operation: str,
        awaited: bool,
        later: bool,
        states: set[_LastCall],
        passed: set[_LastCall],
    ) -> set[_LastCall]:
        """The states after one instruction. Those that it passes through are added to `passed`."""

        def after(choice: _LastCall | int, states: set[_LastCall], later: bool) -> set[_LastCall]:
            if isinstance(choice, _LastCall):
                return {self._add(state, choice, later) for state in sorted(states, key=str)}
            flags = self._analysis.codes[choice].co_flags
            later |= bool(flags & GENERATES or (flags & inspect.CO_COROUTINE and not awaited))
            if choice not in self._blocking and (later or choice not in self._waiting):
                return states
            self._waits_end_steps &= not later
            outcomes = [self._follow(choice, state, later) for state in sorted(states, key=str)]
            passed.update(*(each.raised for each in outcomes))
            return set().union(*(each.raised if later else each.returned for each in outcomes))

        once: list[_LastCall | int] = []
        choices: list[_LastCall | int] = [*_acts(instruction), *instruction.callees]
        for choice in choices:
            if isinstance(choice, _LastCall):
                repeats = choice.name in instruction.repeated
                self._waits_end_steps &= not repeats
            else:
                repeats = choice in instruction.repeated or operation not in _CALL_ONCE
            if repeats:
                states = states | after(choice, states | after(choice, states, True), True)
            else:
                once.append(choice)
        outcomes = [after(choice, states, later) for choice in once]
        if instruction.waits and awaited and self._waits_end_steps:
            outcomes.append({_NO_CALL} if states else states)
        return set().union(*outcomes) if outcomes else states

    def _add(self, earlier: _LastCall, call: _LastCall, later: bool) -> _LastCall:
        if later and call.act is Act.SEND:  # Its caller may receive between any two of them.
            call = call._replace(act=Act.SEND_WHOLE)
        if earlier is not _NO_CALL and earlier.act not in _FOLLOWS[call.act]:
            self._refuse(earlier, call)
        return call

    def _refuse(self, earlier: _LastCall, call: _LastCall) -> NoReturn:
        self._analysis.frames[:] = cast("list[Frame]", self._places)
        why = (
            f"may block in {earlier.name} and then in {call.name}, and asyncio runs nothing between"
        )
        self._analysis.refuse(call.name, why, _FIX)

"""Finds where some code must take and release the lock on written data.

Between two waits, it holds the lock from its first use of a written place to its last. So its step
is as atomic as on asyncio, and what comes before and after runs in parallel. The lock is taken
before each use, and released at the first instruction from which none can follow without a wait.
A reading of the clock that leads to a use counts as one, or stored times could run backwards.
So does a write to a peer, which could otherwise ask again and find the step half done.
"""

from __future__ import annotations

import inspect
from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import partial
from types import CodeType

from gmploop.isolation.domain import written
from gmploop.isolation.domain.analysis import Analysis
from gmploop.isolation.domain.shared import Path, Step
from gmploop.isolation.domain.written import Place
from gmploop.isolation.facts import bytecode, classes, graphs
from gmploop.isolation.interpret import blocking, writes
from gmploop.isolation.interpret.accesses import Read, Site
from gmploop.isolation.verdict import Locking

Node = tuple[int, int, int]
"""The `id` of some code, the start of a block, and an index among its instructions."""

_RETURNS, _RAISES = -1, -2  # In place of a block.
# The operations whose callees the flow enters. Others may call back under a library's lock.
_CALLS = ("call", "call_unpacked", "exit_with_error")
# The lock is released only at these, since gates add no instruction that could be taken for one.
_RECOGNISABLE = frozenset(
    {"attribute", "await", "global", "load", "load_cell", "method", "return", "store"}
)


def _places(read: Read) -> Iterable[Place]:
    if type(read) is not Path:
        return [read]  # type: ignore[list-item]
    return [*map(id, read.objects), *map(id, read.types if read.edge[1] is Step.GRAPH else ())]


def _is_own_generator(code: CodeType) -> bool:
    """Whether it is a generator from a source file. A template's is a copy that never runs."""
    return bool(code.co_flags & blocking.GENERATES) and code.co_filename.endswith(".py")


def may_write(analysis: Analysis) -> bool:
    """Whether the code serves clients or waits for I/O, and makes no blocking call.

    Code without I/O keeps asyncio's order, in which its writes would have to be made one by one.
    """
    serves = analysis.outlives_calls or bool(analysis.accesses.handlers)
    return (serves or analysis.blocking.waits_for_io) and not analysis.blocking.are_made()


def plan(analysis: Analysis) -> Locking | None:
    """None if the code uses no written place. From now on, its own writes count as such."""
    accesses = analysis.accesses
    unreadable = written.unreadable.union(writes.check_stored(analysis))
    places = written.places.union(*accesses.writes.values())
    reads = {each: _places(each) for each in set[Read]().union(*accesses.reads.values())}
    locked = {each for each, found in reads.items() if not places.isdisjoint(found)}
    for each in locked:
        if type(each) is Path and each.is_entered() and not unreadable.isdisjoint(reads[each]):
            why = f"reads {each.name}, to which workers add mutable objects"
            analysis.refuse(each.name, why, "append numbers, strings or tuples instead")
    uses = {site for site, found in accesses.reads.items() if not locked.isdisjoint(found)}
    uses.update(accesses.writes)
    locking = _Flow(analysis, uses, places).plan() if uses else None
    written.places.update(places)
    written.unreadable.update(unreadable)
    writes.guard_containers(analysis)
    _guard_unlocked_reads(analysis, reads, locked)
    return locking


def _guard_unlocked_reads(analysis: Analysis, reads: Iterable[Read], locked: set[Read]) -> None:
    """Make the verdict stale once a place that it reads without the lock is written."""
    unlocked: set[Place] = set()
    for each in reads:
        if type(each) is not Path:
            unlocked.update(() if each in locked else _places(each))
            continue
        if each.edge[1] is Step.GRAPH and each not in locked:
            unlocked.update(map(id, each.types))
        if any(map(classes.is_mutable_container, each.types)):
            if each not in locked:
                each.avoids = written.places
            elif each.is_entered():
                each.avoids = written.unreadable
    if unlocked:
        analysis.guards.check(partial(written.places.isdisjoint, frozenset(unlocked)))


class _Flow:
    """The flow of control from one wait to the next, through all the code that matters to it."""

    def __init__(self, analysis: Analysis, uses: set[Site], places: set[Place]) -> None:
        self._analysis, self._uses = analysis, uses
        self._noted = noted = analysis.blocking.instructions
        self._users = blocking.with_callers(noted, {site[0] for site in uses if site})
        waiting = {code for code, at in noted.items() if any(each.waits for each in at.values())}
        self._codes = self._users | blocking.with_callers(noted, waiting)
        # A handler that uses the same place as its middleware may rely on a check of that one's.
        layers = analysis.accesses.by_handler.values()
        used = Counter(
            place
            for layer in layers
            for place in places.intersection(p for each in layer for p in _places(each))
        )
        self._handlers_go_on = any(count > 1 for count in used.values())
        self._next: dict[Node, set[Node]] = defaultdict(set)
        self._instructions: dict[Node, bytecode.Instruction] = {}
        self._open_ends: set[Node] = set()
        """The exits of code after which anything may follow."""
        self._has_generators = False
        self._is_clear = None not in uses and not analysis.trusts
        """Whether each use happens where it was seen, and not later or on a library's behalf."""

    def plan(self) -> Locking:
        analysis, accesses = self._analysis, self._analysis.accesses
        for code in self._codes:
            for start, block in bytecode.decode(analysis.codes[code]).blocks.items():
                self._add_block(code, start, block)
        entered = self._users.intersection(analysis.blocking.entered.get(analysis.current_pass, ()))
        called = (each.callees for at in self._noted.values() for each in at.values())
        # Any other code is a copy for the analysis, such as a template's, and is not what will run.
        self._is_clear &= self._users <= entered.union(*called)
        self._is_clear &= len(entered) < 2 or bool(accesses.handlers)  # One may await another.
        self._is_clear &= entered.isdisjoint(analysis.blocking.outside.repeated)
        self._is_clear &= not any(analysis.codes[c].co_flags & blocking.GENERATES for c in entered)
        if self._is_clear and self._uses.isdisjoint(accesses.makers):
            return self._place_the_lock(entered)
        if analysis.writing:
            why = f"{analysis.writing.why}, and may use written data in a callback or a copy"
            analysis.refuse_at(analysis.writing, analysis.writing.name, why, analysis.writing.fix)
        return Locking(throughout=written.READ)

    def _add_block(self, code: int, start: int, block: bytecode.Block) -> None:
        listing, noted = block.instructions, self._noted.get(code, {})
        handler = code, block.handler.target if block.handler else _RAISES, 0
        self._next[code, start, len(listing)].update((code, each, 0) for each in block.successors())
        awaited = blocking.Noted()  # What the instruction before this one has called.
        for index, each in enumerate(listing):
            node, after = (code, start, index), (code, start, index + 1)
            following = listing[index + 1] if index + 1 < len(listing) else None
            self._instructions[node] = each
            self._next[node] |= {(code, _RETURNS, 0) if each.name == "return" else after, handler}
            if each.name == "await":
                self._add_await(node, awaited, after, handler)
            awaited = blocking.Noted()
            if each.offset not in noted or (following and following.offset == each.offset):
                continue
            here, is_awaited = noted[each.offset], following and following.name == "await"
            awaited = blocking.Noted(waits=here.waits, calls_handler=here.calls_handler)
            for callee in here.callees:
                flags = (called := self._analysis.codes[callee]).co_flags
                runs_once = callee not in here.repeated and each.name in _CALLS
                if flags & inspect.CO_COROUTINE and runs_once and is_awaited:
                    awaited.callees.add(callee)
                elif runs_once and not flags & (inspect.CO_COROUTINE | blocking.GENERATES):
                    self._add_call(node, callee, after, handler)
                elif callee in self._users and runs_once and _is_own_generator(called):
                    self._has_generators = True
                elif callee in self._users:
                    self._is_clear = False
                else:  # Anything may follow it.
                    self._open_ends |= {(callee, _RETURNS, 0), (callee, _RAISES, 0)}

    def _add_call(self, node: Node, callee: int, after: Node, handler: Node) -> None:
        if callee in self._codes:
            self._next[node].add((callee, 0, 0))
            self._next[callee, _RETURNS, 0].add(after)
            self._next[callee, _RAISES, 0].add(handler)

    def _add_await(self, node: Node, awaited: blocking.Noted, after: Node, handler: Node) -> None:
        if awaited.callees and awaited.calls_handler:
            self._next[node] = {(each, 0, 0) for each in awaited.callees if self._handlers_go_on}
            return
        if awaited.callees <= self._codes and (awaited.callees or awaited.waits):
            self._next[node].clear()
        for callee in awaited.callees:
            self._add_call(node, callee, after, handler)

    def _nodes_at(self, sites: Iterable[Site]) -> set[Node]:
        wanted = set(sites)
        return {n for n, each in self._instructions.items() if (n[0], each.offset) in wanted}

    def _place_the_lock(self, entered: set[int]) -> Locking:
        before: dict[Node, list[Node]] = defaultdict(list)
        for node, following in self._next.items():
            for each in following:
                before[each].append(node)
        uses = self._nodes_at(self._uses)
        needed = graphs.closure(uses | self._open_ends, before.__getitem__)
        writing = graphs.closure(self._nodes_at(self._analysis.accesses.writes), before.__getitem__)
        if self._has_generators:  # Any instruction may resume one.
            needed = {node for node in self._instructions if not self._is_a_wait(node)}
            writing = needed if writing else writing

        def ends(node: Node) -> bool:
            instruction = self._instructions.get(node)
            return node not in needed and bool(instruction and instruction.name in _RECOGNISABLE)

        uses |= needed.intersection(self._nodes_at(self._moments()))
        starts = needed if self._has_generators else uses
        held = graphs.closure(starts, lambda node: () if ends(node) else self._next.get(node, ()))
        modes = dict.fromkeys(filter(ends, held), written.FREE)
        for node in filter(self._is_first_use, uses):
            modes[node] = written.WRITE if node in writing else written.READ
        points: dict[int, dict[int, int]] = defaultdict(dict)
        for node, mode in sorted(modes.items(), key=lambda item: item[1]):
            points[node[0]][self._instructions[node].offset] = mode
        return Locking(
            points=tuple(
                (self._analysis.codes[code], offsets, self._offsets(code, needed))
                for code, offsets in points.items()
            ),
            may_linger=self._has_generators,
            starts_locked=any((code, 0, 0) in needed for code in entered),
        )

    def _moments(self) -> set[Site]:
        """A call counts if there is one somewhere inside it that the flow does not enter."""
        direct = self._analysis.accesses.moments
        readers = blocking.with_callers(self._noted, {site[0] for site in direct if site})
        return direct | {
            (code, offset)
            for code in self._codes
            for offset, each in self._noted.get(code, {}).items()
            if not readers.isdisjoint(each.callees - (self._codes - each.repeated))
        }

    def _is_a_wait(self, node: Node) -> bool:
        name = self._instructions[node].name
        if name == "return":
            flags, end = self._analysis.codes[node[0]].co_flags, (node[0], _RETURNS, 0)
            goes_on = self._next.get(end) or end in self._open_ends
            return bool(flags & inspect.CO_COROUTINE) and not goes_on
        return name == "await" and not self._next[node]

    def _is_first_use(self, node: Node) -> bool:
        """Whether no earlier instruction of its block has taken the lock since the last wait."""
        code, start, index = node
        for earlier in reversed(range(index)):
            instruction = self._instructions[code, start, earlier]
            if instruction.name.startswith(("await", "yield")):
                break
            if (code, instruction.offset) in self._uses:
                return False
        return True

    def _offsets(self, code: int, nodes: set[Node]) -> frozenset[int]:
        listed = nodes.intersection(self._instructions)
        return frozenset(self._instructions[each].offset for each in listed if each[0] == code)

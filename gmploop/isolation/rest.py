"""Judges what remains of coroutines that are suspended at home, so that they may leave."""

from __future__ import annotations

import gc
import sys
from collections.abc import Callable
from dataclasses import replace
from enum import Enum, auto
from functools import partial
from types import CodeType, CoroutineType, FunctionType, MethodDescriptorType
from typing import Any, NamedTuple

from gmploop.compat import refcounts
from gmploop.isolation import catalogue, judges
from gmploop.isolation.domain.analysis import Analysis
from gmploop.isolation.domain.guards import CHANGING, always
from gmploop.isolation.domain.values import NOTHING, NULL, SCALAR, Arguments, Value
from gmploop.isolation.facts import awaits, bytecode, classes, plain, rebinding
from gmploop.isolation.facts.awaits import Slot, Wait
from gmploop.isolation.facts.classes import MISSING
from gmploop.isolation.facts.graphs import TooLargeError
from gmploop.isolation.interpret import attributes, functions, interpreter, live
from gmploop.isolation.rules import Call, Effect, LiveRequest
from gmploop.isolation.variants import Variants, remember
from gmploop.isolation.verdict import Level, Verdict

_SUPPORTED = bytecode.SUPPORTED and sys.version_info >= (3, 14)
_LARGEST_VALUE = 50_000

_CANNOT_RESUME = judges.at_home(
    None,
    "waits inside a library, a loop, a `with` statement or an exception handler",
    "do the work after the last shared call, outside those statements",
    "the coroutine",
)
_SLOW_TO_CHECK = judges.at_home(None, "holds data that is slow to check", name="the coroutine")


class Place(NamedTuple):
    """An `await` in some code, and the variables that the code may go on to read."""

    code: CodeType
    wait: Wait
    needed: tuple[str, ...]
    captured: frozenset[str]
    """The variables over which a closure may already exist."""


def _loaded(program: bytecode.Program, starts: set[int], *operations: str) -> set[str]:
    return {
        program.variables[each.argument]
        for start in starts
        for each in program.blocks[start].instructions
        if each.name in operations
    }


def _place(code: CodeType, wait: Wait) -> Place:
    program, start = bytecode.decode(code), wait.resumes_at
    earlier = {each for each in program.blocks if start in program.after(each)}
    needed = _loaded(program, program.after(start) | {start}, "load", "load_cell")
    captured = _loaded(program, earlier, "load").intersection(code.co_cellvars)
    return Place(code, wait, tuple(sorted(needed - set(code.co_freevars))), frozenset(captured))


_places: dict[tuple[int, int], tuple[Place | None, CodeType]] = {}


def _find_place(code: CodeType, offset: int) -> Place | None:
    known = _places.get((id(code), offset))
    if known is None:
        waits = awaits.waits(code)
        wait = waits.get(offset) or waits.get(offset - 2)
        known = wait and _place(code, wait), code
        remember(_places, (id(code), offset), known)
    return known[0]


class Paused(NamedTuple):
    """A frame. Its needed variables, free variables and stack are in a list from `first` on."""

    place: Place
    namespace: dict[str, Any]
    first: int
    methods: tuple[str, ...]
    """The names of the methods on the stack, if their receivers lie beside them."""
    settings: tuple[object, ...] = ()
    """Those of a library's wrapper, which has one value in the list."""


class Data(Enum):
    """The sorts of plain data that no other code can change."""

    IMMUTABLE = auto()
    UNSHARED = auto()


def _private_data(holder: list[Any], others: int) -> Data | None:
    containers = plain.containers_in(holder[0], _LARGEST_VALUE)
    if containers is None:
        return None
    if not plain.can_change(containers):
        return Data.IMMUTABLE
    return Data.UNSHARED if refcounts.are_unshared(containers, others + 1) else None


class Scene:
    """The live values of a chain of frames, and the key that tells it from other chains."""

    def __init__(self) -> None:
        self.frames: list[Paused] = []
        self.values: list[Any] = []
        """Each value that is known by its paths. None stands in for the others."""
        self.sorts: list[Any] = []
        """For each value: its `Data`, its type, or for a request its description and setting."""
        self.key: list[object] = []

    def add(self, holder: list[Any], others: int) -> None:
        """Add the one value in a list, which is unshared if it has just `others` references."""
        cls, value = type(holder[0]), None
        sort: Any = Data.IMMUTABLE
        if cls in catalogue.simple_scalars:
            pass
        elif request := catalogue.live_request(cls):
            setting, value = request.parts(holder[0])
            sort = request, setting
        elif (sort := _private_data(holder, others)) is None:
            sort, value = cls, holder[0]
        self.values.append(value)
        self.sorts.append(sort)

    def add_as_it_is(self, value: object) -> None:
        self.values.append(value)
        self.sorts.append(type(value))

    def add_frame(self, coro: Any) -> bool:
        """Add a suspended coroutine's frame, or give False if it cannot be resumed from here."""
        frame = coro.cr_frame
        code, namespace, variables = frame.f_code, frame.f_globals, frame.f_locals
        place = _find_place(code, frame.f_lasti)
        if place is None:
            return False
        first = len(self.values)
        if wrapper := catalogue.continuation_of(code, namespace):
            settings = tuple(variables[name] for name in wrapper.settings)
            self.add([wrapper.value(variables)], 0)
            self.frames.append(Paused(place, namespace, first, (), settings))
            self.key += id(place), settings
            return type(coro.cr_await) is CoroutineType
        for name in place.needed:
            if name in place.captured:
                self.add_as_it_is(variables.get(name, MISSING))
            else:
                self.add([variables.get(name)], 1)
        for name in code.co_freevars:
            self.add_as_it_is(variables.get(name, MISSING))
        methods = self._add_stack(coro, place) if place.wait.below else ()
        if methods is None:
            return False
        self.frames.append(Paused(place, namespace, first, methods))
        self.key += id(place), id(namespace), methods
        return True

    def _add_stack(self, coro: Any, place: Place) -> tuple[str, ...] | None:
        """Only the collector sees a stack. It stops every thread, and leaves out empty slots."""
        code, below, parts = place.code, place.wait.below, gc.get_referents(coro)
        cells = {*code.co_cellvars, *code.co_freevars}
        filled = len(cells.union(coro.cr_frame.f_locals.keys()))
        identities = list(map(id, parts))
        if id(code) not in identities or id(coro.cr_await) not in identities:
            return None
        end = len(parts) - 1 - identities[::-1].index(id(coro.cr_await))
        stack = parts[identities.index(id(code)) + 1 + filled : end][::-1]
        del parts
        receivers = len(stack) - below.count(Slot.VALUE) - below.count(Slot.METHOD)
        if receivers not in (0, below.count(Slot.RECEIVER)):
            return None
        methods = []
        for slot in below:
            if slot is Slot.METHOD and receivers:
                method = stack.pop()
                if type(method) not in (FunctionType, MethodDescriptorType):
                    return None
                if classes.find(type(stack[-1]), method.__name__) is not method:
                    return None
                methods.append(method.__name__)
            if slot in (Slot.VALUE, Slot.METHOD):
                self.add([stack.pop()], 1)
        return tuple(methods)


def _value(analysis: Analysis, scene: Scene, index: int, name: str) -> Value:
    sort = scene.sorts[index]
    if sort is Data.IMMUTABLE:
        return SCALAR
    if sort is Data.UNSHARED:
        return analysis.plain()
    value = live.argument(analysis, index, scene.values[index], name, fixed=True)
    if type(sort) is not tuple:
        return value
    request: LiveRequest = sort[0]
    return request.enter(analysis, sort[1], value, name)


def _resume(analysis: Analysis, scene: Scene, paused: Paused, result: Value) -> Value:
    """Interpret a frame from its `await`, which gives `result`, to its end."""
    (code, wait, needed, captured), index = paused.place, paused.first
    if wrapper := catalogue.continuation_of(code, paused.namespace):
        settings = (live.constant(analysis, each, "a setting") for each in paused.settings)
        given = Arguments((result, _value(analysis, scene, index, "an argument"), *settings))
        return wrapper.returns(Call(analysis, given, code.co_name))
    if not catalogue.is_analysed(code, paused.namespace):
        analysis.refuse(code.co_qualname, f"returns to {code.co_qualname}, which is a library's")
    function = functions.from_frame(
        analysis, code, paused.namespace, scene.values, index + len(needed)
    )
    frame = interpreter.Frame(analysis, function, function)
    names = frame.program.variables
    variables = [NOTHING] * len(names)
    for name in captured:
        frame.cells[names.index(name)] = functions.existing_variable(analysis, None, frozenset)
    for position, name in enumerate(needed, index):
        if name in captured:
            fixed, held = not rebinding.is_assigned_within(code, name), scene.values[position]
            load = partial(live.argument, analysis, position, held, name, fixed=fixed)
            frame.cells[names.index(name)] = functions.existing_variable(analysis, position, load)
        else:
            variables[names.index(name)] = _value(analysis, scene, position, name)
    index += len(needed) + len(code.co_freevars)
    stack, methods = [], list(paused.methods)
    for slot in wait.below:
        value = NULL
        if slot in (Slot.VALUE, Slot.METHOD):
            value, index = _value(analysis, scene, index, "a value"), index + 1
        if slot is Slot.METHOD and methods:
            value = attributes.get(analysis, value, methods.pop(0), True)
        stack.append(value)
    frame.run(variables, wait.resumes_at, (*stack, *awaits.resumed(result, SCALAR)))
    return frame.returned


def _finish(analysis: Analysis, result: Value) -> None:
    if analysis.effects & (Effect.USES_CONNECTION | Effect.SPAWNS):
        analysis.refuse("the coroutine", "goes on to use its connection, or to start a task")
    judges.finish(analysis, result, to_others=False)


def _run(scene: Scene, analysis: Analysis) -> None:
    result = _value(analysis, scene, 0, "the result")
    for paused in reversed(scene.frames):
        result = _resume(analysis, scene, paused, result)
    _finish(analysis, result)
    for path in analysis.argument_roots.values():
        if not path.fixed:  # Its cell is not at hand for a guard to watch.
            analysis.refuse(path.name, f"reads {path.name}, which a function assigns to")


def _fits(check: Callable[[], bool], _kept_alive: list[object]) -> bool:
    """Holding the frames' variables keeps their finalisers from running away from home."""
    return check()


_CHECK_EVERY = 16
_scenes: dict[tuple[object, ...], Variants] = {}


def application_frames(coro: Any) -> list[Any]:
    """The suspended coroutines from `coro` down to the first that awaits a library's call."""
    frames = []
    while type(coro) is CoroutineType and coro.cr_suspended:
        assert coro.cr_frame is not None
        code, namespace = coro.cr_code, coro.cr_frame.f_globals
        if not (
            catalogue.is_analysed(code, namespace) or catalogue.continuation_of(code, namespace)
        ):
            break
        frames.append(coro)
        coro = coro.cr_await
    return frames


def judge_rest(coro: object, value: object, *, references: int = 1) -> Verdict:
    """Judge all that remains of a suspended coroutine, if its innermost `await` gives `value`.

    Call it at home, in the task's context. The chain is `coro` and each suspended native
    coroutine below it along `cr_await`, so whatever the last of them awaits must be finished or
    not a coroutine. The verdict covers those frames until `coro` returns or raises, handlers and
    `finally` included, and nothing above `coro`: its outcome must go back to home.

    It is HOME before Python 3.14; if a frame is a library's; if one waits inside a `for`, `with`
    or `except`; and if the rest starts a task, reads the request's body, uses the connection or
    writes `request[...]`. It may have `uses_task`, and it may wait.

    Lists, dictionaries, tuples, sets and records of scalars are private if nothing else refers to
    them. `references` is how many references to `value` you hold: pass it straight from your one
    local variable, and count a finished future or `StopIteration` that only you can reach. Too
    low a count gives READING; too high a count is unsound. Other objects are shared data.

    An isolated verdict is made for this call alone, so do not cache it. It may be out of date:
    check its `holds`, and its `guard` for the frames' values, before the first step. It keeps their
    variables alive, so drop it at home, where finalisers belong.
    The cost is a few microseconds, and some tens of nanoseconds for each object in the values.
    """
    chain: list[Any] = []
    while type(coro) is CoroutineType and coro.cr_suspended:
        chain.append(coro)
        coro = coro.cr_await
    if not (_SUPPORTED and chain):
        return _CANNOT_RESUME
    scene = Scene()
    try:
        scene.add([value], references)
        if not all(map(scene.add_frame, chain)):
            return _CANNOT_RESUME
        key = (*scene.key, *scene.sorts)
        variants = _scenes.get(key)
        if variants is None:
            variants = Variants(scene.frames[0].place.code, scene.frames, check_every=_CHECK_EVERY)
            remember(_scenes, key, variants)
        known = variants.find(scene.values, partial(judges.fits, scene.values))
    except (TooLargeError, *CHANGING):
        return _SLOW_TO_CHECK
    known = known or variants.judge(scene.values, partial(_run, scene))
    if known.verdict.level is Level.HOME:
        return known.verdict
    variables: list[object] = [list(each.cr_frame.f_locals.values()) for each in chain]
    given = [(path, always(scene.values[index])) for index, path in known.arguments]
    fits = partial(_fits, judges.watch_given(known, given), variables)
    return replace(known.verdict, shares_arguments=True, guard=lambda _: fits)


def _run_without_values(
    function: FunctionType, wrapped: bool, wait: Wait, analysis: Analysis
) -> None:
    """Interpret the rest with no values at all, which nothing can be held against."""
    closure = functions.interpretable(analysis, function)
    frame = interpreter.Frame(analysis, closure, closure)
    stack = [NULL if slot in (Slot.NULL, Slot.RECEIVER) else NOTHING for slot in wait.below]
    frame.run([], wait.resumes_at, (*stack, *awaits.resumed(NOTHING, SCALAR)))
    _finish(analysis, NOTHING if wrapped else frame.returned)


def may_leave(handler: object) -> bool:
    """Whether `judge_rest` could ever find this handler's coroutine isolated.

    True is only a hope, since it takes the handler's variables to be harmless. It runs an analysis
    for each `await`, so ask once for a route. Only functions, methods and partials can leave.
    """
    function = judges.unwrap(handler)
    catalogue.refresh()
    if not (_SUPPORTED and classes.is_async(function)):
        return False
    if wrapper := catalogue.continuation_of(function.__code__, function.__globals__):
        function = judges.unwrap(classes.closure_of(function)[wrapper.wrapped].cell_contents)
        if not classes.is_async(function):
            return False
    code, run = function.__code__, partial(_run_without_values, function, bool(wrapper))
    return catalogue.is_analysed(code, function.__globals__) and any(
        judges.conclude(code, partial(run, wait)).verdict.level < Level.HOME
        for wait in awaits.waits(code).values()
    )

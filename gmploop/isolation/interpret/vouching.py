"""Calls of code that the user has vouched for, with `@parallel` or `threadsafe()`.

Such code is not interpreted, only searched for objects that are bound to home. If it reaches one,
the word is overruled, and the code is judged like any other.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from types import CodeType, FunctionType, ModuleType
from typing import TYPE_CHECKING, Any

from gmploop.compat.asyncio_internals import CURRENT_TASK_PER_THREAD
from gmploop.isolation import catalogue
from gmploop.isolation.domain import kinds
from gmploop.isolation.domain.analysis import Analysis, OffenceError, once
from gmploop.isolation.domain.shared import Step
from gmploop.isolation.domain.values import (
    SCALAR,
    SOME_CLASS,
    Arguments,
    Atom,
    Constant,
    Shared,
    Value,
    join,
    only,
)
from gmploop.isolation.facts import classes, marks, reach
from gmploop.isolation.facts.graphs import of_type
from gmploop.isolation.interpret import (
    attributes,
    calls,
    escapes,
    live,
    lookup,
    operations,
    special_methods,
)
from gmploop.isolation.rules import Effect, Look, Rule
from gmploop.isolation.verdict import Level

if TYPE_CHECKING:
    from gmploop.isolation.judges import Conclusion

_ANY_USE_OF_A_REQUEST = Effect.USES_CONNECTION | Effect.USES_REQUEST_STATE
_MOST_GIVEN = 10_000
_IN_A_SPAN = "in a span"


def with_word_or_without(conclude: Callable[[], Conclusion]) -> Conclusion:
    """If code stays home with the user's word, try without. Vouching must not cost a verdict."""
    asker = marks.asker
    asker.has_taken_word, asker.refusal = False, None
    known = conclude()
    is_home = known.verdict.level is Level.HOME
    if asker.has_taken_word and (
        is_home or (known.verdict.uses_task and not CURRENT_TASK_PER_THREAD)
    ):
        with marks.ignored():
            without = conclude()
        if without.verdict.level is not Level.HOME:
            return without
    if is_home and asker.refusal is not None:
        marks.overruled.append(asker.refusal)
        return known._replace(verdict=replace(known.verdict, reason=asker.refusal))
    return known


# The search.


@once(lambda subject, given: (id(subject), given))
def _search(analysis: Analysis, subject: object, given: Value) -> reach.Search | None:
    """None if the word is overruled. `given` is all that the code can reach by its arguments."""
    shared = [atom.path for atom in given if type(atom) is Shared]
    constants = [atom.target for atom in given if type(atom) is Constant]
    has_request = any(kind and kind.stays for kind in map(lookup.kind_of, given))
    constants = [subject, *constants, *(analysis.apps if has_request else ())]
    labels = ["app" if any(each is app for app in analysis.apps) else "" for each in constants]
    starts: list[reach.Found] = [(*each, None) for each in zip(constants, labels, strict=True)]
    starts += [(each, path.name, None) for path in shared for each in path.objects[:_MOST_GIVEN]]
    search = reach.Search()
    if reason := search.run(starts):
        place = analysis.reason(reason.name, reason.why, reason.fix)
        reason = replace(reason, chain=place.chain) if reason.file else place
        marks.asker.refusal = marks.asker.refusal or reason
        return None
    sources = [analysis.guards.source_of(each) for each in constants]
    analysis.guards.check(lambda: search.is_clear(source() for source in sources))
    for path in shared:
        path.checks.append(search.is_clear_in)
    analysis.functions += search.functions()
    return search


def _reached(analysis: Analysis, given: Value) -> Value:
    return frozenset(escapes.reachable(analysis, given))


def accepts(analysis: Analysis, subject: object, given: Value) -> bool:
    """Whether the user's word holds for some code with these arguments."""
    return _search(analysis, subject, _reached(analysis, given)) is not None


def _run_searched(analysis: Analysis, subject: object, given: Value) -> Value | None:
    reached = _reached(analysis, given)
    if (search := _search(analysis, subject, reached)) is None:
        return None
    if search.uses_task:
        analysis.affect(Effect.USES_TASK)
    for atom in reached:
        if (kind := lookup.kind_of(atom)) is None or not kind.stays:
            continue
        # It is a request or the like. What is named of it says whether the connection is used.
        names = search.names()
        for name in sorted(names & kind.attributes.keys()):
            attributes.get(analysis, only(atom), name)
        for name in names & kind.methods.keys():
            analysis.affect(kind.methods[name].effects & _ANY_USE_OF_A_REQUEST)
        if search.uses_task:
            analysis.affect(_ANY_USE_OF_A_REQUEST)
    return _call_unseen(analysis, given)


def _call_unseen(analysis: Analysis, given: Value) -> Value:
    """Code that is not analysed may block, and may call any callable that it is given.

    This gives what those calls return.
    """
    analysis.trusts, analysis.tiny = True, False
    analysis.affect(Effect.RELEASES_GIL)
    if _IN_A_SPAN in analysis.this_pass:  # The word covers its blocking, whatever comes next.
        analysis.blocking.note_effects(analysis, Effect.BLOCKS, "")
    else:
        analysis.affect(Effect.BLOCKS)
    functions = frozenset(a for a in given - analysis.scalars if calls.is_callable(analysis, a))
    functions = frozenset(a for a in functions - SOME_CLASS if not _is_vouched_for(a))
    passed = live.vouched(analysis) | (given - functions)
    return calls.call(analysis, functions, Arguments(more=passed, named=passed))


def _is_vouched_for(atom: Atom) -> bool:
    return type(atom) is Constant and (
        marks.is_trusted(atom.target) or marks.is_threadsafe(atom.target)
    )


# Thread-safe objects and libraries.


@once()
def _from_a_library(analysis: Analysis) -> Value:
    """Whatever a thread-safe library makes. It is taken not to pass on what it is given."""
    (vouched,) = live.vouched(analysis) - SCALAR
    return analysis.container(SCALAR, "a library's", lookup.kind_of(vouched)) | SCALAR


def instance_of(analysis: Analysis, cls: type) -> Value:
    """The value of an existing instance of a thread-safe class."""
    is_librarys = marks.is_threadsafe_module(classes.module_of(cls))
    return _from_a_library(analysis) if is_librarys else live.vouched(analysis)


def attribute(analysis: Analysis, owner: object, name: str) -> Value:
    """An attribute of a thread-safe object, class or module."""
    if type(owner) is not ModuleType:
        return instance_of(analysis, owner if classes.is_class(owner) else type(owner))
    member = analysis.guards.item(vars(owner), name)
    is_code = type(member) is FunctionType or classes.is_class(member)
    if (
        type(member) is ModuleType
        or (is_code and marks.is_threadsafe(member))
        or _changes_arguments(member)
    ):
        return only(analysis.constant(member))
    return _from_a_library(analysis)


def check_method(analysis: Analysis, name: str) -> None:
    """Search what this name calls, on any thread-safe object of the application that was met."""
    for path in list(analysis.paths()):
        types = filter(marks.is_threadsafe_class, path.types)
        for each in (*path.pinned, *(of_type(path.objects, cls)[0] for cls in types)):
            is_instance = not classes.is_namespace(each) and marks.is_threadsafe(each)
            method = classes.find(type(each), name) if is_instance else None
            if type(method) is FunctionType and reach.is_searched(each):
                owner = only(analysis.constant(each))
                if not _search(analysis, method, owner) and marks.asker.refusal:
                    raise OffenceError(marks.asker.refusal)


def _changes_arguments(target: object) -> bool:
    rule = catalogue.rule_for(target)
    return type(rule) is Rule and bool(rule.mutates or rule.stores)


def _read_shared(analysis: Analysis, given: Value) -> None:
    """A library is taken only to read the shared data that it is given."""
    for atom in _reached(analysis, given):
        if type(atom) is Shared:
            live.touch(analysis, atom)
            special_methods.look(analysis, live.follow(analysis, atom, Step.GRAPH), Look.TEXT)


@contextmanager
def overruling() -> Iterator[None]:
    """A refusal in this block goes against the user's word, so the user must be told."""
    try:
        yield
    except OffenceError as offence:
        marks.asker.refusal = marks.asker.refusal or offence.reason
        raise


def use(analysis: Analysis, arguments: Arguments, receiver: Atom | None = None) -> Value:
    """Call or change a thread-safe object. It may keep what it is given, for any other task."""
    given = arguments.everything()
    if receiver not in _from_a_library(analysis):
        with overruling():
            escapes.hand_over(analysis, given, "gives a thread-safe object")
        return live.vouched(analysis) | _call_unseen(analysis, given)
    with overruling():
        _read_shared(analysis, given)
    if any(kind and kind.stays for kind in map(lookup.kind_of, _reached(analysis, given))):
        analysis.affect(_ANY_USE_OF_A_REQUEST)
    return _from_a_library(analysis) | _call_unseen(analysis, given)


# Calls of existing functions and classes, and statements.


def call(analysis: Analysis, target: object, arguments: Arguments) -> Value | None:
    """None if the user has not vouched for it, or is overruled."""
    given = arguments.everything()
    if marks.is_trusted(target):
        made = live.vouched(analysis)
    elif not marks.is_threadsafe(target):
        return None
    elif marks.is_declared(target):
        return use(analysis, arguments)
    elif _changes_arguments(target):
        return None
    else:
        with overruling():
            _read_shared(analysis, given)
        made = _from_a_library(analysis)
    if (results := _run_searched(analysis, target, given)) is None:
        return None
    if not classes.is_async(target):
        return made | results
    # The function may have awaited what its callbacks gave, so its own result can be awaited.
    awaited = operations.wait(analysis, frozenset(a for a in results if not live.is_vouched(a)))
    return kinds.awaitable(analysis, made | awaited, given)


def run_statements(
    analysis: Analysis,
    function: CodeType,
    of: CodeType,
    namespace: dict[str, Any],
    given: list[Value],
) -> bool:
    """`function` holds some statements of the code `of`. Say whether they are taken on trust."""
    analysis.this_pass[_IN_A_SPAN] = True
    owners = (each for each in marks.trusted_with(of) if each.__globals__ is namespace)
    if not any(map(marks.is_trusted, owners)):
        return False
    subject = _statements(analysis, function, namespace)
    return _run_searched(analysis, subject, join(given)) is not None


@once(lambda code, namespace: id(code))
def _statements(analysis: Analysis, code: CodeType, namespace: dict[str, Any]) -> reach.Given:
    return reach.Given(code, namespace, {})

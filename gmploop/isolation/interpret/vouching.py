"""Calls of code that the user has vouched for, with `@parallel` or `threadsafe()`."""

from __future__ import annotations

from gmploop.isolation.domain import kinds
from gmploop.isolation.domain.analysis import Analysis, OffenceError
from gmploop.isolation.domain.values import Arguments, Constant, Shared, Value
from gmploop.isolation.facts import classes, reach
from gmploop.isolation.interpret import calls, escapes, live, lookup, operations
from gmploop.isolation.rules import Effect

_ANY_USE_OF_A_REQUEST = Effect.USES_CONNECTION | Effect.USES_REQUEST_STATE


def _call_unseen(analysis: Analysis, given: Value) -> Value:
    """Code that is not analysed may block, and may call any callable that it is given."""
    analysis.trusts, analysis.tiny = True, False
    analysis.affect(Effect.BLOCKS | Effect.RELEASES_GIL)
    functions = frozenset(a for a in given - analysis.scalars if calls.is_callable(analysis, a))
    passed = live.vouched(analysis) | (given - functions)
    results = calls.call(analysis, functions, Arguments(more=passed, named=passed))
    return live.vouched(analysis) | results


def use(analysis: Analysis, arguments: Arguments) -> Value:
    """Call or change a thread-safe object. It may keep what it is given, for any other task."""
    escapes.hand_over(analysis, arguments.everything(), "gives a thread-safe object")
    return _call_unseen(analysis, arguments.everything())


def call_trusted(analysis: Analysis, function: object, arguments: Arguments) -> Value:
    """Call a function marked `@parallel`, unless it can reach an object that is bound to home."""
    given = arguments.everything()
    search = reach.Search(analysis.guards, analysis.apps)
    search.add(function, "")
    for atom in escapes.reachable(analysis, given):
        if type(atom) is Shared:
            for each in atom.path.objects:
                search.add(each, atom.path.name)
        elif type(atom) is Constant:
            search.add(atom.target, "")
        elif (kind := lookup.kind_of(atom)) is not None and kind.stays:
            analysis.affect(_ANY_USE_OF_A_REQUEST)
    reason = search.run()
    if reason is not None:
        raise OffenceError(reason)
    result = _call_unseen(analysis, given)
    if search.uses_task:
        analysis.affect(Effect.USES_TASK)
    own = result - live.vouched(analysis)
    # The function may have awaited what its callbacks gave, so its own result can be awaited.
    promised = live.vouched(analysis) | operations.wait(analysis, own)
    return kinds.awaitable(analysis, promised, given) if classes.is_async(function) else result

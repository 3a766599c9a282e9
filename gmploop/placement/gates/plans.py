"""Lists the spans by which a run's heavy statements could leave home."""

from __future__ import annotations

import ast
from types import CodeType
from typing import Any, NamedTuple

from gmploop.isolation.spans import Span
from gmploop.placement.gates import statements as syntax
from gmploop.placement.gates import updates
from gmploop.placement.gates.statements import Statements

_HEAVY_SHARE = 0.1  # Of a run's time. A statement that takes less need not be in a span.
_MOST_ENDS = 3  # The heavy statements that are tried as the last of a span.


class Plan(NamedTuple):
    """A span, between two positions of a run."""

    start: int
    stop: int
    span: Span
    repeatable: Span | None
    """The same statements, if they can be run again. They must then change no existing object."""
    step: Span | None
    """All of a run that ends its function. It shows how many blocking calls that makes."""
    reads: Span | None
    """The same, without its plain updates."""
    may_be_a_wait: bool
    """Whether others may run meanwhile, if the span is that step's one blocking call."""


def make_plans(
    statements: Statements, seconds: list[float], code: CodeType, namespace: dict[str, Any]
) -> list[Plan]:
    """`seconds` is what each statement has taken.

    A span touches one end of the run at least, unless it is a handler's blocking call.
    """
    end, heaviest = statements.end, seconds.index(max(seconds))
    heavy = [at for at, each in enumerate(seconds) if each >= sum(seconds) * _HEAVY_SHARE]
    ranges, calls, step, reads = [], [], None, None
    for at in [*heavy[::-1][:_MOST_ENDS], heaviest]:
        ranges += [(0, stop) for stop in _stops_for(statements, at)]
    if statements.ends_function:
        if syntax.with_arguments_first(statements.body[heaviest]):  # Those may read shared data.
            ranges.insert(0, (2 * heaviest + 1, end))
        ranges += [(2 * at, end) for at in (0, *heavy[:1], heaviest)]
        calls = [(2 * heaviest, stop) for stop in _stops_for(statements, heaviest)]
        step, reads = (
            _span(
                statements, updates.without_updates(statements, only_variables=b), code, namespace
            )
            for b in (True, False)
        )
        step = step and step.as_a_sketch()
    plans = []
    for start, stop in dict.fromkeys([*ranges, *calls]):
        body = statements.between(start, stop)
        is_unseen = statements.seen_by_others.isdisjoint(syntax.bound_in(body))
        if is_unseen and (span := _span(statements, body, code, namespace)):
            again = span.repeatable() if not start and syntax.can_repeat(statements.body) else None
            plans.append(Plan(start, stop, span, again, step, reads, (start, stop) in calls))
    return sorted(plans, key=lambda each: not each.start % 2)


def _stops_for(statements: Statements, at: int) -> list[int]:
    return [2 * at + 2] + [2 * at + 1] * (statements.parts[at] is not None)


def _span(
    statements: Statements, body: list[ast.stmt], code: CodeType, namespace: dict[str, Any]
) -> Span | None:
    variables = statements.variables
    known = {*variables.own, *code.co_freevars}
    names = {n for n in syntax.names_in(body) if n in known or n.startswith(syntax.ARGUMENT)}
    if (
        any(map(syntax.awaits, body))
        or any(map(syntax.defines_coroutine, body))
        or not variables.rebound.isdisjoint(names)
    ):
        return None
    try:
        function = statements.as_function(body, sorted(names), code)
    except SyntaxError:  # They make no sense by themselves, as with `nonlocal`.
        return None
    if function.co_freevars:  # They use `super()`.
        return None
    return Span(function, code, namespace, statements.seen_by_others.union(code.co_freevars))

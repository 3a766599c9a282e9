"""Lists the spans by which a run's heavy statements could leave home."""

from __future__ import annotations

from types import CodeType
from typing import Any, NamedTuple

from gmploop.isolation.spans import Span
from gmploop.placement.gates import statements as syntax
from gmploop.placement.gates.statements import Statements

_HEAVY_SHARE = 0.1  # Of a run's time. A statement that takes less need not be in a span.


class Plan(NamedTuple):
    """A span, between two positions of a run."""

    start: int
    stop: int
    span: Span
    repeatable: Span | None
    """The same statements, if they can be run again. They must then change no existing object."""


def make_plans(
    statements: Statements, seconds: list[float], code: CodeType, namespace: dict[str, Any]
) -> list[Plan]:
    """`seconds` is what each statement has taken. A span touches one end of the run at least."""
    end, heaviest = 2 * len(seconds), seconds.index(max(seconds))
    heavy = [at for at, each in enumerate(seconds) if each >= sum(seconds) * _HEAVY_SHARE]
    ranges = []
    for at in [*heavy[-1:], heaviest]:
        ranges += [(0, 2 * at + 2)] + [(0, 2 * at + 1)] * (statements.parts[at] is not None)
    if statements.ends_function:
        if syntax.with_arguments_first(statements.body[heaviest]):  # Those may read shared data.
            ranges.insert(0, (2 * heaviest + 1, end))
        ranges += [(2 * at, end) for at in (0, *heavy[:1], heaviest)]
    plans = (_plan(statements, *each, code, namespace) for each in dict.fromkeys(ranges))
    return list(filter(None, plans))


def _plan(
    statements: Statements, start: int, stop: int, code: CodeType, namespace: dict[str, Any]
) -> Plan | None:
    body, variables = statements.between(start, stop), statements.variables
    known = {*variables.own, *code.co_freevars}
    names = {n for n in syntax.names_in(body) if n in known or n.startswith(syntax.ARGUMENT)}
    if (
        any(map(syntax.awaits, body))
        or any(map(syntax.defines_coroutine, body))
        or not statements.seen_by_others.isdisjoint(syntax.bound_in(body))
        or not variables.rebound.isdisjoint(names)
    ):
        return None
    try:
        function = statements.as_function(body, sorted(names), code)
    except SyntaxError:  # They make no sense by themselves, as with `nonlocal`.
        return None
    if function.co_freevars:  # They use `super()`.
        return None
    span = Span(function, code, namespace, statements.seen_by_others.union(code.co_freevars))
    may_repeat = syntax.can_repeat(statements.body) and syntax.assigns_before_reading(body)
    return Plan(start, stop, span, Span(function, code, namespace, None) if may_repeat else None)

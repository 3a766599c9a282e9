"""Judges a coroutine that is given to `go()`, which is the user's word in place of a proof."""

from __future__ import annotations

from dataclasses import replace
from types import CoroutineType
from typing import Any

from gmploop.compat.asyncio_internals import BOUND_CLASSES
from gmploop.isolation import catalogue, judges
from gmploop.isolation.domain.guards import CHANGING
from gmploop.isolation.facts import blocked, bytecode, classes, coroutines, reach
from gmploop.isolation.facts.coroutines import NewCoroutine
from gmploop.isolation.variants import remember
from gmploop.isolation.verdict import Level, Verdict


def _given(new: NewCoroutine, values: list[Any]) -> reach.Given:
    names = bytecode.parameters(new.code) + new.code.co_freevars
    given = dict(zip(names, values[new.first :], strict=False))
    for index, inner in new.inner.items():
        given[names[index - new.first]] = _given(inner, values)
    return reach.Given(new.code, new.namespace, given)


_MOST_SEARCHES = 8
_searches: dict[tuple[object, ...], tuple[reach.Search, ...]] = {}
"""Those that found nothing. Arguments that bring other code with them need another search."""
_ON_TRUST = Verdict(
    Level.PRIVATE,
    may_block=True,
    releases_gil=True,
    spawns=True,
    blocks_at=blocked.is_at_blocking_call,
    covers=lambda code: True,
)
_ON_TRUST_IN_A_TASK = replace(_ON_TRUST, uses_task=True)


def belongs_to_a_loop(cls: type) -> bool:
    """Whether it is one of asyncio's classes or an async client, which no word makes safe."""
    is_async = any(map(classes.has_coroutines, classes.mro(cls)))
    return issubclass(cls, BOUND_CLASSES) or (is_async and catalogue.is_home_bound(cls))


def judge_trusted(coro: Any) -> Verdict:
    """Take the user's word for a coroutine, unless it can reach an object that is bound to home."""
    if not bytecode.SUPPORTED:
        code = coro.cr_code if type(coro) is CoroutineType else None
        return judges.at_home(code, judges.UNKNOWN_BYTECODE, "")
    if not coroutines.is_new(coro):
        return _ON_TRUST_IN_A_TASK
    values: list[Any] = []
    parts: list[object] = []
    given, key = _given(coroutines.read(coro, values, parts), values), tuple(parts)
    known = _searches.get(key, ())
    search = next((each for each in known if each.is_clear([given])), None)
    if search is None:
        catalogue.refresh()
        search = reach.Search()
        try:
            reason = search.run([(given, "", None)])
        except CHANGING:
            return judges.at_home(given.code, "reaches data that cannot be searched", "")
        if reason is not None:
            return Verdict(Level.HOME, reason)
        remember(_searches, key, (search, *known[: _MOST_SEARCHES - 1]))
    return _ON_TRUST_IN_A_TASK if search.uses_task else _ON_TRUST

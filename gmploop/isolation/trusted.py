"""Judges a coroutine that is given to `go()`, which is the user's word in place of a proof."""

from __future__ import annotations

from dataclasses import replace
from types import CodeType, CoroutineType
from typing import Any

from gmploop.isolation import catalogue, judges
from gmploop.isolation.domain.guards import Guards
from gmploop.isolation.facts import blocked, bytecode, coroutines, reach
from gmploop.isolation.facts.classes import MISSING
from gmploop.isolation.facts.coroutines import NewCoroutine
from gmploop.isolation.variants import remember
from gmploop.isolation.verdict import Level, Verdict


def _search(search: reach.Search, new: NewCoroutine, values: list[Any]) -> None:
    code = new.code
    given = dict(
        zip(bytecode.parameters(code) + code.co_freevars, values[new.first :], strict=False)
    )
    for index, inner in new.inner.items():
        del given[code.co_varnames[index - new.first]]
        _search(search, inner, values)
    if catalogue.is_analysed(code, new.namespace):
        search.add_code(code, new.namespace, given)
    else:
        function = catalogue.function_with(code, new.namespace)
        search.uses_task |= function is MISSING
        for name, value in {code.co_name: function, **given}.items():
            search.add(value, name, (code, 0))


def _covers_anything(code: CodeType) -> bool:
    return True


def _is_alike(cls: type) -> bool:
    """Whether a search finds the same in every instance."""
    kind = catalogue.kind_of(cls)
    return cls in catalogue.simple_scalars or (kind is not None and kind.threadsafe)


_verdicts: dict[tuple[object, ...], tuple[Verdict, Guards, NewCoroutine]] = {}
_ON_TRUST = Verdict(
    Level.PRIVATE,
    may_block=True,
    releases_gil=True,
    spawns=True,
    blocks_at=blocked.is_at_blocking_call,
    covers=_covers_anything,
)
_ON_TRUST_IN_A_TASK = replace(_ON_TRUST, uses_task=True)


def judge_trusted(coro: Any) -> Verdict:
    """Take the user's word for a coroutine, unless it can reach an object that is bound to home."""
    if not bytecode.SUPPORTED:
        code = coro.cr_code if type(coro) is CoroutineType else None
        return judges.at_home(code, judges.UNKNOWN_BYTECODE, "")
    if not coroutines.is_new(coro):
        return _ON_TRUST_IN_A_TASK
    values: list[Any] = []
    parts: list[object] = []
    new, key = coroutines.read(coro, values, parts), tuple(parts)
    known = _verdicts.get(key)
    if known is not None and known[1].hold():
        return known[0]
    with judges.lock:
        catalogue.refresh()
        guards = Guards()
        search = reach.Search(guards)
        _search(search, new, values)
        reason = search.run()
        guards.identity(new.trusted and new.trusted())
        guards.seal()
    if reason is not None:
        return Verdict(Level.HOME, reason)
    verdict = _ON_TRUST_IN_A_TASK if search.uses_task else _ON_TRUST
    if not search.enters_data and all(map(_is_alike, map(type, values))):
        remember(_verdicts, key, (verdict, guards, new))
    return verdict

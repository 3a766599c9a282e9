"""Tells the user, once for each reason, where their word was not taken."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from inspect import ismodule
from types import CodeType
from typing import TYPE_CHECKING, Any

from gmploop.compat import recompiled
from gmploop.placement import granting
from gmploop.scheduler.scheduler import logger

if TYPE_CHECKING:
    from gmploop.isolation import Reason

_STAYS = "code stays home in spite of @parallel or threadsafe()"

warned_of: dict[tuple[str, str, str], Reason] = {}  # Guarded by its atomic operations.


def warn(outcome: str, reason: Reason) -> None:
    if (cause := (reason.file, reason.name, reason.why)) not in warned_of:
        warned_of[cause] = reason
        logger.warning("%s: %s", outcome, granting.describe(reason))


def warn_of_verdicts() -> None:
    """For home, after an analysis. Log handlers are the application's, and must run there."""
    overruled = getattr(sys.modules.get("gmploop.isolation.facts.marks"), "overruled", None)
    while overruled:
        try:
            reason = overruled.popleft()
        except IndexError:  # Another loop was faster.
            return
        warn(_STAYS, reason)


def warn_of_span(
    code: CodeType, namespace: dict[str, Any], names: Iterable[str], line: int, why: str
) -> None:
    """For heavy statements that use these names, and that no gate could send away."""
    from gmploop.isolation import Reason  # Here, because many programs never need it.
    from gmploop.isolation.facts import marks

    named = [each for each in map(namespace.get, names) if callable(each) or ismodule(each)]
    is_vouched_for = any(marks.is_trusted(each) or marks.is_threadsafe(each) for each in named)
    lines = {(code.co_filename, each) for _, _, each in code.co_lines()}
    # A verdict that has met a bound object has had a warning of its own.
    is_news = "bound to home" not in why and not any(
        (each.file, each.line) in lines for each in warned_of.copy().values()
    )
    if is_news and (is_vouched_for or marks.trusted_with(recompiled.original(code))):
        fix = "move the work into a coroutine of its own, and await gmploop.go() of that"
        warn(
            _STAYS,
            Reason(code.co_filename, line, code.co_qualname, f"cannot leave: {why}", fix=fix),
        )

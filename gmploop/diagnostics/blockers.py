"""Puts the analyser's reasons into the terms of the application's own lines."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from gmploop.compat import runtime
from gmploop.diagnostics.source_files import package_of

if TYPE_CHECKING:
    from gmploop.isolation import Reason

_CALL = re.compile(r"(.*?) \((.*):(\d+)\)", re.DOTALL)


@dataclass(frozen=True)
class Blocker:
    """One thing that keeps a line at home."""

    file: str
    line: int
    why: str
    fix: str


class Call(NamedTuple):
    function: str
    file: str
    line: int


def calls_of(reason: Reason) -> tuple[list[Call], Call | None]:
    """Return the calls up to the application's last, and the library's function that it calls."""
    found = filter(None, map(_CALL.fullmatch, reason.chain))
    calls = [Call(each[1], each[2], int(each[3])) for each in found]
    own = [at for at, each in enumerate(calls) if runtime.is_applications(each.file)]
    if not own:  # The application is itself installed.
        return calls, None
    beyond = (each for each in calls[own[-1] + 1 :] if not each.file.startswith("<string>"))
    return calls[: own[-1] + 1], next(beyond, None)


def reasons_in(reason: Reason | None) -> tuple[Reason, ...]:
    return () if reason is None else (reason, *reason.others)


def blockers_in(reason: Reason | None) -> list[Blocker]:
    return blockers_for(reasons_in(reason))


def blockers_for(reasons: Iterable[Reason]) -> list[Blocker]:
    return list(dict.fromkeys(map(_blocker, reasons)))


def _blocker(reason: Reason) -> Blocker:
    """What goes on inside a library is of no use to its user, so only its name is given."""
    calls, entry = calls_of(reason)
    if entry is None:
        why = reason.why if reason.file else f"{reason.name} {reason.why}"
        return Blocker(reason.file, reason.line, why, reason.fix)
    package, (name, _, method) = package_of(entry.file), entry.function.partition(".")
    why = f"uses {package}'s {name}, which gmploop cannot show to be safe on several threads"
    fix = (
        f"if you know that threads may use {package} at once, each with objects of its own, put"
        " only that work in a function marked @gmploop.parallel"
    )
    if method not in ("", "__init__", "__new__"):  # The object may be one that tasks share.
        fix = (
            f"use it after the heavy work, in a statement of its own. Or make a new one, and {fix}"
        )
    return Blocker(calls[-1].file, calls[-1].line, why, fix)

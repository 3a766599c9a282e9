"""Finds all that keeps some code at home, for reports. A verdict stops at the first such thing.

The code is interpreted once more. An instruction of the application that is refused, or that calls
a library in which something is, counts as one reason, and is taken to give an immutable value. What
is found decides nothing.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from types import CodeType
from typing import Any

from gmploop.compat.runtime import is_applications
from gmploop.isolation import locking
from gmploop.isolation.domain.analysis import Analysis, OffenceError
from gmploop.isolation.domain.values import SCALAR, Atom
from gmploop.isolation.interpret.interpreter import OPERATIONS, Frame, Operation
from gmploop.isolation.interpret.writes import check_stored
from gmploop.isolation.verdict import Reason

_MOST_STEPS = 40_000
_Found = dict[tuple[str, int, str], Reason]


class _Blank(frozenset[Atom]):
    """A slot of the stack that holds nothing, and that can be told from any other."""


def find_all(subject: CodeType | None, run: Callable[[Analysis], None]) -> tuple[Reason, ...]:
    analysis, found, writes = Analysis(subject), _Found(), _Found()
    go_on = partial(_go_on, found, writes)
    analysis.operations = {name: partial(go_on, each) for name, each in OPERATIONS.items()}
    try:
        with suppress(Exception):  # What has been found by then is still true.
            analysis.settle(partial(run, analysis))
        with suppress(Exception):
            try:
                check_stored(analysis)
            except OffenceError as offence:
                _note(found, offence.reason)
        return (*found.values(), *(() if locking.may_write(analysis) else writes.values()))
    finally:
        analysis.close()


def _note(found: _Found, reason: Reason) -> None:
    found.setdefault((reason.file, reason.line, reason.why), reason)


def _go_on(
    found: _Found, writes: _Found, operation: Operation, frame: Frame, argument: Any
) -> bool | None:
    analysis, stack = frame.analysis, frame.stack.copy()
    depth = len(analysis.frames)
    try:
        ends_block = operation(frame, argument)
        if analysis.writing is not None:  # It keeps only the first.
            _note(writes, analysis.writing)
            analysis.writing = None
        return ends_block
    except OffenceError as offence:
        if analysis.steps > _MOST_STEPS or not is_applications(frame.code.co_filename):
            raise
        _note(found, offence.reason)
    del analysis.frames[depth:]
    # On empty values, the operation shows what it does to the stack, and nothing else.
    blanks = [_Blank() for _ in stack]
    frame.stack = [*blanks]
    try:
        ends_block = operation(frame, argument)
    except OffenceError:
        return True
    kept = {id(blank): value for blank, value in zip(blanks, stack, strict=True)}
    frame.stack = [kept.get(id(each), each or SCALAR) for each in frame.stack]
    return ends_block

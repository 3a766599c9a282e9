"""Turns a verdict into a permit: what may leave home on this interpreter, and when that pays."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextvars import Context
from typing import TYPE_CHECKING

from gmploop import asyncio_internals as internals
from gmploop import interpreter
from gmploop.scheduler.permits import Cost, Permit

if TYPE_CHECKING:
    from gmploop.isolation import Reason, Verdict


def cost_rule_is_on() -> bool:
    """With GMPLOOP_COST_RULE=off, all that may leave home does. That is for tests."""
    text = os.environ.get("GMPLOOP_COST_RULE", "").strip().lower()
    if text not in ("", "on", "off"):
        raise ValueError(f"GMPLOOP_COST_RULE must be on or off, not {text!r}")
    return text != "off"


def may_leave(verdict: Verdict) -> bool:
    return verdict.level.name != "HOME" and (internals.CURRENT_TASK_PER_THREAD or not verdict.uses_task)


def can_gain(verdict: Verdict) -> bool:
    """With the GIL, pure Python is quicker at home."""
    return verdict.may_block or verdict.releases_gil or interpreter.runs_in_parallel()


def permit_for(verdict: Verdict, cost: Cost, context: Context) -> Permit:
    """`context` has the context variables that the code inherits, and was judged with."""
    return Permit(
        cost,
        holds=_in_context(verdict.holds, context.copy()),
        covers=verdict.covers,
        reads=verdict.level.name == "READING",
        may_block=verdict.may_block,
        blocks_at=verdict.blocks_at,
    )


def _in_context(check: Callable[[], bool], context: Context) -> Callable[[], bool]:
    return lambda: context.copy().run(check)  # A context can be entered by one thread at a time.


def guard_arguments(permit: Permit, coro: object) -> None:
    """Have a permit rest on a task's shared arguments too, which home may change at any turn."""


def describe(reason: Reason) -> str:
    fix = f" To free it: {reason.fix}." if reason.fix else ""
    return f"{os.path.basename(reason.file)}:{reason.line} {reason.why}.{fix}"

"""Turns a verdict into a permit: what may leave home on this interpreter, and when that pays."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextvars import Context
from functools import partial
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
    return verdict.level.name != "HOME" and (
        internals.CURRENT_TASK_PER_THREAD or not verdict.uses_task
    )


def can_gain(verdict: Verdict) -> bool:
    """With the GIL, pure Python is quicker at home."""
    return verdict.may_block or verdict.releases_gil or interpreter.runs_in_parallel()


def permit_for(verdict: Verdict, cost: Cost, context: Context, coro: object = None) -> Permit:
    """`context` and `coro` are what the verdict was reached with."""
    checks = [verdict.holds]
    if verdict.shares_arguments and coro is not None:
        checks.append(context.run(verdict.guard, coro))
    return Permit(
        cost,
        holds=partial(_all_hold, checks, context.copy()),
        covers=verdict.covers,
        reads=verdict.level.name == "READING",
        may_block=verdict.may_block,
        blocks_at=verdict.blocks_at,
    )


def _all_hold(checks: list[Callable[[], bool]], context: Context) -> bool:
    return all(map(context.copy().run, checks))  # One thread at a time can enter a context.


def describe(reason: Reason) -> str:
    fix = f" To free it: {reason.fix}." if reason.fix else ""
    return f"{os.path.basename(reason.file)}:{reason.line} {reason.why}.{fix}"

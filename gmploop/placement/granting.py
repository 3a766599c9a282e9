"""Turns a verdict into a permit, which is all that the scheduler knows of it."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextvars import Context
from functools import partial
from typing import TYPE_CHECKING

from gmploop.scheduler.cost import Cost
from gmploop.scheduler.permit import Permit, Section

if TYPE_CHECKING:
    from gmploop.isolation import Reason, Verdict
    from gmploop.scheduler.g import G


def permit_for(
    verdict: Verdict, cost: Cost, context: Context, coro: object, pays: Callable[[Cost], bool]
) -> Permit:
    checks = [verdict.holds] if verdict.uses_context else []
    if verdict.shares_arguments and coro is not None:
        checks.append(context.run(verdict.guard, coro))
    return Permit(
        cost,
        section=section_of(verdict),
        holds=partial(_all_hold, checks, context.copy()) if checks else lambda: True,
        covers=verdict.covers,
        reads=verdict.level.name != "PRIVATE",
        may_block=verdict.may_block,
        blocks_at=verdict.blocks_at,
        common=None if verdict.uses_context else verdict.holds,
        pays=pays,
    )


def section_of(verdict: Verdict) -> Section | None:
    if verdict.locking is None:
        return None
    from gmploop.placement import probed_lock  # Here, as it needs the analyser.

    return probed_lock.section_for(verdict.locking)


def for_next_code(g: G, permit: Permit) -> Permit:
    """Return terms for a G's next code that also suit what its earlier code has left running."""
    earlier, turns = g.permit, g.scheduler.turns
    if earlier is None or not earlier.lasting or len(parts := earlier.lasting | {permit}) == 1:
        return permit
    joint = Permit(
        permit.cost,
        holds=lambda: all(map(turns.still_holds, parts)),
        covers=lambda code: any(part.covers(code) for part in parts),
        reads=any(part.reads for part in parts),
        may_block=any(part.may_block for part in parts),
        blocks_at=permit.blocks_at,
    )
    joint.section = permit.section
    left = [s for part in parts - {permit} if (s := part.section) and s.may_linger]
    if left:
        from gmploop.placement import probed_lock

        modes = (each.mode for each in (*left, permit.section) if each)
        joint.section = probed_lock.for_whole_steps(max(modes))
    joint.lasting = earlier.lasting | permit.lasting
    return joint


def _all_hold(checks: list[Callable[[], bool]], context: Context) -> bool:
    return all(map(context.copy().run, checks))  # One thread at a time can enter a context.


def describe(reason: Reason) -> str:
    fix = f" To free it: {reason.fix}." if reason.fix else ""
    return f"{os.path.basename(reason.file)}:{reason.line} {reason.why}.{fix}"

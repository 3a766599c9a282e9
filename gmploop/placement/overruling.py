"""Tells the user, once for each reason, where their word was not taken."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING

from gmploop.placement import granting
from gmploop.scheduler.scheduler import logger

if TYPE_CHECKING:
    from gmploop.isolation import Reason

warned_of: set[str] = set()  # Guarded by its atomic operations.


def warn(outcome: str, reason: Reason) -> None:
    if (message := granting.describe(reason)) not in warned_of:
        warned_of.add(message)
        logger.warning("%s: %s", outcome, message)


def warn_of_verdicts() -> None:
    """For home, after an analysis. Log handlers are the application's, and must run there."""
    overruled = getattr(sys.modules.get("gmploop.isolation.facts.marks"), "overruled", None)
    while overruled:
        try:
            reason = overruled.popleft()
        except IndexError:  # Another loop was faster.
            return
        warn("code stays home in spite of @parallel or threadsafe()", reason)

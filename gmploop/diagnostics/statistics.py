"""A frozen snapshot of a loop's scheduler.

The counters are read without locks while their owners go on, so two of them may be a step apart.
"""

from __future__ import annotations

import asyncio
from dataclasses import dataclass
from time import monotonic
from typing import TYPE_CHECKING

from gmploop.base_loop import BaseLoop

if TYPE_CHECKING:
    from gmploop.loop import Loop


@dataclass(frozen=True)
class Stats:
    steps_away: int
    handoffs: int


def stats(loop: asyncio.AbstractEventLoop | None = None) -> Stats:
    scheduler = (loop or asyncio.get_running_loop()).scheduler
    return Stats(sum(p.steps for p in scheduler.ps), scheduler.handoffs)

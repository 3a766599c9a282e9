"""What is known of the tasks that one coroutine function makes."""

from __future__ import annotations

import opcode
from types import CodeType
from typing import TYPE_CHECKING

from gmploop.scheduler.cost import Cost

if TYPE_CHECKING:
    from gmploop.isolation import Verdict

WORTH_A_HOP = 0.0001
"""Seconds of work. A trip to another thread and back costs a good part of this."""

_MOST_PROBES = 1024  # Tasks that may leave home before any has shown that this pays.
_MOST_STRIKES = 16
_SLEEPING = frozenset({"asyncio", "sleep"})
_LOOPS = {n for name, n in opcode.opmap.items() if "BACKWARD" in name and "INTERRUPT" not in name}


class Site:
    """Any thread may update it without a lock. A lost update changes placement at most."""

    def __init__(self, code: CodeType) -> None:
        self.code = code  # Kept alive, because its id is the site's key.
        self.verdict: Verdict | None = None  # The latest, for reports.
        self.waits = False  # Whether one of its tasks has had timers or sockets of its own.
        self.forget()

    def forget(self) -> None:
        self.cost = Cost(self.code.co_qualname)  # Of a step.
        self.life = Cost(self.code.co_qualname)  # Of a whole task.
        self.probes = 0  # Tasks that have left home.
        self.strikes = 0  # Tasks in a row that could not leave home.

    def known(self) -> bool:
        return self.life.known()

    def heavy(self) -> bool:
        return self.cost.mean > WORTH_A_HOP or self.cost.usually_blocks()

    def worth_trying(self) -> bool:
        if self.strikes >= _MOST_STRIKES:
            return False
        if self.heavy() or self.life.mean > WORTH_A_HOP:
            return True
        return not self.known() and self.probes < _MOST_PROBES

    def give_up(self) -> None:
        self.strikes = _MOST_STRIKES


def looks_trivial(code: CodeType) -> bool:
    """A guess that spares the analysis: the code has no loop, and calls nothing but `sleep`."""
    return (
        _SLEEPING.issuperset(code.co_names)
        and not code.co_freevars
        and not any(type(constant) is CodeType for constant in code.co_consts)
        and _LOOPS.isdisjoint(code.co_code[::2])
    )

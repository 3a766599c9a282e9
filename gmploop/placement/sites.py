"""What is known of the tasks that one coroutine function makes."""

from __future__ import annotations

import opcode
from types import CodeType
from typing import TYPE_CHECKING

from gmploop.compat import asyncio_internals as internals
from gmploop.scheduler.cost import Cost

if TYPE_CHECKING:
    from gmploop.isolation import Verdict

_SLEEPING = frozenset({"asyncio", "sleep"})
_LOOPS = {n for name, n in opcode.opmap.items() if "BACKWARD" in name and "INTERRUPT" not in name}


class Site:
    """Any thread may update it without a lock. A lost update changes placement at most."""

    def __init__(self, code: CodeType) -> None:
        self.code = code  # Kept alive, because its id is the site's key.
        self.verdict: Verdict | None = None  # The latest, for reports.
        self.waits = False  # Whether one of its tasks has had timers or sockets of its own.
        self.is_trivial = _looks_trivial(code) or code.co_filename.startswith(internals.FOLDER)
        self.forget()

    def forget(self) -> None:
        self.cost = Cost(self.code.co_qualname)  # Of a step.
        self.life = Cost(self.code.co_qualname)  # Of a whole task.
        self.probes = 0  # Tasks that have left home.
        self.strikes = 0  # Tasks in a row that could not leave home.


def _looks_trivial(code: CodeType) -> bool:
    """A guess that spares the analysis: the code has no loop, and calls nothing but `sleep`."""
    return (
        _SLEEPING.issuperset(code.co_names)
        and not code.co_freevars
        and not any(type(constant) is CodeType for constant in code.co_consts)
        and _LOOPS.isdisjoint(code.co_code[::2])
    )

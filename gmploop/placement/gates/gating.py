"""Decides when the application's functions get their gates.

A coroutine that has started cannot be given any, and a task may run for the whole program. So a
file gets them when its first task is made. The other files get them once home is busy, except for
handlers that seem to block.
"""

from __future__ import annotations

import asyncio
import inspect
import opcode
import os
import sys
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial
from types import CodeType, CoroutineType, FunctionType, ModuleType
from typing import Any

from gmploop.compat import runtime
from gmploop.placement import guesses
from gmploop.placement.decision import Decision
from gmploop.placement.gates import waits

_LOOK_EVERY = 0.1  # Seconds.
_IO = frozenset({"create_subprocess_exec", "open_connection", "start_server", "to_thread"})
_ROUTERS = "litestar", "quart", "starlette.routing", "tornado.web"
_SHARING = frozenset(
    {"add", "append", "extend", "print", "put_nowait", "update"}
    | {"dump", "save", "to_csv", "write", "write_bytes", "write_text", "writerow", "writerows"}
)
_STORES = frozenset({"STORE_ATTR", "STORE_DEREF", "STORE_GLOBAL", "STORE_SUBSCR"})
_MOST_REMADE = 1024  # Tasks of one function, in a program without I/O.
_LARGEST_FILE = 16_000  # Bytes.
_TRY_EVERY = 0.5  # Seconds. Gates that have found nothing heavy switch themselves off.
_AT_A_TIME = 0.02  # Seconds of compiling.
_BUSY = 0.5  # A share of the time.


class Gating:
    """One for each loop. It belongs to home, except where a field says otherwise."""

    def __init__(self, decision: Decision) -> None:
        self._decision = decision
        self._scheduler = decision.scheduler
        self._files: set[str] = set()  # Those whose first task has been made.
        self._listed: set[str] = set()  # Those whose functions have been looked for.
        self._has_seen_handlers = False
        self._remade: dict[CodeType, int] = {}  # How many tasks each function has had.
        # The monitor's.
        self._since = self._parked = self._next_trial = 0.0
        # Written by home, and read by the monitor as hints. A chore empties the list.
        self._modules = 0  # How many there were when the application's functions were listed.
        self._pending: list[weakref.ref[FunctionType]] = []
        self._scheduler.monitor.duties.append(self._watch_home)

    @contextmanager
    def at_home(self) -> Iterator[None]:
        """Gates open only on the thread that is in this block."""
        here = waits.here
        outer, was_on = (here.decision, here.last_heavy), here.is_on
        here.decision = self._decision
        here.called_back = None  # Another loop's step may have had the same round and task id.
        waits.switch(True)
        try:
            yield
        finally:
            here.decision, here.last_heavy = outer
            waits.switch(was_on)

    def prepare(self, coro: Any) -> Any:
        """Return the coroutine that a new task should run in place of this one."""
        if not self._has_seen_handlers and not sys.modules.keys().isdisjoint(_ROUTERS):
            self._look_at_handlers()
        if type(coro) is not CoroutineType or not runtime.is_applications(coro.cr_code.co_filename):
            return coro
        code = coro.cr_code
        if id(code) in waits.gated:
            return coro
        may_wait = self._may_wait(coro)
        if not ((may_wait or self._may_start_early(code)) and self._is_wanted()):
            return coro
        if self._scheduler.running and _is_large(code.co_filename):
            return coro
        from gmploop.placement.gates import sources  # Here, because many programs never need it.

        if may_wait and code.co_filename not in self._files:
            self._files.add(code.co_filename)
            self._listed.add(code.co_filename)
            sources.give_gates(sources.functions_in(code.co_filename))
        return sources.remade(coro)

    def _look_at_handlers(self) -> None:
        """One that blocks cannot wait until home is busy, which it then is for a whole round."""
        if self._scheduler.running and self._is_wanted():
            self._has_seen_handlers = True
            self._decision.judges.add_chore(self._gate_blocking_handlers)

    def _gate_blocking_handlers(self) -> None:
        from gmploop.placement.gates import sources

        found = [each for each in sources.functions_in() if _seems_to_block(each())]
        if found:
            sources.give_gates(found)
            self._scheduler.home.call(waits.keep_on)

    def _may_start_early(self, code: CodeType) -> bool:
        """A guess that spares other programs the gates: it shares a result, and then ends."""
        if (count := self._remade.get(code)) is None:
            stores = any(opcode.opname[each] in _STORES for each in code.co_code[::2])
            shares = stores or not _SHARING.isdisjoint(code.co_names)
            count = 0 if shares and not guesses.awaits_in_a_loop(code) else _MOST_REMADE
        self._remade[code] = count + 1
        return count < _MOST_REMADE and asyncio.current_task(self._scheduler.loop) is not None

    def _may_wait(self, coro: Any) -> bool:
        """Without I/O there is no wait for a gate to follow."""
        uses_io = self._files or not _IO.isdisjoint(coro.cr_code.co_names)
        return bool(uses_io) or not sys.modules.keys().isdisjoint(waits.LIBRARIES)

    def _is_wanted(self) -> bool:
        return self._scheduler.is_stock() and not runtime.is_being_covered()

    def _watch_home(self, now: float) -> bool:
        """A duty of the monitor."""
        home, seconds = self._scheduler.home, now - self._since
        if home.waits_for_steps:  # It may be waiting for a verdict, which a call would cut short.
            return False
        if waits.gated and now > self._next_trial and not home.parked_since:
            self._next_trial = now + _TRY_EVERY
            home.call(waits.switch, True)
        if seconds >= _LOOK_EVERY and (self._pending or self._modules != len(sys.modules)):
            parked = home.parked_time + now - (home.parked_since or now)
            is_busy = parked - self._parked < seconds * _BUSY
            is_busy &= not self._decision.trial.stays_home  # Then it is so by choice.
            if is_busy and self._since and len(home.watches) > home.quiet_watches:
                home.call(self._gate_more)
            self._since, self._parked = now, parked
        return False

    def _gate_more(self) -> None:
        """Have a few more functions get their gates. Verdicts go first."""
        if not self._is_wanted():
            self._modules = len(sys.modules)
        elif self._decision.judges.is_idle():
            from gmploop.placement.gates import sources

            if not self._pending:
                self._modules, files = len(sys.modules), _applications_files()
                if self._listed and files <= self._listed:  # To list them would search the heap.
                    return
                self._listed, self._pending = files, sources.functions_in()
            self._decision.judges.add_chore(partial(sources.give_gates, self._pending, _AT_A_TIME))


def give_gates_to(handler: object) -> bool:
    """For a handler that stays home. Call it in the background. Say whether it seems to block."""
    from gmploop.placement.gates import sources

    functions = [] if runtime.is_being_covered() else sources.functions_of(handler)
    sources.give_gates(list(map(weakref.ref, functions)))
    return any(map(_seems_to_block, functions))


def _applications_files() -> set[str]:
    modules = (each for each in sys.modules.copy().values() if type(each) is ModuleType)
    files = (vars(each).get("__file__") for each in modules)
    return {file for file in files if type(file) is str and runtime.is_applications(file)}


def _seems_to_block(function: FunctionType | None) -> bool:
    if function is None or not function.__code__.co_flags & inspect.CO_COROUTINE:
        return False
    return guesses.names_blocking_call({*function.__code__.co_names}, function.__globals__, [])


@cache
def _is_large(file: str) -> bool:
    """Compiling such a file would hold home up. It gets its gates in the background."""
    return os.path.exists(file) and os.path.getsize(file) > _LARGEST_FILE

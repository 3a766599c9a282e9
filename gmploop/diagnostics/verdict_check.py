"""In debug mode, checks that no code runs away from home without a verdict that covers it.

It needs `sys.monitoring`, so Python 3.12. The events are turned on by the first step on an M.
"""

from __future__ import annotations

import functools
import sys
import threading
import traceback
import weakref
from collections.abc import Callable
from types import CodeType
from typing import TYPE_CHECKING, Any

from gmploop.compat import probes
from gmploop.diagnostics.escaping import printable
from gmploop.scheduler.scheduler import logger

if TYPE_CHECKING:
    from gmploop.scheduler.g import G
    from gmploop.scheduler.handles import Ready
    from gmploop.scheduler.permit import Permit
    from gmploop.scheduler.scheduler import Scheduler

_monitoring: Any = vars(sys)["monitoring"]
_EVENTS = _monitoring.events.PY_START, _monitoring.events.PY_RESUME

# These modules call the application's hooks, such as log handlers, importers and `__repr__`, even
# for debug mode's own messages. No verdict could cover such calls, so they are not reported.
_HOOK_CALLERS = (
    "logging", "importlib._bootstrap", "reprlib", "traceback", "warnings", "_py_warnings",
    "asyncio.format_helpers", "gmploop.isolation.judges",
)  # fmt: skip


class _ThisThread(threading.local):
    check: VerdictCheck | None = None  # Set while an M is in a round of a checked loop.


_this_thread = _ThisThread()


class _Subscription:
    """The process's use of `sys.monitoring`, kept for as long as any loop needs it."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._users = 0  # Guarded by _lock.
        self._tool = 0  # Guarded by _lock.

    def join(self) -> None:
        from gmploop.isolation.catalogue import is_library_code

        with self._lock:
            self._users += 1
            if self._users > 1:
                return
            self._tool = probes.claim_tool("gmploop")
            if not self._tool:
                logger.warning("gmploop: sys.monitoring is in use, so verdicts are not checked")
                return
            for event in _EVENTS:
                callback = functools.partial(_on_entry, is_library_code, {})
                _monitoring.register_callback(self._tool, event, callback)
            _monitoring.set_events(self._tool, sum(_EVENTS))

    def leave(self) -> None:
        with self._lock:
            self._users -= 1
            if not self._users and self._tool:
                _monitoring.set_events(self._tool, 0)
                for event in _EVENTS:
                    _monitoring.register_callback(self._tool, event, None)
                _monitoring.free_tool_id(self._tool)


_subscription = _Subscription()


def _on_entry(
    is_library_code: Callable[[CodeType], bool], files: dict[str, bool], code: CodeType, _: int
) -> object:
    """`files` caches `is_library_code` by file name. Its atomic operations guard it."""
    if (library := files.get(code.co_filename)) is None:
        library = files[code.co_filename] = is_library_code(code)
    if library:
        return _monitoring.DISABLE
    if (check := _this_thread.check) is not None:
        check.inspect(code)
    return None


class VerdictCheck:
    """Reports to one loop's exception handler, once for each function."""

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._lock = threading.Lock()
        self._joined = False  # Written under _lock.
        self._closed = False  # Guarded by _lock.
        self._reported: set[CodeType] = set()  # Written under _lock.
        # Guarded by _lock. A connection's earlier requests may have left tasks and timers behind.
        self._permits: weakref.WeakKeyDictionary[G, set[Permit]] = weakref.WeakKeyDictionary()

    def around(self, run_round: Callable[[Ready], None]) -> Callable[[Ready], None]:
        here = self._scheduler.here

        def run_checked_round(ready: Ready) -> None:
            if here.m is None:
                run_round(ready)
                return
            if not self._joined:
                self._join()
            _this_thread.check = self
            try:
                run_round(ready)
            finally:
                _this_thread.check = None

        return run_checked_round

    def _join(self) -> None:
        with self._lock:
            if not (self._joined or self._closed):
                _subscription.join()
                self._joined = True

    def close(self) -> None:
        with self._lock:
            self._closed = True
            if self._joined:
                _subscription.leave()

    def inspect(self, code: CodeType) -> None:
        here = self._scheduler.here
        if here.m is None or here.m.permit is None:  # The collector is running, or a listener.
            return
        with self._lock:
            permits = self._permits.setdefault(here.g, set())
        permits.add(here.m.permit)  # Only the G's owner touches its set.
        if code in self._reported or any(permit.covers(code) for permit in permits):
            return
        frames = [frame for frame, _ in traceback.walk_stack(sys._getframe())]
        if any(frame.f_globals.get("__name__") in _HOOK_CALLERS for frame in frames):
            return
        with self._lock:
            if code in self._reported:
                return
            self._reported.add(code)
        message = (
            f"gmploop ran {code.co_qualname} ({code.co_filename}:{code.co_firstlineno}) away from"
            f" home, but the verdict on {here.m.permit.cost.name} does not cover it"
        )
        self._scheduler.home.call(
            self._scheduler.loop.call_exception_handler, {"message": printable(message)}
        )

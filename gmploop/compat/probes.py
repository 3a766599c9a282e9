"""Has the interpreter call gmploop at chosen places in running code, through `sys.monitoring`.

A probe needs no source, and also reaches a coroutine that has started. Code without one runs at
full speed.
"""

import functools
import sys
from collections.abc import Callable
from contextlib import suppress
from types import CodeType
from typing import Any

_monitoring: Any = getattr(sys, "monitoring", None)  # It came with Python 3.12.
_FREE_IDS = 4, 3  # The others are meant for debuggers, coverage, profilers and optimisers.

NEVER_AGAIN: object = getattr(_monitoring, "DISABLE", None)
"""A callback returns this to hear no more of that instruction."""


def claim_tool(name: str) -> int:
    """Take one of `sys.monitoring`'s tool ids. Return 0 if none is free."""
    for number in _FREE_IDS if _monitoring else ():
        with suppress(ValueError):  # It is taken.
            _monitoring.use_tool_id(number, name)
            return number
    return 0


@functools.cache
def _tool() -> int:
    return claim_tool("gmploop probes")


def are_available() -> bool:
    return bool(_tool())


def watch(code: CodeType, event: str, callback: Callable[..., object]) -> None:
    """Call back for an event of `sys.monitoring` in this code. An event has only one callback."""
    number = getattr(_monitoring.events, event)
    _monitoring.register_callback(_tool(), number, callback)
    _monitoring.set_local_events(
        _tool(), code, _monitoring.get_local_events(_tool(), code) | number
    )


def watch_everything(callback: Callable[..., object] | None) -> None:
    """Call back at every jump and every start of a function, or no longer. That is slow."""
    events = _monitoring.events
    for each in events.JUMP, events.PY_START:
        _monitoring.register_callback(_tool(), each, callback)
    _monitoring.set_events(_tool(), events.JUMP | events.PY_START if callback else 0)


def listen_again() -> None:
    """Undo every `NEVER_AGAIN`."""
    _monitoring.restart_events()

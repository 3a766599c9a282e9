"""An asyncio event loop with Go's G/M/P scheduler."""

# ruff: noqa: F403, F405

import sys
from typing import TYPE_CHECKING

if sys.platform == "win32":
    raise ImportError("gmploop needs a Unix system such as Linux or macOS, and this is Windows.")

from gmploop.loop import Loop
from gmploop.policy import GMPPolicy, new_event_loop, run
from gmploop.reports import report, stats

__all__ = [
    "Chan", "ChanClosed", "ChanEmpty", "ChanFull", "Closed", "Default", "GMPPolicy", "Lock", "Loop",
    "Received", "Recv", "Send", "Sent", "TimedOut", "at_home", "go", "new_event_loop", "parallel",
    "report", "run", "select", "select_blocking", "stats", "threadsafe",
]  # fmt: skip

if TYPE_CHECKING:
    from gmploop.sync import *
else:

    def __getattr__(name: str) -> object:
        """Most programs use none of the names in `sync`, so the first use imports them."""
        if name not in __all__:
            raise AttributeError(f"module 'gmploop' has no attribute {name!r}")
        from gmploop import sync

        globals().update({each: getattr(sync, each) for each in sync.__all__})
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})

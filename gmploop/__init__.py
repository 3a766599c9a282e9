"""An asyncio event loop with Go's G/M/P scheduler."""

import sys

if sys.platform == "win32":
    raise ImportError("gmploop needs a Unix system such as Linux or macOS, and this is Windows.")

from gmploop.loop import Loop
from gmploop.policy import GMPPolicy, new_event_loop, run
from gmploop.reports import report, stats
from gmploop.sync.channels import Chan, ChanClosed, ChanEmpty, ChanFull
from gmploop.sync.explicit import at_home, go, parallel, threadsafe
from gmploop.sync.locks import Lock
from gmploop.sync.selection import (
    Closed,
    Default,
    Received,
    Recv,
    Send,
    Sent,
    TimedOut,
    select,
    select_blocking,
)

__all__ = [
    "Chan", "ChanClosed", "ChanEmpty", "ChanFull", "Closed", "Default", "GMPPolicy", "Lock", "Loop",
    "Received", "Recv", "Send", "Sent", "TimedOut", "at_home", "go", "new_event_loop", "parallel",
    "report", "run", "select", "select_blocking", "stats", "threadsafe",
]  # fmt: skip

"""`go()`, channels, `select` and `Lock`, and how they wait.

An object is *bound* if only the loop's thread may use it, as with a future or an `asyncio.Queue`.
"""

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
    "Chan", "ChanClosed", "ChanEmpty", "ChanFull", "Closed", "Default", "Lock", "Received", "Recv",
    "Send", "Sent", "TimedOut", "at_home", "go", "parallel", "select", "select_blocking",
    "threadsafe",
]  # fmt: skip

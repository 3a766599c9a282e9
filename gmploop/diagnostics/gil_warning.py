"""Warns, once in a process, that its Python code cannot use several cores, and says why."""

import threading

from gmploop.compat import runtime
from gmploop.scheduler.scheduler import logger

# Python turns the GIL on while it loads an extension, and off again if the extension allows that.
# So the GIL must stay on for this many seconds before it is reported.
_LONGEST_IMPORT = 0.5

_warned = threading.Lock()  # Acquired by the thread that logs the warning, and never released.


def limitation() -> str:
    return (
        f"Python code runs on one core: {runtime.why_not_in_parallel()}. "
        "Blocking calls, and C code that releases the GIL, still run in parallel."
    )


class GilWarning:
    """Home checks before a run and when the loop closes. The monitor checks during a run."""

    def __init__(self) -> None:
        self._gil_since = 0.0  # When the GIL was first seen on, or 0. Only the monitor uses it.

    def check(self) -> None:
        if not runtime.runs_in_parallel() and _warned.acquire(False):
            logger.warning("gmploop: %s", limitation())

    def tick(self, now: float) -> bool:
        if _warned.locked() or runtime.runs_in_parallel():
            self._gil_since = 0.0
            return False
        self._gil_since = self._gil_since or now
        if now - self._gil_since > _LONGEST_IMPORT:
            self.check()
        return True

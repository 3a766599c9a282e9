"""Says, once in a process, why its Python code cannot use several cores."""

import threading

from gmploop.compat import runtime
from gmploop.scheduler.scheduler import logger

# Python turns the GIL on while it loads any extension, and off again if that does not need it.
_LONGEST_IMPORT = 0.5

_unsaid = threading.Lock()  # Taken, for good, by whoever says it.


def limitation() -> str:
    return (
        f"Python code runs on one core: {runtime.why_not_in_parallel()}. "
        "Blocking calls, and C code that releases the GIL, still run in parallel."
    )


class CoreWatch:
    """Home looks around a run. The monitor ticks during it, as an import may turn the GIL on."""

    def __init__(self) -> None:
        self._gil_since = 0.0  # The monitor's: when it first saw the GIL on, or 0.

    def look(self) -> None:
        if not runtime.runs_in_parallel() and _unsaid.acquire(False):
            logger.warning("gmploop: %s", limitation())

    def tick(self, now: float) -> bool:
        if _unsaid.locked() or runtime.runs_in_parallel():
            self._gil_since = 0.0
            return False
        self._gil_since = self._gil_since or now
        if now - self._gil_since > _LONGEST_IMPORT:
            self.look()
        return True

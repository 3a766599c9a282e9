"""The three ways to get a loop."""

import asyncio
from collections.abc import Coroutine
from functools import partial
from typing import Any, TypeVar

from gmploop.compat import asyncio_internals as internals
from gmploop.compat.runtime import choose_procs
from gmploop.loop import Loop

T = TypeVar("T")


def new_event_loop(procs: int | None = None) -> Loop:
    """Return a new loop. This is a `loop_factory` for `asyncio.run` and `asyncio.Runner`.

    `procs` is how many threads may run isolated code at once. The default is GMPLOOP_PROCS, or else
    the number of CPUs that this process may use.
    """
    return Loop(procs)


def run(main: Coroutine[Any, Any, T], procs: int | None = None, debug: bool | None = None) -> T:
    """Run a coroutine on a new loop and return its result, as `asyncio.run` does."""
    if internals.running_loop() is not None:
        raise RuntimeError("gmploop.run() cannot be called from a running event loop")
    try:
        with asyncio.Runner(debug=debug, loop_factory=partial(Loop, procs)) as runner:
            asyncio.set_event_loop(runner.get_loop())  # A Runner leaves this to its factory.
            return runner.run(main)
    finally:
        asyncio.set_event_loop(None)


class GMPPolicy(internals.DefaultPolicy):  # type: ignore[misc]
    """An event loop policy whose loops are gmploop's. Python 3.16 has no policies: use `run`."""

    def __init__(self, procs: int | None = None) -> None:
        super().__init__()
        self._procs = choose_procs(procs)

    def new_event_loop(self) -> Loop:
        return Loop(self._procs)

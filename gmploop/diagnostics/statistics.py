"""`gmploop.stats()`. Its records are slow to define, so the first call imports them."""

from __future__ import annotations

import asyncio
from typing import TYPE_CHECKING, Any

from gmploop.io.base_loop import BaseLoop

if TYPE_CHECKING:
    from gmploop.diagnostics.snapshot import Stats


def stats(loop: asyncio.AbstractEventLoop | None = None) -> Stats:
    """Return a snapshot of a gmploop loop, by default the running one. Any thread may call this."""
    from gmploop.diagnostics.snapshot import take_snapshot

    return take_snapshot(own_loop(loop, "stats"))


def own_loop(loop: asyncio.AbstractEventLoop | None, caller: str) -> Any:
    """Return the given loop, or else the running one. It must be gmploop's."""
    chosen = asyncio.get_running_loop() if loop is None else loop
    if not isinstance(chosen, BaseLoop):
        kind = type(chosen)
        raise RuntimeError(
            f"gmploop.{caller}() needs a gmploop loop, not {kind.__module__}.{kind.__qualname__}"
        )
    return chosen

"""What a loop tells of itself."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gmploop.loop import Loop


def attach(loop: Loop) -> None:
    """Called once for each new loop."""


def before_run(loop: Loop) -> None:
    """Called at home at the start of each run."""


def detach(loop: Loop) -> None:
    """Called when a loop has been closed."""

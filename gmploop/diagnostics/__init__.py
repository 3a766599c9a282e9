"""What a loop tells of itself. Nothing in this package decides where code runs."""

from __future__ import annotations

from typing import Any

from gmploop.diagnostics.observer import Observer


def attach(loop: Any) -> None:
    """Called once for each new loop."""
    loop.observer = None
    try:
        loop.observer = Observer(loop)
    except ValueError:
        loop.close()
        raise


def before_run(loop: Any) -> None:
    """Called at home at the start of each run."""
    loop.observer.before_run()


def detach(loop: Any) -> None:
    """Called when a loop has been closed."""
    if (observer := getattr(loop, "observer", None)) is not None:
        observer.close()

"""What gmploop knows of frameworks and clients: one package for each, behind `Integration`.

To add a framework, write its package and list it in `_ALL`. `import gmploop` imports that package's
`__init__`, which must therefore import neither its framework nor the analyser until it is called.

A client needs only a package with the client's name. Its `table` module describes the client to
the analyser, and is imported once the client has been. `pools` says how to share its connections.
"""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from gmploop import registry
from gmploop.integrations import aiohttp, pools
from gmploop.io.services import Service
from gmploop.io.task_loop import TaskLoop

if TYPE_CHECKING:
    from gmploop.isolation import Reason


class Integration(Protocol):
    """The names that a package's `__init__` defines. A client adopts no server and has no apps."""

    TABLES: Mapping[str, tuple[str, ...]]
    """For each package, the modules whose `LIBRARY` describes it to the analyser."""

    def adopt(self, loop: TaskLoop, factory: Any) -> Service | None:
        """Return a service for a protocol factory, if that is one of the framework's servers."""

    def prepare_for_threads(self) -> None:
        """Make the library safe for several threads, if it is in use.

        This is called whenever code is about to leave home, so it must be quick after the first.
        """

    def preview(self, app: object, options: dict[str, Any], *, startup: bool) -> Preview | None:
        """Return a preview for `gmploop explain`, if this is one of the framework's apps.

        `options` are those that the program would serve with. Without `startup`, the app's own
        code for starting and stopping is skipped.
        """


class Preview(Protocol):
    """An app that is set up as if to serve, without listening."""

    notes: list[str]
    """Sentences for the end of the report."""

    async def start(self) -> Any:
        """Set the app up, and return the protocol factory that it would give the loop."""

    async def stop(self) -> None:
        """Undo `start`, even if that failed."""

    def bypass(self) -> Reason | None:
        """Say why the app's connections would not go through the loop, if they would not."""

    def route_names(self) -> list[str]:
        """For a server that stays home as a whole. Empty if its routes cannot be listed."""


_ALL: tuple[Integration, ...] = (aiohttp,)

for _each in _ALL:
    registry.tables.update(_each.TABLES)
for _table in Path(__file__).parent.glob("*/table.py"):
    registry.tables[_table.parent.name] = (f"{__name__}.{_table.parent.name}.table",)


def adopt(loop: TaskLoop, factory: Any) -> Service:
    services = (each.adopt(loop, factory) for each in _ALL)
    return next(filter(None, services), None) or Service(loop, factory)


def prepare_for_threads() -> bool:
    """False if the code that is about to leave home must not."""
    for each in _ALL:
        each.prepare_for_threads()
    return pools.prepare_for_threads()


def preview(app: object, options: dict[str, Any], *, startup: bool) -> Preview:
    """`app` must be one of a framework that is listed here."""
    return next(filter(None, (each.preview(app, options, startup=startup) for each in _ALL)))

"""What gmploop knows of frameworks and clients: one package for each, behind `Integration`.

To add a framework, write its package and list it in `_ALL`. `import gmploop` imports that package's
`__init__`, which must therefore import neither its framework nor the analyser until it is called.
A web framework also has a `previews` module, for `gmploop explain` and the reports.

A client needs only a package with the client's name. Its `table` module describes the client to
the analyser, and is imported once the client has been. `pools` says how to share its connections.
"""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any, Protocol

from gmploop import registry
from gmploop.integrations import aiohttp
from gmploop.io.services import Service
from gmploop.io.task_loop import TaskLoop


class Integration(Protocol):
    """The names that a package's `__init__` defines."""

    TABLES: Mapping[str, tuple[str, ...]]
    """For each package, the modules whose `LIBRARY` describes it to the analyser."""

    def adopt(self, loop: TaskLoop, factory: Any) -> Service | None:
        """Return a service for a protocol factory, if that is one of the framework's servers."""

    def prepare_for_threads(self) -> None:
        """Make the library safe for several threads, if it is in use.

        This is called whenever code is about to leave home, so it must be quick after the first.
        """


_ALL: tuple[Integration, ...] = (aiohttp,)

for _each in _ALL:
    registry.tables.update(_each.TABLES)
for _name in os.listdir(_folder := os.path.dirname(__file__)):
    if os.path.exists(os.path.join(_folder, _name, "table.py")):
        registry.tables[_name] = (f"{__name__}.{_name}.table",)


def adopt(loop: TaskLoop, factory: Any) -> Service:
    services = (each.adopt(loop, factory) for each in _ALL)
    return next(filter(None, services), None) or Service(loop, factory)


def prepare_for_threads() -> bool:
    """False if the code that is about to leave home must not."""
    from gmploop.integrations import pools  # Here, because many programs never need it.

    for each in _ALL:
        each.prepare_for_threads()
    return pools.prepare_for_threads()

"""An `import` inside a function. It may run no module's body, which could do anything."""

from __future__ import annotations

import importlib
import importlib.util
import sys
from contextlib import suppress
from types import ModuleType
from typing import Any

from gmploop.isolation import catalogue
from gmploop.isolation.domain.analysis import Analysis, once
from gmploop.isolation.domain.values import Value
from gmploop.isolation.facts import classes
from gmploop.isolation.interpret import live


@once()
def _preload(analysis: Analysis, name: str) -> None:
    """Import a module of Python's that has a table. Nobody can tell when that was done."""
    if name not in sys.modules and classes.is_standard(name) and catalogue.has_entries(name):
        with analysis.off_the_clock(), suppress(ImportError):
            root = importlib.util.find_spec(name.partition(".")[0])
            if root and (
                not root.has_location or str(root.origin).startswith(classes.STANDARD_DIRECTORY)
            ):
                importlib.import_module(name)
                catalogue.refresh()


@once()
def _is_absent(analysis: Analysis, package: str) -> bool:
    """Whether an import of it can only fail, as that of an optional dependency does."""
    analysis.guards.contents(sys.path)
    analysis.guards.contents(sys.meta_path)
    is_imported = analysis.guards.item(sys.modules, package) is not classes.MISSING
    return not is_imported and importlib.util.find_spec(package) is None


def module(
    analysis: Analysis, namespace: dict[str, Any], name: str, level: int, wanted: Any
) -> Value | None:
    """What an import gives, or None if it fails. `wanted` is set for `from name import ...`."""
    name = importlib.util.resolve_name("." * level + name, namespace.get("__package__"))
    package = name.partition(".")[0]
    for each in (name, *(f"{name}.{part}" for part in wanted or ())):
        _preload(analysis, each)
    found = analysis.guards.item(sys.modules, name)
    if found is classes.MISSING and _is_absent(analysis, package):
        return None
    if type(found) is not ModuleType:
        why = f"imports {name}, which has yet to be loaded"
        analysis.refuse(name, why, "import it at the top of the module")
    return live.constant(
        analysis, found if wanted else analysis.guards.item(sys.modules, package), name
    )

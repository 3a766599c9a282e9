"""What `gmploop explain` and the reports ask of web frameworks.

Each framework's package has a `previews` module that fits `Framework`. It imports the framework.
"""

from __future__ import annotations

import gc
import importlib
import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from types import FunctionType
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from gmploop.isolation import Reason

Keep = Callable[[object, dict[str, Any]], None]
"""Is given an app that was about to be served, with those options that affect verdicts."""

_MODULES = {"aiohttp": "aiohttp.web", "starlette": "starlette.applications"}
"""For each package here, the module that has its framework's class of apps."""


class Framework(Protocol):
    APP: type
    SERVING: frozenset[str]
    """Names by which a program shows that it goes on to serve an app."""

    def app_in(self, value: object) -> Any:
        """Return the app that this is or wraps, or None."""

    def routes(self, app: Any) -> Iterator[tuple[str, object]]:
        """Yield the name and the handler of each."""

    def capturing(self, keep: Keep) -> AbstractContextManager[None]:
        """Have each way to serve an app call `keep` instead."""

    def preview(self, value: Any, options: dict[str, Any], *, startup: bool) -> Preview | None:
        """None if the framework's connections always stay home.

        Without `startup`, the app's own code for starting and stopping is skipped.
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


def frameworks() -> list[Any]:
    """List those that the program has imported."""
    used = (name for name, module in _MODULES.items() if module in sys.modules)
    return [importlib.import_module(f"{__package__}.{name}.previews") for name in used]


def framework_of(value: object) -> Framework | None:
    """Return the framework of an app. None for anything else."""
    return next((each for each in frameworks() if each.app_in(value) is not None), None)


@contextmanager
def capturing(keep: Keep) -> Iterator[None]:
    """Have every installed framework call `keep`, in place of serving."""
    with ExitStack() as stack:
        for name in _MODULES:
            with suppress(ImportError):
                framework = importlib.import_module(f"{__package__}.{name}.previews")
                stack.enter_context(framework.capturing(keep))
        yield


@contextmanager
def replacing(owner: object, name: str, value: object) -> Iterator[None]:
    """Set an attribute of a module or a class for a while."""
    own = vars(owner).get(name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        delattr(owner, name) if own is None else setattr(owner, name, own)


def functions_of(handler: Any) -> list[FunctionType]:
    """Return the function behind a handler, or the methods of a view."""
    members = vars(handler).values() if isinstance(handler, type) else [handler]
    bare = (getattr(each, "__func__", getattr(each, "func", each)) for each in members)
    return [inspect.unwrap(each) for each in bare if type(each) is FunctionType]


def routes_in_memory() -> Iterator[tuple[str, object]]:
    """Yield the routes of every app in the process."""
    for framework in frameworks():
        classes = [framework.APP]
        for each in classes:
            classes += each.__subclasses__()
        for app in gc.get_referrers(*classes):
            if type(app) in classes:
                with suppress(Exception):  # The app is only half made.
                    yield from list(framework.routes(app))

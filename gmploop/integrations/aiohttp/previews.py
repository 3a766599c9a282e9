"""Sets an app up as `web.run_app` would, without listening. It works with any aiohttp."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import aiohttp
from aiohttp import web

from gmploop.integrations.aiohttp.apps import name_of, walk
from gmploop.integrations.previews import Keep, replacing
from gmploop.isolation import Reason

APP = web.Application
SERVING = frozenset({"run_app", "AppRunner"})
_LOGGING_OPTIONS = "access_log", "access_log_class", "access_log_format", "logger"


def app_in(value: object) -> web.Application | None:
    app = value.app if isinstance(value, web.AppRunner) else value
    return app if isinstance(app, web.Application) else None


def routes(app: Any) -> Iterator[tuple[str, object]]:
    with suppress(AttributeError):  # A custom router need not list its routes.
        yield from [(name_of(route), route and route.handler) for route, _ in walk(app)]


@contextmanager
def capturing(keep: Keep) -> Iterator[None]:
    def run_app(app: object, **options: object) -> None:
        keep(app, {name: options[name] for name in _LOGGING_OPTIONS if name in options})

    async def setup(runner: web.AppRunner) -> None:
        keep(runner, {})

    with replacing(web, "run_app", run_app), replacing(web.AppRunner, "setup", setup):
        yield


class AppPreview:
    def __init__(self, app: Any, options: dict[str, Any], *, startup: bool) -> None:
        self._runner = app if isinstance(app, web.AppRunner) else web.AppRunner(app, **options)
        if not startup:
            app = self._runner.app
            for signal in app.on_startup, app.on_shutdown, app.on_cleanup:
                signal.clear()
        self.notes: list[str] = []
        if "aiofastnet" in sys.modules:
            note = "aiofastnet is in use. Servers that it makes bypass the loop, and stay home."
            self.notes.append(note)

    async def start(self) -> Any:
        await self._runner.setup()
        return self._runner.server

    async def stop(self) -> None:
        await self._runner.cleanup()

    def bypass(self) -> Reason | None:
        server = [module for name, module in sys.modules.copy().items() if "aiohttp.web" in name]
        if all(vars(module).get("aiofastnet") is None for module in server):
            return None
        why = f"is installed, so aiohttp {aiohttp.__version__} serves with it and bypasses the loop"
        return Reason("", 0, "aiofastnet", why, fix="uninstall aiofastnet")


preview = AppPreview

"""Sets an app up as `web.run_app` would, without listening. It works with any aiohttp."""

import sys
from typing import Any

import aiohttp
from aiohttp import web

from gmploop.integrations.aiohttp.apps import name_of, walk
from gmploop.isolation import Reason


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

    def route_names(self) -> list[str]:
        try:
            return [name_of(route) for route, _ in walk(self._runner.app)]
        except AttributeError:  # A custom router need not list its routes.
            return []

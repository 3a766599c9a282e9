"""Sets an aiohttp app up as `web.run_app` would, and asks the loop's own adapter about it."""

from __future__ import annotations

import sys
from dataclasses import replace
from typing import Any

import aiohttp
from aiohttp import web

from gmploop import integrations
from gmploop.cli.errors import blame
from gmploop.diagnostics.rows import Row, row_for_entry
from gmploop.integrations.aiohttp import routes
from gmploop.io.services import HomeService
from gmploop.isolation import Reason
from gmploop.loop import Loop

_BYPASS = Reason(
    "",
    0,
    "aiofastnet",
    f"is installed, so aiohttp {aiohttp.__version__} serves with it and bypasses the loop",
    fix="uninstall aiofastnet",
)


async def judge(
    loop: Loop, app: Any, options: dict[str, Any], *, startup: bool
) -> tuple[list[Row], list[str]]:
    """Return the rows and the notes of a report on an app or an `AppRunner`."""
    runner = app if isinstance(app, web.AppRunner) else web.AppRunner(app, **options)
    notes = []
    if not startup:
        for signal in runner.app.on_startup, runner.app.on_shutdown, runner.app.on_cleanup:
            signal.clear()
        notes.append("Start-up was skipped. Routes that use what it stores may be judged wrongly.")
    if "aiofastnet" in sys.modules:
        notes.append("aiofastnet is in use. Servers that it makes bypass the loop, and stay home.")
    try:
        with blame("starting the app", "--no-startup skips that"):
            await runner.setup()
        return _rows(loop, runner), notes
    finally:
        with blame("stopping the app"):
            await runner.cleanup()


def _rows(loop: Loop, runner: web.AppRunner) -> list[Row]:
    service = integrations.service_for(loop, runner.server)
    if _serves_with_aiofastnet():
        reason = _BYPASS
    elif isinstance(service, HomeService):
        reason = service.reason
    else:
        return [row_for_entry(entry, loop.decision) for entry in service.entries()]
    row = Row("(any request)", "home", "home", reason)
    try:
        return [replace(row, name=routes.name_of(route)) for route, _ in routes.walk(runner.app)]
    except AttributeError:  # A custom router need not list its routes.
        return [row]


def _serves_with_aiofastnet() -> bool:
    server = [module for name, module in sys.modules.copy().items() if "aiohttp.web" in name]
    return any(vars(module).get("aiofastnet") is not None for module in server)

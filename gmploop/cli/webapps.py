"""Sets a web app up without serving it, and asks the loop where each of its routes would run."""

from __future__ import annotations

from typing import Any

from gmploop import integrations
from gmploop.cli.errors import blame
from gmploop.diagnostics.rows import Row, row_for_entry
from gmploop.io.services import HomeService, Service
from gmploop.loop import Loop

_SKIPPED = "Start-up was skipped. Routes that use what it stores may be judged wrongly."


async def judge(
    loop: Loop, app: Any, options: dict[str, Any], *, startup: bool
) -> tuple[list[Row], list[str]]:
    """Return the rows and the notes of a report on an app."""
    preview = integrations.preview(app, options, startup=startup)
    notes = preview.notes if startup else [_SKIPPED, *preview.notes]
    try:
        with blame("starting the app", "--no-startup skips that"):
            factory = await preview.start()
        return _rows(loop.service_for(factory), preview), notes
    finally:
        with blame("stopping the app"):
            await preview.stop()


def _rows(service: Service, preview: integrations.Preview) -> list[Row]:
    reason = preview.bypass() or (service.reason if isinstance(service, HomeService) else None)
    if reason is None:
        return [row_for_entry(entry, service.loop.decision) for entry in service.entries()]
    return [
        Row(name, "home", "home", reason) for name in preview.route_names() or ["(any request)"]
    ]

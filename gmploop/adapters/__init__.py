"""One package for each framework that gmploop knows. None is imported before its framework is."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any

from gmploop.services import Service

if TYPE_CHECKING:
    from gmploop.loop import Loop


def service_for(loop: Loop, factory: Any) -> Service:
    service = next((s for s in loop.services if s.factory is factory and s.fits_here()), None)
    if service is None and "aiohttp.web_server" in sys.modules:
        from gmploop.adapters.aiohttp import server

        service = server.adopt(loop, factory)
    service = service or Service(loop, factory)
    loop.services.add(service)
    return service


def prepare_libraries() -> None:
    """Make the libraries in use safe for several threads. Call this before code leaves home."""
    if "aiohttp.client_proto" in sys.modules:
        from gmploop.adapters.aiohttp import parsers

        parsers.install()

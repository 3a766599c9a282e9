"""One package for each framework that gmploop knows. None is imported before its framework is."""

from __future__ import annotations

import functools
import sys
from typing import TYPE_CHECKING, Any

from gmploop import registry
from gmploop.compat import versions
from gmploop.io.services import HomeService, Service

if TYPE_CHECKING:
    from gmploop.loop import Loop

_TABLES = "gmploop.integrations.aiohttp.tables"
registry.tables.update(
    aiohttp=(f"{_TABLES}.server", f"{_TABLES}.client"), aiohttp_jinja2=(f"{_TABLES}.templates",)
)


def service_for(loop: Loop, factory: Any) -> Service:
    service = next((s for s in loop.services if s.factory is factory and s.fits_here()), None)
    service = service or _new_service(loop, factory)
    loop.services.add(service)
    return service


def _new_service(loop: Loop, factory: Any) -> Service:
    if getattr(sys.modules.get("aiohttp.web_server"), "Server", None) not in type(factory).__mro__:
        return Service(loop, factory)
    from gmploop.integrations.aiohttp import originals

    if why := originals.obstacle():
        return HomeService(loop, factory, why, "use versions that gmploop knows, without patches")
    from gmploop.integrations.aiohttp import web_service

    return web_service.adopt(loop, factory)


def prepare_libraries() -> None:
    """Make the libraries in use safe for several threads. Call this before code leaves home."""
    if "aiohttp.client_proto" in sys.modules:
        _prepare_aiohttp()


@functools.cache
def _prepare_aiohttp() -> None:
    from gmploop.integrations.aiohttp.versions import AIOHTTP

    if not versions.unread(AIOHTTP):  # No code that uses another version is let out.
        from gmploop.integrations.aiohttp import parsers

        parsers.install()

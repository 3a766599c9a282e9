"""Reads the structure of an app: its routes, its sub-apps and their middlewares."""

from collections.abc import Iterator
from typing import Any

from aiohttp.web_urldispatcher import PrefixedSubAppResource

from gmploop.integrations.aiohttp.originals import is_aiohttps_own

Apps = tuple[Any, ...]


def middlewares_of(apps: Apps) -> list[Any]:
    """Outermost first, with those that aiohttp adds itself."""
    if not apps or not apps[0]._run_middlewares:
        return []
    return [each for app in apps for each, _ in reversed(app._middlewares_handlers)]


def walk(app: Any, outer: Apps = ()) -> Iterator[tuple[Any, Apps]]:
    """Yield each route with the apps around it, outermost first, and None for each app's 404."""
    apps = (*outer, app)
    yield None, apps
    for resource in app.router.resources():
        if isinstance(resource, PrefixedSubAppResource):
            yield from walk(resource._app, apps)
        else:
            for route in resource:
                yield route, apps


def name_of(route: Any) -> str:
    return f"{route.method} {route.resource.canonical or '/'}" if route else "(no route)"


def has_stock_routing(app: Any) -> bool:
    """Say whether finding a request's route runs aiohttp's code alone, and never suspends."""
    if app._has_legacy_middlewares or not is_aiohttps_own(app.router.resolve):
        return False
    for resource in app.router.resources():
        rule = getattr(resource, "_rule", None)
        hooks = (
            resource.resolve,
            getattr(resource, "_match", resource.resolve),
            rule.match if rule else resource.resolve,
        )
        if not all(map(is_aiohttps_own, hooks)):
            return False
        if isinstance(resource, PrefixedSubAppResource) and not has_stock_routing(resource._app):
            return False
    return True

"""Lists the routes of a Starlette or FastAPI app, and takes it from uvicorn before it is served."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from starlette.applications import Starlette

from gmploop.integrations.previews import Keep, replacing

APP = Starlette
SERVING = frozenset({"uvicorn"})


def app_in(value: object) -> Starlette | None:
    return value if isinstance(value, Starlette) else None


def routes(app: Any, prefix: str = "") -> Iterator[tuple[str, object]]:
    # Where FastAPI has this, an included router's routes are not among the app's own.
    flatten = getattr(sys.modules.get("fastapi.routing"), "iter_route_contexts", iter)
    for route in flatten(app.routes):
        path = prefix + (getattr(route, "path", None) or "")
        if (endpoint := getattr(route, "endpoint", None)) is None:
            yield from routes(route, path) if getattr(route, "routes", None) else ()
        elif not str(getattr(endpoint, "__module__", "")).startswith("fastapi."):  # Not its docs.
            methods = set(getattr(route, "methods", None) or "*")
            yield f"{','.join(sorted(methods - {'HEAD'} or methods))} {path or '/'}", endpoint


@contextmanager
def capturing(keep: Keep) -> Iterator[None]:
    import uvicorn

    def configure(config: Any, app: object, *_: object, **options: Any) -> None:
        target: Any = uvicorn.importer.import_from_string(app)
        keep(target() if options.get("factory") else target, {})

    with replacing(uvicorn.Config, "__init__", configure):
        yield


def preview(value: Any, options: dict[str, Any], *, startup: bool) -> None:
    pass

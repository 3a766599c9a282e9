"""Product photos, scaled on demand."""

import io
import tempfile
from collections.abc import AsyncIterator
from pathlib import Path

from aiohttp import web
from PIL import Image, ImageOps

from .settings import SETTINGS

FOLDER = web.AppKey("photo_folder", Path)
COLOURS = ("tomato", "gold", "seagreen", "steelblue", "orchid")

routes = web.RouteTableDef()


async def album(app: web.Application) -> AsyncIterator[None]:
    """Draw some pictures to stand in for photos."""
    drawing = Image.effect_mandelbrot((640, 480), (-2.2, -1.2, 1, 1.2), 60)
    with tempfile.TemporaryDirectory() as folder:
        app[FOLDER] = Path(folder)
        for number, colour in enumerate(COLOURS):
            ImageOps.colorize(drawing, colour, "white").save(app[FOLDER] / f"{number}.jpg")
        yield


@routes.get(r"/thumbnails/{size:\d{1,4}}/{id:\d{1,9}}.jpg", name="thumbnail")
async def thumbnail(request: web.Request) -> web.Response:
    size = int(request.match_info["size"])
    if size not in request.app[SETTINGS].thumbnail_sizes:
        raise web.HTTPNotFound(text="No such size")
    number = int(request.match_info["id"]) % len(COLOURS)
    output = io.BytesIO()
    with Image.open(request.app[FOLDER] / f"{number}.jpg") as photo:
        photo.thumbnail((size, size), Image.Resampling.LANCZOS)
        photo.save(output, "JPEG", quality=85)
    return web.Response(body=output.getvalue(), content_type="image/jpeg")

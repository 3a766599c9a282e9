from pathlib import Path

import aiohttp_jinja2
import jinja2
from aiohttp import web

from . import api, auth, backends, feed, metrics, pages, photos
from .settings import SETTINGS, Settings


def make_app(settings: Settings) -> web.Application:
    app = web.Application(middlewares=[metrics.measure, auth.authenticate])
    app[SETTINGS] = settings
    aiohttp_jinja2.setup(
        app,
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        context_processors=[pages.page_context],
        filters={"money": pages.money},
    )
    for module in (pages, photos, auth, api, feed, metrics):
        app.add_routes(module.routes)
    app.cleanup_ctx.extend([backends.database, backends.cache, backends.upstream, photos.album])
    app.on_startup.extend([auth.load_accounts, pages.load_shop_window, feed.open_feed])
    app.on_shutdown.append(feed.close_feed)
    return app

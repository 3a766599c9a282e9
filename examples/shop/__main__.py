import asyncio

from aiohttp import web

import gmploop

from .app import make_app
from .settings import Settings

settings = Settings.from_environment()
asyncio.set_event_loop_policy(gmploop.GMPPolicy())
web.run_app(make_app(settings), host=settings.host, port=settings.port)

"""Serves any aiohttp application on given sockets."""

import inspect
import pkgutil
import socket
import ssl
from typing import Any

from aiohttp import web

BACKLOG = 4096


async def serve(
    sockets: list[socket.socket], app: str, certificate: str | None = None, **options: Any
) -> web.AppRunner:
    """Serve what the factory named ``module:function`` makes of the options."""
    tls = None
    if certificate:
        tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        tls.load_cert_chain(certificate)
    application = pkgutil.resolve_name(app)(**options)
    if inspect.isawaitable(application):
        application = await application
    runner = web.AppRunner(application, access_log=None)
    await runner.setup()
    for listener in sockets:
        await web.SockSite(runner, listener, ssl_context=tls, backlog=BACKLOG).start()
    return runner

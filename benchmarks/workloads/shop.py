"""The example shop."""

from typing import Any

from aiohttp import web

from examples.shop.app import make_app
from examples.shop.settings import Settings


def make_shop(**settings: Any) -> web.Application:
    return make_app(Settings(**settings))

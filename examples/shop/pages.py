"""The HTML pages."""

from typing import Any

import aiohttp_jinja2
from aiohttp import web

from .auth import USER
from .backends import DATABASE
from .settings import SETTINGS

SHOP_WINDOW = web.AppKey("shop_window", list[dict[str, Any]])
CATEGORIES = ("garden", "kitchen", "study")

routes = web.RouteTableDef()


def money(cents: int, currency: str) -> str:
    return f"{currency}{cents // 100:,}.{cents % 100:02}"


async def page_context(request: web.Request) -> dict[str, Any]:
    return {"settings": request.app[SETTINGS], "user": request.get(USER), "categories": CATEGORIES}


async def load_shop_window(app: web.Application) -> None:
    query = "SELECT id, name, category, cents FROM products ORDER BY cents, id LIMIT 48"
    app[SHOP_WINDOW] = [dict(row) for row in await app[DATABASE].fetch(query)]


@routes.get("/", name="front")
@aiohttp_jinja2.template("front.html")
async def front(request: web.Request) -> dict[str, Any]:
    return {"products": request.app[SHOP_WINDOW]}


@routes.get("/categories/{name:[a-z]+}", name="category")
async def category(request: web.Request) -> web.Response:
    name = request.match_info["name"]
    query = "SELECT id, name, cents FROM products WHERE category = $1 ORDER BY name"
    products = await request.app[DATABASE].fetch(query, name)
    if not products:
        raise web.HTTPNotFound(text="No such category")
    context = {"category": name, "products": products}
    return aiohttp_jinja2.render_template("category.html", request, context)

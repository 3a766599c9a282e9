"""The JSON API."""

import json

import aiohttp
from aiohttp import web

from .auth import USER, login_required
from .backends import CACHE, DATABASE, UPSTREAM
from .feed import broadcast
from .models import Order, Product
from .settings import SETTINGS
from .validation import read_body

CACHE_SECONDS = 60

routes = web.RouteTableDef()


@routes.get(r"/api/products/{id:\d{1,9}}")
async def product(request: web.Request) -> web.Response:
    query = "SELECT * FROM products WHERE id = $1"
    row = await request.app[DATABASE].fetchrow(query, int(request.match_info["id"]))
    if row is None:
        raise web.HTTPNotFound(text="No such product")
    return web.json_response(Product(**row).model_dump())


@routes.get("/api/categories")
async def categories(request: web.Request) -> web.Response:
    summary = await request.app[CACHE].get("categories")
    if summary is None:
        rows = await request.app[DATABASE].fetch(
            "SELECT category, count(*), min(cents) FROM products GROUP BY 1 ORDER BY 1"
        )
        summary = json.dumps([dict(row) for row in rows]).encode()
        await request.app[CACHE].set("categories", summary, ex=CACHE_SECONDS)
    return web.json_response(body=summary)


@routes.get("/api/rates")
async def rates(request: web.Request) -> web.Response:
    try:
        async with request.app[UPSTREAM].get(request.app[SETTINGS].rates_url) as response:
            response.raise_for_status()
            return web.json_response(await response.json())
    except (aiohttp.ClientError, TimeoutError):
        raise web.HTTPBadGateway(text="The rates are unavailable") from None


@routes.post("/api/orders")
@login_required
async def place_order(request: web.Request) -> web.Response:
    order = await read_body(request, Order)
    async with request.app[DATABASE].acquire() as connection, connection.transaction():
        cents = await connection.fetchval(
            "UPDATE products SET stock = stock - $2 WHERE id = $1 AND stock >= $2 RETURNING cents",
            order.product_id,
            order.quantity,
        )
        if cents is None:
            raise web.HTTPConflict(text="Out of stock")
        await connection.execute(
            "INSERT INTO orders (customer, product_id, quantity) VALUES ($1, $2, $3)",
            request[USER],
            order.product_id,
            order.quantity,
        )
    await broadcast(request.app, {"event": "sale", **order.model_dump()})
    return web.json_response({"cents": cents * order.quantity}, status=201)

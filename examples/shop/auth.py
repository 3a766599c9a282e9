"""Passwords and tokens."""

import functools
from datetime import UTC, datetime, timedelta

import bcrypt
import jwt
from aiohttp import web
from aiohttp.typedefs import Handler

from .models import Credentials
from .settings import SETTINGS
from .validation import read_body

DEMO_PASSWORDS = {"customer": "open sesame", "owner": "correct horse"}
TOKEN_LIFETIME = timedelta(hours=12)
ACCOUNTS = web.AppKey("accounts", dict[str, bytes])
USER = web.RequestKey("user", str)

routes = web.RouteTableDef()


async def load_accounts(app: web.Application) -> None:
    app[ACCOUNTS] = {
        name: bcrypt.hashpw(password.encode(), bcrypt.gensalt(app[SETTINGS].bcrypt_rounds))
        for name, password in DEMO_PASSWORDS.items()
    }


def make_token(name: str, secret: str) -> str:
    claims = {"sub": name, "exp": datetime.now(UTC) + TOKEN_LIFETIME}
    return jwt.encode(claims, secret, algorithm="HS256")


@web.middleware
async def authenticate(request: web.Request, handler: Handler) -> web.StreamResponse:
    scheme, _, token = request.headers.get("Authorization", "").partition(" ")
    if scheme == "Bearer":
        try:
            claims = jwt.decode(token, request.app[SETTINGS].secret, algorithms=["HS256"])
        except jwt.InvalidTokenError as error:
            raise web.HTTPUnauthorized(text=f"Bad token: {error}") from None
        request[USER] = claims["sub"]
    return await handler(request)


def login_required(handler: Handler) -> Handler:
    @functools.wraps(handler)
    async def check(request: web.Request) -> web.StreamResponse:
        if USER not in request:
            raise web.HTTPUnauthorized(text="Log in first")
        return await handler(request)

    return check


@routes.post("/login")
async def login(request: web.Request) -> web.Response:
    credentials = await read_body(request, Credentials)
    hashed = request.app[ACCOUNTS].get(credentials.name)
    if hashed is None or not bcrypt.checkpw(credentials.password.encode(), hashed):
        raise web.HTTPUnauthorized(text="Wrong name or password")
    return web.json_response({"token": make_token(credentials.name, request.app[SETTINGS].secret)})

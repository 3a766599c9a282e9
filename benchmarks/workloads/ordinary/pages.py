"""An aiohttp site whose time goes to libraries."""

import logging
from dataclasses import dataclass
from datetime import UTC, datetime

import markdown
import structlog
from aiohttp import web
from marshmallow import Schema, fields

ARTICLE = 3 * "# Sorting\n\nSome *text*, and [a link](/).\n\n```python\nprint(sorted(xs))\n```\n\n"

structlog.configure(logger_factory=structlog.stdlib.LoggerFactory())
logging.basicConfig(level=logging.INFO)
log = structlog.get_logger()


@dataclass
class Author:
    name: str
    email: str


@dataclass
class Post:
    id: int
    title: str
    created: datetime
    author: Author


class AuthorSchema(Schema):
    name = fields.String()
    email = fields.Email()


class PostSchema(Schema):
    id = fields.Integer()
    title = fields.String()
    created = fields.DateTime()
    author = fields.Nested(AuthorSchema)


POSTS = [
    Post(n, f"Post {n}", datetime.now(UTC), Author(f"user{n}", f"user{n}@example.com"))
    for n in range(150)
]
posts_schema = PostSchema(many=True)


async def article(request):
    html = markdown.markdown(ARTICLE, extensions=["fenced_code", "codehilite"])
    return web.Response(text=html, content_type="text/html")


async def posts(request):
    data = posts_schema.dump(POSTS)
    log.info("listed posts", count=len(data))
    return web.json_response(data)


def make_app():
    app = web.Application()
    app.add_routes([web.get("/article", article), web.get("/posts", posts)])
    return app

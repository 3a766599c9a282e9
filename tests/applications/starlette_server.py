"""A Starlette application for uvicorn to serve."""

import asyncio

from starlette.applications import Starlette
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route


async def loop_package(request):
    return PlainTextResponse(type(asyncio.get_running_loop()).__module__.partition(".")[0])


async def echo(request):
    return Response(await request.body())


def in_a_thread(request):
    return PlainTextResponse(request.path_params["word"].upper())


app = Starlette(
    routes=[
        Route("/loop", loop_package),
        Route("/echo", echo, methods=["POST"]),
        Route("/upper/{word}", in_a_thread),
    ]
)

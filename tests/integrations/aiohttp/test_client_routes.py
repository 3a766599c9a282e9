"""Routes that use a shared client follow their trial, and lose no request when it turns."""

import aiohttp
import pytest
from aiohttp import web
from webtools import app_with, converse, known_only, on_threads, parallel_only, place, serving

from gmploop.placement.trials import Trial
from support.services import HOST

pytestmark = [parallel_only, known_only, pytest.mark.gmploop_only]


async def test_they_move_both_ways_and_every_reply_is_right(monkeypatch):
    def flip(trial, count, is_in_doubt=None):
        trial.stays_home ^= is_in_doubt is not None
        return True

    async def echo(request):
        return web.Response(text=request.query["n"])

    async def proxy(request):
        async with session.get("/echo", params={"n": request.query["n"]}) as response:
            return web.Response(text=f"{await response.text()} {place()}")

    monkeypatch.setattr(Trial, "review", flip)
    monkeypatch.setattr("gmploop.integrations.aiohttp.routes._MOST_ON_TRIAL", 1)
    async with (
        serving(app_with(echo=echo)) as upstream,
        aiohttp.ClientSession(f"http://{HOST}:{upstream}") as session,
        serving(app_with(proxy=proxy)) as port,
    ):
        turns, paths = ["home"], [f"/proxy?n={number}" for number in range(10)]
        while len(turns) < 4:
            for answers in await on_threads(*[(converse, port, paths)] * 4):
                numbers, places = zip(*(text.split() for _, text in answers), strict=True)
                assert numbers == tuple(map(str, range(10)))
                turns += {*places} - {turns[-1]} if len({*places}) == 1 else ()

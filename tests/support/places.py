"""Runs one test both at home and on a free G."""

import asyncio
import functools
import inspect
import sys

import pytest

import gmploop
from support.loops import on_gmploop


def start_free(coroutine):
    """Start a coroutine on a G of its own; stock asyncio makes a plain task of it."""
    return gmploop.go(coroutine) if on_gmploop() else asyncio.create_task(coroutine)


async def after_a_wait(test):
    await asyncio.sleep(0.001)  # A task gets a G of its own once it has really waited.
    await test()


def anywhere(test):
    """Run an async test at home, and again on a free G with its own sockets and timers."""

    @functools.wraps(test)
    async def placed(place, **fixtures):
        if place == "home":
            await test(**fixtures)
        else:
            await start_free(after_a_wait(functools.partial(test, **fixtures)))

    place = inspect.Parameter("place", inspect.Parameter.POSITIONAL_OR_KEYWORD)
    placed.__signature__ = inspect.Signature([place, *inspect.signature(test).parameters.values()])
    # Before 3.14 asyncio keeps one current task for a whole loop, and these tests ask for it.
    places = ["home", "free"] if sys.version_info >= (3, 14) else ["home"]
    return pytest.mark.parametrize("place", places)(placed)

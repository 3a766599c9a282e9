"""What the tests of task spreading have in common."""

import asyncio
import sys

import pytest

import gmploop
from gmploop.compat.recompiled import original
from support.loops import on_gmploop

NEVER = 3600
PATIENCE = 10  # Seconds after which a wait that should end at once is taken for a hang.

needs_a_task_per_thread = pytest.mark.skipif(
    sys.version_info < (3, 14), reason="code that asks for its task stays at home"
)


def tasks_that_left(function):
    return sum(site.probes for site in sites_of(function))


def sites_of(function):
    everything, code = asyncio.get_running_loop().placement.sites.values(), function.__code__
    return [site for site in everything if original(site.codes[0]) is original(code)]


def assert_left_home(function, *, uses_task=False):
    """Without this, a test would pass just as well if the analyser kept its tasks at home."""
    if on_gmploop() and (sys.version_info >= (3, 14) or not uses_task):
        sites = sites_of(function)
        assert any(site.probes for site in sites), [site.verdict for site in sites]
        assert gmploop.stats().steps_away


async def turns(count):
    for _ in range(count):
        await asyncio.sleep(0)


def spin(rounds):
    return sum(number * number for number in range(rounds))


async def compute(rounds):
    return spin(rounds)


async def fail(rounds, label):
    spin(rounds)
    raise ValueError(label)


async def sleeper():
    spin(10)
    await asyncio.sleep(NEVER)

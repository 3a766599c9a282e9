"""In debug mode, code that runs on a worker outside its verdict is reported."""

import asyncio
import dataclasses
import sys
import time

import pytest

import gmploop
from gmploop.placement import granting

pytestmark = [
    pytest.mark.gmploop_only,
    pytest.mark.skipif(sys.version_info < (3, 12), reason="needs sys.monitoring"),
]


def helper():
    time.sleep(0.001)


async def job():
    helper()


async def spread():
    """Tasks run at home until their verdict is there."""
    before, deadline = gmploop.stats().steps_away, time.monotonic() + 90
    while gmploop.stats().steps_away == before:
        assert time.monotonic() < deadline
        await asyncio.gather(*(job() for _ in range(6)))


def is_subscribed():
    return "gmploop" in map(sys.monitoring.get_tool, range(6))


@pytest.fixture
def faulty_analyser(monkeypatch):
    """Gives verdicts that have overlooked `helper`."""
    permit_for = granting.permit_for

    def overlook(verdict, *arguments, **options):
        def covers(code):
            return code is not helper.__code__ and verdict.covers(code)

        return permit_for(dataclasses.replace(verdict, covers=covers), *arguments, **options)

    monkeypatch.setattr(granting, "permit_for", overlook)


def test_sound_verdicts_pass_and_closing_unsubscribes(loop):
    loop.set_debug(True)
    loop.run_until_complete(asyncio.sleep(0))
    assert not is_subscribed()
    loop.run_until_complete(spread())
    assert is_subscribed()
    loop.close()
    assert not is_subscribed()


def test_code_outside_the_verdict_is_reported_once(loop, faulty_analyser):
    errors = []
    loop.set_exception_handler(lambda loop, context: errors.append(context["message"]))
    loop.set_debug(True)
    loop.run_until_complete(spread())
    (message,) = errors
    assert f"ran helper ({__file__}:{helper.__code__.co_firstlineno}) away from home" in message
    assert "the verdict on job" in message


def test_nothing_is_watched_outside_debug_mode(loop, faulty_analyser):
    loop.set_debug(False)
    loop.run_until_complete(spread())
    assert not is_subscribed()


def test_debug_mode_may_be_switched_during_a_run(loop):
    async def switch():
        for debug in (True, False):
            loop.set_debug(debug)
            async with asyncio.timeout(90):
                while is_subscribed() is not debug:
                    await spread()

    loop.set_debug(False)
    loop.run_until_complete(switch())
    assert not is_subscribed()

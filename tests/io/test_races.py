"""Short programs repeated often, each of which once met a narrow window between two threads."""

import asyncio

import pytest


@pytest.fixture(autouse=True)
def _no_cost_rule(monkeypatch):
    monkeypatch.setenv("GMPLOOP_COST_RULE", "off")


def test_timer_that_falls_due_as_its_task_is_put_aside_still_fires(loop):
    async def doze(number):
        return await asyncio.sleep(0.00001, number)

    async def main():
        async with asyncio.timeout(10):
            return [await asyncio.create_task(doze(number)) for number in range(500)]

    assert loop.run_until_complete(main()) == list(range(500))

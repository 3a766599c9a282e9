"""If asyncio keeps its tasks in a way that gmploop does not know, all of them stay home."""

import sys

import pytest

from support.commands import program

pytestmark = pytest.mark.skipif(sys.version_info < (3, 14), reason="the set is used from 3.14 on")

PROGRAM = """
    import asyncio, weakref

    kept, real_all_tasks = [], asyncio.all_tasks
    {change}
    import gmploop

    async def parent():
        await asyncio.sleep(0.01)
        await asyncio.create_task(asyncio.sleep(60))

    async def main():
        parents = [gmploop.go(parent()), asyncio.create_task(parent())]
        async with asyncio.timeout(20):
            while len(real_all_tasks()) < 5:
                await asyncio.sleep(0.01)
        print(len(real_all_tasks()), gmploop.stats().steps_away > 0)

    gmploop.run(main(), procs=2)
"""
CHANGES = {
    "no such function": "del asyncio._register_task",
    "no weak reference": "asyncio._register_task = kept.append",
    "no callback": "asyncio._register_task = lambda task: kept.append(weakref.ref(task))",
    "a weak dict": "asyncio._register_task = weakref.WeakKeyDictionary().setdefault",
    "another weak set": "asyncio._register_task = weakref.WeakSet().add",
    "the set is not walked": "asyncio.all_tasks = lambda loop=None: set()",
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_tasks_stay_home_and_all_tasks_is_complete(tmp_path, change):
    assert program(tmp_path, PROGRAM.format(change=change)).stdout == "5 False\n"


def test_the_same_tasks_leave_home_with_asyncio_as_it_is(tmp_path):
    assert program(tmp_path, PROGRAM.format(change="")).stdout == "5 True\n"

"""Objects that parallel code shares are not counted, and still behave as they did."""

import asyncio
import gc
import sys
import types
import weakref

import pytest

import gmploop
from gmploop import interpreter, refcounts

pytestmark = pytest.mark.skipif(not interpreter.runs_in_parallel(), reason="the GIL guards counts")

SOURCE = """
SCALE = float("{0}.5")
TABLE = [1, 2, 3]

async def work():
    return sum(TABLE[n % 3] * SCALE % {0} for n in range(20_000))
"""


def is_counted(each):
    return sys.getrefcount(each) < 1_000_000


@pytest.mark.parametrize(("start", "number"), [(asyncio.create_task, 77001), (gmploop.go, 77002)])
def test_constants_of_code_that_leaves_home_are_not_counted(start, number):
    module = types.ModuleType("made")
    exec(compile(SOURCE.format(number), "made.py", "exec"), vars(module))  # As without a .pyc file.
    inner = next(c for c in module.work.__code__.co_consts if isinstance(c, types.CodeType))
    shared = [module.SCALE, module.TABLE, next(c for c in inner.co_consts if c == number)]
    assert all(map(is_counted, shared))

    async def main():
        return await asyncio.gather(start(module.work()), start(module.work()))

    assert gmploop.run(main()) == [asyncio.run(module.work())] * 2
    assert not any(map(is_counted, shared))


def test_other_objects_are_still_freed():
    class Plain:
        pass

    class Finalized:
        def __del__(self):
            pass

    objects = [Plain(), Finalized()]
    plain, finalized = map(weakref.ref, objects)
    refcounts.share_constants(objects)
    objects.clear()
    assert finalized() is None
    gc.collect()
    assert plain() is None


def test_only_so_much_is_kept_for_good():
    large = bytes(refcounts._BUDGET)
    refcounts.share_constants([large])
    assert is_counted(large)

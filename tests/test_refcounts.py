"""Objects that parallel code shares are not counted, and still behave as they did."""

import asyncio
import gc
import subprocess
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


def test_a_shared_container_frees_its_objects_promptly():
    class Session:
        pass

    plain, holding = {"rows": [1.5]}, {"rows": [Session()]}
    session = weakref.ref(holding["rows"][0])
    refcounts.share_data([[plain], [holding]], [])
    assert not is_counted(plain)
    del holding
    assert session() is None


EXITING = """
import asyncio, logging, sys
import gmploop

log = open(sys.argv[1], "w")
WORD = "finalized"

class Finalized:
    def __del__(self):
        print(WORD)

class Formatter(logging.Formatter):
    def format(self, record):
        return ""

finalized = Finalized()

async def work():
    return sum(n % 3 for n in range(50_000))

async def main():
    await asyncio.gather(work(), work(), gmploop.go(work()))
    log.write("written")

gmploop.run(main())
"""
HELD_BY_A_LIBRARY = """
logging.root.addHandler(logging.NullHandler())
logging.root.handlers[-1].setFormatter(Formatter())
"""


@pytest.mark.parametrize("more", ["", HELD_BY_A_LIBRARY], ids=["alone", "held"])
def test_files_are_flushed_and_finalizers_run_at_exit(more, tmp_path):
    command = [sys.executable, "-c", EXITING + more, tmp_path / "log"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60, check=True)
    assert (tmp_path / "log").read_text() == "written"
    assert result.stdout == "finalized\n" or (more and result.stdout), result.stderr

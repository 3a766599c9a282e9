"""Objects that parallel code shares are not counted, and still behave as they did."""

import asyncio
import subprocess
import sys
import types
import weakref

import pytest

import gmploop
from support.build import parallel_only

pytestmark = parallel_only

SOURCE = """
TABLE = [1, 2, 3]

def total():
    return sum(TABLE[n % 3] % 77001 for n in range(20_000))

async def work():
    return total()
"""


def is_counted(each):
    return sys.getrefcount(each) < 1_000_000


def test_only_copies_of_constants_stop_being_counted():
    module = types.ModuleType("made")
    exec(compile(SOURCE, "made.py", "exec"), vars(module))  # As without a .pyc file.
    compiled = module.total.__code__

    def divisor(code):
        inner = next(c for c in code.co_consts if isinstance(c, types.CodeType))
        return next(c for c in inner.co_consts if c == 77001)

    async def main():
        return await asyncio.gather(module.work(), module.work())

    assert gmploop.run(main()) == [asyncio.run(module.work())] * 2
    assert module.total.__code__ == compiled
    assert not is_counted(divisor(module.total.__code__))
    assert is_counted(divisor(compiled))
    assert is_counted(module.TABLE)


def test_shared_data_is_freed_as_promptly_as_ever():
    class Report:
        pass

    state = {"rate": 3, "label": "x" * int("100")}

    async def work(state):
        return sum(state["rate"] * len(state["label"]) for _ in range(20_000))

    async def main():
        await asyncio.gather(work(state), work(state))
        assert gmploop.stats().steps_away

    gmploop.run(main())
    assert is_counted(state["label"])
    state["report"] = Report()
    report = weakref.ref(state["report"])
    state = None
    assert report() is None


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


def test_files_are_flushed_before_the_last_collection(tmp_path):
    first = "import atexit, os; atexit.register(os._exit, 0)"
    subprocess.run(
        [sys.executable, "-c", first + EXITING, tmp_path / "log"], timeout=60, check=True
    )
    assert (tmp_path / "log").read_text() == "written" * ("t" in sys.abiflags)


@pytest.mark.parametrize("more", ["", HELD_BY_A_LIBRARY], ids=["alone", "held"])
def test_files_are_flushed_and_finalizers_run_at_exit(more, tmp_path):
    command = [sys.executable, "-c", EXITING + more, tmp_path / "log"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60, check=True)
    assert (tmp_path / "log").read_text() == "written"
    assert more or result.stdout == "finalized\n", result.stderr  # If held, not on asyncio either.

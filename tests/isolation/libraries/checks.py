"""What the tests of every library's table do with a program."""

import asyncio
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

from gmploop.isolation import Level
from isolation.programs import judge, load

THREADS = 4


def run(program):
    return asyncio.run(program.subject())


def require_isolated(source, level=Level.READING, *, fills_a_cache=False):
    """It is at most at this level, and threads that start it together get the usual result."""
    program = load(source)
    verdict = judge(program.subject())
    assert verdict.level <= level, verdict.reason
    start = threading.Barrier(THREADS)

    def repeat(_):
        start.wait()
        return [run(program) for _ in range(5)]

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(THREADS) as pool:
            found = list(pool.map(repeat, range(THREADS)))
    finally:
        sys.setswitchinterval(interval)
    assert found == [[run(load(source))] * 5] * THREADS
    if fills_a_cache:
        verdict = judge(program.subject())
        assert verdict.level <= level, verdict.reason
    assert verdict.holds()
    return verdict


def require_home(source):
    """It stays home, and it does change `BOX`, so the reason is a real one."""
    program = load(source)
    verdict = judge(program.subject())
    assert verdict.level is Level.HOME
    before = repr(program.BOX)
    run(program)
    assert repr(program.BOX) != before
    return verdict

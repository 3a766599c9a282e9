"""Generated programs log the same on gmploop as on asyncio, with all that may leave home leaving.

GMPLOOP_PROGRAMS sets how many are run, and GMPLOOP_SEED replays a run.
"""

import asyncio
import os
import random
import sys
import tempfile
import warnings
from collections import Counter
from types import ModuleType

import pytest
import timed_programs
from generated_programs import PRELUDE, write_program
from hypothesis import HealthCheck, Phase, given, seed, settings, strategies

import gmploop

COUNT = int(os.environ.get("GMPLOOP_PROGRAMS", "200"))
SEED = int(os.environ.get("GMPLOOP_SEED", "1"))
PRELUDE_CODE = compile(PRELUDE, "prelude.py", "exec")


class OrderedSet(dict):
    """A TaskGroup cancels in the order of a set, which depends on addresses on any loop."""

    add = dict.setdefault

    def discard(self, member):
        self.pop(member, None)


def run(source, loop):
    """The source is in a real file, so that its functions can get gates."""
    with tempfile.NamedTemporaryFile("w", suffix=".py") as file:
        print(source, file=file, flush=True)
        return run_code(compile(source, file.name, "exec"), loop)


def run_code(code, loop):
    module = sys.modules["generated"] = ModuleType("generated")
    exec(PRELUDE_CODE, vars(module))
    exec(code, vars(module))
    reports = []
    loop.set_exception_handler(lambda _, context: reports.append(context))
    try:
        log = loop.run_until_complete(module.main())
        loop.run_until_complete(cancel_the_rest())
    finally:
        loop.close()
        del sys.modules["generated"]
    # The others are reported when the garbage collector finds them.
    return log, [each["message"] for each in reports if "Exception in callback" in each["message"]]


async def cancel_the_rest():
    for _ in range(100):
        if not (rest := asyncio.all_tasks() - {asyncio.current_task()}):
            return
        for task in rest:
            task.cancel()
        await asyncio.sleep(0)


@pytest.mark.timeout(120 + COUNT)
def test_generated_programs_log_the_same_as_on_asyncio(monkeypatch):
    monkeypatch.setenv("GMPLOOP_COST_RULE", "off")
    monkeypatch.setattr(asyncio.taskgroups, "set", OrderedSet, raising=False)
    print(f"GMPLOOP_SEED={SEED} GMPLOOP_PROGRAMS={COUNT}")
    totals = Counter()

    @seed(SEED)
    @settings(
        max_examples=COUNT,
        deadline=None,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(strategies.integers(0, 2**64).map(lambda number: write_program(random.Random(number))))
    def check(source):
        expected = run(source, asyncio.SelectorEventLoop())
        loop = gmploop.new_event_loop(procs=3)
        assert run(source, loop) == expected, source
        left = sum(site.probes for site in loop.placement.sites.values())
        totals.update(programs=1, programs_that_spread=left > 0, tasks_that_left=left)

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "coroutine .* was never awaited")
        check()
    print(dict(totals))
    assert totals["programs_that_spread"] > totals["programs"] / 2
    assert totals["tasks_that_left"] > 2 * totals["programs"]


def differs_from_asyncio(source):
    """A machine that holds the process up can change asyncio's order too, but not every time."""
    for _ in range(3):
        expected = run(source, asyncio.SelectorEventLoop())
        if (found := run(source, gmploop.new_event_loop(procs=3))) == expected:
            return None
    return found, expected


@pytest.mark.timeout(120 + COUNT)
@pytest.mark.parametrize("scene", timed_programs.SCENES)
def test_programs_with_timers_log_the_same_as_on_asyncio(scene):
    for number in range(SEED, SEED + COUNT // 10):
        source = scene(random.Random(number))
        assert not differs_from_asyncio(timed_programs.PRELUDE + source), f"seed {number}:{source}"

"""Debuggers, profilers, frozen clocks, signal handlers and forks see what they see on asyncio."""

import os
import subprocess
import sys
import textwrap

import pytest

from support import commands
from support.build import IN_PARALLEL

pytestmark = pytest.mark.gmploop_only

PRELUDE = """
import asyncio, logging, os, signal, sys, threading, time
import gmploop

def burn(rounds=20_000):
    return sum(n * n for n in range(rounds))

async def crunch():
    burn()
    return threading.current_thread().name

async def crunch_all():
    return await asyncio.gather(*(crunch() for _ in range(12)))
"""


@pytest.fixture
def run(tmp_path):
    def run(source, *before, **options):
        path = commands.write(tmp_path, "program.py", PRELUDE + textwrap.dedent(source))
        options = {"GMPLOOP_COST_RULE": "off", "GMPLOOP_PROCS": "2", **options}
        return commands.python(tmp_path, *before, path.name, **options)

    return run


def test_cprofile_counts_every_call(run):
    source = """
        import cProfile, pstats
        with cProfile.Profile() as profile:
            print(set(gmploop.run(crunch_all())))
        print([calls for key, (calls, *_) in pstats.Stats(profile).stats.items() if "burn" in key])
    """
    assert run(source).stdout == "{'MainThread'}\n[12]\n"


def test_pyinstrument_sees_the_tasks(run):
    source = """
        import pyinstrument
        with pyinstrument.Profiler(async_mode="disabled") as profiler:
            gmploop.run(crunch_all())
        print(" burn " in profiler.output_text())
    """
    assert run(source, PYTHON_GIL="0" if IN_PARALLEL else "1").stdout == "True\n"


def test_pdb_stops_at_a_breakpoint_in_every_task(tmp_path):
    commands.write(tmp_path, "program.py", PRELUDE + "gmploop.run(crunch_all())\n")
    done = subprocess.run(
        [sys.executable, "-m", "pdb", "program.py"],
        input="break burn\ncommands\nprint('in', threading.current_thread().name)\ncontinue\n"
        "continue\nquit\n",
        cwd=tmp_path,
        env=commands.environment(GMPLOOP_COST_RULE="off"),
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert done.stdout.count("in MainThread") == 12, done.stdout


@pytest.mark.parametrize("core", ["ctrace", "pytrace", "sysmon"])
def test_coverage_sees_the_parallel_program(run, core):
    source = """
        import coverage
        measure = coverage.Coverage(data_file=None)
        with measure.collect():
            print("MainThread" in gmploop.run(crunch_all()))
        print(burn.__code__.co_firstlineno + 1 in measure.get_data().lines(__file__))
    """
    assert run(source, COVERAGE_CORE=core).stdout == "False\nTrue\n"


def test_a_tool_that_starts_later_brings_running_tasks_home(run):
    source = """
        async def worker(chan):
            return [threading.current_thread().name == "MainThread" async for _ in chan]

        async def main():
            chan = gmploop.Chan()
            task = asyncio.create_task(worker(chan))
            await chan.send(1)
            await asyncio.sleep(0.2)
            sys.setprofile(lambda *_: None)
            await asyncio.sleep(0.2)
            await chan.send(1)
            chan.close()
            print(await task)

        gmploop.run(main())
    """
    assert run(source).stdout == "[False, True]\n"


def test_freezegun_stops_no_worker(run):
    source = """
        import freezegun

        async def ticker():
            for _ in range(50):
                await asyncio.sleep(0.002)
            return "done"

        async def main():
            task = gmploop.go(ticker())
            await asyncio.sleep(0.01)
            with freezegun.freeze_time("2020-01-01", real_asyncio=True):
                print(await task)
            print("MainThread" in await crunch_all())

        gmploop.run(main())
    """
    assert run(source).stdout == "done\nFalse\n"


@pytest.mark.parametrize("method", ["search.Search.find_runnable", "steps._learn"])
def test_an_error_in_the_scheduler_ends_the_run(run, method):
    source = f"""
        from gmploop.scheduler import search, steps
        {method} = lambda *_: 1 / 0
        try:
            gmploop.new_event_loop().run_until_complete(crunch_all())
        except ZeroDivisionError:
            print("raised")
    """
    assert run(source).stdout == "raised\n"


@pytest.mark.parametrize("start", ["asyncio.create_task", "gmploop.go"])
@pytest.mark.parametrize("wait", ["while True: burn()", "time.sleep(1)"])
def test_a_signal_handlers_exception_reaches_the_task(run, start, wait):
    source = f"""
        def ring(*_):
            raise TimeoutError("time is up")

        async def search():
            try:
                {wait}
            except TimeoutError as error:
                return error, threading.current_thread().name == "MainThread"

        async def main():
            await {start}(crunch())
            signal.signal(signal.SIGALRM, ring)
            signal.setitimer(signal.ITIMER_REAL, 0.5)
            print(*await {start}(search()))

        gmploop.run(main())
    """
    assert run(source).stdout == "time is up False\n"


@pytest.mark.parametrize("wait", ["while True: burn()", "time.sleep(3600)"])
def test_pytest_timeout_stops_a_task(run, wait):
    source = f"""
        async def stuck():
            {wait}

        def test_stuck():
            async def main():
                await asyncio.create_task(stuck())

            gmploop.run(main())

        def test_next():
            assert len(gmploop.run(crunch_all())) == 12
    """
    done = run(source, "-m", "pytest", "-q", "--timeout=2", "-p", "no:mt_asyncio", status=1)
    assert "Timeout (>2.0s)" in done.stdout
    assert "1 failed, 1 passed" in done.stdout


def test_sys_exit_in_a_signal_handler_ends_a_task_that_never_waits(run):
    source = """
        async def stuck():
            while True:
                burn()

        async def main():
            signal.signal(signal.SIGALRM, lambda *_: sys.exit(7))
            signal.setitimer(signal.ITIMER_REAL, 1)
            await asyncio.create_task(stuck())

        gmploop.run(main())
    """
    assert "Traceback" not in run(source, status=7).stderr


@pytest.mark.skipif(sys.version_info < (3, 14), reason="call graphs came with 3.14")
def test_a_call_graph_has_every_frame_of_a_task_that_is_away(run):
    source = """
        async def inner():
            while True:
                burn(500_000)
                await asyncio.sleep(0.0001)

        async def outer():
            await inner()

        async def main():
            for _ in range(5):
                task = gmploop.go(outer())
                await asyncio.sleep(0.03)
                lines = asyncio.format_call_graph(task).splitlines()
                print([line.split()[-1] for line in lines if "File" in line])
                task.cancel()

        gmploop.run(main())
    """
    assert set(run(source).stdout.splitlines()) == {"['sleep()', 'inner()', 'outer()']"}


def test_a_forked_child_inherits_no_lock_from_a_step(run):
    source = """
        import warnings
        warnings.simplefilter("ignore")
        lock = gmploop.threadsafe(threading.Lock())

        async def holder():
            while True:
                with lock:
                    time.sleep(0.005)
                await asyncio.sleep(0)

        async def main():
            task, statuses = gmploop.go(holder()), set()
            for _ in range(10):
                await asyncio.sleep(0.01)
                if not (child := os.fork()):
                    os._exit(lock.locked())
                statuses.add(os.waitpid(child, 0)[1])
            print(statuses, task.done())

        gmploop.run(main())
    """
    assert run(source).stdout == "{0} False\n"


@pytest.mark.skipif(sys.version_info[:2] in [(3, 12), (3, 13)], reason="C calls have a fixed limit")
def test_a_worker_recurses_as_deep_as_the_main_thread(tmp_path):
    source = """
        sys.setrecursionlimit(1_000_000)

        def depth(n):
            return n and 1 + sum(map(depth, [n - 1]))

        async def deep():
            return depth(50_000), threading.current_thread().name == "MainThread"

        async def main():
            print(*await asyncio.create_task(deep()))

        gmploop.run(main())
    """
    commands.write(tmp_path, "program.py", PRELUDE + textwrap.dedent(source))
    done = subprocess.run(
        ["bash", "-c", f"ulimit -s unlimited && exec {sys.executable} program.py"],
        cwd=tmp_path,
        env=commands.environment(GMPLOOP_COST_RULE="off"),
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert done.stdout == "50000 False\n", done.stderr[-2000:]


@pytest.mark.skipif(not os.path.exists("/proc/self/sched"), reason="the kernel does not show it")
def test_a_short_time_slice_is_not_inherited(run):
    source = """
        import subprocess
        from gmploop.scheduler import slices

        def slice_of_a_child():
            return subprocess.run(["grep", "se.slice", "/proc/self/sched"], stdout=-1).stdout

        usual = slice_of_a_child()
        slices.ask_for(slices.SHORT)
        print(slice_of_a_child() == usual)
    """
    assert run(source).stdout == "True\n"


@pytest.mark.skipif(sys.version_info < (3, 13), reason="PYTHON_CPU_COUNT came with 3.13")
def test_python_cpu_count_sets_the_number_of_ps(run):
    source = "print(gmploop.stats(gmploop.new_event_loop()).procs)"
    assert run(source, GMPLOOP_PROCS="", PYTHON_CPU_COUNT="1").stdout == "1\n"

"""The three ways to get a loop, how many Ps it has, and what it costs a program that needs none."""

import asyncio
import os
import subprocess
import sys
import textwrap
import threading
import warnings

import psutil
import pytest

import gmploop
from gmploop.compat import runtime


def through_run(main, procs):
    return gmploop.run(main(), procs=procs)


def through_factory(main, procs):
    with asyncio.Runner(loop_factory=lambda: gmploop.new_event_loop(procs)) as runner:
        return runner.run(main())


def through_policy(main, procs):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*event_loop_policy", DeprecationWarning)
        asyncio.set_event_loop_policy(gmploop.GMPPolicy(procs))
        try:
            return asyncio.run(main())
        finally:
            asyncio.set_event_loop_policy(None)


every_way = pytest.mark.parametrize("way", [through_run, through_factory, through_policy])
pytestmark = pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")


async def running_loop():
    return asyncio.get_running_loop()


def procs_of(way, procs=None):
    return way(running_loop, procs).scheduler.procs


def python(source):
    command = [sys.executable, "-Werror", "-c", textwrap.dedent(source)]
    return subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)


@every_way
def test_each_way_runs_a_gmploop_and_closes_it(way):
    loop = way(running_loop, None)
    assert (type(loop), loop.is_closed()) == (gmploop.Loop, True)


@pytest.mark.parametrize("debug", [False, True])
def test_run_sets_debug_mode(debug):
    assert gmploop.run(running_loop(), debug=debug).get_debug() is debug


@pytest.mark.filterwarnings("ignore:.*event_loop_policy:DeprecationWarning")
@pytest.mark.parametrize("run", [asyncio.run, gmploop.run])
def test_run_makes_its_loop_the_threads_own_while_it_lasts(run):
    async def main():
        return asyncio.get_event_loop_policy().get_event_loop() is asyncio.get_running_loop()

    assert run(main())
    with pytest.raises(RuntimeError, match="no current event loop"):
        asyncio.get_event_loop()


async def test_run_refuses_to_nest():
    with pytest.raises(RuntimeError, match="cannot be called from a running event loop"):
        gmploop.run(running_loop())


@every_way
def test_procs_is_the_argument_or_the_variable_or_the_usable_cpus(way, monkeypatch):
    monkeypatch.setenv("GMPLOOP_PROCS", " 5\n")
    assert (procs_of(way, 3), procs_of(way)) == (3, 5)
    for blank in ("", " \t"):
        monkeypatch.setenv("GMPLOOP_PROCS", blank)
        assert procs_of(way) == runtime.usable_cpus()


@every_way
@pytest.mark.parametrize(
    ("procs", "error"),
    [
        *((procs, ValueError) for procs in (0, -1, runtime.MAX_PROCS + 1)),
        *((procs, TypeError) for procs in ("2", 2.0, True)),
    ],
)
def test_bad_procs_is_refused(way, procs, error):
    with pytest.raises(error, match=f"procs must be .*, not {procs!r}"):
        procs_of(way, procs)


@every_way
@pytest.mark.parametrize("text", ["0", "-1", "two", "1.5", "1 2", "1025", "9" * 5000])
def test_bad_variable_is_refused(way, text, monkeypatch):
    monkeypatch.setenv("GMPLOOP_PROCS", text)
    with pytest.raises(ValueError, match=f"GMPLOOP_PROCS must be .*, not {text!r}"):
        procs_of(way)


def version_1(folder, quota):
    return {f"{folder}/cpu.cfs_quota_us": quota, f"{folder}/cpu.cfs_period_us": "100000"}


@pytest.mark.parametrize(
    ("membership", "files", "quotas"),
    [
        ("0::/", {"cpu.max": "150000 100000"}, [1.5]),
        ("0::/", {"cpu.max": "max 100000"}, []),
        ("0::/a/b", {"a/b/cpu.max": "400000 100000", "a/cpu.max": "50000 100000"}, [4, 0.5]),
        ("0::/outside/the/container", {"cpu.max": "200000 100000"}, [2]),
        ("5:memory:/\n4:cpu,cpuacct:/a", version_1("cpu,cpuacct/a", "300000"), [3]),
        ("4:cpu:/", version_1("cpu", "-1"), []),
        ("4:cpuset:/", version_1("cpuset", "100000"), []),
        ("0::/", {"cpu.max": "100000 0"}, []),
        ("0::/", {"cpu.max": ""}, []),
        ("nonsense", {}, []),
        (None, {}, []),
    ],
)
def test_cgroup_quotas(tmp_path, membership, files, quotas):
    for name, text in (files | ({"membership": membership} if membership else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert runtime.cgroup_quotas(str(tmp_path), str(tmp_path / "membership")) == quotas


@pytest.mark.parametrize(("quotas", "cpus"), [([], 8), ([16], 8), ([4, 2.5], 3), ([0.1], 1)])
def test_usable_cpus_obey_the_affinity_and_the_smallest_quota(monkeypatch, quotas, cpus):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8), raising=False)
    monkeypatch.setattr(runtime, "cgroup_quotas", lambda: quotas)
    assert runtime.usable_cpus() == cpus


def test_import_and_use_raise_no_warning():
    child = python("""
        import asyncio, gmploop
        gmploop.GMPPolicy().new_event_loop().close()
        print(gmploop.run(asyncio.to_thread(str, "done")))
    """)
    assert (child.stdout, "Warning" in child.stderr) == ("done\n", False), child.stderr


def test_import_survives_the_absence_of_policies():
    child = python("""
        import asyncio
        for module in asyncio, asyncio.events, asyncio.unix_events:
            for name in [name for name in vars(module) if "Policy" in name]:
                delattr(module, name)
        vars(asyncio).pop("__getattr__", None)
        asyncio.set_event_loop = lambda loop: None

        import gmploop
        print(gmploop.run(asyncio.sleep(0, "done")))
    """)
    assert child.stdout == "done\n", child.stderr


def test_import_on_windows_fails_with_one_sentence():
    child = python("import sys; sys.platform = 'win32'; import gmploop")
    assert child.stderr.splitlines()[-1] == (
        "ImportError: gmploop needs a Unix system such as Linux or macOS, and this is Windows."
    )


@pytest.mark.gmploop_only
async def test_program_with_nothing_isolated_starts_no_worker():
    threads = []

    async def share(count):
        for _ in range(count):
            await asyncio.sleep(0.001)
            sum(range(20000))
            threads.append(threading.get_ident())

    before = threading.active_count()
    await asyncio.gather(*(share(5) for _ in range(10)))
    assert set(threads) == {threading.get_ident()}
    assert not asyncio.get_running_loop().scheduler.ps
    assert threading.active_count() <= before + 1  # The monitor.


@pytest.mark.gmploop_only
@pytest.mark.skipif(sys.platform != "linux", reason="counts context switches as Linux does")
def test_idle_loop_ends_its_threads_and_never_wakes(program):
    child = program("""
        from gmploop.scheduler import threads
        threads.IDLE_SECONDS = 0.05

        async def main():
            await start(asyncio.sleep(0.001))
            print("idle")
            await asyncio.sleep(60)

        run(main())
    """)
    assert child.stdout.readline() == "idle\n"
    process, pause = psutil.Process(child.pid), threading.Event().wait
    while process.num_threads() > 1 or process.status() != psutil.STATUS_SLEEPING:
        pause(0.02)
    pause(0.05)
    switches = process.num_ctx_switches()
    pause(0.5)
    assert (process.num_ctx_switches(), process.num_threads()) == (switches, 1)


def test_a_replaced_method_is_noticed_although_another_attribute_has_gone():
    async def main():
        loop = asyncio.get_running_loop()
        loop.note = None
        before = loop.is_stock()
        del loop.note
        loop.call_soon = loop.call_soon
        return before, loop.is_stock()

    assert gmploop.run(main()) == (True, False)

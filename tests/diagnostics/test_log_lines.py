"""What a loop says unasked, and GMPLOOP_SCHEDTRACE. Each is said once, so each gets a process."""

import re
import subprocess
import sys
import sysconfig

import pytest

from support.build import IN_PARALLEL, parallel_only
from support.commands import ONE_CORE, complaints, environment, program, write
from support.services import require_program

TWO_LOOPS = """
    import asyncio, gmploop
    for _ in range(2):
        gmploop.run(asyncio.sleep(0))
"""


def test_one_line_says_why_python_code_has_one_core(tmp_path):
    lines = program(tmp_path, TWO_LOOPS).stderr.splitlines()
    assert [line.startswith(ONE_CORE) for line in lines] == ([] if IN_PARALLEL else [True])


@parallel_only
def test_gil_turned_on_at_the_start(tmp_path):
    (line,) = program(tmp_path, TWO_LOOPS, PYTHON_GIL="1").stderr.splitlines()
    assert "turned on by PYTHON_GIL" in line


@parallel_only
def test_gil_turned_on_by_an_import_while_the_loop_runs(tmp_path):
    source = """
        #include <Python.h>
        static struct PyModuleDef module = {PyModuleDef_HEAD_INIT, "needs_gil"};
        PyMODINIT_FUNC PyInit_needs_gil(void) { return PyModule_Create(&module); }
    """
    build = [require_program("cc"), "-shared", "-fPIC", "-I", sysconfig.get_path("include")]
    build += ["-undefined", "dynamic_lookup"] if sys.platform == "darwin" else []
    build += ["-o", tmp_path / "needs_gil.so", write(tmp_path, "needs_gil.c", source)]
    subprocess.run(build, check=True)
    source = """
        import asyncio, logging.handlers, gmploop
        logging.getLogger("gmploop").addHandler(log := logging.handlers.BufferingHandler(100))

        def said():
            return [record for record in log.buffer if "one core" in record.getMessage()]

        async def main():
            await asyncio.sleep(0.01)
            assert not said()
            import needs_gil
            while not said():
                await asyncio.sleep(0.01)

        gmploop.run(main())
        (record,) = said()
        print(record.levelname, record.getMessage())
    """
    assert re.match("WARNING .* has turned the GIL back on", program(tmp_path, source).stdout)


def test_each_line_that_blocks_home_is_named_once(tmp_path):
    source = """
        import logging, queue, threading, gmploop
        said = queue.Queue()
        logging.getLogger("gmploop").addFilter(lambda r: "blocks" in r.msg and said.put(r))

        def next_report(timeout=30):
            return said.get(timeout=timeout).getMessage()  # Line 6, through the standard library.

        async def main():
            print(next_report())
            print(said.get(timeout=30).getMessage())  # Line 10.
            try:
                print(next_report(0.4))
            except queue.Empty:
                print("no more")

        gmploop.run(main())
    """
    first, second, third = program(tmp_path, source).stdout.splitlines()
    assert "program.py:6 in next_report blocks" in first
    assert "program.py:10 in main blocks" in second
    assert third == "no more"


def test_computing_idling_and_blocking_elsewhere_are_not_reported(tmp_path):
    source = """
        import asyncio, time, gmploop

        async def isolated():
            time.sleep(0.3)

        async def main():
            end = time.monotonic() + 0.3
            while time.monotonic() < end: pass
            await asyncio.sleep(0.3)
            await asyncio.gather(isolated(), isolated(), asyncio.to_thread(time.sleep, 0.3))

        gmploop.run(main())
    """
    # Without the cost rule, home waits for a verdict however long that takes.
    assert complaints(program(tmp_path, source, GMPLOOP_COST_RULE="off")) == []


def test_monitor_outlives_a_log_filter_that_raises(tmp_path):
    source = """
        import logging, queue, gmploop
        said = queue.Queue()

        def faulty(record):
            if "blocks" in record.msg:
                said.put(record)
                raise ValueError

        async def main():
            said.get(timeout=30)
            said.get(timeout=30)

        logging.getLogger("gmploop").addFilter(faulty)
        gmploop.run(main())
    """
    assert complaints(program(tmp_path, source)) == []


SATURATED = """
    import asyncio, http.client, logging, sys, time, gmploop
    from aiohttp import web
    from gmploop.diagnostics import sampler, saturation_warning as warning
    warning.SATURATED_SECONDS, warning._MOST_TRIES, sampler._LONGEST_PAUSE = 0.4, 100, 0.05
    hints, total = [], 0
    logging.getLogger("gmploop").addFilter(
        lambda record: "saturated" in record.msg and hints.append(record.getMessage())
    )

    async def light(request):
        hints.copy().append(print)
        return web.Response()

    async def heavy(request):
        global total
        sys._getframe()
        total = sys._getframe().f_lineno + sum(number * number for number in range(3_000_000))
        return web.Response()

    def load(port, paths, finished):
        client, deadline = http.client.HTTPConnection("127.0.0.1", port), time.monotonic() + 80
        while not finished() and time.monotonic() < deadline:
            for path in paths:
                client.request("GET", path)
                client.getresponse().read()
        client.close()

    def after(seconds):
        end = time.monotonic() + seconds
        return lambda: time.monotonic() > end

    async def main():
        app = web.Application()
        app.add_routes([web.get("/light", light), web.get("/heavy", heavy)])
        await (runner := web.AppRunner(app)).setup()
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        port, paths = runner.addresses[0][1], ["/light", "/heavy"]
        if gmploop.stats().parallel and gmploop.stats().procs > 1:
            await asyncio.gather(*(
                asyncio.to_thread(load, port, paths, lambda: hints) for _ in range(3)
            ))
        await asyncio.gather(*(asyncio.to_thread(load, port, paths, after(1.5)) for _ in range(3)))
        await runner.cleanup()

    gmploop.run(main())
    for each in hints:
        print(each)
"""


@parallel_only
def test_one_hint_names_the_route_and_line_that_saturate_home(tmp_path):
    (line,) = program(tmp_path, SATURATED, GMPLOOP_PROCS="4").stdout.splitlines()
    assert "program.py:17, in GET /heavy" in line


@parallel_only
def test_a_task_that_saturates_home_is_named_too(tmp_path):
    source = """
        import asyncio, logging, gmploop
        from gmploop.diagnostics import sampler, saturation_warning as warning
        warning.SATURATED_SECONDS, warning._MOST_TRIES, sampler._LONGEST_PAUSE = 0.4, 100, 0.05
        hints = []
        logging.getLogger("gmploop").addFilter(
            lambda record: "saturated" in record.msg and hints.append(record.getMessage())
        )

        async def crunch():
            while not hints:
                sum(number * number for number in range(100_000))
                await asyncio.sleep(0)

        gmploop.run(asyncio.wait_for(crunch(), 80))
        print(*hints)
    """
    assert "program.py:11, in task crunch" in program(tmp_path, source, GMPLOOP_PROCS="4").stdout


def test_no_hint_where_no_other_core_could_help(tmp_path):
    procs = "1" if IN_PARALLEL else "4"
    assert program(tmp_path, SATURATED, GMPLOOP_PROCS=procs).stdout == ""


def test_schedtrace_goes_on_while_the_loop_is_idle(tmp_path):
    source = "import asyncio, gmploop; gmploop.run(asyncio.sleep(120), procs=3)"
    pattern = r"SCHED (\d+)ms: procs=3 home=\d+% running=0 .* handoffs=0 p99=0us runqueue=0 \[\]\n"
    times = []
    variables = environment(GMPLOOP_SCHEDTRACE="100")
    with subprocess.Popen(
        [sys.executable, "-c", source], env=variables, stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            traced = (line for line in process.stderr if line.startswith("SCHED"))
            while len(set(times)) < 6:  # For longer than an idle monitor stays up.
                times.append(int(re.fullmatch(pattern, next(traced))[1]))
        finally:
            process.kill()
    assert times == sorted(times)


def test_without_schedtrace_an_idle_monitor_sleeps(tmp_path):
    source = """
        import asyncio, time, gmploop

        def watch(monitor):
            while not monitor.asleep:
                time.sleep(0.01)

        loop = gmploop.new_event_loop()
        loop.run_until_complete(asyncio.to_thread(watch, loop.scheduler.monitor))
        loop.close()
    """
    assert complaints(program(tmp_path, source)) == []


@pytest.mark.parametrize("text", ["0", "-5", "often", "1.5"])
def test_bad_schedtrace_is_refused(tmp_path, text):
    done = program(tmp_path, TWO_LOOPS, status=1, GMPLOOP_SCHEDTRACE=text, PYTHONDEVMODE="1")
    assert "ValueError: GMPLOOP_SCHEDTRACE must be a whole number" in done.stderr
    assert "ResourceWarning" not in done.stderr


def test_a_reader_that_is_stuck_is_named_with_its_line(tmp_path):
    source = """
        import asyncio, logging.handlers, os, threading, time, gmploop
        SETTINGS = {"delay": 90}

        async def stuck():
            await asyncio.to_thread(int)
            time.sleep(SETTINGS["delay"])

        def watch(loop):
            while not gmploop.stats(loop).threads.blocked:  # Only then is its line known.
                time.sleep(0.01)
            stall_warning.STUCK_SECONDS = usual
            while not any("one step" in record.msg for record in log.buffer):
                time.sleep(0.01)
            time.sleep(0.3)  # A chance to say it twice.
            os._exit(0)

        async def main():
            threading.Thread(target=watch, args=[asyncio.get_running_loop()], daemon=True).start()
            task = asyncio.create_task(stuck())
            while not task.done():
                await asyncio.sleep(0.05)

        from gmploop.diagnostics import stall_warning
        usual, stall_warning.STUCK_SECONDS = stall_warning.STUCK_SECONDS, 1000
        log = logging.handlers.BufferingHandler(100)
        logging.getLogger("gmploop").handlers += logging.StreamHandler(), log
        gmploop.run(main())
    """
    (line,) = complaints(program(tmp_path, source, GMPLOOP_COST_RULE="off"))
    assert "stuck has been in one step for over a second, at" in line
    assert "program.py:6" in line

"""`gmploop run`, compared with `python` wherever the two should agree."""

import json
import signal
import sys
import time
import zipapp

import pytest

from gmploop.scheduler import trace
from support.commands import command, complaints, environment, fetch, program, python, write
from support.services import free_port, server_process

FACTS = """
    import atexit, sys
    print(sys.argv, sys.path[0], __name__, __file__, __package__, __spec__ and __spec__.name)
    atexit.register(lambda: print(vars(sys.modules["__main__"]) is globals(), sys.argv))
"""


def assert_as_with_python(folder, *arguments):
    ours = command(folder, "run", *arguments, status=None)
    theirs = python(folder, *arguments, status=None)
    assert (ours.returncode, ours.stdout) == (theirs.returncode, theirs.stdout), ours.stderr
    assert complaints(ours) == complaints(theirs)


@pytest.mark.parametrize(
    "start", [["tools/facts.py"], ["-m", "tools.facts"], ["-m", "tools"], ["tools"], ["tools.pyz"]]
)
def test_program_sees_what_python_would_show_it(tmp_path, start):
    for name, source in ("facts", FACTS), ("__main__", FACTS), ("__init__", ""):
        write(tmp_path, f"tools/{name}.py", source)
    zipapp.create_archive(tmp_path / "tools", tmp_path / "tools.pyz")
    assert_as_with_python(tmp_path, *start, "--procs", "x", "-m", "--", "-h", "a b", "--")


@pytest.mark.parametrize("start", [["facts.py"], ["-m", "facts"]])
def test_a_first_argument_of_two_dashes_reaches_the_program(tmp_path, start):
    write(tmp_path, "facts.py", FACTS)
    assert_as_with_python(tmp_path, *start, "--", "x")


@pytest.mark.parametrize(
    "source",
    [
        "raise SystemExit(7)",
        "raise SystemExit('a message')",
        "def fail():\n    raise ValueError('bad') from KeyError(1)\nfail()",
        "def broken(:",
        "raise KeyboardInterrupt",
        "import os, signal; os.kill(os.getpid(), signal.SIGTERM)",
        "import sys; sys.excepthook = lambda k, e, tb: print(tb.tb_lineno, tb.tb_next); 1 / 0",
    ],
)
def test_program_ends_as_with_python(tmp_path, source):
    write(tmp_path, "ends.py", source + "\n")
    assert_as_with_python(tmp_path, "ends.py")


def test_every_way_to_get_a_loop_gives_gmploop_without_a_warning(tmp_path):
    source = """
        import asyncio, sys, threading, unittest, gmploop
        from aiohttp import web

        async def show(app=None):
            print(gmploop.stats().procs)

        async def stop(app):
            raise web.GracefulExit

        class Case(unittest.IsolatedAsyncioTestCase):
            async def runTest(self):
                await show()

        if sys.version_info < (3, 12):  # Later, asyncio itself warns of this, and then refuses.
            asyncio.get_event_loop().run_until_complete(show())
            asyncio.get_event_loop().close()
        else:
            gmploop.run(show())
        asyncio.run(show())
        with asyncio.Runner() as runner:
            runner.run(show())
        asyncio.set_event_loop(asyncio.new_event_loop())
        asyncio.get_event_loop().run_until_complete(show())
        asyncio.get_event_loop().close()
        (thread := threading.Thread(target=asyncio.run, args=[show()])).start()
        thread.join()
        Case().run()
        app = web.Application()
        app.on_startup.extend([show, stop])
        web.run_app(app, host="127.0.0.1", port=0)
    """
    write(tmp_path, "loops.py", source)
    warnings = "error::DeprecationWarning"
    done = command(tmp_path, "run", "--procs", "5", "loops.py", PYTHONWARNINGS=warnings)
    assert done.stdout.split() == ["5"] * 7
    assert "Warning" not in done.stderr


def test_ctrl_c_cancels_the_main_task(tmp_path):
    source = """
        import asyncio, signal

        async def main():
            asyncio.get_running_loop().call_soon(signal.raise_signal, signal.SIGINT)
            try:
                await asyncio.sleep(60)
            finally:
                print("cleaned up")

        signal.signal(signal.SIGINT, signal.default_int_handler)
        asyncio.run(main())
    """
    write(tmp_path, "waits.py", source)
    assert command(tmp_path, "run", "waits.py", status=-signal.SIGINT).stdout == "cleaned up\n"


@pytest.mark.parametrize(
    ("arguments", "variables", "message"),
    [
        ([], {}, "required: COMMAND"),
        (["fly"], {}, "invalid choice"),
        (["run"], {}, "needs a script"),
        (["run", "-m"], {}, "needs a script"),
        (["run", "absent.py"], {}, "cannot open absent.py: No such file"),
        (["run", "two\nlines.py"], {}, r"cannot open two\nlines.py"),
        (["run", "."], {}, "has no __main__"),
        (["run", "-m", "absent.part"], {}, "no module named absent"),
        (["run", "-m", "fine.part"], {}, "no module named fine.part"),
        (["run", "-m", ".fine"], {}, "no module named .fine"),
        (["run", "-m", "email"], {}, "no module named email.__main__"),
        (["run", "-m", "sys"], {}, "has no code"),
        (["run", "--procs", "0", "fine.py"], {}, "--procs: must be a whole number from 1 to"),
        (["run", "--procs", "two", "fine.py"], {}, "not 'two'"),
        (["run", "--fast", "fine.py"], {}, "unrecognized arguments: --fast"),
        (["run", "--trace", "absent/trace.json", "fine.py"], {}, "cannot write the trace"),
        (["run", "--trace", "fine.py", "argument"], {}, "would overwrite"),
        (["run", "fine.py"], {"GMPLOOP_PROCS": "-1"}, "GMPLOOP_PROCS must be"),
        (["run", "fine.py"], {"GMPLOOP_SCHEDTRACE": "x"}, "GMPLOOP_SCHEDTRACE must be"),
    ],
)
def test_mistakes_get_one_line(tmp_path, arguments, variables, message):
    fine = write(tmp_path, "fine.py", "print('ran')")
    done = command(tmp_path, *arguments, status=2, **variables)
    (line,) = done.stderr.splitlines()
    assert message in line
    assert (done.stdout, fine.read_text()) == ("", "print('ran')")


def lanes_by_event(path):
    events = json.loads(path.read_text())["traceEvents"]
    names = {event["tid"]: event["args"]["name"] for event in events if event["ph"] == "M"}
    lanes = {}
    for event in events:
        assert event["ph"] == "M" or event["ts"] > 0 <= event.get("dur", 0)
        lanes.setdefault(event["name"], set()).add(names[event["tid"]].partition("-")[0])
    return lanes


@pytest.mark.parametrize("debug", ["", "1"])
def test_trace_has_lanes_steps_and_handoffs_even_after_an_error(tmp_path, debug):
    source = """
        import asyncio, time, gmploop

        async def blocking():
            time.sleep(0.1)

        def callback():
            pass

        async def main():
            asyncio.get_running_loop().call_soon(callback)
            while not gmploop.stats().handoffs:
                await asyncio.gather(*(blocking() for _ in range(8)))
            raise SystemExit(3)

        asyncio.run(main())
    """
    write(tmp_path, "traced.py", source)
    arguments = "run", "--procs=2", "--trace", "out.json", "traced.py"
    # Without the cost rule, no task runs at home for want of a verdict.
    command(tmp_path, *arguments, status=3, PYTHONASYNCIODEBUG=debug, GMPLOOP_COST_RULE="off")
    lanes = lanes_by_event(tmp_path / "out.json")
    assert lanes["main"] == lanes["callback"] == {"MainThread"}
    assert lanes["blocking"] == lanes["handoff"] == {"gmploop"}


def test_trace_of_a_server_names_routes(tmp_path):
    port = free_port()
    source = f"""
        import os, time, gmploop
        from aiohttp import web

        async def nap(request):
            time.sleep(0.005)
            return web.Response()

        async def talk(request):
            os.environ["TALKED"] = "at home"
            return web.json_response(gmploop.stats().steps_away)

        app = web.Application()
        app.add_routes([web.get("/nap", nap), web.get("/talk", talk)])
        web.run_app(app, host="127.0.0.1", port={port})
    """
    start = [sys.executable, "-m", "gmploop", "run", "--trace", tmp_path / "out.json"]
    with server_process([*start, write(tmp_path, "site.py", source)], port, env=environment()):
        deadline = time.monotonic() + 80
        while fetch(port, "/talk") == "0":  # Until the other route has its verdict.
            assert time.monotonic() < deadline
            fetch(port, "/nap")
        for path in ["/nap", "/talk"] * 5:
            fetch(port, path)
    lanes = lanes_by_event(tmp_path / "out.json")
    assert "gmploop" in lanes["GET /nap"]
    assert lanes["GET /talk"] == {"MainThread"}


def test_trace_keeps_only_the_latest_events(tmp_path, monkeypatch):
    monkeypatch.setattr(trace, "MAX_EVENTS", 3)
    timeline = trace.Trace()
    for number in range(10):
        timeline.step(f'"step"\n{number}', 1.0, 0.5)
    timeline.mark("steal", {"from": 0, "to": 1})
    with open(tmp_path / "out.json", "w") as file:
        timeline.write(file)
    names = ["thread_name", '"step"\n8', '"step"\n9', "steal"]
    assert list(lanes_by_event(tmp_path / "out.json")) == names


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_the_system_knows_the_names_of_worker_threads(tmp_path):
    source = """
        import asyncio, pathlib, gmploop

        async def name_of_thread():
            await asyncio.sleep(0.001)
            return pathlib.Path("/proc/thread-self/comm").read_text()

        async def main():
            print(await gmploop.go(name_of_thread()))

        gmploop.run(main())
    """
    assert program(tmp_path, source).stdout.startswith("gmploop-")


def test_sigterm_still_ends_the_program_and_leaves_a_trace(tmp_path):
    source = """
    import asyncio, signal
    async def main():
        await asyncio.sleep(0)
        signal.raise_signal(signal.SIGTERM)
        await asyncio.sleep(60)
    asyncio.run(main())
    """
    write(tmp_path, "job.py", source)
    command(tmp_path, "run", "--trace", "trace.json", "job.py", status=-signal.SIGTERM)
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert "main" in {event["name"] for event in events}


def test_version(tmp_path):
    assert sys.version.split()[0] in command(tmp_path, "--version").stdout


def test_audit_is_given_its_subjects(tmp_path):
    assert "no entry for absent" in command(tmp_path, "audit", "absent", status=2).stderr

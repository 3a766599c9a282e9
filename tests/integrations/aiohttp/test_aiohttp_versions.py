"""aiohttp's own code runs, at home, unless it is as the adapter knows it."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import aiohttp
import pytest
from aiohttp import web
from webtools import app_with, is_known, known_only, serving, texts, where

from gmploop.integrations.aiohttp import originals
from support.services import HOST

PROGRAM = """
import sys, threading, time
import aiohttp
from aiohttp import web
import gmploop

async def where(request):
    time.sleep(0.001)
    return web.Response(text="home" if threading.current_thread().name == "MainThread" else "away")

async def main():
    app = web.Application()
    app.router.add_route("*", "/", where)
    runner = web.AppRunner(app)
    await runner.setup()
    await web.TCPSite(runner, sys.argv[1], 0).start()
    async with aiohttp.ClientSession(f"http://{sys.argv[1]}:{runner.addresses[0][1]}") as session:
        for headers in {}, {}, {"X-Forbidden": "1"}:
            async with session.post("/", data=b"body", headers=headers) as response:
                print(await response.text(), end=" ")
    print()
    print("gmploop.integrations.aiohttp.web_service" in sys.modules)
    print(" ".join(str(gmploop.report()).split()))
    await runner.cleanup()

gmploop.run(main())
"""
# The program has no source file, and so no gates. Only its connection can leave, from Python 3.14.
AWAY = "away" if is_known and sys.version_info >= (3, 14) else "home"
CHECK = """
        if "X-Forbidden" in request.headers:
            return web_response.Response(text="refused")
"""


def run(folder=None):
    """Return the answers, whether the adapter was imported, and the report."""
    path = os.pathsep.join([str(folder or ""), *sys.path])
    command = [sys.executable, "-c", PROGRAM, HOST]
    output = subprocess.check_output(command, env=os.environ | {"PYTHONPATH": path}, timeout=60)
    answers, imported, report = output.decode().splitlines()
    return answers.split(), imported == "True", report


@pytest.fixture
def edit(tmp_path):
    """Changes a copy of aiohttp."""
    shutil.copytree(Path(aiohttp.__file__).parent, tmp_path / "aiohttp")

    def replace(file, old, new):
        path = tmp_path / "aiohttp" / file
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new))

    return replace


def test_the_installed_aiohttp_leaves_home_if_and_only_if_it_was_read():
    answers, imported, report = run()
    assert (answers, imported) == ([AWAY] * 3, is_known)
    assert is_known or f"aiohttp {aiohttp.__version__} is installed" in report


@known_only
def test_a_later_release_stays_home(edit, tmp_path):
    edit("__init__.py", f'"{aiohttp.__version__}"', '"3.14.99"')
    answers, imported, report = run(tmp_path)
    assert (answers, imported) == (["home"] * 3, False)
    assert "aiohttp 3.14.99 is installed" in report


@known_only
def test_a_check_that_is_added_under_the_same_number_is_not_skipped(edit, tmp_path):
    line = "        match_info.add_app(self)\n"
    edit("web_app.py", line, f"        from . import web_response{CHECK}{line}")
    answers, imported, report = run(tmp_path)
    assert (answers, imported) == (["home", "home", "refused"], False)
    assert "Application._handle" in report


@known_only
def test_a_check_in_what_a_shortcut_skips_only_ends_the_shortcuts(edit, tmp_path):
    line = "        request._finish()\n"
    check = CHECK.replace("return web_response.", "resp = ")
    edit("web_protocol.py", line, line + check)
    assert run(tmp_path)[0] == [AWAY, AWAY, "refused"]


@known_only
def test_a_renamed_method_does_not_stop_the_server(edit, tmp_path):
    edit("web_protocol.py", "_handle_request(", "_serve_request(")
    assert run(tmp_path)[:2] == (["home"] * 3, False)


@known_only
@pytest.mark.skipif(sys.version_info < (3, 14) or sys._is_gil_enabled(), reason="needs no GIL")
def test_a_propcache_that_is_not_safe_without_the_gil_is_an_obstacle(monkeypatch):
    assert originals.obstacle() is None
    monkeypatch.setattr("propcache.__version__", "0.5.2")
    assert "propcache 0.5.2" in originals.obstacle()


@known_only
def test_a_proxy_of_a_method_is_an_obstacle(monkeypatch):
    class Proxy:
        __code__ = web.Application._handle.__code__

    monkeypatch.setattr(web.Application, "_handle", Proxy())
    assert "Application._handle" in originals.obstacle()


@pytest.mark.usefixtures("no_cost_rule")
@pytest.mark.parametrize(
    ("owner", "name"),
    [
        (web.UrlDispatcher, "resolve"),
        (web.RequestHandler, "_handle_request"),
        (web.RequestHandler, "finish_response"),
    ],
)
async def test_a_method_that_is_patched_while_the_server_runs_is_called(owner, name, monkeypatch):
    calls, original = [], getattr(owner, name)

    async def patch(*args):
        calls.append(name)
        return await original(*args)

    async with serving(app_with(where=where)) as port:
        await texts(port, "/where", "/where")
        monkeypatch.setattr(owner, name, patch)
        await texts(port, "/where", "/where")
    assert calls == [name] * 2

"""Runs the code in README.md and docs/, and checks the manual's links and names.

How a fenced block is used depends on its language:

- `python` is run as a program. If its first line is `# name.py`, it is a file for other blocks.
- `console` is a `$ command` and its output, in which `...` stands for anything.
- `sh` and `nginx` are recipes, which the tests below pick out by their first words.
- Other commands set up environments or take minutes. The files that they name must exist, and
  tests/test_packaging.py has the ways to install.
"""

import contextlib
import dataclasses
import importlib.util
import json
import math
import re
import shlex
import signal
import subprocess
import sys
import time
import urllib.parse
from pathlib import Path

import pytest

import gmploop
from gmploop.compat import runtime
from gmploop.diagnostics import snapshot
from gmploop.diagnostics.rows import Row
from support.build import IN_PARALLEL
from support.commands import command, environment, fetch, program, write
from support.services import HOST, free_port, nginx, require_library, server_process

PROJECT = Path(__file__).parents[2]
PAGES = [PROJECT / "README.md", *sorted((PROJECT / "docs").glob("*.md"))]
DEPLOYMENT = PROJECT / "docs" / "deployment.md"
FENCE = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)
FILE_NAME = re.compile(r"# (\w+\.py)\n")
PORT = "8080"

pytestmark = pytest.mark.timeout(300)


def blocks(page, *languages):
    return [text for language, text in FENCE.findall(page.read_text()) if language in languages]


def every(language):
    return [
        pytest.param(page, text, id=f"{page.stem}-{number}")
        for page in PAGES
        for number, text in enumerate(blocks(page, language), 1)
        if not FILE_NAME.match(text)
    ]


def lay_out(page, folder):
    """Give a folder the files that a page shows, and the project's examples."""
    for text in blocks(page, "python"):
        if named := FILE_NAME.match(text):
            write(folder, named[1], text)
    (folder / "examples").symlink_to(PROJECT / "examples")


def parse(line):
    """Return a command line's words, with its program taken from this Python, and its variables."""
    words, variables = shlex.split(line, comments=True), {}
    while "=" in words[0]:
        name, _, variables[name] = words.pop(0).partition("=")
    return [sys.executable, *(words[1:] if words[0] == "python" else ["-m", *words])], variables


@contextlib.contextmanager
def recipe(name, folder, **more):
    """Serve with the deployment page's command for this program."""
    require_library(name)
    (line,) = [text for text in blocks(DEPLOYMENT, "sh") if text.startswith(name)]
    port = free_port()
    words, variables = parse(line.replace(PORT, str(port)))
    # gunicorn keeps a control socket in one of these two folders.
    variables |= {"HOME": str(folder), "XDG_RUNTIME_DIR": str(folder)}
    with server_process(words, port, cwd=folder, env=environment(**variables | more)) as server:
        yield server, port


def proxy(*ports):
    """The deployment page's nginx, with these local ports in place of its machines."""
    http_block, server_block = blocks(DEPLOYMENT, "nginx")
    left = iter(ports)
    http_block = re.sub(r"server \S+;", lambda _: f"server {HOST}:{next(left)};", http_block)
    return nginx(server_block, http_block)


def procs_at(port):
    return json.loads(fetch(port, "/health"))["procs"]


@pytest.fixture
def deployed(tmp_path):
    lay_out(DEPLOYMENT, tmp_path)
    return tmp_path


@pytest.mark.parametrize(("page", "source"), every("python"))
def test_program(page, source, tmp_path):
    lay_out(page, tmp_path)
    if "run_app(" not in source:
        assert "Traceback" not in program(tmp_path, source).stderr
        return
    port = free_port()
    script = write(tmp_path, "program.py", source.replace(PORT, str(port)))
    with server_process([sys.executable, script], port, cwd=tmp_path, env=environment()) as server:
        assert fetch(port, "/")
        server.terminate()
        assert server.wait(90) == 0


@pytest.mark.parametrize(("page", "text"), every("console"))
def test_command_prints_what_is_shown(page, text, tmp_path):
    lay_out(page, tmp_path)
    for exchange in re.split(r"^\$ ", text, flags=re.MULTILINE)[1:]:
        line, _, shown = exchange.partition("\n")
        pattern = ".*".join(re.escape(part.strip("\n")) for part in shown.split("..."))
        # A report rests on samples, and a short run on a busy machine may have too few.
        deadline = time.monotonic() + (200 if "--report" in line else 0)
        output = output_of(line, tmp_path)
        # The manual's output is from a Python that runs in parallel.
        while IN_PARALLEL and not re.fullmatch(pattern, output.strip(), re.DOTALL):
            assert time.monotonic() < deadline, output
            output = output_of(line, tmp_path)


def output_of(line, folder):
    words, variables = parse(line)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    done = subprocess.run(words, cwd=folder, env=environment(**variables), **pipes)
    assert done.returncode == 0, done.stdout
    return done.stdout


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_scripts_and_modules_that_are_named_exist(page):
    text = page.read_text()
    paths = re.findall(r"(?<![\w/.])(?:scripts|examples|tests|benchmarks)/[\w/.]*\w", text)
    sources = [path for path in paths if not path.endswith(".json")]  # Those are written by runs.
    assert [path for path in sources if not (PROJECT / path).exists()] == []
    modules = re.findall(r"python -m ([\w.]*\w)", text)
    assert [name for name in modules if importlib.util.find_spec(name) is None] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    broken = []
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", FENCE.sub("", page.read_text())):
        name, _, anchor = link.partition("#")
        target = page.parent / (name or page.name)
        if not target.exists() or (anchor and anchor not in anchors_of(target)):
            broken.append(link)
    assert broken == []


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", FENCE.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_the_api_page_has_every_name_field_and_variable():
    spans = re.findall(r"`([^`]+)`", FENCE.sub("", (PROJECT / "docs" / "api.md").read_text()))
    records = [Row, *filter(dataclasses.is_dataclass, vars(snapshot).values())]
    source = "".join(path.read_text() for path in (PROJECT / "gmploop").rglob("*.py"))
    wanted = {
        *gmploop.__all__,
        *(field.name for record in records for field in dataclasses.fields(record)),
        *re.findall(r"GMPLOOP_\w+", source),
    }
    assert wanted - set(re.findall(r"\w+", " ".join(spans))) == set()


def test_gunicorn_divides_the_cpus_reloads_and_stops(deployed):
    share = math.ceil(runtime.usable_cpus() / 2)
    with recipe("gunicorn", deployed) as (server, port):
        assert procs_at(port) == share
        source = deployed / "service.py"
        source.write_text(source.read_text().replace("gmploop.stats().procs", "0"))
        server.send_signal(signal.SIGHUP)
        while True:
            with contextlib.suppress(OSError):  # An old worker drops what it has just accepted.
                if procs_at(port) == 0:
                    break
        server.terminate()
        assert server.wait(90) == 0


def test_uvicorn(deployed):
    require_library("starlette")
    with recipe("uvicorn", deployed, GMPLOOP_PROCS="3") as (_, port):
        assert procs_at(port) == 3


def test_nginx_uses_both_machines_and_outlives_one(deployed):
    with (
        recipe("gunicorn", deployed, GMPLOOP_PROCS="3") as (first, first_port),
        recipe("gunicorn", deployed, GMPLOOP_PROCS="5") as (_, second_port),
        proxy(first_port, second_port) as url,
    ):
        port = urllib.parse.urlsplit(url).port
        assert {procs_at(port) for _ in range(8)} == {3, 5}
        first.terminate()
        first.wait(90)
        assert {procs_at(port) for _ in range(8)} == {5}


async def test_nginx_passes_websockets_on():
    aiohttp, web = require_library("aiohttp"), require_library("aiohttp.web")

    async def greet(request):
        await (socket := web.WebSocketResponse()).prepare(request)
        await socket.send_str(await socket.receive_str() + " back")
        await socket.close()
        return socket

    app = web.Application()
    app.router.add_get("/", greet)
    async with require_library("aiohttp.test_utils").TestServer(app, host=HOST) as server:
        with proxy(server.port, server.port) as url:
            async with aiohttp.ClientSession() as session, session.ws_connect(url) as socket:
                await socket.send_str("hello")
                assert await socket.receive_str() == "hello back"


def test_a_suite_runs_on_gmploop_without_the_hook(deployed):
    (deployed / "conftest.py").unlink()
    suite = deployed / "test_service.py"
    suite.write_text(suite.read_text() + "    import gmploop; gmploop.stats()\n")
    assert "1 passed" in command(deployed, "run", "-m", "pytest", suite.name).stdout

"""Runs Python programs and the gmploop command as a user would, each in a folder of its own."""

import os
import subprocess
import sys
import textwrap
import urllib.request

from support.services import HOST

ONE_CORE = "gmploop: Python code runs on one core"


def environment(**more):
    """The caller's, less any setting that would change what gmploop does."""
    unwanted = ("GMPLOOP_", "PYTHONASYNCIODEBUG", "PYTHONDEVMODE", "PYTHON_GIL", "FORCE_COLOR")
    return {name: text for name, text in os.environ.items() if not name.startswith(unwanted)} | more


def write(folder, name, source):
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(textwrap.dedent(source).lstrip("\n"))
    return path


def python(folder, *arguments, status=0, **variables):
    done = subprocess.run(
        [sys.executable, *arguments],
        cwd=folder,
        env=environment(**variables),
        capture_output=True,
        text=True,
        timeout=100,
    )
    assert status is None or done.returncode == status, done.stdout + done.stderr
    return done


def program(folder, source, **options):
    return python(folder, write(folder, "program.py", source).name, **options)


def command(folder, *arguments, **options):
    return python(folder, "-m", "gmploop", *arguments, **options)


def complaints(done):
    """The lines of standard error, but for the one that every Python with the GIL gets."""
    return [line for line in done.stderr.splitlines() if not line.startswith(ONE_CORE)]


def fetch(port, path):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"http://{HOST}:{port}{path}", timeout=30) as response:
        return response.read().decode()

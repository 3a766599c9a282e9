"""Throw-away servers on free loopback ports, started from installed programs."""

import contextlib
import glob
import importlib
import importlib.util
import os
import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

HOST = "127.0.0.1"
START_SECONDS = 30
STOP_SECONDS = 10


def missing(what):
    """Skip for want of a program or library; CI, which installs them all, fails instead."""
    if os.environ.get("CI") == "true":
        pytest.fail(f"{what} is not installed", pytrace=False)
    pytest.skip(f"{what} is not installed, so its tests did not run", allow_module_level=True)


def require_library(name):
    if importlib.util.find_spec(name) is None:
        missing(name)
    return importlib.import_module(name)


def require_program(name):
    # Debian keeps nginx off a user's PATH, and PostgreSQL's server off everyone's.
    folders = [*os.get_exec_path(), "/usr/sbin", *glob.glob("/usr/lib/postgresql/*/bin")]
    return shutil.which(name, path=os.pathsep.join(folders)) or missing(name)


def free_port():
    with socket.create_server((HOST, 0)) as listener:
        return listener.getsockname()[1]


def accepts_connections(port):
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


@contextlib.contextmanager
def server_process(command, port, *, ready=accepts_connections, **popen_options):
    """Run a command for the length of the block, which begins once ``ready(port)`` is true."""
    with (
        tempfile.TemporaryFile("w+") as log,
        # In a group of its own, so that Ctrl-C does not end it before its clients.
        subprocess.Popen(
            command, stdout=log, stderr=log, process_group=0, **popen_options
        ) as process,
    ):
        try:
            deadline = time.monotonic() + START_SECONDS
            while not ready(port):
                if process.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    pytest.fail(f"{command[0]} did not start:\n{log.read()}", pytrace=False)
                time.sleep(0.02)
            yield process
        finally:
            process.terminate()
            try:
                process.wait(STOP_SECONDS)
            finally:
                process.kill()


@contextlib.contextmanager
def postgresql():
    """Yield the URL of an empty PostgreSQL database."""
    programs = Path(require_program("initdb")).resolve().parent
    port = free_port()

    def ready(port):
        probe = [programs / "pg_isready", "-q", "-h", HOST, "-p", str(port)]
        return subprocess.run(probe, check=False).returncode == 0

    with tempfile.TemporaryDirectory() as folder:
        options = {"cwd": folder}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            options["user"] = "postgres"
            shutil.chown(folder, "postgres")
        create = [programs / "initdb", "--no-sync", "--auth=trust", "--username=postgres", folder]
        subprocess.run(create, check=True, stdout=subprocess.DEVNULL, **options)
        serve = [programs / "postgres", "-F", "-D", folder, "-k", folder, "-h", HOST, f"-p{port}"]
        serve += ["-N", "300"]  # A benchmark keeps the pools of several servers open at once.
        with server_process(serve, port, ready=ready, **options):
            yield f"postgresql://postgres@{HOST}:{port}/postgres"


@contextlib.contextmanager
def redis():
    """Yield the URL of an empty Redis server."""
    port = free_port()
    command = [require_program("redis-server"), "--bind", HOST, "--port", str(port), "--save", ""]
    with tempfile.TemporaryDirectory() as folder, server_process(command, port, cwd=folder):
        yield f"redis://{HOST}:{port}"


@contextlib.contextmanager
def nginx(server_block, http_block=""):
    """Yield the URL of an nginx with these directives in its ``server`` and ``http`` blocks."""
    program = require_program("nginx")
    port = free_port()
    with tempfile.TemporaryDirectory() as folder:
        buffers = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        Path(folder, "nginx.conf").write_text(f"""
            daemon off; master_process off; pid nginx.pid;
            events {{}}
            http {{
                access_log off;
                {" ".join(f"{name}_temp_path {name};" for name in buffers)}
                {http_block}
                server {{ listen {HOST}:{port}; {server_block} }}
            }}
        """)
        with server_process([program, "-p", folder, "-c", "nginx.conf", "-e", "stderr"], port):
            yield f"http://{HOST}:{port}"


@pytest.fixture(scope="session")
def postgresql_url():
    with postgresql() as url:
        yield url


@pytest.fixture(scope="session")
def redis_url():
    with redis() as url:
        yield url

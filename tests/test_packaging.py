"""The package as a user gets it: installed outside the checkout, and imported."""

import importlib.metadata
import os
import shutil
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import pytest

import gmploop
from support.services import require_library, require_program

PROJECT = Path(__file__).parent.parent
PUBLIC_NAMES = {
    *("GMPPolicy", "Loop", "new_event_loop", "report", "run", "stats"),
    *("at_home", "go", "parallel", "threadsafe"),
    *("Chan", "ChanClosed", "ChanEmpty", "ChanFull", "Lock"),
    *("Closed", "Default", "Received", "Recv", "Send", "Sent", "TimedOut"),
    *("select", "select_blocking"),
}


def run(*command, cwd):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def pip(*arguments, cwd):
    """Run pip with no network, building with the back end that is installed here."""
    require_library("pip")
    require_library("flit_core")
    run(sys.executable, "-m", "pip", *arguments, "--no-index", "--no-build-isolation", cwd=cwd)


def source_files(package):
    return {
        path.relative_to(package.parent).as_posix()
        for path in package.rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }


def check_installs(requirement, folder):
    """Install into an environment with nothing else in it, and use the package from there."""
    venv.create(folder / "env", symlinks=True)
    python = folder / "env" / "bin" / "python"
    pip("wheel", "--wheel-dir", "built", requirement, cwd=folder)
    pip("--python", python, "install", *(folder / "built").glob("*.whl"), cwd=folder)

    program = "import asyncio, gmploop; print(gmploop.run(asyncio.sleep(0, gmploop.__file__)))"
    location = run(python, "-c", program, cwd=folder).stdout.strip()
    assert Path(location).resolve().is_relative_to(folder.resolve())
    assert "explain" in run(python.with_name("gmploop"), "--help", cwd=folder).stdout


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    pip("wheel", PROJECT, cwd=folder)
    (built,) = folder.glob("gmploop-*-py3-none-any.whl")
    return built


def test_wheel_holds_the_whole_package_and_requires_nothing(wheel):
    with zipfile.ZipFile(wheel) as archive:
        names = set(archive.namelist())
    assert {name for name in names if ".dist-info/" not in name} == source_files(
        PROJECT / "gmploop"
    )
    assert "gmploop/py.typed" in names
    assert any(name.endswith("/LICENSE") for name in names)
    (distribution,) = importlib.metadata.distributions(path=[str(wheel)])
    assert not distribution.requires
    assert "# gmploop" in distribution.read_text("METADATA")


def test_wheel_installs_outside_the_checkout(wheel, tmp_path):
    check_installs(wheel, tmp_path)


def test_git_url_installs_outside_the_checkout(tmp_path):
    # A repository of the files as they are now, so that uncommitted work is tested too.
    git, repository = require_program("git"), tmp_path / "repository"
    shutil.copytree(PROJECT / "gmploop", repository / "gmploop")
    for path in PROJECT.iterdir():
        if path.is_file() and path.name != ".git":
            shutil.copy(path, repository)
    identity = ["-c", "user.name=test", "-c", "user.email=test@localhost"]
    for arguments in (["init"], ["add", "."], [*identity, "commit", "--no-gpg-sign", "-m", "All"]):
        run(git, *arguments, cwd=repository)
    check_installs(f"git+{repository.as_uri()}", tmp_path)


def test_import_is_silent_and_needs_only_the_standard_library():
    program = "import gmploop, threading; print(threading.active_count())"
    done = run(sys.executable, "-S", "-X", "dev", "-W", "error", "-c", program, cwd=PROJECT)
    assert (done.stdout, done.stderr) == ("1\n", "")


def test_import_leaves_out_what_few_programs_need():
    program = "import gmploop, sys; print(*sys.modules)"
    loaded = set(run(sys.executable, "-c", program, cwd=PROJECT).stdout.split())
    assert "gmploop.loop" in loaded
    assert not loaded & {"aiohttp", "argparse", "json", "gmploop.cli", "gmploop.isolation"}


def test_a_run_leaves_out_the_records_of_statistics_and_reports():
    program = "import asyncio, gmploop, sys; gmploop.run(asyncio.sleep(0)); print(*sys.modules)"
    loaded = set(run(sys.executable, "-S", "-c", program, cwd=PROJECT).stdout.split())
    assert not loaded & {"gmploop.diagnostics.rows", "gmploop.diagnostics.snapshot", "sysconfig"}


def test_exported_names():
    assert set(gmploop.__all__) == PUBLIC_NAMES
    assert all(getattr(gmploop, name).__doc__ for name in PUBLIC_NAMES)

"""The suites: where each comes from, and which of its files run."""

import shutil
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

PROJECT = Path(__file__).resolve().parent.parent
CACHE = PROJECT / ".outside" / str(sysconfig.get_config_var("SOABI"))
PYTHON = CACHE / "venv" / "bin" / "python"

AIOHTTP = "aiohttp==3.14.5"
UVLOOP = "uvloop==0.24.0"
TEST_TOOLS = "pytest>=9 pytest-mock pytest-timeout coverage freezegun psutil pyOpenSSL trustme"
# The Debian release that has each Python. Newer ones come from testing.
DEBIAN_RELEASES = {"3.11": "bookworm", "3.13": "trixie"}


@dataclass(frozen=True)
class Suite:
    name: str
    download: Callable[[Path], None]
    files: list[str]

    @property
    def folder(self) -> Path:
        return CACHE / self.name

    def prepare(self) -> None:
        """Download the suite, unless an earlier run finished doing so."""
        if not self.folder.exists():
            with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
                self.download(Path(scratch))
                Path(scratch, "suite").rename(self.folder)


def prepare_environment() -> None:
    """Make the suites a virtual environment, so that no stray plugin or library affects them."""
    requirements = [AIOHTTP, UVLOOP, *TEST_TOOLS.split()]
    record = CACHE / "requirements.txt"
    if record.exists() and record.read_text().split() == requirements:
        return
    shutil.rmtree(CACHE, ignore_errors=True)
    subprocess.run([sys.executable, "-m", "venv", CACHE / "venv"], check=True)
    subprocess.run([PYTHON, "-m", "pip", "install", "--quiet", *requirements], check=True)
    record.write_text("\n".join(requirements))


def download_source_tests(requirement: str, extras: list[str], scratch: Path) -> None:
    """Take the tests from a source distribution, leaving its unbuilt package behind."""
    name = requirement.partition("==")[0]
    download = [PYTHON, "-m", "pip", "download", "--quiet", "--no-deps", "--no-binary", name]
    subprocess.run([*download, requirement], cwd=scratch, check=True)
    with tarfile.open(next(scratch.glob("*.tar.gz"))) as archive:
        archive.extractall(scratch / "source", filter="data")
    (source,) = (scratch / "source").iterdir()
    (scratch / "suite").mkdir()
    for part in ["tests", *extras]:
        (source / part).rename(scratch / "suite" / part)


def download_cpython_tests(scratch: Path) -> None:
    """Take CPython's tests from Debian, through the mirror that apt already uses."""
    query = ["apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian"]
    mirrors = subprocess.check_output(query, text=True).split()
    if not mirrors:
        sys.exit("The cpython suite needs a Debian mirror in apt's sources, and `apt-get update`.")
    (scratch / "lists" / "partial").mkdir(parents=True)
    version = sysconfig.get_python_version()
    release = DEBIAN_RELEASES.get(version, "testing")
    (scratch / "sources.list").write_text(f"deb {mirrors[0]} {release} main\n")
    apt = [
        "apt-get",
        "-qq",
        f"-oDir::Etc::SourceList={scratch}/sources.list",
        "-oDir::Etc::SourceParts=-",
        f"-oDir::State::Lists={scratch}/lists",
        f"-oDir::Cache={scratch}",
    ]
    python = f"python{version}"
    subprocess.run([*apt, "update"], check=True)
    packages = f"lib{python}-testsuite", f"lib{python}-stdlib"  # The second has test.support.
    subprocess.run([*apt, "download", *packages], cwd=scratch, check=True)
    for package in scratch.glob("*.deb"):
        subprocess.run(["dpkg-deb", "-x", package, scratch / "deb"], check=True)
    tests = scratch / "suite" / "test"
    shutil.move(scratch / "deb/usr/lib" / python / "test", tests)
    # If the interpreter has a test.support of its own, that is the one that matches it.
    if (own := Path(sysconfig.get_path("stdlib"), "test", "support")).exists():
        shutil.copytree(own, tests / "support", dirs_exist_ok=True)


def _files(folder: str, names: str) -> list[str]:
    return [f"{folder}/test_{name}.py" for name in names.split()]


SUITES = {
    suite.name: suite
    for suite in (
        Suite(
            "cpython",
            download_cpython_tests,
            _files(
                "test/test_asyncio",
                "buffered_proto context eager_task_factory events free_threading futures2 graph "
                "locks queues sendfile server sock_lowlevel sslproto staggered streams subprocess "
                "taskgroups threads timeouts waitfor",
            ),
        ),
        Suite(
            "uvloop",
            partial(download_source_tests, UVLOOP, []),
            _files(
                "tests",
                "aiohttp base context executors pipes process signals sockets tcp udp unix",
            ),
        ),
        Suite(
            "aiohttp",
            partial(download_source_tests, AIOHTTP, ["pytest.ini", "README.rst"]),
            _files(
                "tests",
                "client_functional client_ws_functional run_app web_functional "
                "web_sendfile_functional web_websocket_functional",
            ),
        ),
    )
}

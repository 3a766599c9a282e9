"""Runs one suite on one loop, in a network namespace that has only loopback."""

import os
import subprocess
import sys
from collections.abc import Set

import pytest

from outside import journal
from outside.suites import PROJECT, PYTHON, Suite

_GMPLOOP = {"OUTSIDE_LOOP": "gmploop:new_event_loop"}
SETUPS = {
    "asyncio": {"OUTSIDE_LOOP": "asyncio:SelectorEventLoop"},
    "gmploop": _GMPLOOP | {"GMPLOOP_COST_RULE": "on"},
    # Tests do so little work that the cost rule would keep most of them at home.
    "no-cost-rule": _GMPLOOP | {"GMPLOOP_COST_RULE": "off"},
}
TEST_SECONDS = 30

# The process namespace ends whatever a hung test left running. The shell stays as its first
# process, because that one is immune to the signals that tests send themselves.
ISOLATE = [
    *("unshare", "--net", "--pid", "--mount-proc", "--kill-child"),
    *(["--map-root-user"] if os.geteuid() else []),
    *("sh", "-c", 'ip link set lo up && "$@"; exit $?', "sh"),
]
PYTEST = [
    *(str(PYTHON), "-m", "pytest", "-q", "--tb=short", "--no-summary", "--capture=no"),
    *("-p", "outside.plugin", "-p", "no:cacheprovider", "--rootdir=.", "--confcutdir=."),
    *("-c", "pytest.ini", "-o", "addopts=", "-o", "timeout=0"),
    # Unlike an alarm, this ends any hang, and leaves the signals to the tests.
    *("-o", f"faulthandler_timeout={TEST_SECONDS}", "-o", "faulthandler_exit_on_timeout=true"),
]


def run(
    suite: Suite, setup: str, *, reuse: bool, retry: Set[str] = frozenset()
) -> dict[str, journal.Result]:
    """Return the suite's results.

    With ``reuse``, run only the tests that have none yet, and those in ``retry`` that failed.
    """
    results = suite.folder / f"{setup}.jsonl"
    log = results.with_suffix(".log")
    if not reuse:
        results.unlink(missing_ok=True)
        log.unlink(missing_ok=True)
    results.touch()
    failed = {each.test for each in journal.read(results).values() if each.outcome == "failed"}
    journal.forget(results, failed & retry)
    if not (settings := suite.folder / "pytest.ini").exists():
        settings.write_text("[pytest]\npython_classes =\n")  # Only TestCases, not their mixins.
    environment = (
        os.environ
        | SETUPS[setup]
        | {
            "OUTSIDE_JOURNAL": str(results),
            "PYTHONPATH": os.pathsep.join([str(PROJECT / "outside" / "site"), str(PROJECT)]),
        }
    )
    # Older Pythons lack some of the files.
    files = [file for file in suite.files if (suite.folder / file).exists()]
    print(f"{suite.name} on {setup}: see {log.relative_to(PROJECT)}", flush=True)
    # A test that hangs or crashes ends the process, so go on until no test is left.
    while True:
        size = results.stat().st_size
        with log.open("a") as output:
            status = subprocess.call(
                [*ISOLATE, *PYTEST, *files],
                cwd=suite.folder,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        if status == pytest.ExitCode.NO_TESTS_COLLECTED and size:
            return journal.read(results)
        if results.stat().st_size == size:
            sys.exit(f"pytest ended with status {status} and ran no test: see {log}")

"""Runs each loop test on stock asyncio and on gmploop, and checks what it leaves behind.

An ``async def`` test, or a plain one that takes ``loop_factory``, runs once on each loop.
``@pytest.mark.gmploop_only`` drops stock asyncio; ``@pytest.mark.uvloop_too`` adds uvloop.
"""

import inspect
import sys

import pytest

from gmploop import netpoller

pytest.register_assert_rewrite("support")

from support import leaks, loops  # noqa: E402

pytest_plugins = ["support.programs", "support.services"]


def pytest_addoption(parser):
    parser.addoption(
        "--without-epoll",
        action="store_true",
        help="poll with the selectors module, as gmploop does on macOS and the BSDs",
    )


def pytest_configure(config):
    if config.getoption("--without-epoll"):
        netpoller.DefaultPoller = netpoller.SelectorPoller
    config.addinivalue_line("markers", "gmploop_only: do not run this test on stock asyncio")
    config.addinivalue_line("markers", "uvloop_too: run this test on uvloop as well")


def pytest_collection_modifyitems(items):
    """The analyser reads every module in the process, so its tests come before others add more."""
    items.sort(key=lambda item: not item.nodeid.startswith("tests/isolation/"))


def pytest_asyncio_loop_factories(config, item):
    return loops.factories_for(item)


def pytest_generate_tests(metafunc):
    if "loop_factory" in metafunc.fixturenames:
        factories = loops.factories_for(metafunc.definition)
        metafunc.parametrize("loop_factory", factories.values(), ids=factories.keys())


@pytest.fixture
def loop(loop_factory):
    """A new loop that is not running, for a plain test."""
    loop = loop_factory()
    yield loop
    loop.close()


@pytest.fixture
def loop_errors():
    """The log records of the default exception handler. Clear those that the test expects."""
    with leaks.no_loop_errors() as records:
        yield records


@pytest.fixture(autouse=True)
def _clean_exit(request):
    if inspect.iscoroutinefunction(request.function) or "loop_factory" in request.fixturenames:
        request.getfixturevalue("loop_errors")
        with leaks.no_leaks():
            yield
    else:
        yield


@pytest.fixture(autouse=True)
def _nothing_stays_written():
    """Variables are known by name, so one test's writes would make another's reads take a lock."""
    yield
    if written := sys.modules.get("gmploop.isolation.domain.written"):
        written.places.clear()
        written.unreadable.clear()


def pytest_terminal_summary(terminalreporter):
    reasons = {report.longrepr[2] for report in terminalreporter.stats.get("skipped", [])}
    for reason in sorted(reasons):
        if "is not installed" in reason:
            terminalreporter.write_line(reason, yellow=True)

"""The pytest plugin that runs inside a suite: it chooses tests and journals their outcomes."""

import asyncio
import importlib
import inspect
import os
import re
import sys
import threading
from collections.abc import Generator, Iterator
from pathlib import Path
from types import CodeType

import pytest

import gmploop
from outside import journal

sitecustomize = importlib.import_module("sitecustomize")

JOURNAL = Path(os.environ["OUTSIDE_JOURNAL"])
# These repeat the epoll classes' tests on other selectors, or test uvloop itself.
OTHER_LOOPS = re.compile(r"(Poll|Select)EventLoopTests|.*UV")
OTHER_HOSTS = re.compile(r"\w\.(com|org|net|io|it|ua|example)\b|\b0\.0\.0\.0\b")
MONITORING_TOOL = 4

# Any thread adds to these; the main thread empties them between tests.
request_places: set[str] = set()
steps_away: list[int] = []


def strings_in(code: CodeType) -> Iterator[str]:
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from strings_in(constant)
        elif isinstance(constant, str):
            yield constant


def is_wanted(test: pytest.Function) -> bool:
    if test.cls and OTHER_LOOPS.match(test.cls.__name__):
        return False
    function = inspect.unwrap(test.function)
    strings = {test.name, *strings_in(function.__code__)} - {function.__doc__}
    return not any(map(OTHER_HOSTS.search, strings))


def point_at_loop(test_class: type) -> None:
    """Make a test class that names the stock loop use the loop under test."""
    for hook in ("create_event_loop", "new_loop"):
        if hasattr(test_class, hook):
            setattr(test_class, hook, staticmethod(sitecustomize.new_loop))
    # uvloop's tests expect uvloop's own behaviour of any loop defined outside asyncio.
    if hasattr(test_class, "is_asyncio_loop"):
        test_class.is_asyncio_loop = staticmethod(lambda: True)


def pytest_collection_modifyitems(items: list[pytest.Function]) -> None:
    done = journal.read(JOURNAL)
    items[:] = [test for test in items if test.nodeid not in done and is_wanted(test)]
    for test_class in {test.cls for test in items if test.cls}:
        point_at_loop(test_class)


def note_request(code: CodeType, offset: int) -> None:
    here = threading.get_ident()
    home = sitecustomize.home_threads.get(asyncio.get_running_loop(), here)
    request_places.add("home" if home == here else "away")


def watch_requests() -> None:
    # Monitoring leaves aiohttp's classes as they are; a patch would keep every request at home.
    from aiohttp.web import RequestHandler

    start = sys.monitoring.events.PY_START
    sys.monitoring.use_tool_id(MONITORING_TOOL, "outside")
    sys.monitoring.register_callback(MONITORING_TOOL, start, note_request)
    sys.monitoring.set_local_events(MONITORING_TOOL, RequestHandler.log_access.__code__, start)


def watch_steps() -> None:
    close = gmploop.Loop.close

    def count_and_close(loop: gmploop.Loop) -> None:
        if not loop.is_closed():
            steps_away.append(gmploop.stats(loop).steps_away)
        close(loop)

    gmploop.Loop.close = count_and_close  # type: ignore[method-assign, assignment]


def pytest_sessionstart() -> None:
    watch_steps()
    if hasattr(sys, "monitoring"):
        watch_requests()


class Recorder:
    """Journals each test as it starts, so that one that kills the process counts as failed."""

    def __init__(self) -> None:
        self.outcomes: set[str] = set()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        journal.append(JOURNAL, journal.Result(item.nodeid, "failed"))
        for record in (self.outcomes, request_places, steps_away, sitecustomize.loops_made):
            record.clear()
        result = yield
        outcome = next(name for name in journal.OUTCOMES if name in self.outcomes)
        seen = len(sitecustomize.loops_made), sorted(request_places), any(steps_away)
        journal.append(JOURNAL, journal.Result(item.nodeid, outcome, *seen))
        return result

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self.outcomes.add(report.outcome)
        if report.failed:  # At once: the process may not live to print a summary.
            print(f"\nFAILED {report.nodeid}\n{report.longreprtext}", flush=True)


def pytest_configure(config: pytest.Config) -> None:
    config.pluginmanager.register(Recorder())

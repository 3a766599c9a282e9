"""Checks on what a test leaves behind."""

import contextlib
import logging
import threading
import time

import psutil
import pytest

import gmploop

# A closed loop's executor threads are told to end, but nobody waits for them.
THREAD_EXIT_SECONDS = 2


# Added once. A function that changes logging would make all code that logs a reader.
_handler = gmploop.threadsafe(logging.Handler(logging.ERROR))  # Or connections would stay home.
_handler.emit = lambda record: None
logging.getLogger("asyncio").addHandler(_handler)


@contextlib.contextmanager
def no_loop_errors():
    """Fail if an error reaches a loop's default exception handler and stays in the list."""
    records = []
    before, _handler.emit = _handler.emit, records.append
    try:
        yield records
    finally:
        _handler.emit = before
    if records:
        report = "\n".join(map(_handler.format, records))
        pytest.fail(f"unexpected call of the exception handler:\n{report}", pytrace=False)


@contextlib.contextmanager
def no_leaks():
    """Fail if the block leaves more threads or descriptors than it found."""
    process = psutil.Process()
    descriptors = process.num_fds()
    threads = set(threading.enumerate())
    yield
    deadline = time.monotonic() + THREAD_EXIT_SECONDS
    while new_threads := set(threading.enumerate()) - threads:
        if time.monotonic() > deadline:
            pytest.fail(f"leaked threads: {new_threads}", pytrace=False)
        time.sleep(0.002)
    if (extra := process.num_fds() - descriptors) > 0:
        sockets = process.net_connections("all")
        pytest.fail(f"leaked {extra} descriptors; open sockets: {sockets}", pytrace=False)

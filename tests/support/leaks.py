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


@contextlib.contextmanager
def no_loop_errors():
    """Fail if an error reaches a loop's default exception handler and stays in the list."""
    records = []
    handler = gmploop.threadsafe(logging.Handler(logging.ERROR))  # Or connections would stay home.
    handler.emit = records.append
    logger = logging.getLogger("asyncio")
    logger.addHandler(handler)
    try:
        yield records
    finally:
        logger.removeHandler(handler)
    if records:
        report = "\n".join(map(handler.format, records))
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

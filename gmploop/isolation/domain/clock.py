"""The CPU time that counts against an analysis's budget."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from time import thread_time


class _Paused(threading.local):
    seconds = 0.0


_paused = _Paused()


def now() -> float:
    return thread_time() - _paused.seconds


@contextmanager
def paused() -> Iterator[None]:
    """For what is done once in a process, such as reading a module."""
    started = now()
    yield
    _paused.seconds += now() - started

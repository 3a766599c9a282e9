"""The shared places that code may write away from home, and the lock that guards them.

Such code holds a reader's turn, so home is not running. What is left is to keep it apart from other
code that uses the same places. A verdict that has found no such use rests on that staying so.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeAlias

Place: TypeAlias = str | int | tuple[int, str]
"""A variable's name, a container's `id`, a class's `id`, or that `id` with an attribute's name."""

# An analysis adds to these. They are guarded by their atomic operations, and never shrink: a place
# that is here by mistake only takes the lock for nothing.
places: set[Place] = set()
unreadable: set[Place] = set()
"""The containers among them that are given mutable objects, which no verdict has seen."""

FREE, READ, WRITE = range(3)


class _Held(threading.local):
    mode = FREE


class Lock:
    """For many readers or one writer. A thread holds it once at most, however often it takes it."""

    def __init__(self) -> None:
        self.held = _Held()
        self._gate = threading.RLock()  # A writer keeps it. A reader only passes through.
        self._readers: set[int] = set()  # Added to under _gate. Each reader removes itself.
        self._is_wanted = False  # Written under _gate. Its holder waits for the readers.
        self._leaving = threading.Lock()
        self._emptied = threading.Condition(self._leaving)

    def take(self, mode: int) -> None:
        held = self.held
        if held.mode:
            self.release()
        held.mode = mode  # First, so that `release` tidies up if an interrupt strikes below.
        if mode == READ:
            with self._gate:
                self._readers.add(threading.get_ident())
            return
        self._gate.acquire()
        if self._readers:
            self._is_wanted = True
            with self._leaving:
                self._emptied.wait_for(lambda: not self._readers, None)
            self._is_wanted = False

    def release(self) -> None:
        mode, self.held.mode = self.held.mode, FREE
        if mode == WRITE:
            try:  # noqa: SIM105 (`suppress` is slower than all the rest.)
                self._gate.release()
            except RuntimeError:
                pass
        elif mode == READ:
            self._readers.discard(threading.get_ident())
            if self._is_wanted:
                with self._leaving:
                    self._emptied.notify_all()

    @contextmanager
    def reading(self) -> Iterator[None]:
        if self.held.mode or not places:
            yield
            return
        try:
            self.take(READ)
            yield
        finally:
            self.release()


lock = Lock()
os.register_at_fork(after_in_child=lambda: vars(lock).update(vars(Lock())))

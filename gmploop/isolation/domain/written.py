"""The shared places that code may write away from home, and the lock that guards them.

Such code holds a reader's turn, so home is not running. What is left is to keep it apart from other
code that uses the same places. A verdict that has found no such use rests on that staying so.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TypeAlias

Place: TypeAlias = str | int | tuple[int, str]
"""A variable's name, a container's `id`, or a class's `id`, alone and with an attribute's name."""

# An analysis adds to these. They are guarded by their atomic operations, and never shrink: a place
# that is here by mistake only takes the lock for nothing.
places: set[Place] = set()
unreadable: set[Place] = set()
"""The lists among them that are given mutable objects, which no verdict has seen."""

FREE, READ, WRITE = range(3)


class _Held(threading.local):
    mode = FREE


class Lock:
    """For many readers or one writer. A thread holds it once at most, however often it takes it."""

    def __init__(self) -> None:
        self.held = _Held()
        self._gate = threading.RLock()  # A writer keeps it. A reader only passes through.
        self._readers: set[int] = set()  # Added to under _gate.
        self._emptied = threading.Condition()
        self._is_wanted = False  # Written under _gate. Its holder waits for the readers.

    def take(self, mode: int) -> None:
        if self.held.mode:
            self.release()
        self._gate.acquire()
        if mode == READ:
            self._readers.add(threading.get_ident())
            self._gate.release()
        elif self._readers:
            self._is_wanted = True
            with self._emptied:
                self._emptied.wait_for(lambda: not self._readers)
            self._is_wanted = False
        self.held.mode = mode

    def release(self) -> None:
        """This also tidies up after an interrupt that has struck `take`."""
        mode, self.held.mode = self.held.mode, FREE
        if mode == WRITE:
            self._gate.release()
            return
        self._readers.discard(threading.get_ident())
        if self._is_wanted:
            with self._emptied:
                self._emptied.notify()
        if mode == FREE:
            with suppress(RuntimeError):
                self._gate.release()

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

"""How one thread sleeps until another has news for it."""

from queue import Empty, SimpleQueue


class Bell:
    """Any thread, finalizer or signal handler may ring it. A ring is kept for the next wait.

    A lock or an `Event` would not do. Without the GIL, a thread yields its core 40 times before it
    sleeps on a lock, which slows the threads that have work.
    """

    __slots__ = ("_rings",)

    def __init__(self) -> None:
        self._rings: SimpleQueue[None] = SimpleQueue()

    def ring(self) -> None:
        if self._rings.empty():
            self._rings.put(None)

    def wait(self, timeout: float | None = None) -> bool:
        try:
            self._rings.get(timeout=timeout)
        except Empty:
            return False
        return True

"""A barrier lets only some steps begin. A G that it turns away waits there, and holds no thread."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Hashable

from gmploop.scheduler.g import G


class Barrier:
    """Lanes and turns are its two kinds. Each has its own `enter` and `leave`."""

    def __init__(self, enqueue: Callable[[G], None]) -> None:
        self._enqueue = enqueue
        self._lock = threading.RLock()
        self.queues: dict[Hashable, deque[G]] = {}  # Written under _lock. No queue is empty.

    def _queue_for(self, g: G) -> Hashable:
        """Return the key of the queue in which this G should wait. The lock is held."""
        raise NotImplementedError

    def _open_queues(self) -> list[Hashable]:
        """Return the keys of the queues whose Gs could enter now, best first. The lock is held."""
        raise NotImplementedError

    def count_waiting(self) -> int:
        return sum(map(len, self.queues.copy().values()))

    def wait(self, g: G) -> None:
        """Keep a WAITING G until it may enter."""
        with self._lock:
            queue = self.queues.setdefault(self._queue_for(g), deque())
            if g.refusals > 1:  # It has waited before, so it keeps its place in front.
                queue.appendleft(g)
            else:
                queue.append(g)
        self.wake()  # The barrier may have opened since the G was turned away.

    def wake(self, count: int = 1) -> None:
        """Have up to so many Gs try again, if they could enter now."""
        while count and self.queues:
            with self._lock:
                if not (keys := self._open_queues()):
                    return
                queue = self.queues[keys[0]]
                gs = [queue.popleft() for _ in range(min(count, len(queue)))]
                if not queue:
                    del self.queues[keys[0]]
            for g in gs:
                if g.end_wait():  # Or it was recalled meanwhile.
                    self._enqueue(g)
                    count -= 1

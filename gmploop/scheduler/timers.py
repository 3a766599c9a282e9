"""A heap of timers. Each G has one for its callbacks, and each P one for its Gs."""

from heapq import heapify, heappop, heappush
from math import inf

from gmploop.scheduler.handles import AnyHandle

_WORTH_COMPACTING = 100


class Timers:
    """Not thread-safe. An entry has `_when`, `_cancelled` and `timers`, as a `TimerHandle` does."""

    __slots__ = ("_cancelled", "heap")

    def __init__(self) -> None:
        # The time comes first so that the heap compares floats, in C. Ties break as in asyncio.
        self.heap: list[tuple[float, AnyHandle]] = []
        self._cancelled = 0

    def add(self, timer: AnyHandle) -> None:
        timer.timers = self
        heappush(self.heap, (timer._when, timer))

    def note_cancelled(self) -> None:
        self._cancelled += 1
        heap = self.heap
        if self._cancelled == len(heap):
            self.clear()
        elif self._cancelled > _WORTH_COMPACTING and self._cancelled * 2 > len(heap):
            heap[:] = [entry for entry in heap if not entry[1]._cancelled]
            heapify(heap)
            self._cancelled = 0

    def sort(self) -> None:
        """Call this after changing the time of any timer."""
        self.heap[:] = [(timer._when, timer) for _, timer in self.heap]
        heapify(self.heap)

    def earliest(self) -> float:
        heap = self.heap
        while heap and heap[0][1]._cancelled:
            heappop(heap)
            self._cancelled -= 1
        return heap[0][0] if heap else inf

    def take_due(self, now: float) -> list[AnyHandle]:
        due = []
        heap = self.heap
        while heap and heap[0][0] <= now:
            timer = heappop(heap)[1]
            timer.timers = None
            if timer._cancelled:
                self._cancelled -= 1
            else:
                due.append(timer)
        return due

    def clear(self) -> None:
        self.heap.clear()
        self._cancelled = 0

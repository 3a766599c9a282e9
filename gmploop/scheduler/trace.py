"""A timeline of steps, in the Trace Event format that Perfetto opens."""

import json
import os
import threading
from collections import deque
from typing import Any, TextIO

from gmploop.scheduler.clock import monotonic

MAX_EVENTS = 200_000


class Trace:
    """Keeps the latest events. Any thread may add one: each operation used here is atomic."""

    def __init__(self) -> None:
        self._events: deque[tuple[str, int, float, float | None, object]] = deque(maxlen=MAX_EVENTS)
        self._thread_names: dict[int, str] = {}

    def step(self, name: str, started: float, seconds: float) -> None:
        self._events.append((name, self._this_thread(), started, seconds, None))

    def mark(self, name: str, details: dict[str, int], thread: int = 0) -> None:
        """Note an instant in the lane of a thread, by default the caller's."""
        self._events.append((name, thread or self._this_thread(), monotonic(), None, details))

    def _this_thread(self) -> int:
        thread = threading.get_ident()
        if thread not in self._thread_names:
            self._thread_names[thread] = threading.current_thread().name
        return thread

    def write(self, file: TextIO) -> None:
        process = os.getpid()
        recorded = self._events.copy()
        threads = dict.fromkeys(event[1] for event in recorded)
        lanes = {thread: lane for lane, thread in enumerate(threads, 1)}
        events: list[dict[str, Any]] = [
            {"ph": "M", "name": "thread_name", "pid": process, "tid": lane}
            | {"args": {"name": self._thread_names.get(thread, "gmploop")}}
            for thread, lane in lanes.items()
        ]
        for name, thread, started, seconds, details in recorded:
            event = {"name": name, "pid": process, "tid": lanes[thread], "ts": started * 1e6}
            if seconds is None:
                events.append(event | {"ph": "i", "s": "t", "args": details})
            else:
                events.append(event | {"ph": "X", "dur": seconds * 1e6})
        json.dump({"traceEvents": events}, file)

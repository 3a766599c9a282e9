"""Reads what every thread is doing, from another thread.

Without the GIL, walking the frames of a running thread can crash the process. `faulthandler` stops
all threads while it writes their stacks, and it keeps none of the program's objects alive. It lists
the newest 100 threads. It cuts a stack short after 100 frames, and on Python 3.14 also at an
`__init__` whose call has been specialised. The main thread can then be asked for its stack.
"""

from __future__ import annotations

import faulthandler
import functools
import os
import re
import signal
import sys
import threading
import time
import traceback
from contextlib import suppress
from queue import Empty, SimpleQueue
from types import FrameType
from typing import NamedTuple

_THREAD = re.compile(rb"(?:Current t|T)hread 0x([0-9a-f]+) ")
_FRAME = re.compile(r'  File "(.*)", line (\d+) in (.*)')
_ESCAPE = re.compile(r"\\(?:x[0-9a-f]{2}|u[0-9a-f]{4}|U000[0-9a-f]{5})")
_CUTS = (b"  ...", b"  <invalid frame>")
_SIGNAL = signal.SIGURG  # By default it is ignored, and hardly any program uses it.
_LONGEST_ANSWER = 0.05  # Seconds.


class Line(NamedTuple):
    file: str
    number: int
    function: str
    """Its name alone, without its class."""


CUT = Line("<cut>", 0, "")
"""Ends a stack whose outer frames are missing."""

_answers: SimpleQueue[list[Line]] = SimpleQueue()


def dump_stacks(scratch: int) -> None:
    """`scratch` is the descriptor of a file, at its start."""
    faulthandler.dump_traceback(scratch, all_threads=True)


def read_stacks(scratch: int) -> dict[int, list[Line]]:
    """Return each thread's frames, innermost first, and rewind the file."""
    dump = os.pread(scratch, os.lseek(scratch, 0, os.SEEK_CUR), 0)
    os.lseek(scratch, 0, os.SEEK_SET)
    stacks: dict[int, list[Line]] = {}
    stack: list[Line] = []
    for text in dump.splitlines():
        if header := _THREAD.match(text):
            stack = stacks[int(header[1], 16)] = []
        elif text in _CUTS:
            stack.append(CUT)
        elif line := _parse(text):
            stack.append(line)
    return stacks


@functools.lru_cache(maxsize=10_000)
def _parse(text: bytes) -> Line | None:
    found = _FRAME.fullmatch(text.decode("ascii", "replace"))
    return found and Line(_unescape(found[1]), int(found[2]), _unescape(found[3]))


def _unescape(text: str) -> str:
    return _ESCAPE.sub(lambda found: chr(int(found[0][2:], 16)), text)


def let_main_thread_answer() -> None:
    """This has no effect on other threads, or if the program uses the signal."""
    if signal.getsignal(_SIGNAL) is signal.SIG_DFL:
        with suppress(ValueError):
            signal.signal(_SIGNAL, _answer)
            signal.siginterrupt(_SIGNAL, False)


def _answer(_: int, top: FrameType | None) -> None:
    codes = ((frame.f_code, line) for frame, line in traceback.walk_stack(top))
    _answers.put([Line(code.co_filename, line or 0, code.co_name) for code, line in codes])


def ask_for_stack(thread: threading.Thread) -> list[Line] | None:
    """Have a thread read its own frames, which is safe. Only the main thread can."""
    if thread is threading.main_thread() and signal.getsignal(_SIGNAL) is _answer:
        with suppress(Empty):
            while True:  # Drop those that came too late.
                _answers.get_nowait()
        signal.pthread_kill(thread.ident or 0, _SIGNAL)
        with suppress(Empty):
            return _answers.get(timeout=_LONGEST_ANSWER)
    return None


def cpu_seconds(native_thread: int) -> float | None:
    """None if the thread has ended, or if this system does not say."""
    if sys.platform != "linux":
        return None
    try:
        # The clock that `pthread_getcpuclockid` gives, which may crash if the thread has ended.
        return time.clock_gettime(~native_thread << 3 | 6)
    except OSError:
        return None

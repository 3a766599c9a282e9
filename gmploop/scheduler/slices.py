"""Lets the threads that serve short steps get ahead of those in long ones.

With more threads than cores, Linux can keep a thread that has just woken waiting for as long as a
busy one runs. From 6.12 on, a thread that asks for short time slices goes first. It gets no greater
share of the CPU for that. Older kernels ignore the request, and other systems are not asked.
"""

import contextlib
import functools
import os
import struct
import sys
from collections.abc import Callable

SHORT, USUAL = 100_000, 0  # Nanoseconds.

_SCHED_SETATTR = {"x86_64": 314, "aarch64": 274, "riscv64": 274}  # Few C libraries wrap it.
_ATTRIBUTES = struct.Struct("=IIQiIQQQ")  # Size, policy, flags, nice, priority, slice, unused.


@functools.cache
def _system_call() -> Callable[..., int] | None:
    number = _SCHED_SETATTR.get(os.uname().machine)
    if number and sys.platform == "linux" and sys.maxsize > 2**32:
        with contextlib.suppress(ImportError, OSError):
            import ctypes

            return functools.partial(ctypes.CDLL(None).syscall, number)
    return None


def ask_for(nanoseconds: int) -> None:
    """Set the calling thread's time slice. A refusal costs only latency."""
    if (call := _system_call()) is not None and os.sched_getscheduler(0) == os.SCHED_OTHER:
        nice = os.getpriority(os.PRIO_PROCESS, 0)
        call(
            0, _ATTRIBUTES.pack(_ATTRIBUTES.size, os.SCHED_OTHER, 0, nice, 0, nanoseconds, 0, 0), 0
        )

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
_NOT_INHERITED = 1  # SCHED_FLAG_RESET_ON_FORK: new threads and processes get the usual slice.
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
    call, nice = _system_call(), os.getpriority(os.PRIO_PROCESS, 0)
    if call is None or nice < 0 or os.sched_getscheduler(0) & ~os.SCHED_RESET_ON_FORK:
        return  # The program has chosen its own priority or policy, which its children inherit.
    call(0, _ATTRIBUTES.pack(_ATTRIBUTES.size, 0, _NOT_INHERITED, nice, 0, nanoseconds, 0, 0), 0)

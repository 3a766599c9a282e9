"""What this interpreter and this machine let a loop do."""

import contextlib
import functools
import math
import os
import sys
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

from gmploop.compat.versions import is_installed

CATCHES_IN_LOOPS = sys.version_info[:2] != (3, 13)
"""On 3.13, an error that interrupts a `while` loop can escape the `try` around that loop."""
MAX_PROCS = 1024
OUR_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep
STANDARD_FOLDER = os.path.dirname(os.__file__) + os.sep

_gil_is_on: Callable[[], bool] = getattr(sys, "_is_gil_enabled", lambda: True)
_kept_answers: list[bool] = []  # Guarded by its atomic operations.


def runs_in_parallel() -> bool:
    """Say whether Python code can use several cores. Any import may turn the GIL back on."""
    return sys.version_info >= (3, 14) and (not _gil_is_on() or any(_kept_answers))


@contextlib.contextmanager
def importing() -> Iterator[None]:
    """Keep that answer as it is. The GIL is on for a moment while any extension module loads."""
    _kept_answers.append(answer := runs_in_parallel())
    try:
        yield
    finally:
        _kept_answers.remove(answer)


def why_not_in_parallel() -> str:
    version = f"{sys.version_info.major}.{sys.version_info.minor}"
    if "t" not in sys.abiflags:  # The mark of a free-threaded build.
        return f"this Python {version} has the GIL, and it takes free-threaded 3.14 or later"
    if sys.version_info < (3, 14):
        return f"asyncio in Python {version} is not thread-safe, and it takes 3.14 or later"
    if getattr(sys.flags, "gil", None):
        return "the GIL is turned on by PYTHON_GIL or -X gil"
    return "an extension module has turned the GIL back on (its RuntimeWarning names it)"


def is_being_inspected() -> bool:
    """Say whether a debugger or a profiler is watching the calling thread, or the whole process.

    Such a tool expects to find a program's tasks on the loop's thread. coverage.py does not.
    """
    tracer: Any = sys.gettrace()
    if tracer is not None:
        module = type(getattr(tracer, "__self__", tracer)).__module__
        if module.partition(".")[0] != "coverage":
            return True
    if sys.version_info >= (3, 12):
        tools = sys.monitoring
        if tools.get_tool(tools.DEBUGGER_ID) or tools.get_tool(tools.PROFILER_ID):
            return True
    return sys.getprofile() is not None


def is_being_covered() -> bool:
    if sys.version_info >= (3, 12) and sys.monitoring.get_tool(sys.monitoring.COVERAGE_ID):
        return True
    return sys.gettrace() is not None


def is_ours(file: str) -> bool:
    return file.startswith(OUR_FOLDER)


@functools.cache
def is_applications(file: str) -> bool:
    """Say whether a source file is neither Python's, nor gmploop's, nor an installed package's."""
    return not (file.startswith(("<", STANDARD_FOLDER, OUR_FOLDER)) or is_installed(file))


def variables_of(frame: FrameType) -> dict[str, Any]:
    variables = dict(own := frame.f_locals)
    if sys.version_info < (3, 13):
        own.clear()  # It is a copy too, which would keep the values for the frame's life.
    return variables


def choose_procs(procs: int | None) -> int:
    """Check `procs`. In its absence take GMPLOOP_PROCS, or else the number of usable CPUs."""
    if procs is None:
        return number_from_environment("GMPLOOP_PROCS", MAX_PROCS) or usable_cpus()
    if not isinstance(procs, int) or isinstance(procs, bool):
        raise TypeError(f"procs must be a whole number or None, not {procs!r}")
    if not 1 <= procs <= MAX_PROCS:
        raise ValueError(f"procs must be from 1 to {MAX_PROCS}, not {procs}")
    return procs


def number_from_environment(name: str, largest: int) -> int | None:
    text = os.environ.get(name, "").strip()
    if not text:
        return None
    with contextlib.suppress(ValueError):
        if 1 <= int(text) <= largest:
            return int(text)
    raise ValueError(f"{name} must be a whole number from 1 to {largest}, not {text!r}")


def usable_cpus() -> int:
    if sys.version_info >= (3, 13):
        count = os.process_cpu_count() or 1  # It heeds PYTHON_CPU_COUNT and -X cpu_count.
    elif hasattr(os, "sched_getaffinity"):
        count = len(os.sched_getaffinity(0))
    else:
        count = os.cpu_count() or 1
    return math.ceil(min(count, MAX_PROCS, *cgroup_quotas()))


def cgroup_quotas(
    root: str = "/sys/fs/cgroup", membership: str = "/proc/self/cgroup"
) -> list[float]:
    """Return the CPU quota, in cores, of each control group around this process that has one."""
    quotas = []
    with contextlib.suppress(OSError, ValueError):
        for line in _read(membership).splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers:  # Version 2.
                files = ["cpu.max"]
            elif "cpu" in controllers.split(","):
                files = ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
            else:
                continue
            names = [name for name in path.split("/") if name]
            for depth in range(len(names), -1, -1):
                folder = os.path.join(root, controllers, *names[:depth])
                # No file, or "max" in it, means no quota.
                with contextlib.suppress(OSError, ValueError):
                    text = " ".join(_read(os.path.join(folder, file)) for file in files)
                    quota, period = map(int, text.split())
                    if quota > 0 and period > 0:
                        quotas.append(quota / period)
    return quotas


def _read(path: str) -> str:
    with open(path) as file:  # pathlib is slow to import.
        return file.read()

"""What the benchmarks need to know of this machine and interpreter."""

import contextlib
import os
import platform
import resource
import sys
from pathlib import Path

import psutil

PROJECT = Path(__file__).resolve().parent.parent
HOST = "127.0.0.1"
CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
LOAD_THREADS = max(1, CORES // 4)
CONNECTIONS = max(64, 16 * CORES)
FREE_THREADED = "t" in sys.abiflags
INTERPRETER = f"{sys.version_info.major}.{sys.version_info.minor}{'t' if FREE_THREADED else ''}"
DESCRIPTORS = 8192


def kernel_field(path: str, name: str) -> str | None:
    """Return a field of one of Linux's ``name: value`` files, if this system has it."""
    with contextlib.suppress(OSError):
        for line in Path(path).read_text().splitlines():
            if line.startswith(name):
                return line.partition(":")[2].strip()
    return None


def describe() -> str:
    processor = kernel_field("/proc/cpuinfo", "model name") or platform.machine()
    memory = psutil.virtual_memory().total / 2**30
    return f"{processor}, {CORES} cores, {memory:.0f} GiB, {platform.system()}"


def allow_many_connections() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = DESCRIPTORS if hard == resource.RLIM_INFINITY else min(DESCRIPTORS, hard)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))

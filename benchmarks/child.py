"""The measured process: runs one workload on one loop and reports in a line of JSON."""

import asyncio
import importlib
import json
import os
import pkgutil
import socket
import sys
import threading
import time
from collections.abc import Awaitable, Callable
from typing import Any

Workload = Callable[..., Awaitable[Any]]


async def serve(workload: Workload, descriptors: list[int], options: dict[str, Any]) -> None:
    sockets = [socket.socket(fileno=descriptor) for descriptor in descriptors]
    server = await workload(sockets, **options)
    await report_and_stay({"serving": type(server).__name__})


async def repeat(workload: Workload, seconds: float, options: dict[str, Any]) -> None:
    operations, latencies = 0, []
    started, cpu_started = time.perf_counter(), time.process_time()
    main_started = time.thread_time()
    while not operations or time.perf_counter() - started < seconds:
        result = await workload(**options)
        if isinstance(result, list):
            latencies += result
            result = len(result)
        operations += result
    await report_and_stay(
        {
            "operations": operations,
            "seconds": time.perf_counter() - started,
            "cpu_seconds": time.process_time() - cpu_started,
            "main_seconds": time.thread_time() - main_started,
            "latencies": latencies,
        }
    )


async def report_and_stay(report: dict[str, Any]) -> None:
    """The parent reads this process's memory figures before it ends it."""
    print(json.dumps(report), flush=True)
    await asyncio.get_running_loop().create_future()


def exit_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


def main(loop: str, workload: str, options: dict[str, Any], how: dict[str, Any]) -> None:
    threading.Thread(target=exit_with_parent, daemon=True).start()
    library = importlib.import_module(loop)
    if loop == "mt_asyncio.asyncio":
        library.compat.install()  # It must patch asyncio before the workload is imported.
    mode = serve if "descriptors" in how else repeat
    work = mode(pkgutil.resolve_name(workload), options=options, **how)
    if hasattr(library, "run"):
        library.run(work)
    else:
        asyncio.run(work, loop_factory=library.new_event_loop)


if __name__ == "__main__":
    main(*json.loads(sys.argv[1]))

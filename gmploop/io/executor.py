"""Executors are asyncio's own. This only brings a job's outcome to the G that asked for it."""

from __future__ import annotations

import asyncio
import concurrent.futures
from typing import Any

from gmploop.compat import asyncio_internals as internals
from gmploop.scheduler.g import G

Job = concurrent.futures.Future[Any]


def follow(job: Job, future: asyncio.Future[Any], g: G) -> None:
    """Tie a G's future to a job. `wrap_future` would report to home."""

    def report(job: Job) -> None:
        if not g.scheduler.closed:
            g.call(internals.copy_future_state, job, future)

    future.add_done_callback(lambda future: future.cancelled() and job.cancel())
    job.add_done_callback(report)

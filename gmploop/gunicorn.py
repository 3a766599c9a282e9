"""A gunicorn worker for aiohttp: `gunicorn shop:app --worker-class gmploop.gunicorn.Worker`."""

import asyncio
import math

from aiohttp.worker import GunicornWebWorker

from gmploop.compat import runtime
from gmploop.loop import Loop


class Worker(GunicornWebWorker):
    """Runs a gmploop loop. Unless GMPLOOP_PROCS is set, the workers divide the CPUs among them."""

    def init_process(self) -> None:
        procs = runtime.number_from_environment("GMPLOOP_PROCS", runtime.MAX_PROCS)
        self.loop = Loop(procs or math.ceil(runtime.usable_cpus() / max(self.cfg.workers, 1)))
        asyncio.set_event_loop(self.loop)
        # aiohttp's method would replace the loop. It does nothing else before it calls gunicorn's.
        super(GunicornWebWorker, self).init_process()

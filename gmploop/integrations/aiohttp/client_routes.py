"""Keeps the light routes that use shared clients at home, while more requests are served that way.

That happens where a database takes much of the same few cores.
"""

from __future__ import annotations

import weakref
from time import process_time
from typing import TYPE_CHECKING

from gmploop.placement.trials import Trial
from gmploop.scheduler.clock import monotonic

if TYPE_CHECKING:
    from gmploop.integrations.aiohttp.web_service import WebService

_PERIOD = 0.2  # Seconds.
_LEAST_RATE = 200  # Requests a second.
_NEEDED_GAIN = 0.95
_FEW_CORES = 0.8, 1.7  # With fewer in use the server is not busy, and with more it gains.


class ClientRoutes:
    """Belongs to the monitor. Home reads `trial.stays_home`."""

    def __init__(self, service: WebService) -> None:
        self.trial = Trial(_PERIOD, _LEAST_RATE, _NEEDED_GAIN)
        self._service = weakref.ref(service)
        self._since, self._cpu = monotonic(), process_time()
        service.loop.scheduler.monitor.duties.append(self._tick)

    def _tick(self, now: float) -> bool:
        if not self.trial.is_due() or (service := self._service()) is None:
            return False
        cores = ((cpu := process_time()) - self._cpu) / (now - self._since)
        self._since, self._cpu, before = now, cpu, self.trial.stays_home
        is_light = any(route.is_on_trial() for route in service.judged.copy())
        is_in_doubt = is_light and _FEW_CORES[0] < cores < _FEW_CORES[1]
        self.trial.review(service.server.requests_count, is_in_doubt=is_in_doubt)
        if self.trial.stays_home != before:
            service.loop.scheduler.home.call(service.follow_trial)
        return False

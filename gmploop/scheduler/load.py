"""How busy a P is. This is the part of a P that only its own M writes."""

from gmploop.scheduler.clock import monotonic

_MEMORY = 0.02  # Seconds that the share of idle time covers, roughly.


class Load:
    """Peers, the monitor and statistics read it as a hint, without a lock."""

    __slots__ = (
        "_idle_share", "_parked", "_since", "busy_time", "last_short_step", "served", "steals",
        "step_cost", "step_started", "steps", "waits",
    )  # fmt: skip

    def __init__(self) -> None:
        self.step_started = 0.0  # Zero between steps.
        self.step_cost = 0.0  # A running mean.
        self.last_short_step = 0.0
        self.steps = 0
        self.steals = 0
        self.served = 0  # Requests. A step that has lost the P may count too, so a few are lost.
        self.busy_time = 0.0
        # Entry n counts the steps that waited in a queue for under 2**n microseconds, and no less
        # than half of that.
        self.waits = [0] * 64
        self._idle_share = 1.0  # Until `_since`.
        self._since = monotonic()
        self._parked = True

    def count_steps(self, steps: int, waited: float, seconds: float | None) -> None:
        """`seconds` is None if the last of the steps lost the P."""
        self.steps += steps
        self.waits[int(waited * 1e6).bit_length()] += steps
        if seconds is not None:
            self.busy_time += seconds
            cost, each = self.step_cost, seconds / steps
            # One long step may only have lost its CPU, so it counts for less.
            self.step_cost = cost + (each - cost) / 8 if each < 8 * cost else 2 * cost + 1e-5

    def end_step_early(self) -> None:
        """For whoever takes the P from a step, and so is its owner for that moment."""
        self.busy_time += monotonic() - self.step_started
        self.step_started = 0.0

    def note(self, now: float, *, parked: bool) -> None:
        self._idle_share, self._since, self._parked = self.idle_share(now), now, parked

    def idle_share(self, now: float) -> float:
        weight = min(max(now - self._since, 0) / _MEMORY, 1)
        return self._idle_share + (self._parked - self._idle_share) * weight

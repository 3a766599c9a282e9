"""What the scheduler needs to know about the code that a G is running."""

from collections.abc import Callable
from types import CodeType, FrameType

LONG_STEP = 0.005
"""A step of more seconds than this would keep short ones waiting, so it runs without a P."""

BLOCKING_STEP = 0.0003
"""A shorter sleep is not worth another thread."""

_LIGHT_STEP = 0.00015
_MEMORY = 8  # About how many steps a mean covers.


class Cost:
    """What the steps of one route or function have cost lately.

    Any thread updates it without a lock. A lost sample changes placement at most, never a result.
    """

    __slots__ = ("blocking", "checking", "light", "mean", "name", "samples")

    def __init__(self, name: str) -> None:
        self.name = name
        self.samples = 0  # Stops counting at _MEMORY.
        self.mean = 0.0
        self.light = False  # Known to be so short that a few dozen hold nothing up.
        self.checking = 0.0  # Seconds that checks of its permits have taken lately, on average.
        self.blocking = 0.0  # The share of steps that slept in the kernel.

    def record(self, seconds: float) -> None:
        if self.samples < _MEMORY:
            self.samples += 1
        self.mean += (seconds - self.mean) / self.samples
        self.light = self.samples == _MEMORY and self.mean < _LIGHT_STEP

    def record_blocking(self, blocked: bool) -> None:
        self.blocking += (blocked - self.blocking) / 4

    def affords_check(self, seconds: float) -> bool:
        """Note how long a check took. False once checks take longer than what they let leave."""
        self.checking += (min(seconds, 2 * self.checking + _LIGHT_STEP) - self.checking) / _MEMORY
        return self.checking < max(self.mean, _LIGHT_STEP)

    def known(self) -> bool:
        return self.samples == _MEMORY


class Permit:
    """Leave for some code to run away from home, and on what terms."""

    __slots__ = (
        "blocks_at", "checked", "common", "cost", "covers", "holds", "lasting",
        "may_block", "reads",
    )  # fmt: skip

    def __init__(
        self,
        cost: Cost,
        *,
        holds: Callable[[], bool],
        covers: Callable[[CodeType], bool],
        reads: bool,
        may_block: bool,
        blocks_at: Callable[[FrameType], bool],
        common: Callable[[], bool] | None = None,
    ) -> None:
        self.cost = cost
        self.holds = holds  # Whether the facts behind the permit are still true.
        self.common = common  # The same, for facts that other permits rest on too.
        self.covers = covers
        self.reads = reads  # Whether the code needs a reader's turn.
        self.may_block = may_block
        self.blocks_at = blocks_at  # Whether a thread's top frame is in a blocking call.
        # Those of code that may outlive its caller. Set before the permit is shared.
        self.lasting: frozenset[Permit] = frozenset()
        self.checked = -1  # An even epoch in which it held. Any thread may store one.

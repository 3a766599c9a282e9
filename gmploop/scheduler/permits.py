"""What the scheduler needs to know about the code that a G is running."""

from collections.abc import Callable
from types import CodeType, FrameType

LONG_STEP = 0.005
"""A step of more seconds than this would keep short ones waiting, so it runs without a P."""

_MEMORY = 8  # About how many steps a mean covers.


class Cost:
    """What the steps of one route or function have cost lately.

    Any thread updates it without a lock. A lost sample changes placement at most, never a result.
    """

    __slots__ = ("blocking", "mean", "name", "samples")

    def __init__(self, name: str) -> None:
        self.name = name
        self.samples = 0  # Stops counting at _MEMORY.
        self.mean = 0.0
        self.blocking = 0.0  # The share of steps that slept in the kernel.

    def record(self, seconds: float) -> None:
        if self.samples < _MEMORY:
            self.samples += 1
        self.mean += (seconds - self.mean) / self.samples

    def record_blocking(self, blocked: bool) -> None:
        self.blocking += (blocked - self.blocking) / 4

    def known(self) -> bool:
        return self.samples == _MEMORY


class Permit:
    """Leave for some code to run away from home, and on what terms."""

    __slots__ = (
        "blocks_at", "checked", "cleared", "common", "cost", "covers", "holds", "lasting",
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
    ) -> None:
        self.cost = cost
        self.holds = holds  # Whether the facts behind the permit are still true.
        self.common: Callable[[], bool] | None = (
            None  # More facts, which other permits rest on too.
        )
        self.covers = covers
        self.reads = reads  # Whether the code needs a reader's turn.
        self.may_block = may_block
        self.blocks_at = blocks_at  # Whether a thread's top frame is in a blocking call.
        self.lasting: frozenset[Permit] = frozenset()  # Of code that may outlive its caller.
        self.checked = -1  # An even epoch in which it held. Any thread may store one.
        self.cleared = -1  # The same, if its steps also need no turn and no thread of their own.

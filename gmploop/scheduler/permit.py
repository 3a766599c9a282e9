"""What the scheduler needs to know about the code that a G is running."""

from collections.abc import Callable
from types import CodeType, FrameType
from typing import Protocol

from gmploop.scheduler.cost import Cost


class Section(Protocol):
    """Keeps readers apart where some of them also write. An M is in it while it runs their code."""

    mode: int
    may_linger: bool

    def pays(self) -> bool: ...
    def enter(self) -> None: ...
    def leave(self) -> None: ...


class Permit:
    """Allows some code to run away from home, and says on what terms."""

    __slots__ = (
        "blocks_at", "checked", "common", "cost", "covers", "holds", "lasting",
        "may_block", "pays", "reads", "section",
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
        pays: Callable[[Cost], bool] = bool,
        section: Section | None = None,
    ) -> None:
        self.cost = cost
        self.holds = holds  # Whether the facts behind the permit are still true.
        self.common = common  # The same, for facts that other permits rest on too.
        self.pays = pays  # Whether the code is worth those checks.
        self.covers = covers  # Whether some code is among what the permit allows.
        self.reads = reads  # Whether the code needs a reader's turn.
        self.section = section
        self.may_block = may_block
        self.blocks_at = blocks_at  # Whether a thread's top frame is in a blocking call.
        # The permits of tasks and callbacks that may outlive the code. Set before it is shared.
        self.lasting: frozenset[Permit] = frozenset()
        self.checked = -1  # Belongs to `Turns`, which any thread may call.

    def is_light(self) -> bool:
        return self.cost.light and not self.may_block

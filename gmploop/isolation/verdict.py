"""What the analyser answers: a level, the reason for it, and what the code may do."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from types import CodeType, FrameType


class Level(IntEnum):
    """How much shared state some code can reach. A higher level is more restricted."""

    PRIVATE = 0
    READING = 1
    HOME = 2


@dataclass(frozen=True)
class Reason:
    """Why some code is not private."""

    file: str
    line: int
    name: str
    """What was reached."""
    why: str
    """A phrase, such as "writes the global hits"."""
    chain: tuple[str, ...] = ()
    """The calls that led there, outermost first, each as "qualname (file:line)"."""
    fix: str = ""
    """The smallest change that would free the code."""


def _always(*_: object) -> bool:
    return True


def _never(*_: object) -> bool:
    return False


@dataclass(frozen=True, eq=False, slots=True)
class Verdict:
    level: Level
    reason: Reason | None = None
    may_block: bool = False
    releases_gil: bool = False
    uses_task: bool = False
    uses_connection: bool = False
    uses_request_state: bool = False
    tiny: bool = False
    shares_arguments: bool = False
    weight: int = 0
    """How many shared objects `holds` looks at, at some tens of nanoseconds each."""
    holds: Callable[[], bool] = _always
    blocks_at: Callable[[FrameType], bool] = _never
    covers: Callable[[CodeType], bool] = _never

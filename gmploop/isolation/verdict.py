"""What the analyser answers: a level, the reason for it, and what the code may do."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from enum import IntEnum
from types import CodeType, FrameType, FunctionType


class Level(IntEnum):
    """How much shared state some code can reach. A higher level is more restricted."""

    PRIVATE = 0
    READING = 1
    WRITING = 2
    HOME = 3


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
    others: tuple["Reason", ...] = ()
    """What else keeps the code at home. It is looked for only if a report is wanted."""


@dataclass(frozen=True, eq=False)
class Locking:
    """How some code must use the lock on written data. The modes are those of `written`."""

    throughout: int = 0
    """The mode in which to hold it for whole steps, if there are no `points`."""
    points: tuple[tuple[CodeType, dict[int, int], frozenset[int]], ...] = ()
    """Some code, the mode to go into at some offsets, and all offsets that may need the lock."""
    may_linger: bool = True
    """Whether a task that it leaves behind may need the lock."""
    starts_locked: bool = True
    """Whether it may need the lock before its first wait."""


def _always(*_: object) -> bool:
    return True


def never(*_: object) -> bool:
    return False


def _no_guard(coro: object) -> Callable[[], bool]:
    return _always


@dataclass(frozen=True, eq=False, slots=True)
class Verdict:
    """A verdict is cached, so many tasks may get the same one. The flags err towards True."""

    level: Level
    reason: Reason | None = None
    may_block: bool = False
    releases_gil: bool = False
    uses_task: bool = False
    """It may ask for the current task, or start one."""
    uses_connection: bool = False
    """A handler may use its connection, other than by returning a response."""
    spawns: bool = False
    """It may leave tasks or callbacks behind, which need this verdict for as long as they run."""
    reads_clock: bool = False
    is_visible: bool = False
    """It may log, or use something else that is safe for threads and that others can see."""
    locking: Locking | None = None
    """Set if it uses shared data that it or other code writes away from home."""
    tiny: bool = False
    """It has no loop, recursion or heavy call."""
    shares_arguments: bool = False
    """A task reads mutable data among its arguments or context variables. See `guard`."""
    uses_context: bool = False
    """`holds` looks at the context variables of whoever asks."""
    functions: Collection[FunctionType] = ()
    """The application's functions that the code may call. They are held weakly."""
    holds: Callable[[], bool] = _always
    """Whether the code and shared data are still as the verdict assumed. Any thread may ask."""
    guard: Callable[[object], Callable[[], bool]] = _no_guard
    """With `shares_arguments`, gives the check of one task's own arguments, to use beside `holds`.

    Call it with the coroutine right after `judge_task`, in the same context. The check keeps those
    arguments alive, so drop it when the task ends.
    """
    blocks_at: Callable[[FrameType], bool] = never
    """Whether this innermost frame is waiting in one of the blocking calls that were found."""
    covers: Callable[[CodeType], bool] = never
    """Whether this code may run under the verdict."""


NOT_JUDGED = Verdict(
    Level.HOME,
    Reason("", 0, "the analysis", "has not been judged yet, for lack of time"),
    holds=never,
)

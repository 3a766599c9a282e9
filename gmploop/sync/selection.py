"""`select`: wait on several channel operations and perform exactly one."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from gmploop.sync.channels import Chan, send_error
from gmploop.sync.late_cancellation import come_home
from gmploop.sync.parking import (
    CLOSED,
    GAVE_UP,
    SENT,
    Operation,
    Outcome,
    attempt,
    check_timeout,
    park_task,
    park_thread,
)

T = TypeVar("T")


@dataclass(frozen=True)
class Recv(Generic[T]):
    """The case "receive from `chan`". With None it is never ready, like Go's nil channel."""

    chan: Chan[T] | None


@dataclass(frozen=True)
class Send(Generic[T]):
    """The case "send `item` on `chan`". With None for `chan` it is never ready."""

    chan: Chan[T] | None
    item: T


@dataclass(frozen=True)
class Received(Generic[T]):
    """The case at `index` received `item` from `chan`."""

    chan: Chan[T]
    item: T
    index: int


@dataclass(frozen=True)
class Sent(Generic[T]):
    """The case at `index` sent `item` on `chan`."""

    chan: Chan[T]
    item: T
    index: int


@dataclass(frozen=True)
class Closed(Generic[T]):
    """The receiving case at `index` found `chan` closed and drained."""

    chan: Chan[T]
    index: int


@dataclass(frozen=True)
class Default:
    """No case was ready, and `default=True` said not to wait."""


@dataclass(frozen=True)
class TimedOut:
    """No case became ready within the timeout."""


Case = Recv[Any] | Send[Any]
Selected = Received[Any] | Sent[Any] | Closed[Any] | Default | TimedOut


async def select(*cases: Case, default: bool = False, timeout: float | None = None) -> Selected:
    """Perform exactly one case, picked at random among those ready, and say which.

    Waits for one unless `default` is true. A winning send on a closed channel raises ChanClosed.
    """
    operations = _operations(cases, default, timeout)
    if _carries_bound_objects(cases):
        await come_home()
    outcome = attempt(operations)
    if outcome is GAVE_UP and not default:
        outcome = await park_task(operations, timeout)
    if _carries_bound_objects(cases):
        await come_home()
    return _describe(cases, outcome, default)


def select_blocking(*cases: Case, default: bool = False, timeout: float | None = None) -> Selected:
    """`select` for a thread that runs no event loop. With `default`, any thread may call it."""
    operations = _operations(cases, default, timeout)
    for case in cases:
        if case.chan is not None and case.chan._bound:
            case.chan._refuse_away("select")
    outcome = attempt(operations) if default else park_thread(operations, timeout)
    return _describe(cases, outcome, default)


def _operations(cases: Sequence[Case], default: bool, timeout: float | None) -> list[Operation]:
    check_timeout(timeout)
    if default and timeout is not None:
        raise ValueError("select takes a default or a timeout, not both")
    operations = []
    for index, case in enumerate(cases):
        match case:
            case Recv(Chan() as chan):
                operations.append(chan._receiving(index))
            case Send(Chan() as chan, item):
                chan._note_if_bound(item)
                operations.append(chan._sending(item, index))
            case Recv(None) | Send(None):
                pass
            case _:
                raise TypeError(f"a case must be Recv(chan) or Send(chan, item), not {case!r}")
    if not operations and not default and timeout is None:
        raise ValueError("select would wait for ever: it has no channel, default or timeout")
    return operations


def _carries_bound_objects(cases: Sequence[Case]) -> bool:
    return any(case.chan is not None and case.chan._bound for case in cases)


def _describe(cases: Sequence[Case], outcome: Outcome, default: bool) -> Selected:
    if outcome is GAVE_UP:
        return Default() if default else TimedOut()
    index, result = outcome
    case = cases[index]
    assert case.chan is not None
    if isinstance(case, Recv):
        return Closed(case.chan, index) if result is CLOSED else Received(case.chan, result, index)
    if result is not SENT:
        raise send_error(result)
    return Sent(case.chan, case.item, index)

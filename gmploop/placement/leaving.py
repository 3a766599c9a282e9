"""Lets a coroutine that must start at home leave, once all that remains of it is isolated.

Python cannot suspend a coroutine at the moment when a call that it awaits returns. So while the
application's frames wait for a library's call, that call is stepped on its own. When it has ended,
those frames are still suspended, and its outcome can be put into them on any thread.
"""

from __future__ import annotations

import asyncio
import functools
import threading
import types
from collections.abc import Awaitable, Callable, Coroutine, Generator
from typing import Any

from gmploop.isolation import Verdict, application_frames, judge_rest
from gmploop.placement.driver import without_catching_frame

Departure = Callable[["Remainder"], Awaitable[Any] | None]
"""Given what remains of a coroutine, returns what runs it elsewhere, or None."""

_CHECKPOINT = object()


class _Watched(threading.local):
    task: asyncio.Task[Any] | None = None  # Set during the steps that `until_isolated` takes.


_watched = _Watched()


class Remainder:
    """A coroutine, which can be resumed even though the call that it awaits has ended."""

    def __init__(self, coro: Coroutine[Any, Any, Any]) -> None:
        self.coro = coro
        self._frames: list[Any] = []  # Outermost first. Empty unless `_outcome` is due.
        self._outcome: BaseException | None = None

    def give(self, frames: list[Any], outcome: BaseException) -> None:
        """Keep the outcome of the call that these frames await, for the next `send`."""
        self._frames, self._outcome = frames, outcome

    def has_value(self) -> bool:
        return type(self._outcome) is _Returned

    def judge(self) -> Verdict:
        assert type(self._outcome) is _Returned
        value = self._outcome.value
        return judge_rest(self.coro, value, references=3)  # Also the outcome's `value` and `args`.

    def send(self, _: None) -> Any:
        return self.coro.send(None) if self._outcome is None else self.throw(self._outcome)

    def throw(self, outcome: BaseException) -> Any:
        frames, self._frames, self._outcome = self._frames, [], None
        try:
            if not frames:
                return self.coro.throw(outcome)
            while len(frames) > 1:
                try:
                    return frames.pop().throw(_disguise(outcome))
                except StopIteration as stop:
                    outcome = _Returned(stop.value)
                except BaseException as error:
                    outcome = without_catching_frame(error)
            return self.coro.throw(_disguise(outcome))
        finally:
            del outcome


class _Returned(StopIteration, GeneratorExit):
    """A GeneratorExit passes over the finished call. A StopIteration makes the `await` return."""


def _disguise(outcome: BaseException) -> Any:
    """Any other exception would be thrown into the finished call, which would refuse it."""
    if isinstance(outcome, GeneratorExit):
        return outcome
    return type("Raised", (GeneratorExit,), {"__new__": lambda *_: outcome})


@types.coroutine
def until_isolated(coro: Coroutine[Any, Any, Any], depart: Departure) -> Generator[Any, None, Any]:
    """Await a coroutine, and offer what remains of it to `depart` whenever a library returns."""
    remainder, task = Remainder(coro), asyncio.current_task()
    thrown: BaseException | None = None
    while True:
        outer, _watched.task = _watched.task, task
        try:
            yielded, away = _step(remainder, thrown, depart)
        except StopIteration as stop:
            return stop.value
        finally:
            _watched.task, thrown = outer, None
        if away is not None:
            return (yield from away.__await__())
        if yielded is not _CHECKPOINT:
            try:
                yield yielded
            except BaseException as error:
                thrown = error


def _step(
    remainder: Remainder, thrown: BaseException | None, depart: Departure
) -> tuple[object, Awaitable[Any] | None]:
    """Return what the coroutine has yielded, or else what runs the rest of it elsewhere."""
    if thrown is not None:
        try:
            return remainder.throw(thrown), None
        finally:
            del thrown
    frames = application_frames(remainder.coro)
    call = frames[-1].cr_await if frames else None
    if call is None or not hasattr(call, "send"):
        return remainder.send(None), None
    try:
        return call.send(None), None
    except StopIteration as stop:
        remainder.give(frames, _Returned(stop.value))
    except BaseException as error:
        remainder.give(frames, without_catching_frame(error))
    away = depart(remainder) if remainder.has_value() else None
    return (remainder.send(None), None) if away is None else (None, away)


def with_checkpoint(method: Callable[..., Awaitable[Any]]) -> Callable[..., Awaitable[Any]]:
    """Wrap a library's call that often ends without waiting, so that its caller can leave after it.

    The checkpoint is no suspension: `until_isolated` resumes the call at once.
    """

    @functools.wraps(method)
    async def checkpointed(*args: Any, **options: Any) -> Any:
        result = await method(*args, **options)
        if _watched.task is not None and _watched.task is asyncio.current_task():
            await _checkpoint()
        return result

    return checkpointed


@types.coroutine
def _checkpoint() -> Generator[object, None, None]:
    yield _CHECKPOINT

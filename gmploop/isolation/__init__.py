"""Bytecode in, verdict out. This package knows nothing of threads or loops."""

from collections.abc import Callable, Coroutine, Iterable
from typing import Any, TypeVar

from gmploop.isolation.verdict import Level, Reason, Verdict

__all__ = [
    "Level", "Reason", "Verdict", "declare_threadsafe", "is_plain", "judge_function",
    "judge_protocol", "judge_route", "judge_task", "judge_trusted", "trust",
]  # fmt: skip
T = TypeVar("T")
_HOME = Verdict(Level.HOME, Reason("", 0, "", "is not understood yet"))
_TRUSTED = Verdict(Level.PRIVATE, may_block=True, uses_task=True, covers=lambda code: True)


def judge_task(coro: Coroutine[Any, Any, Any], *, fresh: bool = False) -> Verdict:
    return _HOME


def judge_function(function: Callable[..., object]) -> Verdict:
    return _HOME


def judge_route(
    handler: object,
    *,
    apps: tuple[Any, ...],
    middlewares: Iterable[object] = (),
    expect_handler: object = None,
    access_log_class: type | None = None,
    loggers: Iterable[object] = (),
    alone: bool = False,
) -> Verdict:
    return _HOME


def judge_protocol(factory: Callable[[], object]) -> Verdict:
    return _HOME


def judge_trusted(coro: Coroutine[Any, Any, Any]) -> Verdict:
    return _TRUSTED


def trust(function: T) -> T:
    return function


def declare_threadsafe(obj: T) -> T:
    return obj


def is_plain(value: object) -> bool:
    return value is None or type(value) in (str, int, float, bool, bytes)

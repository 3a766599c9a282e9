"""Quick guesses about code, made without the analyser. They say when to ask it, and never more."""

from __future__ import annotations

import dis
import time
from collections.abc import Iterable, Iterator
from inspect import getattr_static
from types import CodeType, CoroutineType, FunctionType, MethodType, ModuleType
from typing import Any

from gmploop.compat import asyncio_internals as internals
from gmploop.compat import recompiled

_SLEEPING = frozenset({"asyncio", "sleep"})
_BLOCKING_PACKAGES = frozenset({"http", "httpx", "requests", "socket", "urllib", "urllib3"})
_CLIENTS = frozenset({"aiohttp", "asyncpg", "httpx", "redis", "sqlalchemy"})
_DELEGATING = frozenset({"run_in_executor", "to_thread"})
_MOST_FUNCTIONS = 32
_MOST_OBJECTS = 16  # Of those that one function names.


def looks_trivial(code: CodeType) -> bool:
    """Say whether code is asyncio's own, or has no loop and calls nothing but `sleep`."""
    code = recompiled.original(code)
    if code.co_filename.startswith(internals.FOLDER):
        return True
    if not _SLEEPING.issuperset(code.co_names) or code.co_freevars or any(_inner_codes(code)):
        return False
    calls = sleeps = 0
    for each in dis.get_instructions(code):
        if "BACKWARD" in each.opname and "INTERRUPT" not in each.opname:
            return False
        calls += each.opname.startswith("CALL") and "INTRINSIC" not in each.opname
        sleeps += each.argval == "sleep"
    return calls <= sleeps


def may_wait(code: CodeType) -> bool:
    return dis.opmap["SEND"] in recompiled.original(code).co_code[::2]


def looks_blocking(coro: Any, arguments: Iterable[object]) -> bool:
    """Say whether a new coroutine, or code near it, names `time.sleep` or a network client."""
    return names_blocking_call(_names_in(coro.cr_code), coro.cr_frame.f_globals, list(arguments))


def names_blocking_call(words: set[str], globals_: dict[str, Any], objects: list[object]) -> bool:
    """The same, for code that uses these names and is given these objects."""
    functions, seen = [(words, globals_, objects)], set()
    for names, namespace, given in functions:
        if not _DELEGATING.isdisjoint(names):
            continue  # It leaves its blocking calls to other threads.
        for value in _named_by(names, namespace, given):
            if value is time.sleep or _package_of(value) in _BLOCKING_PACKAGES:
                return True
            if type(value) is FunctionType and (code := value.__code__) not in seen:
                seen.add(code)
                if len(seen) < _MOST_FUNCTIONS and not looks_trivial(code):
                    functions.append((_names_in(code), value.__globals__, [*given, *_cells(value)]))
    return False


def has_a_client(coro: Any, arguments: list[object]) -> bool:
    """Say whether a new coroutine is given, or names, an object of a client that can be shared."""
    named = map(coro.cr_frame.f_globals.get, recompiled.original(coro.cr_code).co_names)
    return not _CLIENTS.isdisjoint(_package_of(type(each)) for each in (*arguments, *named))


def bound_object_of(coro: Any, arguments: list[object]) -> object:
    """Return a queue, a lock or the like that a new coroutine is given or names, or None."""
    instructions = dis.get_instructions(recompiled.original(coro.cr_code))
    names = [each.argval for each in instructions if each.opname == "LOAD_GLOBAL"]
    used = *arguments, *map(coro.cr_frame.f_globals.get, names)
    return next((each for each in used if issubclass(type(each), internals.BOUND_CLASSES)), None)


def _names_in(code: CodeType) -> set[str]:
    return {name for each in (code, *_inner_codes(code)) for name in each.co_names}


def _inner_codes(code: CodeType) -> Iterator[CodeType]:
    for constant in code.co_consts:
        if type(constant) is CodeType:
            yield constant
            yield from _inner_codes(constant)


def _named_by(names: set[str], namespace: dict[str, Any], given: list[object]) -> list[object]:
    """The given objects and the named globals, with those of their attributes that are named."""
    found = [each for each in (*map(namespace.get, sorted(names)), *given) if each is not None]
    owners = [each for each in found if type(each) not in (FunctionType, CoroutineType, int, str)]
    found += [getattr_static(each, name, None) for each in owners[:_MOST_OBJECTS] for name in names]
    return [each.__func__ if type(each) is MethodType else each for each in found]


def _cells(function: FunctionType) -> Iterator[object]:
    for cell in function.__closure__ or ():
        try:
            yield cell.cell_contents
        except ValueError:  # It is empty.
            continue


def _package_of(value: object) -> str:
    if type(value) is ModuleType:
        name = vars(value).get("__name__")
    elif type(value) is FunctionType:
        name = value.__module__
    else:
        name = getattr_static(value, "__module__", None)
    return name.partition(".")[0] if type(name) is str else ""

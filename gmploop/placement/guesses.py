"""Quick guesses about code, made without the analyser. They say when to ask it, and never more."""

from __future__ import annotations

import dis
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from types import (
    BuiltinFunctionType,
    CodeType,
    CoroutineType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any, NamedTuple

from gmploop.compat import asyncio_internals as internals
from gmploop.compat import recompiled, runtime
from gmploop.compat.recompiled import codes_in

_SLEEPING = frozenset({"asyncio", "sleep"})
_BLOCKING_MODULES = (
    "http.client.", "httpx._api.", "httpx._client.", "requests.", "socket.", "urllib.request.",
    "urllib3.",
)  # fmt: skip
_CLIENTS = frozenset({"aiohttp", "asyncpg", "httpx", "redis", "sqlalchemy"})
_DELEGATING = frozenset({"run_in_executor", "to_thread"})
_LIGHT_PACKAGES = frozenset(
    {"", "_asyncio", "_collections", "_contextvars", "aiohttp", "asyncio", "asyncpg", "builtins"}
    | {"collections", "contextlib", "logging", "random", "redis", "time", "yarl"}
)
"""A call into one of these is brief, unless it has one of the names below."""
_MAY_TAKE_LONG = frozenset(
    {"all", "any", "choices", "count", "json", "list", "max", "min", "open", "pow"}
    | {"Counter", "dict", "sample", "set", "shuffle", "sort", "sorted", "sum", "tuple"}
)
_MAKE_TASKS = frozenset({"as_completed", "create_task", "ensure_future", "gather"})
_WRAPPERS = MethodType, classmethod, staticmethod
_MOST_FUNCTIONS = 32
_MOST_OBJECTS = 16  # Of those that one function names.


def looks_trivial(code: CodeType) -> bool:
    """Say whether code is asyncio's own, or has no loop and calls nothing but `sleep`."""
    code = recompiled.original(code)
    if code.co_filename.startswith(internals.FOLDER):
        return True
    if not _SLEEPING.issuperset(code.co_names) or code.co_freevars or [*codes_in(code)][1:]:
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


def awaits_in_a_loop(code: CodeType) -> bool:
    return any(_loops_in(code))


class Guess(NamedTuple):
    """What a new coroutine seems to do, with the application's functions that it names."""

    blocks: bool
    """It names `time.sleep`, or a network library that may block."""
    is_light: bool
    """Between two awaits it has no loop, and no call that is likely to take long."""
    has_a_client: bool
    """It uses an asynchronous client, such as aiohttp's."""
    lasts: bool
    """It awaits in a loop."""
    needs_home: bool
    """It makes tasks, or has a queue, a lock or the like."""


def guess_at(coros: list[tuple[Any, list[object]]]) -> Guess:
    """Give a task's coroutine and those that it wraps, each with its arguments."""
    codes, names, values = _near(coros)
    loops = {awaits for code in codes for awaits in _loops_in(recompiled.original(code))}
    packages = {package for package in map(_package_of, values) if not _is_applications(package)}
    is_small = len(codes) < _MOST_FUNCTIONS and False not in loops
    is_bound = any(issubclass(type(each), internals.BOUND_CLASSES) for each in values)
    return Guess(
        blocks=any(
            names_blocking_call(_names_in(coro.cr_code), coro.cr_frame.f_globals, given)
            for coro, given in coros
        ),
        is_light=is_small and _MAY_TAKE_LONG.isdisjoint(names) and packages <= _LIGHT_PACKAGES,
        has_a_client=any(map(_is_a_client, values)),
        lasts=True in loops,
        needs_home=is_bound or not _MAKE_TASKS.isdisjoint(names),
    )


def _near(coros: list[tuple[Any, list[object]]]) -> tuple[list[CodeType], set[str], list[object]]:
    """Return the code that these may run, but for libraries', with its names and their values."""
    pending = [(coro.cr_code, coro.cr_frame.f_globals, given) for coro, given in coros]
    codes: list[CodeType] = []
    names: set[str] = set()
    values: list[object] = []
    for code, namespace, given in pending:
        if code in codes or code.co_filename.startswith(internals.FOLDER):
            continue
        codes.append(code)
        names |= (own := _names_in(code))
        for value in _named_by(own | {"__init__"}, namespace, given):
            is_function = type(value) is FunctionType
            if not (is_function and runtime.is_applications(value.__code__.co_filename)):
                values.append(value)
            elif len(codes) < _MOST_FUNCTIONS:
                pending.append((value.__code__, value.__globals__, [*given, *_cells(value)]))
    return codes, names, values


def _loops_in(code: CodeType) -> Iterator[bool]:
    """For each loop, whether it awaits."""
    for each in codes_in(code):
        listing = list(dis.get_instructions(each))
        awaits = [one.offset for one in listing if one.opname == "SEND"]
        for jump in listing:
            if "BACKWARD" in jump.opname and "INTERRUPT" not in jump.opname:
                yield any(jump.argval <= offset <= jump.offset for offset in awaits)


def _is_applications(package: str) -> bool:
    module = sys.modules.get(package)
    file = vars(module).get("__file__") if type(module) is ModuleType else None
    return type(file) is str and runtime.is_applications(file)


def _is_a_client(value: object) -> bool:
    """An object or a class counts if it can be used in `async with`, or makes such sessions."""
    cls = _class_of(value)
    return _package_of(cls) in _CLIENTS and (
        hasattr(cls, "__aenter__") or cls.__name__ == "async_sessionmaker"
    )


def _class_of(value: Any) -> type:
    return value if issubclass(type(value), type) else type(value)


def names_blocking_call(words: set[str], globals_: dict[str, Any], objects: list[object]) -> bool:
    """Say whether code with these names and objects, or code near it, may sleep or use a socket."""
    functions, seen = [(words, globals_, objects)], set()
    for names, namespace, given in functions:
        if not _DELEGATING.isdisjoint(names):
            continue  # It leaves its blocking calls to other threads.
        values = _named_by(names, namespace, given)
        awaited = {_package_of(each) for each in values if _is_a_client(each)}  # httpx has both.
        for value in values:
            if _package_of(value) in awaited:
                continue
            if value is time.sleep or _is_for_blocking_io(value):
                return True
            if type(value) is FunctionType and (code := value.__code__) not in seen:
                seen.add(code)
                if len(seen) < _MOST_FUNCTIONS and not looks_trivial(code):
                    functions.append((_names_in(code), value.__globals__, [*given, *_cells(value)]))
    return False


def _is_for_blocking_io(value: object) -> bool:
    is_error = issubclass(_class_of(value), BaseException)
    return not is_error and f"{_module_of(value)}.".startswith(_BLOCKING_MODULES)


def _names_in(code: CodeType) -> set[str]:
    return {name for each in codes_in(recompiled.original(code)) for name in each.co_names}


def _named_by(names: set[str], namespace: dict[str, Any], given: list[object]) -> list[Any]:
    """The given objects and the named globals, with those of their attributes that are named."""
    found: list[Any] = [*map(namespace.get, sorted(names)), *given]
    found = [each for each in found if each is not None]
    owners = [each for each in found if type(each) not in (FunctionType, CoroutineType, int, str)]
    found += [value for each in owners[:_MOST_OBJECTS] for value in _attributes(each, names)]
    return [each.__func__ if type(each) in _WRAPPERS else each for each in found]


def _attributes(owner: Any, names: set[str]) -> Iterator[object]:
    """This runs no code. Nor does it ask for an object's dictionary, which would slow it."""
    cls, left = _class_of(owner), set(names)
    for members in map(vars, cls.__mro__):
        for name in left & members.keys():
            if type(member := members[name]) is not MemberDescriptorType:
                left.remove(name)
                yield member
    for name in () if cls is owner else left:
        with suppress(AttributeError):
            yield object.__getattribute__(owner, name)


def _cells(function: FunctionType) -> Iterator[object]:
    for cell in function.__closure__ or ():
        try:
            yield cell.cell_contents
        except ValueError:  # It is empty.
            continue


def _package_of(value: object) -> str:
    return _module_of(value).partition(".")[0]


def _module_of(value: object) -> str:
    if type(value) is ModuleType:
        name = vars(value).get("__name__")
    elif type(value) is FunctionType or type(value) is BuiltinFunctionType:
        name = value.__module__
    else:
        name = vars(type)["__module__"].__get__(_class_of(value))
    return name if type(name) is str else ""

"""Keeps threads from fighting over the reference counts of objects that they all use.

Without the GIL, each use of an object that another thread made is an atomic write to that object.
Two cores that loop over one shared number are slower than one. CPython avoids this for functions,
classes and the constants of code that it loads from a `.pyc` file, in two ways that are only in its
C API. This module applies them to other objects. With the GIL, or without ctypes, it does nothing.

It runs none of the objects' code, so types are told by their ids.
"""

from __future__ import annotations

import atexit
import contextlib
import functools
import gc
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import compress, filterfalse
from types import CodeType, FunctionType, ModuleType
from typing import Any

from gmploop import interpreter

_VALUES = frozenset(map(id, (int, float, complex, str, bytes)))
_CONTAINERS = frozenset(map(id, (dict, list, set, frozenset, tuple)))
_PLAIN = _VALUES | _CONTAINERS | {id(bool), id(type(None))}
_BUDGET = 8 << 20  # Bytes of the application's values that a process may keep for good.
_SMALL = 256  # Bytes. Code spends its time inside larger items, and not in counting them.
_MOST_OBJECTS = 100_000  # For one verdict, which keeps this to some tens of milliseconds.
_DEEPEST = 8

_bases_of = vars(type)["__mro__"].__get__
_namespace_of = vars(type)["__dict__"].__get__

# Races between threads can only miscount the budget a little, or repeat some work.
_spent = 0
_libraries: set[str] = set()


def _call(name: str, objects: Iterable[object]) -> None:
    """The caller keeps the objects alive."""
    deque(map(_c_function(name), map(id, objects)), 0)


@functools.cache
def _c_function(name: str) -> Callable[[int], object]:
    with contextlib.suppress(ImportError, AttributeError):
        import ctypes

        return ctypes.PYFUNCTYPE(None, ctypes.c_void_p)((name, ctypes.pythonapi))
    return id


def defer(*objects: object) -> None:
    """Stop counting the interpreter's own references. Only the collector then frees the objects."""
    if interpreter.runs_in_parallel():
        _call("PyUnstable_Object_EnableDeferredRefcount", objects)


def _keep_for_good(objects: list[Any]) -> None:
    """Stop counting references altogether."""
    _call("_Py_SetImmortal", filterfalse(sys._is_immortal, objects))


def _among(kinds: frozenset[int], objects: list[Any]) -> Iterator[Any]:
    return compress(objects, map(kinds.__contains__, map(id, map(type, objects))))


def _keep_values(objects: list[Any], largest_mean: int = _BUDGET) -> None:
    """Numbers and strings have no finalizers, so no program can tell if they are never freed."""
    global _spent
    values = list(filterfalse(sys._is_immortal, _among(_VALUES, objects)))
    size = sum(map(sys.getsizeof, values))
    if values and size <= min(largest_mean * len(values), _BUDGET - _spent):
        _spent += size
        _keep_for_good(values)


def _share_parts(constant: Any) -> None:
    if type(constant) is FunctionType:
        defer(*constant.__closure__ or ())
        _share_parts((constant.__module__, *(constant.__defaults__ or ())))
        constant = constant.__code__
    if type(constant) is CodeType:
        constant = constant.co_consts
    if (type(constant) is tuple or type(constant) is frozenset) and len(constant) < _MOST_OBJECTS:
        parts = list(constant)
        _keep_values(parts)
        for part in parts:
            if type(part) is CodeType or id(type(part)) in _CONTAINERS:
                _share_parts(part)


def share_constants(constants: Iterable[object]) -> None:
    """Prepare code, and the values of names in modules and classes that nothing assigns to."""
    for each in constants if interpreter.runs_in_parallel() else ():
        if id(type(each)) in _VALUES:
            _keep_values([each])
        elif not any("__del__" in _namespace_of(base) for base in _bases_of(type(each))):
            defer(each)
            _share_parts(each)


def _hold_only_values(containers: list[Any]) -> bool:
    """If so, no finalizer or weak reference can tell that they are freed late."""
    for _ in range(_DEEPEST):
        if not containers:
            return True
        if sum(map(len, containers)) > 10 * _MOST_OBJECTS:
            break
        contents = gc.get_referents(*containers)
        if not _PLAIN.issuperset(map(id, map(type, contents))):
            break
        containers = list(_among(_CONTAINERS, contents))
    return False


def share_data(lasting: list[list[Any]], passing: list[list[Any]]) -> None:
    """Prepare groups of objects that code reads. Passing ones must be freed as promptly as ever."""
    room = _MOST_OBJECTS if interpreter.runs_in_parallel() else 0
    for objects in lasting + [objects for objects in passing if len(objects) > 1]:
        if 0 < len(objects) <= room:
            room -= len(objects)
            _keep_values(objects, _SMALL)
            if any(objects is each for each in lasting):
                containers = list(_among(_CONTAINERS, objects))
                if _hold_only_values(containers):
                    defer(*containers)


def share_the_loops_own() -> None:
    """Not all of asyncio: its policy must be free to go, with the loops that it refers to."""
    parts = "base_events selector_events sslproto streams tasks timeouts"
    share_libraries("gmploop", *(f"asyncio.{part}" for part in parts.split()))


def share_libraries(*packages: str) -> None:
    """Prepare the modules of these packages. Compiled code counts even functions and classes."""
    new = set(packages) - _libraries
    if not new or not interpreter.runs_in_parallel():
        return
    if not _libraries:
        atexit.register(_let_the_application_go)
    _libraries.update(new)
    prefixes = tuple(f"{package}." for package in new)
    # Some classes of compiled code, such as its iterators, have no name in any module.
    _keep_for_good([c for c in object.__subclasses__() if _module_of(c).startswith(prefixes)])
    for name, module in sys.modules.copy().items():
        if f"{name}.".startswith(prefixes) and type(module) is ModuleType:
            members = list(filterfalse(sys._is_immortal, vars(module).copy().values()))
            for cls in [each for each in members if issubclass(type(each), type)]:
                members += filterfalse(sys._is_immortal, _namespace_of(cls).copy().values())
            for member in members:
                _share_parts(member)
            _keep_for_good([module, *members])


def _module_of(cls: type) -> str:
    name = _namespace_of(cls).get("__module__")
    return f"{name}." if type(name) is str else ""


def _let_the_application_go() -> None:
    """What is kept for good must not keep the program's files from being flushed at exit.

    A library may refer to the program's namespaces. Python empties one that outlives the collection
    at exit only if its module does too.
    """
    for module in sys.modules.copy().values():
        if type(module) is ModuleType:
            vars(module)["__gmploop_module__"] = module

"""Keeps threads from fighting over the reference counts of objects that they all use.

Without the GIL, each use of an object that another thread made is an atomic write to that object.
Two cores that loop over one shared number are slower than one. CPython avoids this for functions,
classes and the constants of code that it loads from a `.pyc` file, in two ways that are only in its
C API. This module applies them to other objects. With the GIL, or without ctypes, it does nothing.
"""

from __future__ import annotations

import contextlib
import functools
import sys
from collections import deque
from collections.abc import Callable, Iterable
from itertools import compress, filterfalse
from types import CodeType, FunctionType, ModuleType
from typing import Any

from gmploop import interpreter

_VALUES = frozenset({int, float, complex, str, bytes})
_CONTAINERS = frozenset({dict, list, set, frozenset, tuple})
_BUDGET = 8 << 20  # Bytes of the application's values that a process may keep for good.
_SMALL = 256  # Bytes. Code spends its time inside larger values, and not in counting them.
_MOST_OBJECTS = 100_000  # For one verdict, which keeps this to some tens of milliseconds.

# Races between threads can only miscount the budget a little, or repeat some work.
_spent = 0
_libraries: set[str] = set()


@functools.cache
def _c_function(name: str) -> Callable[[object], object]:
    with contextlib.suppress(ImportError, AttributeError):
        import ctypes

        return ctypes.PYFUNCTYPE(None, ctypes.py_object)((name, ctypes.pythonapi))
    return id


def defer(*objects: object) -> None:
    """Stop counting the interpreter's own references. Only the collector then frees the objects."""
    if interpreter.runs_in_parallel():
        for each in objects:
            _c_function("PyUnstable_Object_EnableDeferredRefcount")(each)


def _keep_for_good(each: object) -> bool:
    """Stop counting references altogether. False if that was so already."""
    if mortal := not sys._is_immortal(each):
        _c_function("_Py_SetImmortal")(each)
    return mortal


def share_constants(constants: Iterable[object]) -> None:
    """Prepare code, and the values of names in modules and classes that nothing assigns to."""
    if interpreter.runs_in_parallel():
        for each in constants:
            if type(each) is FunctionType:
                _share_value(each.__code__)
            elif type(each) is not CodeType and not any(map(_has_finalizer, type(each).__mro__)):
                defer(each)
            _share_value(each)


def share_data(lasting: list[list[Any]], passing: list[list[Any]]) -> None:
    """Prepare groups of objects that code reads. Passing ones must be freed as promptly as ever."""
    global _spent
    room = _MOST_OBJECTS if interpreter.runs_in_parallel() else 0
    for index, objects in enumerate(lasting + passing):
        if not 0 < len(objects) <= room or (len(objects) == 1 and index >= len(lasting)):
            continue
        room -= len(objects)
        types = list(map(type, objects))
        values = compress(objects, map(_VALUES.__contains__, types))
        mortal = list(filterfalse(sys._is_immortal, values))
        size = sum(map(sys.getsizeof, mortal))
        if size <= min(_SMALL * len(mortal), _BUDGET - _spent):
            _spent += size
            deque(map(_c_function("_Py_SetImmortal"), mortal), 0)
        if index < len(lasting):
            defer(*compress(objects, map(_CONTAINERS.__contains__, types)))


def _has_finalizer(cls: type) -> bool:
    return "__del__" in vars(cls)


def _share_value(value: Any) -> None:
    """Numbers and strings have no finalizers, so no program can tell if they are never freed."""
    global _spent
    cls = type(value)
    if cls is CodeType:
        value, cls = value.co_consts, tuple
    if cls is tuple or cls is frozenset:
        for each in value if _spent < _BUDGET else ():
            _share_value(each)
    elif cls in _VALUES and _spent + (size := sys.getsizeof(value)) <= _BUDGET:
        _spent += size * _keep_for_good(value)


def share_libraries(*packages: str) -> None:
    """Prepare the modules of these packages. Compiled code counts even functions and classes."""
    new = set(packages) - _libraries
    if not new or not interpreter.runs_in_parallel():
        return
    _libraries.update(new)
    for name, module in sys.modules.copy().items():
        if name.partition(".")[0] in new and type(module) is ModuleType:
            for each in (module, *vars(module).copy().values()):
                members = vars(each).copy().values() if issubclass(type(each), type) else ()
                for member in (each, *members):
                    if _keep_for_good(member) and type(member) is FunctionType:
                        _share_value(member.__code__)

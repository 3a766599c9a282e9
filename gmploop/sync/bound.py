"""Spots objects that only one thread may use, in what tasks hand to each other while they run.

It looks at a message as such objects are passed in practice: bare, or near the top of a tuple,
dictionary or record. It is no proof, and runs none of the application's code.
"""

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from itertools import islice
from types import (
    BuiltinMethodType,
    FunctionType,
    GetSetDescriptorType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any

from gmploop.compat.asyncio_internals import BOUND_CLASSES

SCALARS = frozenset({type(None), bool, int, float, str, bytes})

# The modules whose objects are not looked into.
_OPAQUE = frozenset({"builtins", "gmploop.sync.channels", "gmploop.sync.locks", "gmploop.loop"})
_MOST_OBJECTS = 32
_MOST_PARTS = 64  # Of one object.


def bound_object_in(item: object) -> str:
    """Return the class of a future, a queue or another user of the loop in an item, or ""."""
    found = [item]
    for holder in islice(found, _MOST_OBJECTS):
        cls = type(holder)
        if issubclass(cls, BOUND_CLASSES):
            return cls.__qualname__
        try:
            for part in islice(_parts_of(holder, cls), _MOST_PARTS):
                if type(part) in SCALARS:
                    continue
                if not issubclass(type(part), asyncio.AbstractEventLoop):
                    found.append(part)
                elif cls.__module__ != "builtins":  # As a client session or a connection does.
                    return cls.__qualname__
        except (RuntimeError, ValueError):  # A collection that changes, or an empty cell.
            continue
    return ""


def _parts_of(holder: Any, cls: Any) -> Iterable[object]:
    if cls is tuple or cls is list or cls is set or cls is frozenset:
        return holder  # type: ignore[no-any-return]
    if issubclass(cls, dict):
        return dict.values(holder)
    if issubclass(cls, tuple):
        return tuple.__iter__(holder)
    if cls is MethodType or cls is BuiltinMethodType:
        return (holder.__self__,)
    if cls is FunctionType:
        return (cell.cell_contents for cell in holder.__closure__ or ())
    if cls is partial:
        return holder.func, holder.args, holder.keywords
    if issubclass(cls, (type, ModuleType)) or cls.__module__ in _OPAQUE:
        return ()
    return _fields_of(holder, cls)


def _fields_of(holder: object, cls: type) -> Iterable[object]:
    for base in cls.__mro__[:-1]:
        namespace = vars(base)
        getter: Any = namespace.get("__dict__")
        if type(getter) in (GetSetDescriptorType, MemberDescriptorType):
            yield from getter.__get__(holder).values()
        if "__slots__" in namespace:
            for getter in list(namespace.values()):
                if type(getter) is MemberDescriptorType:
                    with suppress(AttributeError):
                        yield getter.__get__(holder)

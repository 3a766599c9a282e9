"""Looks at live classes and functions without running any of their code."""

import abc
import collections
import enum
import functools
import inspect
import os
import sys
import types
import typing
import weakref
from collections.abc import Callable
from typing import Any

from gmploop.compat.versions import is_installed as is_installed


class Missing:
    """The type of `MISSING`, which stands for an absent name, key or cell."""


MISSING = Missing()


class Unknown:
    """Stands for a class with a metaclass of the application's, which any use of it might run."""


STANDARD_DIRECTORY = os.path.dirname(os.__file__)
_IMMUTABLE_TYPE, _HEAP_TYPE = 1 << 8, 1 << 9
_TYPE = type.__dict__
mro: Callable[[type], tuple[type, ...]] = _TYPE["__mro__"].__get__
namespace_of: Callable[[type], types.MappingProxyType[str, Any]] = _TYPE["__dict__"].__get__
_module_of_class: Callable[[object], object] = _TYPE["__module__"].__get__
_METACLASSES = (type, abc.ABCMeta, enum.EnumType, type(typing.Protocol))
_ALTERING = frozenset({"__hash__", "__eq__", "__getattribute__", "__class__", "mro"})

CACHED_FUNCTION = type(functools.cache(len))
TUPLE_FIELD = type(vars(collections.namedtuple("Probe", "field"))["field"])
C_METHODS = (types.WrapperDescriptorType, types.MethodDescriptorType)
METHODS = (*C_METHODS, types.FunctionType)
SLOTS = (types.MemberDescriptorType, types.GetSetDescriptorType)
OPERATORS = "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift divmod"
"""The binary operators, as their special methods are named."""
CONTAINERS = (dict, list, tuple, set, frozenset, collections.deque)


def inherits(cls: type, base: type) -> bool:
    return type.__subclasscheck__(base, cls)


def is_class(target: object) -> typing.TypeGuard[type]:
    return issubclass(type(target), type)


def is_namespace(target: object) -> bool:
    """Whether this is a class or a module."""
    return issubclass(type(target), (type, types.ModuleType))


def find(cls: type, name: str) -> Any:
    for base in mro(cls):
        found = namespace_of(base).get(name, MISSING)
        if found is not MISSING:
            return found
    return MISSING


def instance_dict(target: object) -> dict[str, Any]:
    if type(target) is types.ModuleType:
        return vars(target)
    descriptor = find(type(target), "__dict__")
    if type(descriptor) in SLOTS:
        found = descriptor.__get__(target)
        if type(found) is dict:
            return found
    return {}


def namespace_named(module: str) -> dict[str, Any]:
    """The globals of a module. Empty if it has not been imported."""
    return instance_dict(sys.modules.get(module))


def identity(target: object) -> int:
    """A module or function is known by its `__dict__`, which is all that its code may have."""
    if type(target) is types.FunctionType or issubclass(type(target), types.ModuleType):
        return id(instance_dict(target))
    return id(target)


def module_of(target: object) -> str:
    """Where a function or class was really defined, whatever `functools.wraps` says."""
    name: object
    if type(target) is types.FunctionType:
        name = target.__globals__.get("__name__")
    elif type(target) is types.BuiltinFunctionType:
        name = target.__module__ or "builtins"
    else:
        try:
            name = _module_of_class(target if issubclass(type(target), type) else type(target))
        except AttributeError:
            name = ""
    return name if type(name) is str else ""


def root_module_of(target: object) -> str:
    return module_of(target).partition(".")[0]


def qualified_name(cls: type) -> str:
    return str(_TYPE["__qualname__"].__get__(cls))


def name_of(target: object) -> str:
    if type(target) is types.FunctionType:
        name = target.__code__.co_qualname
    elif type(target) is types.BuiltinFunctionType:
        name = target.__name__
    elif type(target) in C_METHODS:
        name = typing.cast("types.MethodDescriptorType", target).__qualname__
    elif type(target) is types.ModuleType:
        return str(vars(target).get("__name__"))
    else:
        name = qualified_name(target if is_class(target) else type(target))
    module = module_of(target)
    return name if module in ("builtins", "__main__", "") else f"{module}.{name}"


def special_names(words: str) -> frozenset[str]:
    return frozenset(f"__{word}__" for word in words.split())


def with_article(name: str) -> str:
    return f"{'an' if name.lstrip('_')[:1].lower() in 'aeio' else 'a'} {name}"


@functools.cache
def is_standard(module: str) -> bool:
    """Whether this is the standard library's module, and not an application's of that name."""
    root = module.partition(".")[0]
    if root not in sys.stdlib_module_names:
        return False
    file = namespace_named(root).get("__file__")
    return type(file) is not str or file.startswith(STANDARD_DIRECTORY) or file.endswith(".so")


def is_being_imported(namespace: dict[str, Any]) -> bool:
    return bool(instance_dict(namespace.get("__spec__")).get("_initializing"))


def is_sealed(cls: type) -> bool:
    """Whether the class's attributes can never be assigned."""
    return bool(_TYPE["__flags__"].__get__(cls) & _IMMUTABLE_TYPE)


# Threads may race to fill an entry, and all compute the same one.
_compiled: weakref.WeakKeyDictionary[type, bool] = weakref.WeakKeyDictionary()


def is_compiled(cls: type) -> bool:
    if is_sealed(cls) or not _TYPE["__flags__"].__get__(cls) & _HEAP_TYPE:
        return True
    if cls not in _compiled:
        _compiled[cls] = any(
            (type(member) in C_METHODS and member.__objclass__ is cls)
            or (type(member) is types.BuiltinFunctionType and member.__self__ is cls)
            for member in list(namespace_of(cls).values())
        )
    return _compiled[cls]


def has_ordinary_metaclass(cls: type) -> bool:
    """Whether its metaclass leaves the class's identity, bases and instances as they would be."""
    return all(
        not is_compiled(base) and _ALTERING.isdisjoint(namespace_of(base))
        for base in added_metaclasses(cls)
    )


def added_metaclasses(cls: type) -> list[type]:
    """The metaclass and its bases, without Python's own."""
    return [base for base in mro(type(cls))[:-1] if not any(base is each for each in _METACLASSES)]


def is_async(function: object) -> bool:
    if type(function) is not types.FunctionType:
        return False
    return bool(function.__code__.co_flags & inspect.CO_COROUTINE)


def has_coroutines(cls: type) -> bool:
    """Whether the class itself, and not a base, defines an `async` method."""
    return any(map(is_async, list(namespace_of(cls).values())))


def container_base(cls: type) -> type | None:
    return next((base for base in CONTAINERS if inherits(cls, base)), None)


def is_mutable_container(cls: type) -> bool:
    return container_base(cls) not in (None, tuple, frozenset)


def is_frozen_dataclass(cls: type) -> bool:
    parameters = namespace_of(cls).get("__dataclass_params__")
    return module_of(parameters) == "dataclasses" and bool(getattr(parameters, "frozen", False))


def closure_of(function: types.FunctionType) -> dict[str, types.CellType]:
    return dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))


def cell_contents(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return MISSING


def is_enum(cls: type) -> bool:
    return inherits(cls, enum.Enum)


def is_immutable_class(cls: type) -> bool:
    """Whether instances cannot change, though what they hold may."""
    if cls is tuple or cls is frozenset or is_enum(cls):
        return True
    if inherits(cls, tuple):
        return find(cls, "__dict__") is MISSING
    from gmploop.isolation.facts import rebinding  # It needs this module.

    return is_frozen_dataclass(cls) and not rebinding.has_assigned_fields(cls)

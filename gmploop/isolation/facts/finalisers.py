"""Tells what some code may let go of, and whether freeing an object may run a finaliser."""

import inspect
import weakref
from functools import lru_cache
from itertools import chain
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from gmploop.isolation import catalogue
from gmploop.isolation.domain import shared
from gmploop.isolation.domain.guards import Watcher
from gmploop.isolation.domain.shared import Step
from gmploop.isolation.facts import bytecode, classes, rebinding
from gmploop.isolation.facts.graphs import Budget, TooLargeError, Walk

_STORES = ("store", "store_cell", "delete_cell")
_NEVER_WEAKLY_HELD = (dict, list, tuple)


@lru_cache(maxsize=1024)
def replaced_parameters(code: CodeType) -> tuple[str, ...]:
    """The parameters that some code assigns to or deletes. Its `**keywords` can lose entries."""
    parameters = bytecode.parameters(code)
    variables, listing = bytecode.decode(code).variables, bytecode.instructions(code)
    stored = {variables[slot] for operation, slot, _ in listing if operation in _STORES}
    raw = bytecode.raw_instructions(code)
    stored.update(variables[slot] for name, slot, _, _ in raw if name == "DELETE_FAST")
    stored.update(name for name in code.co_cellvars if rebinding.is_assigned_within(code, name))
    if code.co_flags & inspect.CO_VARKEYWORDS:
        stored.add(parameters[-1])
    return tuple(filter(stored.__contains__, parameters))


def _has_callback(objects: list[Any]) -> bool:
    references = chain.from_iterable(map(weakref.getweakrefs, objects))
    return any(
        type(each) is not Watcher and (not isinstance(each, weakref.ref) or each.__callback__)
        for each in references
    )


def _held_by(function: Any) -> list[Any]:
    if type(function) is FunctionType:
        cells = map(classes.cell_contents, function.__closure__ or ())
        return [*cells, function.__defaults__, function.__kwdefaults__]
    return [function.__self__]


def may_run(objects: list[Any]) -> bool:
    """Whether freeing these objects might run any code. If in doubt, it might."""
    walk = Walk(objects, Budget())
    try:
        for cls, group in walk.by_type():
            if cls in (FunctionType, MethodType, BuiltinFunctionType):
                walk.add(chain.from_iterable(map(_held_by, walk.unseen(group))))
            elif cls is not ModuleType and not classes.inherits(cls, type):
                if cls not in _NEVER_WEAKLY_HELD and (_is_opaque(cls) or _has_callback(group)):
                    return True
                shared.enter(walk, Step.GRAPH, cls, group)
    except TooLargeError:
        return True
    return False


def _is_opaque(cls: type) -> bool:
    """Whether instances have a finaliser, or may hold one where a walk does not see it."""
    if classes.find(cls, "__del__") is not classes.MISSING:
        return True
    return not (catalogue.is_scalar(cls) or catalogue.is_ordinary(cls) or catalogue.kind_of(cls))

"""Keeps a task at home if it could drop the last reference to an object with a finaliser.

Whoever runs a task keeps what it was given until it is back home. That only hides where those
objects die, and not when, so it is not enough for what the code lets go of midway.
"""

import inspect
import weakref
from contextvars import ContextVar
from functools import partial
from itertools import chain
from types import (
    AsyncGeneratorType,
    BuiltinFunctionType,
    CodeType,
    FunctionType,
    GeneratorType,
    MethodType,
    ModuleType,
)
from typing import Any

from gmploop.isolation import catalogue
from gmploop.isolation.domain import shared
from gmploop.isolation.domain.analysis import Analysis
from gmploop.isolation.domain.guards import Watcher, always
from gmploop.isolation.domain.shared import Step
from gmploop.isolation.domain.values import Constant, Shared, Value
from gmploop.isolation.facts import classes, rebinding
from gmploop.isolation.facts.graphs import Budget, TooLargeError, Walk
from gmploop.isolation.interpret import bytecode, live, lookup

_STORES = ("store", "store_cell", "delete_cell")
_NEVER_WEAKLY_HELD = (dict, list, tuple)


def refuse_among(analysis: Analysis, given: Value) -> None:
    """A task may hold the last reference to an argument, even to one that it never uses."""
    for atom in given:
        if type(atom) is not Shared or catalogue.is_home_bound(atom.cls):
            continue
        _, is_applications = lookup.find(analysis, atom.cls, "__del__")
        if atom.cls in (GeneratorType, AsyncGeneratorType) or is_applications:
            name = atom.path.name
            analysis.refuse(name, f"may run the finaliser of {name}", "pass only its data")


def refuse_in_context(analysis: Analysis) -> None:
    """Setting a context variable drops the value that the task inherited."""
    for key, cell in list(analysis.carried.items()):
        atom = key[-1] if type(key) is tuple else None
        if type(atom) is Constant and type(atom.target) is ContextVar and cell.value:
            variable = atom.target
            is_harmless = _is_harmless(variable)
            analysis.guards.check(partial(_is_harmless, variable, is_harmless))
            # This makes it known that the verdict rests on the context.
            live.inherited(analysis, ("set", atom), always(None), variable.name)
            if not is_harmless:
                why = f"may run a finaliser of what the context variable {variable.name} holds"
                analysis.refuse(variable.name, why, "use another variable")


def _is_harmless(variable: ContextVar[Any], expected: bool = True) -> bool:
    return may_run([variable.get(None)]) != expected


def replaced(code: CodeType, parameters: tuple[str, ...]) -> tuple[str, ...]:
    """The parameters that some code assigns to or deletes. Its `**keywords` can lose entries."""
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


def _inside(function: Any) -> list[Any]:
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
                walk.add(chain.from_iterable(map(_inside, walk.unseen(group))))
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

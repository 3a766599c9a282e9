"""Searches vouched-for code for objects that are bound to home.

The user's word covers their own data, but not the insides of asyncio or of a library. This is a
search by name and no proof: it follows the globals, variables and attribute names that the code
mentions outside `at_home(...)`.
"""

import functools
import gc
import sys
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from contextvars import ContextVar
from types import (
    CodeType,
    CoroutineType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any

from gmploop.compat import recompiled
from gmploop.isolation import catalogue
from gmploop.isolation.domain.guards import Guards
from gmploop.isolation.facts import bytecode, classes, marks
from gmploop.isolation.facts.bytecode import Instruction
from gmploop.isolation.facts.classes import MISSING
from gmploop.isolation.facts.graphs import Budget, TooLargeError, contents
from gmploop.isolation.rules import Effect, Rule
from gmploop.isolation.verdict import Reason

_MAXIMUM_OBJECTS = 50_000
_WRAPPERS = (MethodType, functools.partial, CoroutineType, property, classmethod, staticmethod)
_FIX = (
    "run the call on the loop's thread with `await gmploop.at_home(...)`, make the object inside "
    "the task, or use a gmploop.Chan or gmploop.Lock"
)
Place = tuple[CodeType, int] | None


def _can_be_awaited(target: object) -> bool:
    """Whether a thread-safe object may run coroutines, which the search does not look into."""
    if type(target) in (ModuleType, FunctionType, *_WRAPPERS):
        return True
    cls = target if classes.is_class(target) else type(target)
    return catalogue.is_home_bound(cls) or any(map(classes.has_coroutines, classes.mro(cls)))


def _is_key(cls: type) -> bool:
    kind = catalogue.kind_of(cls)
    return kind is not None and kind.by_identity and not kind.with_subclasses


def _outside_at_home(code: CodeType, names: dict[str, Any]) -> Iterator[Instruction]:
    """The instructions, less those that work out the argument of an `at_home` call."""
    at_home = classes.instance_dict(sys.modules.get("gmploop.sync.explicit")).get(
        "at_home", MISSING
    )
    variables, positions = bytecode.decode(code).variables, list(code.co_positions())
    current, start, exempt = None, None, False
    for instruction in bytecode.instructions(code):
        operation, argument, offset = instruction
        position = positions[offset // 2]
        if exempt:
            # The call's span is the first that reaches back to where the function was named.
            exempt = not (operation == "call" and _begins_before_end(position, start))
            continue
        if operation in ("global", "load_cell"):
            current = names.get(argument if operation == "global" else variables[argument])
        elif operation in ("attribute", "method"):
            current = vars(current).get(argument) if type(current) is ModuleType else None
        elif operation != "null":
            current = None
        if current is at_home and at_home is not MISSING:
            current, start, exempt = None, position, True
        yield instruction


def _begins_before_end(span: Any, other: Any) -> bool:
    """Both are as `co_positions` gives them: line, end line, column, end column."""
    return bool((span[0], span[2] or 0) <= (other[1], (other[3] or 1) - 1))


class Search:
    """One search: `add` its starting points and then `run` it. `mappings` are applications."""

    def __init__(self, guards: Guards, mappings: tuple[object, ...] = ()) -> None:
        self.uses_task = False
        self.enters_data = False
        """Whether the outcome rests on mutable data, which the guards do not watch."""
        self._guards = guards
        self._left = 4 * _MAXIMUM_OBJECTS
        """How many more elements of containers may be looked at."""
        self._pending: deque[tuple[Any, str, Place]] = deque()
        self._seen: dict[int, object] = {}
        self._names = {"__init__", "__call__", "__enter__", "__exit__", "__aenter__", "__aexit__"}
        """The attribute names that the code mentions, on whatever object."""
        self._holders: list[tuple[Any, str, Place, set[str]]] = []
        """Objects whose attributes are searched, each with the names already followed on it."""
        self._keyed = [classes.instance_dict(each).get("_state", {}) for each in mappings]

    def add(self, target: object, name: str, place: Place = None) -> None:
        if self._keyed and (type(target) is str or _is_key(type(target))):
            for state in self._keyed:
                if target in state:
                    self._push(
                        self._guards.item(state, target),
                        f"app[{catalogue.key_name(target)}]",
                        place,
                    )
        self._push(target, name, place)

    def _push(self, target: object, name: str, place: Place) -> None:
        if type(target) not in catalogue.simple_scalars and id(target) not in self._seen:
            self._seen[id(target)] = target
            self._pending.append((target, name, place))

    def add_code(self, code: CodeType, namespace: dict[str, Any], values: dict[str, Any]) -> None:
        """Follow what some code mentions, given the values of its parameters and free variables."""
        variables, cells = bytecode.decode(code).variables, code.co_cellvars + code.co_freevars
        for operation, argument, offset in _outside_at_home(code, namespace | values):
            place = code, offset
            if operation == "global":
                self.add(self._guards.item(namespace, argument), argument, place)
            elif operation in ("attribute", "method", "super", "import_from"):
                self._names.add(argument)
            elif operation == "load_cell" or (
                operation == "load" and variables[argument] not in cells
            ):
                self.add(values.get(variables[argument]), variables[argument], place)
            elif operation == "import":
                self.add(sys.modules.get(argument[0]), argument[0], place)
                self.uses_task |= argument[0] not in sys.modules
            elif operation == "constant" and type(argument) is CodeType:
                inner = {name: values[name] for name in argument.co_freevars if name in values}
                self.add_code(argument, namespace, inner)
            elif operation == "constant":
                self.add(argument, "", place)

    def run(self) -> Reason | None:
        while self._pending and len(self._seen) < _MAXIMUM_OBJECTS:
            target, name, place = self._pending.popleft()
            kind = catalogue.kind_of(type(target))
            if type(target) is ContextVar:
                self.enters_data = True
                with suppress(LookupError):
                    self.add(target.get(), f"{name}.get()", place)
            elif marks.is_threadsafe(target):
                self.uses_task |= _can_be_awaited(target)
            elif kind is not None and (kind.threadsafe or kind.by_identity):
                self.uses_task |= any(Effect.USES_TASK in r.effects for r in kind.methods.values())
            elif catalogue.is_home_bound(type(target)):
                what = classes.with_article(classes.name_of(type(target)))
                why = f"uses {name}, {what} that is bound to home"
                file, line = (place[0].co_filename, bytecode.line_at(*place)) if place else ("", 0)
                return Reason(file, line, name, why, fix=_FIX)
            else:
                self._enter(target, name, place)
            if not self._pending:
                self._follow_names()
        self.uses_task |= bool(self._pending)
        return None

    def _enter(self, target: Any, name: str, place: Place) -> None:
        cls, rule = type(target), catalogue.rule_for(target)
        if type(rule) is Rule:
            self.uses_task |= Effect.USES_TASK in rule.effects
            if cls is not FunctionType or not target.__closure__:
                return
        if cls is FunctionType:
            self._enter_function(target, place)
        elif cls in _WRAPPERS:
            for each in gc.get_referents(target):
                self.add(each, name, place)
        elif cls is ModuleType or classes.is_class(target):
            self._holders.append((target, name, place, set()))
            if cls is not ModuleType and catalogue.is_library(classes.module_of(target)):
                self.uses_task |= catalogue.is_home_bound(target)
        else:
            self.enters_data = True
            with suppress(TooLargeError, RuntimeError):  # Another thread may be changing it.
                for each in contents(cls, [target], Budget(self._left)):
                    self._left -= 1
                    self._push(each, f"{name[:80]}[...]", place)
            if cls not in classes.CONTAINERS:
                self._holders.append((target, name, place, set()))

    def _enter_function(self, function: FunctionType, place: Place) -> None:
        code, module = recompiled.original(function.__code__), classes.module_of(function)
        values = {
            name: classes.cell_contents(cell) for name, cell in classes.closure_of(function).items()
        }
        if catalogue.is_library(module) or module.partition(".")[0] in catalogue.ASYNC_LIBRARIES:
            self.uses_task |= not classes.is_standard(module) or module.startswith("asyncio")
            for name, value in values.items():
                if type(value) is FunctionType:
                    self.add(value, name, place)
            return
        names = reversed(code.co_varnames[: code.co_argcount])
        values.update(zip(names, reversed(function.__defaults__ or ()), strict=False))
        self.add_code(code, function.__globals__, values | (function.__kwdefaults__ or {}))

    def _follow_names(self) -> None:
        for target, label, place, followed in self._holders:
            cls = target if classes.is_class(target) else type(target)
            own = {} if cls is target else classes.instance_dict(target)
            is_module = cls is ModuleType
            for name in sorted(self._names - followed):
                member = classes.find(cls, name)
                if type(member) is MemberDescriptorType and cls is not target:
                    try:
                        member = member.__get__(target)
                    except AttributeError:
                        continue
                if is_module and name in own:
                    self._guards.item(own, name)
                self.add(own.get(name, member), f"{label}.{name}", place)
            followed |= self._names

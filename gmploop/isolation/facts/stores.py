"""Reads from a function's code whose attributes or globals it may assign to.

First each operand is traced to the expression that gave it. Then the expression is looked up in the
live module, as far as that goes: to one object, to some instance or subclass, or to nothing known.
"""

from __future__ import annotations

import builtins
import enum
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import partial
from importlib.util import resolve_name
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType, WrapperDescriptorType
from typing import Any, NamedTuple, cast

from gmploop.isolation import catalogue
from gmploop.isolation.facts import bytecode, classes
from gmploop.isolation.facts.classes import MISSING
from gmploop.isolation.facts.survey import Source
from gmploop.isolation.facts.tracing import UNKNOWN, Expression, Trace


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_PARSERS = _words("parse_args parse_known_args parse_intermixed_args parse_known_intermixed_args")
REFLECTION = _PARSERS | _words(
    """setattr delattr __setattr__ __delattr__ vars __dict__ globals locals __globals__ f_globals
    exec reload patch"""
)
"""Code that names none of these can only assign to names that it spells out."""
INDIRECTION = _words(
    """type __class__ __subclasses__ __mro__ __bases__ mro modules import_module __import__
    getattr globals vars __dict__ resolve_name locate"""
)
"""Code that names none of these can only come by a class or module by name, or be given it."""

_ON_A_NEW_OBJECT = _words(
    "__init__ __post_init__ __setstate__ __init_subclass__ __setattr__ __delattr__"
)
"""Methods that build their receiver, or only carry out a store that is counted where it is made."""
_ONLY_LOOK = _words("isinstance issubclass hasattr callable len repr str print id dir format")
_GIVE_ITEMS = _words("dict list tuple set sorted reversed iter next enumerate zip")
_READS_A_DICTIONARY = _words("get keys values items copy __contains__ __getitem__")
_DEEPEST = 40


class Receiver(enum.Enum):
    EXACT = "this object"
    SUBCLASS = "this class or a subclass; with None, any class"
    INSTANCE = "an instance of this class; with None, of some class that is not a metaclass"
    NEW = "an instance or a subclass of this class that is being built"
    MODULE = "any module"
    UNKNOWN = "anything that the program passes around"


class _Target(NamedTuple):
    receiver: Receiver
    subject: Any = None
    is_dictionary: bool = False
    """Whether it is the object's `__dict__`, and not the object."""


class Store(NamedTuple):
    receiver: Receiver
    identity: int
    """As `classes.identity` gives it."""
    name: str | None
    """None if it is computed."""
    is_forced: bool
    """Whether it gets past `__setattr__`, and so changes a frozen dataclass."""
    offset: int


class Findings(NamedTuple):
    stores: dict[str | None, list[Store]]
    escapes: set[tuple[Receiver, int]]
    """What the code passes on, so that other code may get it as an unknown receiver."""


_Targets = list[_Target]
_ANYTHING = [_Target(Receiver.UNKNOWN)]
_ANY_NAMESPACE = [_Target(Receiver.MODULE), _Target(Receiver.SUBCLASS)]


def findings(source: Source, code: CodeType) -> Findings:
    return source.recall(_read, code)


def _read(source: Source, code: CodeType) -> Findings:
    return _Reader(source, code).read()


def owners(source: Source, code: CodeType, name: str) -> set[int | None]:
    """The identities of what the code takes this attribute from, and of their classes.

    None stands for something unknown.
    """
    reader, found = _Reader(source, code), set[int | None]()
    for expression in reader.trace.owners[name]:
        for receiver, subject, _ in reader.targets(expression):
            if receiver is Receiver.UNKNOWN:
                found.add(None)
            elif subject is not None and receiver is not Receiver.NEW:
                cls = subject if receiver is Receiver.INSTANCE else type(subject)
                found.update([classes.identity(subject)], map(id, classes.mro(cls)))
    return found


def _assigned_globals(source: Source) -> set[str]:
    return {name for code in source.codes for name in bytecode.stored_globals(code)}


def _is_record(cls: type) -> bool:
    """Whether all instances are taken to be immutable, so that a store to one counts for all."""
    return classes.is_frozen_dataclass(cls) or classes.is_enum(cls)


def _live(value: object) -> _Targets:
    if value is MISSING or value is None:
        return _ANYTHING
    return [_Target(Receiver.EXACT, value, _is_globals(value))]


def _is_globals(value: object) -> bool:
    return type(value) is dict and "__name__" in value and "__spec__" in value


def is_reflection(value: object) -> bool:
    """Whether code that names a global with this value uses reflection, as with an alias."""
    if type(value) in (FunctionType, BuiltinFunctionType):
        return cast("FunctionType", value).__name__ in REFLECTION
    return _is_globals(value) or (type(value) is partial and is_reflection(value.func))


def _members(namespace: Any) -> _Targets:
    values = filter(classes.is_namespace, namespace.copy().values())
    return [_Target(Receiver.EXACT, each) for each in values] + _ANYTHING


def locate(start: object, path: Iterable[str]) -> Any:
    for name in path:
        if classes.is_class(start):
            start = classes.find(start, name)
        else:
            start = classes.instance_dict(start).get(name, MISSING)
    return start


def _text(expression: Expression) -> str | None:
    return expression[1] if expression[0] == "constant" and type(expression[1]) is str else None


def _module(name: str | None) -> _Targets:
    if name is None or name.startswith("."):
        return [_Target(Receiver.MODULE)]
    return _live(sys.modules.get(name))


class _Reader:
    """Looks up the expressions of one code object."""

    def __init__(self, source: Source, code: CodeType) -> None:
        self.source, self.code, self.namespace = source, code, source.namespace()
        self.trace = Trace(code)
        self.found = Findings(defaultdict(list), set())
        self.globals = [_Target(Receiver.EXACT, self.namespace, True)]
        self._known: dict[object, _Targets] = {}
        self._depth = self._offset = 0
        self._outer: _Reader | None = None

    def read(self) -> Findings:
        for offset, (event, *parts) in self.trace.events:
            self._offset = offset
            if event == "call":
                self._call(*parts)
            elif event == "escape":
                self._escape(parts[0])
            elif event == "set_attribute":
                self._store(self.targets(parts[0]), parts[1])
            elif event == "set_item":
                self._store_in(self.targets(parts[0]), self._name(parts[1]))
            elif event == "store_global" and not bytecode.is_class_body(self.code):
                self._store(self.globals, parts[0])
        return self.found

    # What the code does.

    def _store(self, targets: _Targets, name: str | None, *, is_forced: bool = False) -> None:
        for receiver, subject, _ in targets:
            if name == "__dict__":
                name, is_forced = None, True
            if receiver is Receiver.EXACT and _is_record(type(subject)):
                receiver, subject = Receiver.INSTANCE, type(subject)
            if receiver is not Receiver.NEW:
                store = Store(receiver, classes.identity(subject), name, is_forced, self._offset)
                self.found.stores[name].append(store)

    def _store_in(self, targets: _Targets, name: str | None) -> None:
        self._store([each for each in targets if each.is_dictionary], name, is_forced=True)

    def _escape(self, expression: Expression) -> None:
        for target in self.targets(expression):
            receiver, subject, is_dictionary = target
            if subject is setattr or subject is delattr:
                self._store(_ANYTHING, None)
            elif not is_dictionary:
                self.found.escapes.add((receiver, classes.identity(subject)))
            elif receiver is Receiver.EXACT and not classes.is_class(subject):
                self._store_in([target], None)

    def _name(self, expression: Expression) -> str | None:
        if expression == ("global", "__name__"):
            return str(self.namespace.get("__name__"))
        return _text(expression)

    def _callee(self, function: Expression) -> str:
        """The name of a called function, unless it is known to be the application's."""
        for receiver, subject, _ in self.targets(function):
            if receiver is Receiver.EXACT and type(subject) is not WrapperDescriptorType:
                is_named = type(subject) in (FunctionType, BuiltinFunctionType, type)
                if is_named and catalogue.is_library(classes.module_of(subject)):
                    return str(subject.__name__)
                if is_named:
                    return ""
        return function[2] if function[0] == "attribute" else ""

    def _call(self, function: Expression, given: list[Expression], named: dict[str, Any]) -> None:
        callee = self._callee(function)
        base = function[1] if function[0] == "attribute" else UNKNOWN
        first, second, *_ = *given, UNKNOWN, UNKNOWN
        kept = [*given, *named.values()]
        for _, subject, _ in self.targets(function):
            if type(subject) is partial and is_reflection(subject):
                self._store(_live(subject.args[0]) if subject.args else self.targets(first), None)
        if any(each.is_dictionary for each in self.targets(base)):
            if callee == "update" and not given:
                for name in named:
                    self._store_in(self.targets(base), name)
            elif callee not in _READS_A_DICTIONARY:
                self._store_in(self.targets(base), _text(first))
        elif callee in ("setattr", "delattr", "patch") and (path := _text(first)):
            self._patch(path)
        elif callee == "patch" and self._is_from(function, "mock"):
            self._store(_ANY_NAMESPACE, None)
        elif callee in ("setattr", "delattr", "_patch_object"):
            self._store(self.targets(first), _text(second))
            del kept[:1]
        elif callee in ("__setattr__", "__delattr__"):
            is_bound = len(given) == (2 if callee == "__setattr__" else 1)
            owner, key = (base, first) if is_bound else (first, second)
            self._store(self.targets(owner), _text(key), is_forced=True)
        elif callee in ("reload", "_patch_multiple") and given:
            self._store(self.targets(first), None)
        elif callee in _PARSERS:
            for filled in given[1:] + [named[k] for k in ("namespace", "values") if k in named]:
                self._store(self.targets(filled), None)
        elif callee == "exec":
            scope = named.get("globals", second)
            self._execute(self.targets(scope) if len(kept) > 1 else self.globals)
        elif callee in _ONLY_LOOK | _GIVE_ITEMS | {"getattr", "vars", "type", "super"}:
            kept = [] if function[0] == "global" else kept
        for index, argument in enumerate(given):  # As in `call_soon(setattr, ...)`.
            if argument[0] != "call" and self._callee(argument) in REFLECTION:
                self._call(argument, given[index + 1 :], {})
        if not callee or callee in ("setitem", "delitem") or base == ("global", "dict"):
            for argument in kept:  # It may write to a `__dict__` that it is given.
                self._store_in(self.targets(argument), None)
        for argument in kept:
            self._escape(argument)

    def _is_from(self, function: Expression, *endings: str) -> bool:
        modules = [classes.module_of(each.subject) for each in self.targets(function)]
        return any(module.endswith(endings) for module in modules)

    def _patch(self, path: str) -> None:
        *owner, name = path.split(".")
        for count in range(1, len(owner) + 1):
            target = locate(sys.modules.get(".".join(owner[:count])), owner[count:])
            if classes.is_namespace(target):
                self._store(_live(target), name)

    def _execute(self, scopes: _Targets) -> None:
        """Code from a text may assign to its globals, and to the attributes of what they hold."""
        self._store(_ANYTHING, None)
        self._store_in(scopes, None)
        for scope in scopes:
            if scope.is_dictionary:
                self._store(self._items(scope, UNKNOWN), None)

    # What an expression may be.

    def targets(self, expression: Expression) -> _Targets:
        key = expression[1] if expression[0] == "variable" else id(expression)
        if key not in self._known and self._depth < _DEEPEST:
            self._known[key] = _ANYTHING  # What a variable that is defined by itself sees.
            self._depth += 1
            found = {(a, id(b), c): _Target(a, b, c) for a, b, c in self._evaluate(expression)}
            self._known[key] = list(found.values())
            self._depth -= 1
        return self._known.get(key, _ANYTHING)

    def _evaluate(self, expression: Expression) -> _Targets:
        match expression:
            case "constant", _:
                return [_Target(Receiver.NEW, object)]
            case "global", name:
                found = _live(self.namespace.get(name, vars(builtins).get(name)))
                return found + _ANYTHING * (name in self.source.recall(_assigned_globals))
            case "variable", name:
                return self._variable(name)
            case "either", parts:
                return [each for part in parts for each in self.targets(part)]
            case "attribute", base, name:
                return [each for a in self.targets(base) for each in self._attribute(a, name)]
            case "item", base, key:
                return [each for a in self.targets(base) for each in self._items(a, key)]
            case "call", function, given, _:
                return self._result(function, given)
            case "import", name, level, wanted:
                if level:
                    name = resolve_name(
                        "." * level + name, self.namespace.get("__package__") or "_"
                    )
                return _module(name if wanted else name.partition(".")[0])
        return _ANYTHING

    def _variable(self, name: str) -> _Targets:
        code = self.code
        found = [each for value in self.trace.values.get(name, ()) for each in self.targets(value)]
        if name in code.co_freevars:
            outer = self._enclosing()
            if name == "__class__":
                return _live(self._class())
            return found + (outer.targets(("variable", name)) if outer else _ANYTHING)
        if code.co_argcount and name == code.co_varnames[0]:
            return found + self._receiver()
        is_parameter = name in bytecode.parameters(code)
        return found + _ANYTHING if is_parameter or name in code.co_cellvars else found

    def _enclosing(self) -> _Reader | None:
        if self._outer is None and (code := self.source.codes.get(self.code)) is not None:
            self._outer = _Reader(self.source, code)
        return self._outer

    def _class(self) -> type | None:
        first, *path = self.code.co_qualname.partition(".<locals>")[0].split(".")
        found = locate(self.namespace.get(first), path[:-1])
        return found if path and classes.is_class(found) else None

    def _receiver(self) -> _Targets:
        """What the first parameter is."""
        name = self.code.co_name
        cls = None if "<locals>" in self.code.co_qualname else self._class()
        if name in _ON_A_NEW_OBJECT:
            return [_Target(Receiver.NEW, cls)]
        if cls is None:
            outer = self._enclosing()
            is_method = outer is not None and outer.trace.defines_method(self.code)
            return [_Target(Receiver.INSTANCE)] if is_method else _ANYTHING
        members = classes.namespace_of(cls)
        member = members.get(name, members.get(f"_{cls.__name__.lstrip('_')}{name}"))
        if name == "__new__" or classes.inherits(type(member), classmethod):
            return [_Target(Receiver.SUBCLASS, cls)]
        return _ANYTHING if type(member) is staticmethod else [_Target(Receiver.INSTANCE, cls)]

    def _attribute(self, target: _Target, name: str) -> _Targets:
        receiver, subject, _ = target
        if name == "__dict__":
            return [target._replace(is_dictionary=True)]
        if name in ("__globals__", "f_globals"):
            if type(subject) is FunctionType:
                return [_Target(Receiver.EXACT, subject.__globals__, True)]
            return [_Target(Receiver.MODULE, None, True)]
        if name == "__class__":
            if receiver is Receiver.EXACT:
                return _live(type(subject))
            return [_Target(Receiver.SUBCLASS, subject)]
        if name in ("__mro__", "mro", "__bases__", "__subclasses__"):
            return [_Target(Receiver.SUBCLASS, subject if classes.is_class(subject) else None)]
        if receiver is not Receiver.EXACT or target.is_dictionary:
            return _ANYTHING
        if classes.is_class(subject):
            return _live(classes.find(subject, name))
        if type(subject) in (ModuleType, FunctionType):
            return _live(vars(subject).get(name))
        return _ANYTHING

    def _items(self, target: _Target, key: Expression) -> _Targets:
        receiver, subject, is_dictionary = target
        if subject is sys.modules:
            return _module(self._name(key))
        if not is_dictionary:  # A tuple is traced as any one of its items.
            return (
                [target, *_ANYTHING]
                if classes.is_namespace(subject) or subject is None
                else _ANYTHING
            )
        if receiver is not Receiver.EXACT or classes.is_class(subject):
            return _ANYTHING
        names = subject if type(subject) is dict else classes.instance_dict(subject)
        return _members(names) if (name := _text(key)) is None else _live(names.get(name))

    def _result(self, function: Expression, given: list[Expression]) -> _Targets:
        callee, (first, second, *_) = self._callee(function), (*given, UNKNOWN, UNKNOWN)
        owners = self.targets(first)
        if callee == "globals" or (callee in ("locals", "vars") and not given):
            return self.globals if callee == "globals" or self.code.co_name == "<module>" else []
        if callee == "super":
            has_receiver = self.code.co_argcount
            return self.targets(("variable", self.code.co_varnames[0])) if has_receiver else []
        if callee in ("import_module", "__import__"):
            return _module(self._name(first))
        if callee in ("resolve_name", "locate") and self._is_from(function, "pkgutil", "pydoc"):
            return _ANY_NAMESPACE + _ANYTHING
        name = {"vars": "__dict__", "type": "__class__", "getattr": _text(second)}.get(callee)
        if name is not None:
            return [each for owner in owners for each in self._attribute(owner, name)]
        if callee == "getattr":
            owners = [each._replace(is_dictionary=True) for each in owners]
        elif callee in _READS_A_DICTIONARY and function[0] == "attribute":
            return [each for a in self.targets(function[1]) for each in self._items(a, first)]
        elif callee in ("mro", "__subclasses__"):
            return self.targets(function)
        elif callee not in _GIVE_ITEMS:
            return list(self._instances(function))
        return [each for owner in owners for each in self._items(owner, UNKNOWN)] + _ANYTHING

    def _instances(self, function: Expression) -> Iterator[_Target]:
        for receiver, cls, _ in self.targets(function):
            makes_one = receiver in (Receiver.EXACT, Receiver.SUBCLASS) and classes.is_class(cls)
            if makes_one and not classes.inherits(cls, type) and cls is not ModuleType:
                yield _Target(Receiver.INSTANCE, cls)
            else:
                yield from _ANYTHING

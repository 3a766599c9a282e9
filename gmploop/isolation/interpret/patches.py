"""Notices monkeypatched library classes and modules, which their tables no longer describe."""

import sys
from collections.abc import Mapping
from functools import cached_property, partial, partialmethod
from operator import is_, itemgetter
from types import FunctionType, MethodType, ModuleType
from typing import Any, NoReturn

from gmploop.compat.recompiled import codes_in
from gmploop.isolation import catalogue
from gmploop.isolation.domain.analysis import Analysis, once
from gmploop.isolation.facts import classes
from gmploop.isolation.rules import Call, Refusal, Rule

_ABSTRACT = ("collections.abc", "typing", "abc")
_DEPTH = 3
"""How many calls deep a function is searched for patches. Each level costs more guards."""


def _functions_in(member: Any) -> list[Any]:
    """What is called when a member of a class or a module is used."""
    cls = type(member)
    if cls is property:
        inner = [member.fget, member.fset]
    elif cls in (classmethod, staticmethod, MethodType):
        inner = [member.__func__]
    elif cls is cached_property:
        inner = [member.func]
    elif cls in (partial, partialmethod):
        inner = [member.func, *member.args, *member.keywords.values()]
    else:
        return [member] if callable(member) else []
    return [function for each in inner for function in _functions_in(each)]


def _code_in(members: dict[str, Any]) -> dict[str, Any]:
    """Data is left out, since libraries keep caches there. None may stand for a hook."""
    return {
        name: member
        for name, member in members.items()
        if member is None or type(member) is ModuleType or _functions_in(member)
    }


class _Namespace:
    """The code in a class or a module at one moment. Called, it says whether that is still so."""

    def __init__(self, live: Mapping[str, Any], package: str) -> None:
        members = live.copy()  # type: ignore[attr-defined]
        self._live = live
        self._size = len(members)  # When no new code was last found. Any thread may set it.
        self.code = _code_in(members)
        # The first name is repeated, so that `itemgetter` gives a tuple even for one.
        self._get = itemgetter(*self.code, *list(self.code)[:1]) if self.code else lambda _: ()
        self.patches = {
            name: function
            for name, member in self.code.items()
            for function in _functions_in(member)
            if not catalogue.is_genuine(function)
            if classes.root_module_of(function) != package
        }

    def __call__(self) -> bool:
        try:
            found = self._get(self._live)
        except KeyError:
            return False
        if len(self._live) != self._size:
            members = self._live.copy()  # type: ignore[attr-defined]
            if _code_in(members).keys() != self.code.keys():
                return False
            self._size = len(members)
        return all(map(is_, found, self.code.values()))


# Used only during an analysis, under the judges' lock.
_known: dict[object, _Namespace] = {}


def _rely_on(analysis: Analysis, owner: type | ModuleType, package: str = "") -> _Namespace:
    if owner not in _known or not _known[owner]():
        is_class = classes.is_class(owner)
        live = classes.namespace_of(owner) if is_class else classes.instance_dict(owner)  # type: ignore[arg-type]
        _known[owner] = _Namespace(live, package)
    analysis.guards.check(_known[owner])
    return _known[owner]


def refuse(analysis: Analysis, name: str, patch: object) -> NoReturn:
    if type(patch) is FunctionType and not analysis.frames:
        analysis.subject = patch.__code__
    analysis.refuse(name, f"relies on {name}, which is monkeypatched", "remove the patch")


@once(lambda cls, package="": id(cls))
def found_in(analysis: Analysis, cls: type, package: str = "") -> dict[str, object]:
    """The patches in a class and its library bases, by full name. Rely on there being no others."""
    return {
        f"{classes.name_of(base)}.{name}": patch
        for base in classes.mro(cls)
        if not classes.is_sealed(base) and classes.module_of(base) not in _ABSTRACT
        for name, patch in _rely_on(analysis, base, package).patches.items()
    }


def watch(analysis: Analysis, cls: type, package: str = "") -> None:
    """Rely on every method of a library's class being the library's own."""
    for name, patch in found_in(analysis, cls, package).items():
        refuse(analysis, name, patch)


def watch_modules(analysis: Analysis, *names: str) -> None:
    """Rely on these modules, those below them and their classes holding only library code."""
    for name in names:
        _watch_package(analysis, name)


@once()
def _watch_package(analysis: Analysis, name: str) -> None:
    if name not in sys.modules:
        analysis.guards.item(sys.modules, name)
    for found, module in sys.modules.copy().items():
        is_below = f"{found}.".startswith(f"{name}.") and type(module) is ModuleType
        if is_below and (found == name or classes.name_of(module) == found):  # Not an alias.
            _watch_module(analysis, module, name.partition(".")[0])


def _watch_module(analysis: Analysis, module: ModuleType, package: str) -> None:
    namespace, title = _rely_on(analysis, module, package), classes.name_of(module)
    for name, patch in namespace.patches.items():
        refuse(analysis, f"{title}.{name}", patch)
    for member in namespace.code.values():
        is_defined_here = classes.is_class(member) and classes.module_of(member) == title
        if is_defined_here and not classes.is_enum(member):
            watch(analysis, member, package)


@once()
def _watch_function(analysis: Analysis, function: FunctionType, depth: int) -> None:
    """Rely on the functions and classes that a library's function names, also in other modules."""
    if not depth:
        return
    names = sorted({name for code in codes_in(function.__code__) for name in code.co_names})
    own = function.__globals__
    modules = [own[name] for name in names if type(own.get(name)) is ModuleType]
    for namespace in (own, *map(vars, modules)):
        for name in filter(namespace.__contains__, names):
            member: object = namespace.get(name)
            if callable(member) or not classes.is_compiled(type(member)):
                analysis.guards.item(namespace, name)
                _watch_member(analysis, f"{namespace.get('__name__')}.{name}", member, depth - 1)


def _watch_member(analysis: Analysis, name: str, member: Any, depth: int) -> None:
    for each in _functions_in(member) or [member]:
        if not catalogue.is_genuine(each):
            refuse(analysis, name, each)
        if type(each) is FunctionType:
            _watch_function(analysis, each, depth)
        elif classes.is_class(each) and depth and not classes.is_enum(each):
            watch(analysis, each)


def watched(functions: Mapping[str, Rule | Refusal]) -> dict[str, Rule | Refusal]:
    """The same rules, for functions that may be written in Python and so patched from below."""

    def watch_call(call: Call) -> None:
        if type(call.target) is FunctionType:
            _watch_function(call.analysis, call.target, _DEPTH)

    return {name: e.after(watch_call) if type(e) is Rule else e for name, e in functions.items()}

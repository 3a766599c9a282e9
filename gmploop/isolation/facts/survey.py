"""Keeps the code that the application could still run, by module, and knows who imports whom.

Any module that is neither the standard library's nor described may be the application's, wherever
it is installed. Nothing is decoded here, and nothing but code objects is kept alive.
"""

from __future__ import annotations

import builtins
import gc
import os
import sys
import threading
import weakref
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator
from functools import partial
from inspect import CO_COROUTINE
from itertools import chain, islice
from operator import attrgetter
from types import (
    BuiltinFunctionType,
    CellType,
    CodeType,
    FrameType,
    FunctionType,
    MethodType,
    ModuleType,
)
from typing import Any, NamedTuple, TypeVar

from gmploop.compat import recompiled
from gmploop.isolation import catalogue
from gmploop.isolation.facts import classes
from gmploop.isolation.facts.graphs import MAXIMUM_OBJECTS, Budget, Walk, distinct, of_type

T = TypeVar("T")
Namespace = dict[str, Any]
_WEAK = ("ref", "proxy", "finalize", "WeakSet", "WeakKeyDictionary", "WeakValueDictionary")
_WATCH_ONLY_THEIR_OWN = frozenset({"click", "fastapi", "flask", "websockets"})
"""These packages use weak references, but not to the results of the application's code."""
_SEARCH_DEPTH, _SEARCH_WIDTH = 1000, 2000
_DEPTH_IN_LIBRARIES = 6
"""Further from a global than this, only the application's objects and plain data are entered."""
_MODULES_OF_PLAIN_DATA = frozenset({"builtins", "collections", "functools", "types"})
_COMPILED_FUNCTIONS = (BuiltinFunctionType, *BuiltinFunctionType.__subclasses__())
_CALLABLES = frozenset({FunctionType, MethodType, partial, *_COMPILED_FUNCTIONS})


class Source:
    """The code that has one namespace for its globals."""

    def __init__(self, namespace: Namespace) -> None:
        self.package, module = package_of(namespace), module_with(namespace)
        self.name, self.is_installed = namespace.get("__name__"), is_installed(namespace)
        self.is_library = is_library(namespace)
        """If so, it is only here for the closures of the functions that are analysed."""
        self.files: set[str] = set()
        self._found: dict[int, CodeType] = {}
        self._codes: dict[CodeType, CodeType | None] = {}
        self._names: set[str] = set()
        self._unlisted: list[Any] = []
        self._unnamed: list[Any] = []
        """What has been found and is not yet in `_codes`, and what is not yet in `_names`."""
        self.memory: dict[Hashable, Any] = {}
        """What was worked out from the code. It is emptied when that or the namespace grows."""
        self.size = len(namespace)
        self._module = None if module is None else weakref.ref(module)
        self._functions: list[weakref.ref[FunctionType]] = []

    def functions(self) -> Iterator[FunctionType]:
        return filter(None, map(weakref.ref.__call__, self._functions))

    def namespace(self) -> Namespace:
        """A dictionary cannot be weakly referred to. This is empty once nothing of it is left."""
        if self._module and (module := self._module()) is not None:
            return classes.instance_dict(module)
        return next((function.__globals__ for function in self.functions()), {})

    def add(self, functions: list[FunctionType], *others: CodeType) -> None:
        if not (self.is_installed and self._module):  # Those are many, and are rarely asked for.
            self._functions = list(map(weakref.ref, {*self.functions(), *functions}))
        found = distinct([*map(attrgetter("__code__"), functions), *others])
        if new := list(map(found.get, found.keys() - self._found.keys())):
            self.memory = {}
            self._found |= found
            self._unlisted += new
            self._unnamed += new
            self.files.update(map(attrgetter("co_filename"), new))

    # `codes` and `names` are slow to make, and few sources are asked for both, so each is lazy.

    @property
    def codes(self) -> dict[CodeType, CodeType | None]:
        """Each with the code around it. A copy of a code object is equal to it, and so is found."""
        if not self._unlisted:
            return self._codes
        with lock:
            level = set(map(recompiled.original, self._unlisted)).difference(self._codes)
            found: dict[CodeType, CodeType | None] = dict.fromkeys(level)
            while found:
                self._codes.update(found)
                found = {
                    each: code
                    for code in found
                    for each in code.co_consts
                    if type(each) is CodeType
                }
            self._unlisted = []
        return self._codes

    @property
    def names(self) -> set[str]:
        """The globals, attributes and modules that the code names."""
        if not self._unnamed:
            return self._names
        with lock:
            level = list(map(recompiled.original, self._unnamed))
            while level:
                self._names.update(chain.from_iterable(map(attrgetter("co_names"), level)))
                constants = chain.from_iterable(map(attrgetter("co_consts"), level))
                level = [each for each in constants if type(each) is CodeType]
            self._unnamed = []
        return self._names

    def recall(self, work: Callable[..., T], *arguments: Hashable) -> T:
        """What `work` gives for this source and these arguments."""
        result: T = self.memory.get((work, arguments), classes.MISSING)
        if result is classes.MISSING:
            result = self.memory[work, arguments] = work(self, *arguments)
        return result

    def naming(self, names: Iterable[str]) -> list[CodeType]:
        present = self.names.intersection(names)
        return [c for c in self.codes if not present.isdisjoint(c.co_names)] if present else []


lock = threading.RLock()
"""Guards all that follows, and every `Source`. A single look-up in `memory` needs no lock."""
sources: dict[int, Source] = {}
"""By the identity of the namespace."""
memory: dict[Hashable, Any] = {}
"""What was worked out from all the sources. It is emptied when any of them changes."""
_imports_read = -1

# Any thread may change these, by single operations. A lost update only repeats some work.
positions: weakref.WeakKeyDictionary[CodeType, int] = weakref.WeakKeyDictionary()
"""How far the body of each module that was seen running had got."""
_module_count = 0
_modules: set[str] = set()
_imports: set[str] = set()


def recall(work: Callable[..., T], *arguments: Hashable) -> T:
    """What `work` gives for these arguments, while no source changes."""
    if (key := (work, arguments)) not in memory:
        memory[key] = work(*arguments)
    result: T = memory[key]
    return result


def applications() -> list[Source]:
    return [source for source in sources.values() if not source.is_library]


def uses_weak_references(packages: frozenset[Hashable], owners: set[Hashable]) -> bool:
    """Whether code that can get hold of these packages' objects refers to anything weakly.

    Of the installed packages, only `owners` count, and those that the application imports itself.
    """
    makers = [vars(weakref)[name] for name in _WEAK]
    with lock:
        members = circle_of(packages).members
        own = (each.recall(_packages_named_by) for each in members if not each.is_installed)
        imported = set[str]().union(*own) - _WATCH_ONLY_THEIR_OWN
        for source in applications():
            is_member = source in members and (source.package in owners or not source.is_installed)
            if not is_member and not (source.is_installed and source.package in imported):
                continue
            values = source.namespace().copy().values()
            if "weakref" in source.names and not source.names.isdisjoint(_WEAK):
                return True
            if not set(map(id, makers)).isdisjoint(map(id, (*values, *map(type, values)))):
                return True
    return False


def _packages_named_by(source: Source) -> set[str]:
    """Those that its globals come from, and any that its functions may import."""
    values = source.namespace().copy().values()
    homes = (classes.name_of(v) if type(v) is ModuleType else classes.module_of(v) for v in values)
    return {name.partition(".")[0] for name in chain(homes, source.names)}


def is_library(namespace: Namespace) -> bool:
    name = classes.instance_dict(namespace.get("__spec__")).get("name")  # Also under `python -m`.
    name = name if namespace.get("__name__") == "__main__" else namespace.get("__name__")
    return type(name) is str and catalogue.is_library(name)


def is_installed(namespace: Namespace) -> bool:
    return type(file := namespace.get("__file__")) is str and classes.is_installed(file)


def package_of(namespace: Namespace) -> Hashable:
    """The name of the top-level package. A namespace that was not imported is one by itself."""
    name = namespace.get("__name__")
    if type(name) is str and classes.namespace_named(name) is namespace:
        return name.partition(".")[0]
    return id(namespace)


def module_with(namespace: Namespace) -> object:
    """The imported module that has this namespace, or None."""
    return sys.modules.get(namespace["__name__"]) if type(package_of(namespace)) is str else None


def _count_imports() -> int:
    """A number that grows whenever a module that may be the application's has been imported."""
    global _module_count
    if _module_count != len(sys.modules):
        modules = sys.modules.copy()
        new = {name for name in modules.keys() - _modules if type(name) is str}
        waiting = {name for name in new if _has_yet_to_start(classes.instance_dict(modules[name]))}
        _imports.update(name for name in new - waiting if not catalogue.is_library(name))
        _modules.update(new - waiting)
        _module_count = len(modules) - len(waiting)
    return len(_imports)


def guard() -> Callable[[], bool]:
    """A check that the survey misses no module. One that is imported later may rebind anything."""
    count = _imports_read
    return lambda: _count_imports() == count


def _has_yet_to_start(namespace: Namespace) -> bool:
    return "__builtins__" not in namespace and classes.is_being_imported(namespace)


def note_running_modules() -> None:
    """Note where this thread is in the bodies of modules. What lies behind cannot run again."""
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if frame.f_code.co_name == "<module>":
            positions[frame.f_code] = frame.f_lasti
        frame = frame.f_back


def _all_functions() -> list[FunctionType]:
    """Every function refers to the builtins, and so does the body of a module while it runs."""
    found = of_type(gc.get_referrers(vars(builtins)), FunctionType)
    if os.walk in found:
        return found
    # `gc.freeze()` hides objects, but not what they refer to.
    walk = Walk([sys.modules], Budget(sys.maxsize))
    for level in walk.levels():
        walk.add(gc.get_referents(*walk.unseen(list(filter(_may_hold, level)))))
    return found + [each for each in walk.seen.values() if type(each) is FunctionType]


def _may_hold(target: object) -> bool:
    return gc.is_tracked(target) or type(target) is dict


def _source_for(namespace: Namespace) -> Source:
    source = sources.get(id(namespace))
    if source is None or source.namespace() is not namespace:
        source = sources[id(namespace)] = Source(namespace)
    return source


def _read_all() -> None:
    by_namespace: dict[int, list[FunctionType]] = defaultdict(list)
    for function in _all_functions():
        by_namespace[id(function.__globals__)].append(function)
    for functions in by_namespace.values():
        if not is_library(namespace := functions[0].__globals__):
            _source_for(namespace).add(functions)
    for namespace in map(classes.namespace_named, _imports.copy()):  # Some have no functions.
        if id(namespace) not in by_namespace and not is_library(namespace):
            _source_for(namespace)
    memory.clear()


def refresh() -> None:
    """Bring the survey up to date, before an analysis."""
    global _imports_read
    note_running_modules()
    with lock:
        if (count := _count_imports()) != _imports_read:
            _read_all()
            _imports_read = count
        for key, source in list(sources.items()):
            namespace = source.namespace()
            size, package = len(namespace), package_of(namespace)  # It may have left sys.modules.
            if size != source.size or package != source.package or not size:
                source.size, source.package, source.memory = size, package, {}
                memory.clear()
            if not size:
                del sources[key]


def include(namespace: Namespace, *codes: CodeType) -> None:
    """Add code that was made without an import, as by `exec`, and the functions beside it."""
    with lock:
        source = _source_for(namespace)
        if source.namespace() and all(code in source.codes for code in codes):
            return
        source.add(contents(namespace).functions, *codes)
        if source.namespace() or codes:
            memory.clear()
        is_coroutine = any(code.co_flags & CO_COROUTINE for code in codes)
        if is_coroutine and not (source.namespace() or source.is_library):
            _read_all()  # Nothing but the coroutine holds its function.


class Alias(NamedTuple):
    """A library's function that the application keeps, and so can call without naming it."""

    name: str
    owners: frozenset[int | None]
    """What it was taken from, as `stores.owners` would say."""


def alias_of(value: Any) -> Alias | None:
    if type(value) not in _CALLABLES:
        return None
    if type(value) is partial:
        return alias_of(value.func)
    function = value.__func__ if type(value) is MethodType else value
    is_function = type(function) is FunctionType or type(function) in _COMPILED_FUNCTIONS
    if not (is_function and catalogue.is_library(classes.module_of(function))):
        return None
    owners: list[int | None]
    if type(value) is FunctionType:
        owners = [None if "<locals>" in value.__code__.co_qualname else id(value.__globals__)]
    else:
        owners = [classes.identity(value.__self__), *map(id, classes.mro(type(value.__self__)))]
    return Alias(function.__name__, frozenset(owners))


class Contents(NamedTuple):
    functions: list[FunctionType]
    """Those that have the namespace for their globals."""
    held: set[int]
    """The identities of the classes and modules that data refers to."""
    tools: set[int]
    """Those of the means of rebinding that data refers to: modules' globals, and `setattr`."""
    patched: set[str]
    """The attributes that objects of `mock.patch` would replace."""
    aliases: set[Alias]
    """The libraries' functions that data refers to."""


def _cells(function: FunctionType) -> list[CellType]:
    """Without the one by which `super()`, or a dataclass's generated method, finds its class."""
    is_generated = function.__code__.co_qualname.startswith("__create_fn__.")
    own = ("__class__", "cls") if is_generated else ("__class__",)
    return [cell for name, cell in classes.closure_of(function).items() if name not in own]


def _only_reads(cls: type) -> bool:
    """Whether instances hold globals just to read them: frames, forward references and verdicts."""
    readers = ("annotationlib", "gmploop.isolation.")
    return cls is FrameType or classes.module_of(cls).startswith(readers)


def _is_applications_data(cls: type) -> bool:
    module = classes.module_of(cls)
    return module in _MODULES_OF_PLAIN_DATA or not (
        catalogue.is_library(module) or is_installed(classes.namespace_named(module))
    )


def _attributes(function: FunctionType) -> Iterator[object]:
    """Leave out what a library adds to its own wrapper, such as `singledispatch`'s `register`."""
    for name, value in vars(function).copy().items():
        is_sibling = type(value) is FunctionType and value.__globals__ is function.__globals__
        if not (is_sibling and value.__name__ == name and alias_of(value)):
            yield value


def contents(namespace: Namespace) -> Contents:
    """Search what a namespace holds: in classes, closures, objects and all but large tables."""
    found, module = Contents([], set(), set(), set(), set()), namespace.get("__name__")
    values = [value for name, value in namespace.copy().items() if name != "__builtins__"]
    walk = Walk(values, Budget(sys.maxsize))
    patcher = classes.namespace_named("unittest.mock").get("_patch")
    walk.unseen([namespace])
    for depth, level in enumerate(islice(walk.levels(), _SEARCH_DEPTH)):
        if depth >= _DEPTH_IN_LIBRARIES:
            if len(walk.seen) > MAXIMUM_OBJECTS:
                break
            entered = set(filter(_is_applications_data, set(map(type, level))))
            level = [each for each in level if type(each) in entered]
        following: list[Any] = []
        holders: list[Any] = []
        for each in walk.unseen(list(filter(_may_hold, level))):
            cls = type(each)
            if cls is FunctionType:
                found.functions.extend([each] * (each.__globals__ is namespace))
                cells = [c for c in _cells(each) if classes.cell_contents(c) is not each]
                following += (*cells, each.__defaults__, each.__kwdefaults__)
                following += _attributes(each)
            elif classes.is_class(each):
                if classes.module_of(each) == module:
                    following += classes.namespace_of(each).copy().values()
            elif cls is patcher:
                found.patched.add(vars(each).get("attribute"))
                following.append(vars(each).get("additional_patchers"))
            elif cls is not ModuleType and cls not in classes.SLOTS and not _only_reads(cls):
                is_large = cls in classes.CONTAINERS and len(each) > _SEARCH_WIDTH
                holders += [] if is_large else [each]
        following += gc.get_referents(*holders)  # One call, since each stops every thread.
        del following[len(namespace) + 10 * _SEARCH_WIDTH :]
        walk.add(following)
        found.aliases.update(filter(None, map(alias_of, following)))
        found.tools.update(id(each) for each in of_type(following, dict) if "__spec__" in each)
        if not {id(setattr), id(delattr)}.isdisjoint(map(id, following)):
            found.tools.add(id(setattr))
        counts: dict[int, int] = defaultdict(int)  # A Counter would ask the application's ABCs.
        for key in map(classes.identity, filter(classes.is_namespace, following)):
            counts[key] += 1
        for key in map(id, map(type, holders)):  # Every instance refers to its own class.
            counts[key] -= 1
        found.held.update(key for key, count in counts.items() if count > 0)
    return found


Scope = dict[Source, Collection[CodeType]]


class Circle(NamedTuple):
    """The code that can get hold of what a package defines."""

    members: Scope
    """The package, whatever imports it, the source folders that those import, and the script."""
    helpers: Scope
    """The functions of other packages that the members import and name, and may hand things to."""


def _exports(source: Source) -> set[int]:
    """The identities of a module and of the functions, classes and instances that it defines."""
    namespace = source.namespace()
    values, name = filter(_may_hold, namespace.copy().values()), namespace.get("__name__")
    found = {id(each) for each in values if classes.module_of(each) == name}
    return found | {id(namespace)}


def identities_in(source: Source) -> set[int]:
    values = source.namespace().copy().values()
    return {*map(id, values), *(id(vars(each)) for each in values if type(each) is ModuleType)}


def _imported_by(source: Source) -> set[int]:
    return set(map(_namespace_id, source.namespace().copy().values()))


def circle_of(packages: frozenset[Hashable]) -> Circle:
    return recall(_find_circle, packages)


def _find_circle(packages: frozenset[Hashable]) -> Circle:
    everyone = applications()
    by_package: dict[Hashable, list[Source]] = defaultdict(list)
    for source in everyone:
        by_package[source.package].append(source)
    values = [(source.package, source.recall(identities_in)) for source in everyone]

    def gather(work: Callable[[Source], set[int]], among: set[Hashable]) -> set[int]:
        return set[int]().union(*(each.recall(work) for key in among for each in by_package[key]))

    inside: set[Hashable] = set()
    new = set(packages)
    while new:
        inside |= new
        exports = gather(_exports, new)
        new = {package for package, held in values if not exports.isdisjoint(held)} - inside
    imported: set[Source] = set()
    new = inside.copy()
    while new:
        inside |= new
        imported.update(sources[key] for key in gather(_imported_by, new) & sources.keys())
        new = {source.package for source in imported if not source.is_installed} - inside
    inside.add("__main__")
    members: Scope = {each: each.codes for each in everyone if each.package in inside}
    names = set[str]().union(*(source.names for source in members))
    helpers: Scope = {
        source: {code for code in source.codes if code.co_qualname.partition(".")[0] in names}
        for source in imported.intersection(everyone).difference(members)
    }
    return Circle(members, helpers)


def _namespace_id(value: object) -> int:
    """The identity of the namespace of a module, or of a function's globals."""
    if type(value) is FunctionType:
        return id(value.__globals__)
    return id(vars(value)) if type(value) is ModuleType else 0

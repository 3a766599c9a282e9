"""Finds what a library holds of other code: in its objects and settings, and as patches."""

import collections
import enum
import functools
import gc
import logging
import sys
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from types import CellType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

from gmploop.isolation import catalogue
from gmploop.isolation.entries.entry import Entry
from gmploop.isolation.facts import classes, graphs, marks
from gmploop.isolation.facts.graphs import Budget, TooLargeError

_MOST_OBJECTS = 20_000
_INERT = frozenset({"_thread", "_io", "_abc", "_pytest", "typing", "weakref", "_hashlib"})
"""The modules of locks, of streams for log lines, and of annotations, caches and hashes."""
_LOG_STYLES = (logging.PercentStyle, logging.StrFormatStyle, logging.StringTemplateStyle)
_METHODS = (FunctionType, staticmethod, classmethod, property)
_WRAPPERS = (functools.partial, MethodType, staticmethod, classmethod, property)


class Search:
    """Walks from some objects. As a guard, on any thread, it holds while nothing new is found."""

    def __init__(self, entry: Entry, starts: Callable[[], Iterable[Any]]) -> None:
        self._entry, self._starts = entry, starts
        self.found: dict[int, Any] = {}
        """By identity, what is not the library's own."""
        self._views: list[Iterable[Any]] = [_View(starts)]
        """Live views of all that was walked through."""
        self._seen: dict[int, Any] = {}
        pending = list(starts())
        while pending:
            target = pending.pop()
            if id(target) not in self._seen:
                self._seen[id(target)] = target
                for view in self._enter(target):
                    self._views.append(view)
                    pending += view
                if len(self._seen) > _MOST_OBJECTS:
                    raise TooLargeError
        self._last = self._views, _identities(self._views), self._seen  # Replaced whole.

    def _enter(self, target: Any) -> Iterable[Iterable[Any]]:
        raise NotImplementedError

    def __call__(self) -> bool:
        views, identities, _ = self._last
        if _identities(views) == identities:
            return True
        try:
            again = type(self)(self._entry, self._starts)
        except TooLargeError:
            return False
        if not again.found.keys() <= self.found.keys():
            return False
        self._last = again._last
        return True


class _View:
    def __init__(self, source: Callable[[], Iterable[Any]]) -> None:
        self._source = source

    def __iter__(self) -> Iterator[Any]:
        return iter(self._source())


def _identities(views: list[Iterable[Any]]) -> list[int]:
    return list(map(id, chain.from_iterable(views)))


def is_from(entry: Entry, cls: type) -> bool:
    """Whether a class is the library's, or a subclass of one."""
    return any(entry.owns(classes.module_of(base)) for base in classes.mro(cls))


def _is_bound_from_outside(entry: Entry, method: MethodType) -> bool:
    """Whether its function is neither the library's nor a method of its receiver's class."""
    function, bases = method.__func__, classes.mro(type(method.__self__))
    members = (each for base in bases for each in classes.namespace_of(base).copy().values())
    if any(each is function for each in members):
        return False
    return type(function) is not FunctionType or not entry.owns(classes.module_of(function))


def _in_cells(cells: tuple[CellType, ...]) -> Iterable[Any]:
    return map(classes.cell_contents, cells)


def _data_of(cls: type) -> Iterator[Any]:
    for base in filter(catalogue.is_application_class, classes.mro(cls)):
        for name, member in classes.namespace_of(base).items():
            if not name.startswith("__") and not isinstance(member, _METHODS):
                yield member


def _in_slots(slots: list[Any], owner: object) -> list[Any]:
    return [each for slot in slots for each in graphs.in_slot(slot, [owner], Budget())]


class Held(Search):
    """Finds the functions, classes and data that a library's objects hold for others."""

    def _enter(self, target: Any) -> Iterable[Iterable[Any]]:
        cls, entry = type(target), self._entry
        if cls is str:
            registries = map(locate, entry.names["by_name"])
            return [each[target] for each in registries if type(each) is dict and target in each]
        if cls is object or catalogue.is_scalar(cls) or marks.is_threadsafe(target):
            return ()
        if cls is FunctionType and entry.owns(classes.module_of(target)):
            cells = target.__closure__
            self._note_given_out(
                {n: classes.cell_contents(c) for n, c in classes.closure_of(target).items()}
            )
            return [_View(functools.partial(_in_cells, cells))] if cells else ()
        if cls is classes.CACHED_FUNCTION and entry.owns(classes.module_of(target.__wrapped__)):
            return [(target.__wrapped__,)]
        if cls is MethodType and is_from(entry, type(target.__self__)):
            if _is_bound_from_outside(entry, target):
                self.found[id(target)] = target
            return [(target.__self__,)]
        if cls is functools.partial:
            return [(target.func, *target.args), target.keywords.values()]
        if cls is ModuleType and catalogue.is_library(classes.name_of(target)):
            return ()
        if classes.is_class(target) and is_from(entry, target):
            if not catalogue.is_application_class(target):
                return ()
            self.found[id(target)] = target
            return [_View(functools.partial(_data_of, target))]
        is_container = classes.container_base(cls) and classes.is_standard(classes.module_of(cls))
        if is_container or is_from(entry, cls):
            return self._inside(target)
        if cls not in _LOG_STYLES and classes.root_module_of(target) not in _INERT:
            self.found[id(target)] = target
        return ()

    def state(self) -> object:
        """An object that is replaced whenever anything that was walked through has changed."""
        return self._last if self() else object()

    def has_seen(self, target: object) -> bool:
        return id(target) in self._seen

    def containers(self) -> list[int]:
        """The identities of those that the library reads."""
        return [key for key, each in self._seen.items() if classes.container_base(type(each))]

    def _note_given_out(self, state: dict[str, Any]) -> None:
        values = list(map(state.get, (self._entry.gives_out or "").split()))
        for bound in map(state.get, self._entry.binds.split()):
            for each in bound if type(bound) is tuple else (bound,):
                values += dict.values(each) if issubclass(type(each), dict) else ()
        self.found.update((id(each), each) for each in values if classes.container_base(type(each)))

    def _inside(self, target: Any) -> Iterator[Iterable[Any]]:
        cls, entry = type(target), self._entry
        if base := classes.container_base(cls):
            if base is dict:  # A registry does not call the types that it is keyed by.
                keys = filter(classes.is_class, list(dict.keys(target)))
                self._seen.update((id(key), key) for key in keys if classes.is_sealed(key))
            yield target if base is cls else _View(functools.partial(base.__iter__, target))  # type: ignore[attr-defined]
            yield dict.values(target) if base is dict else ()
            yield (target.default_factory,) if cls is collections.defaultdict else ()
        if base is cls or issubclass(cls, enum.Enum):
            return
        if catalogue.is_application_class(cls):
            self.found[id(target)] = target
            yield (cls,)
        state = classes.instance_dict(target)
        yield state.values()
        self._note_given_out(state)
        if why_home(entry, target):
            self.found[id(target)] = target
        members = chain.from_iterable(classes.namespace_of(b).values() for b in classes.mro(cls))
        if slots := [each for each in members if type(each) is MemberDescriptorType]:
            yield _View(functools.partial(_in_slots, slots, target))
        if not base and classes.is_compiled(cls) and gc.is_tracked(target):
            yield gc.get_referents(target)


def why_home(entry: Entry, target: object) -> str | None:
    """The entry's reason against an existing object: its class, or an option that it was given."""
    state = classes.instance_dict(target)
    for name, why in entry.refusals.items():
        if name.endswith("=") and state.get(name[:-1]):
            return f"has {name[:-1]}, which {why}"
        if ":" in name and locate(name) is type(target):
            return why
    return None


def locate(name: str) -> Any:
    """The object with an entry's name, or `MISSING`, also if its module is not imported."""
    is_imported = name.partition(":")[0] in sys.modules
    return catalogue.locate(name.removesuffix("+")) if is_imported else classes.MISSING


def modules_of(entry: Entry) -> list[ModuleType]:
    found = sys.modules.copy().items()
    return [each for name, each in found if entry.owns(name) and isinstance(each, ModuleType)]


def _is_imported(target: Any) -> bool:
    """Whether an installed package has this under its own name, as a dependency's exports are."""
    names = classes.namespace_named(classes.module_of(target))
    name = classes.name_of(target).rpartition(".")[2]
    return classes.is_installed(str(names.get("__file__"))) and names.get(name) is target


class Patches(Search):
    """Finds the code that has been put into a library's modules and classes from outside."""

    def __init__(self, entry: Entry, starts: Callable[[], Iterable[Any]]) -> None:
        self.off_limits: set[str] = set()
        """The names of the classes' async methods, and of containers that instances share."""
        self.options: dict[str, bool] = {}
        """The public variables in capitals, each with whether it is a container."""
        self.has_decimals = False
        """Whether the library has imported `decimal`, and so may depend on its context."""
        super().__init__(entry, starts)

    def _enter(self, target: Any) -> Iterable[Iterable[Any]]:
        is_class = classes.is_class(target)
        if is_class and classes.is_sealed(target):
            return ()
        names: Any = classes.namespace_of(target) if is_class else classes.instance_dict(target)
        members = names.copy()
        for name, member in members.items():
            is_container = type(member) in (dict, list, set)
            if is_class and (is_container or classes.is_async(member)):
                self.off_limits.add(name)
            if type(name) is str and name.isupper() and name[0] != "_" and not callable(member):
                self.options[name] = self.options.get(name, False) or is_container
            if not is_container and type(member) not in catalogue.simple_scalars:
                self._check(member, is_class)
        self.has_decimals |= "decimal" in names or "Decimal" in names
        self._views.append(names.values())
        self._seen[id(members)] = members  # So that no other object takes one's identity.
        return ()

    def _check(self, member: Any, is_in_class: bool) -> None:
        cls, module = type(member), classes.module_of(member)
        if cls in _WRAPPERS:
            for name in ("func", "__func__", "fget", "fset"):
                self._check(getattr(member, name, None), is_in_class)
        elif module == "unittest.mock":
            self.found[id(member)] = member
        elif is_in_class and not callable(member) and self._entry.owns(module):
            # A descriptor of the library's, such as pandas makes for an accessor.
            for each in filter(callable, classes.instance_dict(member).copy().values()):
                self._check(each, is_in_class)
        elif callable(member) and module and not catalogue.is_library(module):
            is_python = cls in (FunctionType, type) or not classes.is_compiled(cls)
            is_imported = _is_imported(cls) or (not is_in_class and _is_imported(member))
            if is_python and not is_imported and not _is_generated(member):
                self.found[id(member)] = member


def _is_generated(member: Any) -> bool:
    """Whether `namedtuple` or the like wrote this, or its module is a private copy."""
    is_written = type(member) is not FunctionType or catalogue.is_library_code(member.__code__)
    return is_written and classes.module_of(member) not in sys.modules


def namespaces_of(entry: Entry) -> list[Any]:
    """The library's modules, and the classes that they define."""
    modules = modules_of(entry)
    members = chain.from_iterable(classes.instance_dict(each).copy().values() for each in modules)
    own = [m for m in members if classes.is_class(m) and entry.owns(classes.module_of(m))]
    return [*modules, *own]

"""Searches vouched-for code for objects that are bound to home.

The user's word covers their own data, but not the insides of asyncio or of an async client. This is
a search by name and no proof. It follows the globals, variables and attributes that the code
mentions outside `at_home(...)`: through all of the application, through the nearest functions of
any library that has no table, and through nothing of the standard library.

Reading code is slow, so that is done once. Data may change, so `is_clear` looks at it again. That
is a glance, which sees only the first elements of a large container.
"""

import builtins
import functools
import gc
import inspect
import sys
from collections.abc import Iterable, Iterator, MutableMapping
from contextlib import suppress
from contextvars import ContextVar
from enum import Enum, auto
from itertools import chain, compress, islice, repeat
from operator import call, is_
from types import (
    BuiltinMethodType,
    CodeType,
    CoroutineType,
    FunctionType,
    MappingProxyType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any, NamedTuple

from gmploop.compat import recompiled
from gmploop.isolation import catalogue
from gmploop.isolation.domain.guards import CHANGING, Source
from gmploop.isolation.facts import bytecode, classes, marks, mentions, survey
from gmploop.isolation.facts.graphs import PLAIN_CONTAINERS, distinct, of_type
from gmploop.isolation.facts.mentions import Mentions, Place
from gmploop.isolation.rules import Effect, Rule
from gmploop.isolation.verdict import Reason


class _Limits(NamedTuple):
    elements: int
    """Of one container, at all depths."""
    instances: int
    """Of one class."""


_THOROUGH, _GLANCE = _Limits(50_000, 256), _Limits(128, 8)
_MOST_FUNCTIONS, _MOST_IN_LIBRARIES = 2000, 32
_APPLICATION = ""
"""Stands for all of its packages."""
_WRAPPED = {
    MethodType: ("__func__", "__self__"),
    **dict.fromkeys([BuiltinMethodType, *BuiltinMethodType.__subclasses__()], ("__self__",)),
    functools.partial: ("func", "args", "keywords"),
    functools.cached_property: ("func",),
    classes.CACHED_FUNCTION: ("__wrapped__",),
    property: ("fget", "fset"),
    classmethod: ("__func__",),
    staticmethod: ("__func__",),
}
_MAKING = frozenset({"__new__", "__init__", "__post_init__"})
_BRIDGES = frozenset({"call_soon_threadsafe", "run_coroutine_threadsafe"})
_STATE = "_state"
"""Where a web application keeps what is stored in it."""
_FIX = (
    "run the call on the loop's thread with `await gmploop.at_home(...)`, make the object inside "
    "the task, or use a gmploop.Chan or gmploop.Lock"
)

Found = tuple[Any, str, Place | None]
"""An object, what to call it, and the instruction that led to it."""


class _Sort(Enum):
    """What a search does with the instances of a class."""

    SAFE = auto()
    BOUND = auto()
    CODE = auto()
    """They are classes or modules."""
    KEY = auto()
    DATA = auto()


class _Class(NamedTuple):
    sort: _Sort
    names: set[str]
    """The attributes to follow in an instance."""
    slots: dict[str, Any]
    """The descriptors of those that are slots."""


class _NewCodeError(Exception):
    """A glance has met code that the search has not read."""


def _package(module: str) -> str | None:
    """The library that a module is in, or `_APPLICATION`, or None if it is Python's or ours."""
    root = module.partition(".")[0]
    if classes.is_standard(root) or root == "gmploop":
        return None
    is_installed = root != "__main__" and survey.is_installed(classes.namespace_named(module))
    return root if is_installed and root not in marks.vouching_packages else _APPLICATION


def _is_free(cls: type) -> bool:
    """Whether vouched-for code may use an instance of a class that a table knows by identity.

    A shared client is safe only in analysed code.
    """
    is_web_application = MutableMapping in classes.mro(cls)
    return cls is not ContextVar and (is_web_application or not catalogue.is_home_bound(cls))


def is_searched(target: object) -> bool:
    """Whether a thread-safe object or class is the application's, and knows nothing of threads.

    A lock of its own does not make it safe to use an `asyncio.Queue`. Calling the loop does.
    """
    bases = classes.mro(target if classes.is_class(target) else type(target))
    members = [each for base in bases for each in classes.namespace_of(base).copy().values()]
    names = (function.__code__.co_names for function in of_type(members, FunctionType))
    return _package(classes.module_of(bases[0])) == _APPLICATION and all(
        map(_BRIDGES.isdisjoint, names)
    )


def _elements(container: Any) -> Iterable[object]:
    base: Any = type(container)
    base = base if base in PLAIN_CONTAINERS else classes.container_base(base)
    return dict.values(container) if base is dict else base.__iter__(container)


def _leaves(container: object, limits: _Limits) -> Iterator[object]:
    """What a container holds at any depth, but for scalars and further plain containers."""
    level, most = [container], limits.elements
    while level and most > 0:
        parts: list[object] = []
        with suppress(RuntimeError):  # Another thread is changing it.
            parts += islice(chain.from_iterable(map(_elements, level)), most)
            parts += islice(chain.from_iterable(of_type(level, dict)), most // 8)  # The keys.
        most -= len(parts) // 2 + 1  # A wide level leaves something for those below it.
        types = list(map(type, parts))
        present = set(types) - catalogue.simple_scalars
        level = list(compress(parts, map(PLAIN_CONTAINERS.__contains__, types))) if present else []
        for cls in present - PLAIN_CONTAINERS:
            yield from islice(compress(parts, map(is_, types, repeat(cls))), limits.instances)


def _values_of(function: FunctionType) -> dict[str, Any]:
    """Those of its variables that are set before any call."""
    code, values = function.__code__, dict(function.__kwdefaults__ or {})
    if defaults := function.__defaults__:
        names = code.co_varnames[: code.co_argcount]
        values.update(zip(reversed(names), reversed(defaults), strict=False))
    if cells := function.__closure__:
        values.update(zip(code.co_freevars, map(classes.cell_contents, cells), strict=True))
    return values


class Given(NamedTuple):
    """Some code that is about to run, with the values of its variables."""

    code: CodeType
    namespace: dict[str, Any]
    values: dict[str, Any]


class Search:
    """One thread calls `run`, once. After that any may ask `is_clear`, which only fills caches.

    It keeps code, classes and namespaces alive, but no data.
    """

    def __init__(self) -> None:
        self._asks_for_task = self._meets_coroutines = False
        self._used_task: bool | None = None
        """What `uses_task` was when `run` ended. Only while it is None may more code be read."""
        self._has_grown = False
        """Whether a walk has added names, which lead further from objects that it has passed."""
        self._names: dict[str, set[str]] = {_APPLICATION: {*mentions.IMPLIED}}
        """The attributes that each package's code mentions, on whatever object."""
        self._keys: set[object] = set()
        """The strings that any of it mentions, and the identities of keys such as aiohttp's."""
        self._codes: dict[tuple[int, int], tuple[Mentions, CodeType, object]] = {}
        self._in_libraries = 0
        self._classes: dict[type, _Class] = {}
        self._settled: dict[int, object] = {}
        """What leads to nothing but `_places`."""
        self._places: dict[tuple[int, str], tuple[object, Source, str, Place | None]] = {}
        """The entries that the code may use, by their owner and name."""
        self._watched: list[Source] = []
        """What fetches those of them that a glance starts from."""

    @property
    def uses_task(self) -> bool:
        """A library's coroutine may ask for it, if the code awaits anything."""
        return self._asks_for_task or (self._meets_coroutines and self._may_await())

    def _may_await(self) -> bool:
        return "__await__" in self._names[_APPLICATION] or len(self._codes) == self._in_libraries

    def names(self) -> set[str]:
        """The attributes that the code may use."""
        return set[str]().union(*self._names.values())

    def functions(self) -> list[FunctionType]:
        """Those of the application that were reached, and are neither closures nor coroutines."""
        return [
            each
            for each in self._settled.values()
            if type(each) is FunctionType and not classes.is_async(each)
            if _package(classes.module_of(each)) == _APPLICATION
        ]

    def run(self, starts: list[Found]) -> Reason | None:
        """Give the reason why code that has these objects must stay home, if there is one."""
        for limits in (_GLANCE, _THOROUGH):
            self._has_grown = True
            while self._has_grown:
                self._has_grown, self._classes = False, {}
                self._settled = distinct(of_type([*self._settled.values()], FunctionType))
                places = [(fetch(), name, at) for _, fetch, name, at in self._places.values()]
                if found := self._walk([*starts, *places], limits):
                    self._used_task = self.uses_task
                    return _reason(*found)
        self._used_task = self.uses_task
        return None

    def is_clear(self, objects: Iterable[object]) -> bool:
        """Glance at these objects, and at the data that the code can reach by itself."""
        unsettled = [each for each in map(call, self._watched) if id(each) not in self._settled]
        return self.is_clear_in([*objects, *unsettled])

    def is_clear_in(self, objects: list[Any]) -> bool:
        """Glance at these objects alone. False means that they need a new search."""
        scalars, objects = catalogue.simple_scalars, objects[: _GLANCE.elements]
        starts: list[Found] = [(each, "", None) for each in objects if type(each) not in scalars]
        try:
            return (
                not (starts and self._walk(starts, _GLANCE)) and self.uses_task is self._used_task
            )
        except (_NewCodeError, *CHANGING):
            return False

    def _walk(self, pending: list[Found], limits: _Limits) -> Found | None:
        seen: set[int] = set()
        counts: dict[type, int] = {}
        for found in pending:  # It grows meanwhile.
            target, name, place = found
            cls = type(target)
            if cls in catalogue.simple_scalars or id(target) in seen or id(target) in self._settled:
                continue
            seen.add(id(target))
            if cls is Given:
                pending += self._variables(*target)
            elif cls is not ModuleType and marks.is_declared(target) and not is_searched(target):
                self._note_coroutines(target if classes.is_class(target) else cls)
                self._meets_coroutines |= classes.is_async(target)
            elif cls in PLAIN_CONTAINERS:
                pending += zip(_leaves(target, limits), repeat(f"{name[:80]}[...]"), repeat(place))
            elif cls is FunctionType:
                if len(self._codes) > _MOST_FUNCTIONS:
                    return found
                pending += self._in_function(target)
            elif cls in _WRAPPED:
                self._note_rule(target)
                pending += [(getattr(target, each, None), name, place) for each in _WRAPPED[cls]]
            else:
                if cls not in self._classes:
                    pending += self._read_class(cls, name, place)
                sort = self._classes[cls].sort
                counts[cls] = counts.get(cls, 0) + 1
                if sort is _Sort.BOUND:
                    return found
                if sort is _Sort.CODE:
                    pending += self._read_namespace(target, name, place)
                elif sort is _Sort.KEY and self._used_task is None:
                    self._grow(self._keys, {id(target)})
                elif sort is _Sort.DATA and counts[cls] <= limits.instances:
                    pending += self._in_instance(found, limits)
        return None

    # Data.

    def _in_instance(self, found: Found, limits: _Limits) -> Iterator[Found]:
        target, label, place = found
        cls, own = type(target), classes.instance_dict(target)
        _, names, slots = self._classes[cls]
        if cls is ContextVar:
            yield target.get(None), f"{label}.get()", place
        elif cls is CoroutineType and (frame := target.cr_frame):
            yield Given(frame.f_code, frame.f_globals, dict(frame.f_locals)), label, place
        elif cls is MappingProxyType:
            yield gc.get_referents(target), label, place
        elif issubclass(cls, classes.CONTAINERS):
            yield from zip(_leaves(target, limits), repeat(f"{label}[...]"), repeat(place))
        for name, slot in slots.items():
            with suppress(AttributeError):
                yield slot.__get__(target), f"{label}.{name}", place
        is_open = mentions.ANY in names and not _package(classes.module_of(cls))
        for name in list(own) if is_open else filter(names.__contains__, list(own)):
            value: Any = own.get(name)
            is_inner = type(value) is dict and name not in self._names[_APPLICATION]
            keys = self._named_keys(value) if is_inner else []
            if is_inner and (keys or name == _STATE):
                # It is a record, such as a request's scope. The code uses only some of it.
                yield from (
                    (value.get(k), f"{label}[{catalogue.key_name(k)}]", place) for k in keys
                )
            else:
                yield value, f"{label}.{name}", place

    def _named_keys(self, record: Any) -> list[object]:
        known, names = self._keys, self._names[_APPLICATION]
        keys = list(record)[: _GLANCE.elements]
        return [k for k in keys if (k in known or k in names if type(k) is str else id(k) in known)]

    # Code.

    def _require_reading(self) -> None:
        """End a glance, which may read no new code."""
        if self._used_task is not None:
            raise _NewCodeError

    def _grow(self, known: set[Any], more: set[Any]) -> None:
        self._has_grown |= not more <= known
        known |= more

    def _note_rule(self, target: object) -> bool:
        """Say whether a table describes it."""
        if type(rule := catalogue.rule_for(target)) is Rule:
            self._asks_for_task |= Effect.USES_TASK in rule.effects
        return type(rule) is Rule

    def _note_coroutines(self, cls: type) -> None:
        self._meets_coroutines |= any(map(classes.has_coroutines, classes.mro(cls)))

    def _entry(
        self, owner: Any, key: str, name: str, place: Place | None, *, is_watched: bool
    ) -> Iterator[Found]:
        """Follow an entry of a class or a dictionary, if it is new to the search."""
        if (id(owner), key) in self._places or not (is_watched or self._used_task is None):
            return
        self._require_reading()
        fetch = functools.partial(
            (classes.namespace_of(owner) if classes.is_class(owner) else owner).get, key
        )
        self._places[id(owner), key] = owner, fetch, name, place
        if is_watched or fetch() is None:  # A library may make an object on first use.
            self._watched.append(fetch)
        yield fetch(), name, place

    def _in_function(self, function: FunctionType) -> Iterator[Found]:
        values, module = _values_of(function), classes.module_of(function)
        is_described, package = self._note_rule(function), _package(module)
        if package and classes.is_async(function) and not self._may_await():
            return
        if is_described or package is None:
            self._asks_for_task |= not is_described and module.startswith("asyncio")
            # It may be a decorator's wrapper.
            yield from ((v, name, None) for name, v in values.items() if type(v) is FunctionType)
        else:
            yield from self._variables(function.__code__, function.__globals__, values)
        holds_data = not set(map(type, values.values())) <= catalogue.simple_scalars
        is_fixed = not function.__closure__ and not (holds_data and package == _APPLICATION)
        if is_fixed and self._used_task is None:
            self._settled[id(function)] = function

    def _variables(
        self, code: CodeType, namespace: dict[str, Any], values: dict[str, Any]
    ) -> Iterator[Found]:
        key = id(code := recompiled.original(code)), id(namespace)
        if key not in self._codes:
            yield from self._read_code(code, namespace, values)
        if key in self._codes:
            places = self._codes[key][0].variables
            yield from ((values[name], name, places[name]) for name in values if name in places)
        else:
            yield from ((value, name, (code, 0)) for name, value in values.items())

    def _read_code(
        self, code: CodeType, namespace: dict[str, Any], values: dict[str, Any]
    ) -> Iterator[Found]:
        package = _package(str(namespace.get("__name__")))
        if package == _APPLICATION:
            self._require_reading()
            found = mentions.exactly(code, namespace, values)
        elif package is None:
            function = catalogue.function_with(code, namespace)
            self._asks_for_task |= not self._note_rule(function)
            return
        else:
            self._meets_coroutines |= bool(code.co_flags & inspect.CO_COROUTINE)
            if self._in_libraries >= _MOST_IN_LIBRARIES or self._used_task is not None:
                return
            found = mentions.roughly(code)
            self._in_libraries += 1
        self._codes[id(code), id(namespace)] = found, code, namespace
        self._grow(self._names.setdefault(package, set()), found.attributes)
        self._grow(self._keys, found.strings)
        for name, place in found.globals.items():
            if name in namespace or not (package or hasattr(builtins, name)):
                yield from self._entry(namespace, name, name, place, is_watched=not package)
        for name, place in found.modules.items():
            self._meets_coroutines |= name.partition(".")[0] in catalogue.ASYNC_LIBRARIES
            yield from self._entry(sys.modules, name, name, place, is_watched=True)

    def _named_on(self, cls: type, *, is_open: bool = False) -> set[str]:
        """The attributes that may be used on a class or its instances. If open, any."""
        packages = {_package(classes.module_of(base)) for base in classes.mro(cls)}
        named = [names for package, names in self._names.items() if package in packages]
        own, inherited = set[str](), set[str]()
        for base in classes.mro(cls) if _APPLICATION in packages else ():
            is_own = _package(classes.module_of(base)) == _APPLICATION
            (own if is_own else inherited).update(classes.namespace_of(base).copy())
        is_open |= mentions.ANY in self._names[_APPLICATION]
        # A library may call what overrides a method of its own.
        called = {name for name in (own if is_open else own & inherited) if name[:2] != "__"}
        return self._names[_APPLICATION].union(called, *named)

    def _read_class(self, cls: type, label: str, place: Place | None) -> Iterator[Found]:
        """Work out what to do with its instances."""
        kind, names, sort = catalogue.kind_of(cls), set[str](), _Sort.SAFE
        if classes.inherits(cls, type) or classes.inherits(cls, ModuleType):
            sort = _Sort.CODE
        elif marks.is_threadsafe_class(cls) and not is_searched(cls):
            self._note_coroutines(cls)
        elif kind is not None and (kind.threadsafe or (kind.by_identity and _is_free(cls))):
            self._asks_for_task |= any(Effect.USES_TASK in r.effects for r in kind.methods.values())
            if kind.with_subclasses:
                sort, names = _Sort.DATA, self._names[_APPLICATION] - {*kind.attributes} | {_STATE}
            elif kind.by_identity:
                sort = _Sort.KEY
        elif catalogue.is_home_bound(cls):
            sort = _Sort.BOUND
        elif not catalogue.is_scalar(cls):
            sort, names = _Sort.DATA, self._named_on(cls)
            yield from self._members(cls, names, label, place)
        slots = {
            name: member
            for base in classes.mro(cls)
            for name in names.intersection(classes.namespace_of(base).copy())
            if type(member := classes.find(cls, name)) is MemberDescriptorType
        }
        self._classes[cls] = _Class(sort, names, slots)

    def _members(self, cls: type, names: set[str], label: str, at: Place | None) -> Iterator[Found]:
        for base in classes.mro(cls):
            if (package := _package(classes.module_of(base))) is not None:
                members = classes.namespace_of(base).copy()
                for name in filter(names.__contains__, members):
                    if type(members[name]) not in (*classes.SLOTS, classes.TUPLE_FIELD):
                        where = f"{label[:80]}.{name}", at
                        yield from self._entry(base, name, *where, is_watched=not package)

    def _read_namespace(self, target: Any, label: str, place: Place | None) -> Iterator[Found]:
        if self._used_task is None:
            self._settled[id(target)] = target
        if classes.is_class(target):
            is_error = classes.inherits(target, BaseException)
            if not (self._note_rule(target) or (is_error and _package(classes.module_of(target)))):
                self._meets_coroutines |= catalogue.is_home_bound(target)
                is_own = _package(classes.module_of(target)) == _APPLICATION
                named = self._named_on(target, is_open=marks.is_trusted(target))
                names = named if is_own else self._names[_APPLICATION]
                yield from self._members(target, names | _MAKING, label, place)
            return
        members = classes.instance_dict(target)
        package, named = _package(str(members.get("__name__"))), self._names[_APPLICATION]
        for name in sorted(members.copy().keys() & (self.names() if package else named)):
            if package is not None:
                yield from self._entry(
                    members, name, f"{label}.{name}", place, is_watched=name in named
                )
            elif callable(member := members.get(name)) or type(member) is ModuleType:
                yield member, name, place


def _reason(target: object, name: str, place: Place | None) -> Reason:
    file, line = (place[0].co_filename, bytecode.line_at(*place)) if place else ("", 0)
    if type(target) is FunctionType:
        why = "reaches more code than can be searched for objects that are bound to home"
        return Reason(file, line, name, why, fix="vouch for a smaller part of it")
    what = classes.with_article(classes.name_of(type(target)))
    return Reason(file, line, name, f"uses {name}, {what} that is bound to home", fix=_FIX)

"""Finds the table entry for a live object. A table is loaded once its library has been imported.

A table holds only for the versions that it names. With any other, its packages are unknown: their
code is neither described nor analysed, so whatever uses it stays home.
"""

import collections
import datetime
import functools
import importlib
import sys
import threading
import types
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from gmploop import registry
from gmploop.compat import versions
from gmploop.compat.asyncio_internals import BOUND_CLASSES
from gmploop.isolation.entries.entry import Entry
from gmploop.isolation.facts import classes, marks
from gmploop.isolation.facts.classes import MISSING
from gmploop.isolation.rules import Kind, Library, LiveRequest, Refusal, Result, Rule

_TABLES = {
    "builtins": (
        "containers", "builtins", "standard", "functional", "system", "asyncio", "streams",
        "logging", "formats", "gmploop", "configparser", "decimal", "contextlib", "copying",
    ),
    "jinja2": ("jinja2", "jinja2_runtime", "jinja2_filters"),
    "markupsafe": ("markupsafe",),
    "msgspec": ("msgspec",),
    "numpy": ("numpy",),
    "PIL": ("pillow",),
    "prometheus_client": ("prometheus_client",),
    "pydantic": ("pydantic",),
    "requests": ("requests",),
}  # fmt: skip
"""The modules of `libraries`, by the import that makes them relevant."""

_BY_IDENTITY = (
    types.FunctionType, types.BuiltinFunctionType, types.MethodType, types.ModuleType, type,
    types.MethodDescriptorType, types.WrapperDescriptorType, types.ClassMethodDescriptorType,
    functools.partial, classes.CACHED_FUNCTION,
)  # fmt: skip

ASYNC_LIBRARIES = frozenset({
    "aiofiles", "aiohttp", "aiokafka", "aiomcache", "aiomysql", "aiopg", "aioredis", "aiosqlite",
    "aio_pika", "anyio", "asyncmy", "asyncpg", "httpcore", "httpx", "motor", "psycopg",
    "psycopg_pool", "redis", "sqlalchemy", "websockets",
})  # fmt: skip
"""Their classes with `async` methods are bound to home, whether or not a table says so."""

INSTALL = "install a version in that range"

_CALL_THEIR_SUBCLASSES = (collections.OrderedDict, collections.Counter, collections.defaultdict)

# All guarded by _lock while they are written. Readers do single look-ups, or take a copy.
_lock = threading.RLock()
_modules_seen = 0
_not_loaded = {
    package: tuple(f"{__package__}.libraries.{table}" for table in tables)
    for package, tables in _TABLES.items()
} | registry.tables
_waiting: dict[str, Entry] = {}
"""The entries whose libraries have not been imported."""
_in_force: list[tuple[Library, bool]] = []
"""The tables whose libraries are in range so far, each with whether it came from `register`."""
_unread: dict[str, str] = {}
"""For each package of the other tables, a sentence that says why it is unknown."""
_pending: dict[str, list[tuple[str, dict[int, Any], object]]] = {}
"""By module, the entries whose objects are yet to be found: a name, its index and the entry."""
_alive: list[object] = []
"""Keeps the described objects, whose identities are the keys of the indexes below."""
_functions: dict[int, Rule | Refusal] = {}
_families: dict[int, Rule | Refusal] = {}
_refused: dict[str, Refusal] = {}
_instances: dict[int, Kind] = {}
_scalars: dict[int, bool] = {}
_scalar_hooks: dict[int, Result] = {}
_records: dict[int, bool] = {}
_bases: dict[int, Kind | None] = {}
_requests: dict[int, LiveRequest] = {}
_metaclasses: dict[int, bool] = {}
_home_bound: dict[int, bool] = {}
_inner_functions: dict[str, Rule | Refusal] = {}
_function_types: set[int] = set()
"""The types of described functions, such as numpy's `ufunc`."""
_analysed: set[str] = set()
_packages: set[str] = set()
registered: list[Entry] = []
"""The entries given to `register`, for the audit. An append is atomic, and takes no lock."""
plain_methods: dict[str, Rule] = {}
scalar_methods: set[str] = set()
blocking_modules: set[str] = set()
simple_scalars: set[type] = {
    str, bytes, int, float, bool, complex, range, type(None), type(...), type(NotImplemented),
    classes.Missing,
}  # fmt: skip
"""The scalar types whose instances need no look inside."""


def _entries(library: Library) -> Iterator[tuple[str, dict[int, Any], Any]]:
    """Each name in a table that describes something, with its index and its entry."""
    sections: list[tuple[dict[int, Any], Any]] = [
        (_functions, library.functions),
        (_families, library.families),
        (_instances, library.instances),
        (_scalars, dict.fromkeys(library.scalars, True)),
        (_scalar_hooks, library.scalar_hooks),
        (_records, dict.fromkeys(library.records, True)),
        (_bases, library.bases),
        (_requests, library.requests),
        (_metaclasses, dict.fromkeys(library.metaclasses, True)),
    ]
    return ((name, index, each) for index, entries in sections for name, each in entries.items())


def _describe(library: Library, *, is_registered: bool = False) -> None:
    """Add a table. Its entries take effect as their modules are imported."""
    global _modules_seen
    home_bound: list[Any] = [(name, _home_bound, True) for name in library.home_bound]
    with _lock:
        _in_force.append((library, is_registered))
        _packages.update(library.packages)
        _refused.update(library.refused)
        blocking_modules.update(library.blocking_modules)
        plain_methods.update(library.plain_methods)
        _analysed.update(library.analysed)
        for name, index, entry in (*_entries(library), *home_bound):
            module, _, path = name.partition(":")
            if "<locals>" in path:
                _inner_functions[name.replace(":<locals>.", ":")] = entry
            else:
                _pending.setdefault(module, []).append((path, index, entry))
        _modules_seen = 0


def _withdraw(library: Library, why: str) -> None:
    """Take back all that a table allows. What it binds to home stays bound."""
    _unread.update(dict.fromkeys(library.packages, why))
    _analysed.difference_update(library.analysed)
    for name, index, entry in _entries(library):
        module, _, path = name.partition(":")
        _inner_functions.pop(name.replace(":<locals>.", ":"), None)
        with suppress(KeyError, ValueError):
            _pending[module].remove((path, index, entry))
        target = _locate(sys.modules.get(module), path)
        if index.pop(id(target), MISSING) is not MISSING:
            marks.outdate_verdicts()
            if index is _scalars:
                simple_scalars.discard(target)


def _check_versions() -> None:
    """Withdraw the tables that are out of range. Any import may bring in a library of theirs."""
    in_range = []
    for library, is_registered in _in_force:
        if why := versions.unread(library.read_against, trust_unversioned=is_registered):
            _withdraw(library, why)
        else:
            in_range.append((library, is_registered))
    _in_force[:] = in_range


def _table_of(entry: Entry) -> Library:
    from gmploop.isolation.entries import tables  # It needs this module.

    return tables.table_of(entry)


@functools.cache
def _load_entries() -> None:
    from gmploop.isolation.entries.shipped import ENTRIES  # Many programs need none of them.

    _waiting.update((entry.name, entry) for entry in ENTRIES)


def _may_have_an_entry(module: str) -> bool:
    """Whether this is a top-level module without a table that may turn out to have a version."""
    if type(module) is not str or "." in module or module[:1] == "_" or is_library(module):
        return False
    namespace = classes.namespace_named(module)
    is_installed = type(file := namespace.get("__file__")) is not str or classes.is_installed(file)
    return is_installed or "__version__" in namespace or classes.is_being_imported(namespace)


def _is_installed(entry: Entry) -> bool:
    """An application's own module may have a library's name, but it has no version."""
    return versions.installed(versions.parse(entry.read_against)[0]) != ""


def register(library: Entry | Library) -> None:
    """Add an entry or a table from outside gmploop, and make earlier verdicts stale."""
    if isinstance(library, Entry):
        registered.append(library)
        library = _table_of(library)
    if library.packages and library.read_against[:1].isdigit():  # One package needs no name.
        library = library._replace(read_against=f"{library.packages[0]} {library.read_against}")
    named = {part.module for part in versions.parse(library.read_against)}
    if library.packages and named.isdisjoint(library.packages):
        raise ValueError(
            f"read_against is {library.read_against!r}, which names none of the table's packages:"
            f" give the version of {library.packages[0]}, under the name that imports it"
        )
    with _lock:
        _load_entries()
        for package in (*library.packages, *library.refused):
            for known in _unread, _waiting, _refused:
                known.pop(package, None)
        _describe(library, is_registered=True)
    marks.outdate_verdicts()


def _locate(module: object, path: str) -> Any:
    target: Any = module
    for name in path.split("."):
        if name == "__class__":
            target = type(target)
        elif classes.is_class(target):
            target = classes.mro(target)[1] if name == "__base__" else classes.find(target, name)
        else:
            target = classes.instance_dict(target).get(name, MISSING)
    return target.__func__ if type(target) in (classmethod, staticmethod) else target


def member(cls: type, name: str) -> Any:
    """A class's attribute, without any `classmethod` or `staticmethod` around it."""
    return _locate(cls, name)


def locate(name: str) -> Any:
    """The live object with a table's name, from a module that is imported."""
    module, _, path = name.partition(":")
    return _locate(sys.modules[module], path)


def is_genuine(target: object) -> bool:
    """Whether a library's name still holds library code, and not a patch."""
    if type(target) is classes.CACHED_FUNCTION:
        target = classes.instance_dict(target).get("__wrapped__")
    module = classes.module_of(target)
    if type(target) in (functools.partial, types.MethodType) or module == "unittest.mock":
        return False
    if type(target).__name__ == "cython_function_or_method":
        module = target.__module__
    return is_library(module) or module.startswith("namedtuple_")


def _add_scalar(cls: type) -> None:
    if cls not in (datetime.datetime, datetime.time):  # These can hold an application's tzinfo.
        simple_scalars.add(cls)
    for base in classes.mro(cls):
        members = classes.namespace_of(base).items()
        scalar_methods.update(
            name for name, member in members if callable(member) or type(member) is classmethod
        )


def _resolve(module: str) -> None:
    """Index the entries of a module that has been imported. Patched ones wait for later."""
    patched = []
    for path, index, entry in _pending.pop(module):
        target = _locate(sys.modules[module], path)
        if target is MISSING:
            continue
        if not is_genuine(target):
            patched.append((path, index, entry))
            continue
        _alive.append(target)
        index[id(target)] = entry
        if index is _functions:
            _function_types.add(id(type(target)))
        if index is _scalars:
            _add_scalar(target)
    if patched:
        _pending[module] = patched


def _is_being_imported(module: str) -> bool:
    return classes.is_being_imported(classes.namespace_named(module))


def refresh() -> None:
    """Load the tables of whatever has been imported since the last call."""
    global _modules_seen
    if _modules_seen == len(sys.modules):
        return
    with _lock:
        for trigger in [trigger for trigger in _not_loaded if trigger in sys.modules]:
            for table in _not_loaded.pop(trigger):
                _describe(importlib.import_module(table).LIBRARY)
        if not _waiting and any(map(_may_have_an_entry, sys.modules.copy())):
            _load_entries()
        for name in [name for name in _waiting if name in sys.modules]:
            if not _is_being_imported(name) and _is_installed(entry := _waiting.pop(name)):
                _describe(_table_of(entry))
        count = len(sys.modules) if _waiting.keys().isdisjoint(sys.modules.copy()) else 0
        _check_versions()
        for module in [module for module in _pending if module in sys.modules]:
            if not _is_being_imported(module):
                _resolve(module)
            if module in _pending:
                count = 0  # It is half imported, or patched for now: look again next time.
        _modules_seen = count


def has_entries(module: str) -> bool:
    """Whether a table describes something in a module that has yet to be imported."""
    return module in _pending


def is_library(module: str) -> bool:
    """Whether this module is known through tables, and not by analysis."""
    return module.partition(".")[0] in _packages or classes.is_standard(module)


def is_library_code(code: types.CodeType) -> bool:
    """Whether code comes from the standard library or a described package, or was generated."""
    file = code.co_filename
    if file.startswith("<"):
        return file.startswith(("<frozen ", "<string>", "<template>", "<attrs "))
    if not classes.is_installed(file) and file.startswith(classes.STANDARD_DIRECTORY):
        return True
    places = (classes.namespace_named(name).get("__file__") for name in [*_packages])
    return file.startswith(tuple(each.removesuffix("__init__.py") for each in places if each))


def unread_packages() -> dict[str, str]:
    """The imported packages whose version was not read, each with a sentence that says so."""
    refresh()
    return _unread.copy()


def _why_unread(target: object) -> str | None:
    """Why a function, a class or one of its bases is unknown, if its version is the cause."""
    for each in (classes.mro(target) if classes.is_class(target) else [target]) if _unread else ():
        if why := _unread.get(classes.root_module_of(each)):
            return why
    return None


def _is_from_known_library(cls: type) -> bool:
    return is_library(classes.module_of(cls)) and not _why_unread(cls)


def rule_for(target: object) -> Rule | Refusal | None:
    rule = _functions.get(id(target))
    if rule is None and (why := _why_unread(target)):
        return Refusal(f"is unknown: {why}", INSTALL)
    if rule is not None:
        return rule
    module = classes.module_of(target)
    if type(target) is types.FunctionType:
        rule = _inner_functions.get(f"{module}:{target.__code__.co_qualname}")
    elif classes.is_class(target) and classes.inherits(target, BaseException):
        return None
    elif classes.is_class(target) and is_library(module):
        rule = next(filter(None, map(_families.get, map(id, classes.mro(target)))), None)
    return rule or _refused.get(module.partition(".")[0])


def is_analysed(code: types.CodeType, namespace: dict[str, Any]) -> bool:
    """Whether this code, with these globals, is followed like the application's."""
    module = namespace.get("__name__")
    if type(module) is not str or not is_library(module):
        return True
    return module in _analysed or f"{module}:{code.co_qualname}" in _analysed


def function_with(code: types.CodeType, namespace: dict[str, Any]) -> object:
    """The library's function that has this code, or `MISSING`."""
    found = _locate(sys.modules.get(namespace["__name__"]), code.co_qualname)
    return found if type(found) is types.FunctionType and found.__code__ is code else MISSING


def is_home_bound(cls: type) -> bool:
    """Whether only the loop's thread may use instances, whatever the user vouches."""
    return issubclass(cls, BOUND_CLASSES) or any(
        id(base) in _home_bound
        or (classes.root_module_of(base) in ASYNC_LIBRARIES and classes.has_coroutines(base))
        for base in classes.mro(cls)
    )


def kind_of(cls: type) -> Kind | None:
    """What describes the existing instances of a class."""
    kind = _instances.get(id(cls))
    if kind is None and not classes.is_sealed(cls):
        for base in classes.mro(cls):
            if id(base) in _instances:
                return _instances[id(base)] if _instances[id(base)].with_subclasses else None
    return kind


def is_scalar(cls: type) -> bool:
    if cls in simple_scalars or id(cls) in _scalars:
        return True
    return classes.is_enum(cls) and _is_from_known_library(cls)


def scalar_hook(cls: type) -> Result | None:
    return _scalar_hooks.get(id(cls))


def live_request(cls: type) -> LiveRequest | None:
    return _requests.get(id(cls))


def key_name(key: object) -> str:
    """A key as the code would write it."""
    kind = _instances.get(id(type(key)))
    return kind.name_as_key(key) if kind else repr(key)


def is_record(cls: type) -> bool:
    return id(cls) in _records


def is_known_by_identity(cls: type) -> bool:
    """Whether a verdict rests on which instance it is, as for functions, and not on its type."""
    if cls is object or cls in _BY_IDENTITY or classes.inherits(cls, type):
        return True
    kind = kind_of(cls)
    return id(cls) in _function_types or (kind is not None and kind.by_identity)


def is_application_class(cls: type) -> bool:
    module = classes.module_of(cls)
    # `make_dataclass`, `type()` and a library's metaclass may leave a class with the name of the
    # module that made it.
    is_made = module in ("types", "abc") or (
        id(type(cls)) in _metaclasses and classes.mro(cls)[1:] == (object,) and is_library(module)
    )
    generated = is_made and cls not in classes.namespace_named(module).values()
    is_python = generated or module in _analysed or not is_library(module)
    return is_python and not classes.is_compiled(cls)


def is_base(cls: type) -> bool:
    """Whether the application may subclass this library class, and still be followed."""
    if id(cls) in _bases:
        return True
    return classes.inherits(cls, BaseException) and _is_from_known_library(cls)


def inherited_kind(cls: type) -> Kind | None:
    return next(filter(None, (_bases.get(id(base)) for base in classes.mro(cls))), None)


def is_ordinary(cls: type) -> bool:
    """Whether the analysis can follow all that instances of this class do."""
    if not (classes.has_ordinary_metaclass(cls) or id(type(cls)) in _metaclasses):
        return False
    for base in classes.mro(cls):
        if base is not cls and base in _CALL_THEIR_SUBCLASSES:
            return False
        if is_application_class(base):
            if not {"__getattribute__", "__class__"}.isdisjoint(classes.namespace_of(base)):
                return False
        elif not is_base(base):
            return False
    dictionary = classes.find(cls, "__dict__")
    return dictionary is MISSING or type(dictionary) in classes.SLOTS

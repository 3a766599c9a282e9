"""Says whether the application can rebind a global, an attribute or a closure variable.

Such a name is shared data and not a constant. `survey` has the code, and `stores` reads it. A store
whose receiver is known counts for that receiver. One whose receiver is unknown, as a parameter is,
counts for each class or module that is *passed around*: held in data, or used as a value. So a
helper that fills objects with `setattr` says nothing of a class that it is never given.
"""

from __future__ import annotations

import builtins
import gc
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator
from functools import cached_property
from itertools import islice, starmap
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

from gmploop.isolation import catalogue
from gmploop.isolation.domain import clock
from gmploop.isolation.facts import bytecode, classes, stores, survey
from gmploop.isolation.facts.bytecode import Instruction
from gmploop.isolation.facts.graphs import of_type
from gmploop.isolation.facts.stores import Receiver, Store
from gmploop.isolation.facts.survey import Alias, Namespace, Scope, Source

_PARTS_OF_A_FUNCTION = ("__code__", "__defaults__", "__kwdefaults__")
_INSTANCES = (Receiver.INSTANCE, Receiver.UNKNOWN)
_Bodies = list[tuple[Source, CodeType]]


# The code that may still run.


def _ahead(source: Source, code: CodeType) -> list[Instruction]:
    """The instructions that the body of a module has yet to run."""
    position = survey.positions.get(code)
    is_running = source.package == "__main__" or classes.is_being_imported(source.namespace())
    if position is None and not is_running:
        return []
    return source.recall(_after, code, position or 0)


def _after(_: Source, code: CodeType, offset: int) -> list[Instruction]:
    return bytecode.decode(code).ahead(offset)


def _stores_ahead(source: Source, body: CodeType, found: list[Store]) -> list[Store]:
    """Those of a module body's stores to one name that lie ahead, unless one just defines it."""
    ahead = {each.offset: each for each in _ahead(source, body)}
    later = [store for store in found if store.offset in ahead]
    if len(found) == len(later) == 1 and (only := ahead[found[0].offset]).name == "store_global":
        return later if only in source.recall(_after, body, only.offset) else []
    return later


def _reflective(source: Source) -> list[CodeType]:
    """The code that uses reflection, under whatever name it was imported."""
    names = source.namespace().copy()
    aliases = [name for name in source.names & names.keys() if stores.is_reflection(names[name])]
    return source.naming([*stores.REFLECTION, *aliases])


def _assigning(source: Source, name: str) -> list[CodeType]:
    return list(filter(bytecode.stores_names, source.naming([name])))


class _Stores:
    """The stores in some code, by name. Only the code that could have one is decoded."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._reflected, self._reflective_bodies = self._read(scope, _reflective)
        self._spelled: dict[str, tuple[dict[str | None, set[Store]], _Bodies]] = {}

    def _read(
        self, sources: Iterable[Source], select: Callable[..., list[CodeType]], *names: str
    ) -> tuple[dict[str | None, set[Store]], _Bodies]:
        """Bodies of modules are kept apart, since what lies ahead in them changes as they run."""
        by_name, bodies = defaultdict[str | None, set[Store]](set), _Bodies()
        for source in sources:
            for code in filter(self._scope[source].__contains__, source.recall(select, *names)):
                if code.co_name == "<module>":
                    bodies.append((source, code))
                    continue
                for name, found in stores.findings(source, code).stores.items():
                    by_name[name].update(store._replace(offset=0) for store in found)
        return by_name, bodies

    def to(self, name: str) -> Iterator[Store]:
        """Those that may be to this name."""
        if name not in self._spelled:
            naming = (source for source in self._scope if name in source.names)
            self._spelled[name] = self._read(naming, _assigning, name)
        spelled, bodies = self._spelled[name]
        for key in name, None:
            yield from (*self._reflected.get(key, ()), *spelled.get(key, ()))
            for source, body in self._reflective_bodies + bodies:
                if _ahead(source, body) and (
                    found := stores.findings(source, body).stores.get(key)
                ):
                    yield from _stores_ahead(source, body, found)


def _naming(*names: str) -> Scope:
    found = ((each, each.recall(Source.naming, names)) for each in survey.applications())
    return {source: codes for source, codes in found if codes}


def _stores_naming(name: str) -> _Stores:
    return _Stores(_naming(name))


def _global_aliases(source: Source) -> list[tuple[str, Alias]]:
    names = source.namespace().copy()
    return [(name, alias) for name, value in names.items() if (alias := survey.alias_of(value))]


@clock.paused()
def using_aliases(scope: Collection[Source], is_wanted: Callable[[Alias], bool]) -> list[CodeType]:
    """The functions that may call one of a library's without naming it.

    Those are the ones that name a global which holds it. If other data holds it, any function of
    that module may.
    """
    found: list[CodeType] = []
    held = {s: [n for n, alias in s.recall(_global_aliases) if is_wanted(alias)] for s in scope}
    exported = {name for names in held.values() for name in names}
    for source in scope:
        if not source.is_installed and any(map(is_wanted, source.recall(_search_data).aliases)):
            found += source.codes
        elif names := held[source] if source.is_installed else exported:
            found += source.naming(names)
    return list(filter(bytecode.is_function, found))


def _mentioning_aliases(*names: str) -> list[CodeType]:
    return using_aliases(survey.applications(), lambda alias: alias.name in names)


def is_mentioned(*names: str, besides: Callable[[CodeType], bool] = lambda _: False) -> bool:
    """Whether application code that may still run uses one of these names, or an alias of one."""
    with survey.lock:
        return any(
            code.co_name != "<module>" or any(i.argument in names for i in _ahead(source, code))
            for source, codes in survey.recall(_naming, *names).items()
            for code in codes
            if not besides(code)
        ) or not all(map(besides, survey.recall(_mentioning_aliases, *names)))


def _owners(source: Source, name: str) -> dict[CodeType, set[int | None]]:
    """What each function takes this attribute from. An `__init__` may call that of its base."""
    codes = (code for code in source.naming([name]) if code.co_name != "<module>")
    return {c: stores.owners(source, c, name) for c in codes if not c.co_name == name == "__init__"}


def _taking_aliases(
    packages: frozenset[Hashable], name: str, *owners: int | None
) -> list[CodeType]:
    members = survey.circle_of(packages).members
    return using_aliases(members, lambda a: a.name == name and not a.owners.isdisjoint(owners))


def is_a_global(packages: frozenset[Hashable], target: object) -> bool:
    """Whether a module around these packages has this object under some name."""
    with survey.lock:
        members = survey.circle_of(packages).members
        return any(id(target) in source.recall(survey.identities_in) for source in members)


def taking(packages: frozenset[Hashable], name: str, *owners: int | None) -> list[CodeType]:
    """The functions around these packages that take an attribute from one of `stores.owners`."""
    with survey.lock:
        return [
            code
            for scope in survey.circle_of(packages)
            for source, allowed in scope.items()
            if name in source.names
            for code, found in source.recall(_owners, name).items()
            if code in allowed and not found.isdisjoint(owners)
        ] + survey.recall(_taking_aliases, packages, name, *owners)


# Globals, and the attributes of functions and classes.


class _Owner(NamedTuple):
    """A module, function or class, in the terms that a store's receiver is compared with."""

    packages: frozenset[Hashable]
    identities: frozenset[int]
    """Its own, and those of a class's bases."""
    types: frozenset[int]
    """Those of the classes that it is an instance of."""

    @classmethod
    def of(cls, packages: Iterable[Hashable], identities: Iterable[int], kind: type) -> _Owner:
        types = frozenset(map(id, classes.mro(kind)[:-1]))
        return cls(frozenset(packages), frozenset(identities), types)

    def may_be(self, receiver: Receiver, identity: int) -> bool:
        if receiver is Receiver.SUBCLASS and identity == id(None):
            return id(type) in self.types
        if receiver is Receiver.MODULE:
            return id(ModuleType) in self.types
        if receiver is Receiver.INSTANCE:
            return identity in self.types
        return receiver in (Receiver.EXACT, Receiver.SUBCLASS) and identity in self.identities


def _search_data(source: Source) -> survey.Contents:
    """What `survey.contents` finds, without the functions, which must not be kept alive."""
    return survey.contents(source.namespace())._replace(functions=[])


def _prepared_patches(source: Source) -> set[str]:
    """The names in the module's `mock.patch` objects, which may be started at any time."""
    uses_mock = not {"mock", "patch", "unittest"}.isdisjoint(source.namespace())
    return source.recall(_search_data).patched if uses_mock else set()


def _importing(source: Source, packages: frozenset[Hashable]) -> set[CodeType]:
    names = (name for name in source.names if name.partition(".")[0] in packages)
    return set(filter(bytecode.imports, source.naming(names)))


def _escapes(source: Source, codes: Iterable[CodeType]) -> set[tuple[Receiver, int]]:
    found = (stores.findings(source, code) for code in codes if code.co_name != "__annotate__")
    return set().union(*(each.escapes for each in found))


def _indirect_escapes(source: Source) -> set[tuple[Receiver, int]]:
    return _escapes(source, source.naming(stores.INDIRECTION))


class _Users:
    """What the code that can get hold of some packages' objects does, read once for all of them."""

    def __init__(self, packages: frozenset[Hashable]) -> None:
        self._packages = packages
        self._members, self._helpers = survey.circle_of(packages)
        self.stores = _Stores(self._members)
        self.patched = set[str]().union(*(s.recall(_prepared_patches) for s in self._members))

    @cached_property
    def helpers(self) -> _Stores:
        return _Stores(self._helpers)

    @cached_property
    def outsiders(self) -> _Stores:
        """Of code outside the circle that may still name what is in it, as by a late import."""
        scope = Scope()
        for source in survey.applications() if str in map(type, self._packages) else ():
            if source in self._members:
                continue
            if not source.is_installed and type(source.package) is str:
                scope[source] = source.codes
            elif codes := source.recall(_importing, self._packages):
                scope[source] = codes
        return _Stores(scope)

    @cached_property
    def tools(self) -> set[int]:
        """What the bodies of modules, whose code is gone, have left for functions to store with."""
        own = (source for source in self._members if not source.is_installed)
        return set().union(*(source.recall(_search_data).tools for source in own))

    @cached_property
    def _held(self) -> set[int]:
        return set().union(*(source.recall(_search_data).held for source in self._members))

    @cached_property
    def _indirect_escapes(self) -> set[tuple[Receiver, int]]:
        return set().union(*(source.recall(_indirect_escapes) for source in self._members))

    def _names_for(self, owner: _Owner, targets: list[Any]) -> set[str]:
        names = {classes.name_of(each).rpartition(".")[2] for each in targets}
        wanted, is_module_unknown = set(map(id, targets)), type(targets[0]) is dict
        for source in self._members:
            namespace = source.namespace().copy()
            if is_module_unknown or not wanted.isdisjoint(map(id, namespace.values())):
                names.update(
                    name
                    for name, each in namespace.items()
                    if classes.is_namespace(each) and classes.identity(each) in owner.identities
                )
        return names

    def pass_around(self, owner: _Owner, targets: list[Any]) -> bool:
        """Whether code uses one of these classes or modules as a value, or data holds one."""
        names = self._names_for(owner, targets)
        methods = {
            member.__func__.__code__
            for cls in filter(classes.is_class, targets)
            for member in classes.namespace_of(cls).copy().values()
            if type(member) is classmethod and type(member.__func__) is FunctionType
        }
        for source in self._members:
            codes = (*source.naming(names), *filter(source.codes.__contains__, methods))
            if codes and any(starmap(owner.may_be, _escapes(source, codes))):
                return True
        is_held = not owner.identities.isdisjoint(self._held)
        return is_held or any(starmap(owner.may_be, self._indirect_escapes))


def _is_stored(owner: _Owner, name: str, targets: list[Any], *, is_setting: bool) -> bool:
    """Whether any code that may still run can assign to this name of the owner.

    `targets` are the classes or the module, if code can only come by them through their names.
    Any store that spells out the name of a setting counts: that costs little, and is safer.
    """
    users = survey.recall(_Users, owner.packages)
    if name in users.patched or not owner.identities.isdisjoint(users.tools):
        return True
    has_unknown_store = id(setattr) in users.tools
    for store in users.stores.to(name):
        is_unknown = store.receiver is Receiver.UNKNOWN
        if owner.may_be(store.receiver, store.identity) or (
            is_unknown and (not targets or (is_setting and store.name))
        ):
            return True
        has_unknown_store |= is_unknown
    if any(
        store.receiver is Receiver.EXACT and store.identity in owner.identities
        for store in users.outsiders.to(name)
    ):
        return True
    if not targets:
        return has_unknown_store
    has_unknown_store = has_unknown_store or any(
        each.receiver is Receiver.UNKNOWN for each in users.helpers.to(name)
    )
    if has_unknown_store and (key := (owner, classes.name_of(targets[0]))) not in survey.memory:
        survey.memory[key] = users.pass_around(owner, targets)
    return has_unknown_store and bool(survey.memory[key])


def _is_setting(name: str, value: object) -> bool:
    """Whether a name holds data. That of a function is often some instance's attribute as well."""
    is_descriptor = classes.find(type(value), "__get__") is not classes.MISSING
    return not (name[:2] == "__" or is_descriptor or catalogue.is_known_by_identity(type(value)))


def _altered_functions() -> set[int]:
    """The identities of those whose code or defaults are assigned to."""
    found = (store for name in _PARTS_OF_A_FUNCTION for store in _stores_naming(name).to(name))
    return {store.identity for store in found if store.name and store.receiver is Receiver.EXACT}


def _function_with(attributes: Namespace) -> FunctionType | None:
    functions = (each for source in survey.applications() for each in source.functions())
    found = next((each for each in functions if vars(each) is attributes), None)
    if found is None and "__builtins__" not in attributes:  # It may be an installed package's.
        owners = of_type(gc.get_referrers(attributes), FunctionType)
        return next((each for each in owners if vars(each) is attributes), None)
    return found


def _own_stores_naming(name: str) -> _Stores:
    own = (source for source in survey.applications() if not source.is_installed)
    return _Stores({source: codes for source in own if (codes := source.naming([name]))})


def is_rebound(namespace: Namespace, name: str) -> bool:
    """Whether the application can rebind this global, or this attribute of a function."""
    with survey.lock:
        if survey.is_library(namespace):
            found = survey.recall(_own_stores_naming, name).to(name)
            return any(store.name and store.identity == id(namespace) for store in found)
        if id(namespace) not in survey.sources and (function := _function_with(namespace)):
            owner = _Owner.of([survey.package_of(function.__globals__)], [id(namespace)], object)
            return name[:2] != "__" and _is_stored(owner, name, [], is_setting=True)
        survey.include(namespace)
        module = survey.module_with(namespace)
        kind = ModuleType if module is None else type(module)
        owner = _Owner.of([survey.package_of(namespace)], [id(namespace)], kind)
        value = namespace.get(name, vars(builtins).get(name))
        if type(value) is FunctionType and id(vars(value)) in survey.recall(_altered_functions):
            return True
        defaults = type(value) is FunctionType and value.__kwdefaults__
        if defaults and (
            is_a_global(owner.packages, defaults)
            or taking(owner.packages, "__kwdefaults__", classes.identity(value))
        ):
            return True
        if module is None and "__spec__" in namespace and not survey.sources[id(namespace)].codes:
            # Settings that were loaded from a file. No import shows who has them.
            packages = {each.package for each in survey.applications() if not each.is_installed}
            owner = owner._replace(packages=owner.packages | packages)
        return _is_stored(owner, name, [module or namespace], is_setting=_is_setting(name, value))


def _named(module: str) -> list[Source]:
    return [source for source in survey.sources.values() if source.name == module]


def _namespaces_for(cls: type) -> Iterator[Namespace]:
    """Those that have the name of the class's module, the likeliest first."""
    module = classes.module_of(cls)
    yield classes.namespace_named(module)
    yield from map(Source.namespace, reversed(survey.recall(_named, module)))


def _defining_namespaces(cls: type) -> list[Namespace]:
    """The namespace that has a class under its name. There is none if a function made the class."""
    first, *path = classes.qualified_name(cls).split(".")
    namespaces = (
        each for each in _namespaces_for(cls) if stores.locate(each.get(first), path) is cls
    )
    return list(islice(namespaces, 1))


def _packages_of(bases: list[type]) -> frozenset[Hashable]:
    namespaces = [
        each for cls in bases for each in _defining_namespaces(cls) or _namespaces_for(cls)
    ]
    return frozenset(map(survey.package_of, filter(None, namespaces)))


def _application_bases(cls: type) -> list[type]:
    """A class and its bases, without the libraries'."""
    bases = list(filter(catalogue.is_application_class, classes.mro(cls)))
    for base in bases:  # If `exec` made the class, only its methods lead to its namespace.
        for member in classes.namespace_of(base).copy().values():
            if type(member) is FunctionType and id(member.__globals__) not in survey.sources:
                survey.include(member.__globals__)
    return [each for each in bases if not any(map(survey.is_library, _defining_namespaces(each)))]


def is_rebound_on_class(cls: type, name: str, *, directly: bool = False) -> bool:
    """A class that is read `directly`, and not through an instance, may be used as a namespace."""
    with survey.lock:
        if not (bases := _application_bases(cls)):
            return False
        packages = _packages_of(bases + _application_bases(type(cls)))
        owner = _Owner.of(packages, map(id, bases), type(cls))
        is_setting = directly and _is_setting(name, classes.find(cls, name))
        named = bases if all(map(_defining_namespaces, bases)) else []
        return _is_stored(owner, name, named, is_setting=is_setting)


# The attributes of instances that are otherwise immutable.


def has_assigned_fields(cls: type) -> bool:
    """Whether the application can change a field of this frozen dataclass."""
    key = has_assigned_fields, id(cls), classes.name_of(cls)
    if (known := survey.memory.get(key)) is not None:  # A guard asks too, and must not wait.
        return bool(known)
    types = {id(None), *map(id, classes.mro(cls))}
    with survey.lock:
        packages = _packages_of(_application_bases(cls))
        users = survey.recall(_Users, packages)
        survey.memory[key] = found = bool(taking(packages, "__init__", id(cls))) or any(
            store.is_forced and store.receiver in _INSTANCES and store.identity in types
            for name in classes.find(cls, "__dataclass_fields__")
            for store in users.stores.to(name)
        )
    return found


def is_assigned_after_construction(name: str) -> bool:
    """Whether any code assigns to this attribute of an object that may be a member of an enum."""
    with survey.lock:
        found = survey.recall(_stores_naming, name).to(name)
        return any(each.name and each.receiver in _INSTANCES for each in found)


# Closure variables.


def _uses(code: CodeType, name: str, *operations: str) -> list[Instruction]:
    variables = bytecode.decode(code).variables
    return [
        each
        for each in bytecode.instructions(code)
        if each.name in operations and variables[each.argument] == name
    ]


def _assignments(code: CodeType, name: str) -> list[Instruction]:
    return _uses(code, name, "store_cell", "delete_cell")


def is_assigned_within(code: CodeType, name: str) -> bool:
    """Whether a function inside this code assigns to its variable."""
    return any(
        name in child.co_freevars and (_assignments(child, name) or is_assigned_within(child, name))
        for child in code.co_consts
        if type(child) is CodeType
    )


def _is_assigned_once_captured(owner: CodeType, name: str) -> bool:
    """Whether a function may assign to its variable again when a closure has it already."""
    program, assignments = bytecode.decode(owner), _assignments(owner, name)
    if len(assignments) + (name in owner.co_varnames) == 1:
        return any(each in program.ahead(each.offset) for each in assignments)
    captures = [each.offset for each in _uses(owner, name, "load")]
    return not set(assignments).isdisjoint(program.ahead(*captures))


def is_rebound_variable(code: CodeType, name: str) -> bool:
    """Whether a free variable of this code may be assigned while closures over it exist."""
    with survey.lock:
        nearby = (each for each in survey.sources.values() if code.co_filename in each.files)
        sources = [source for source in nearby if code in source.codes]
        return not sources or any(_is_rebound_in(source, code, name) for source in sources)


def _is_rebound_in(source: Source, code: CodeType, name: str) -> bool:
    scope = survey.recall(_naming, "cell_contents")
    scope = {each: scope[each] for each in scope if each.package in (source.package, "__main__")}
    if any(store.name for store in _Stores(scope).to("cell_contents")):
        return True
    owner: CodeType | None = code
    while owner is not None and name not in owner.co_cellvars:
        owner = source.codes[owner]
    if owner is None:  # The function around it is gone, so only other closures are left.
        return any(name in each.co_freevars and _assignments(each, name) for each in source.codes)
    return is_assigned_within(owner, name) or _is_assigned_once_captured(owner, name)

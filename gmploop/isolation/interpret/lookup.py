"""Finds the class or table behind an abstract value, and what the application defines there.

Nothing here interprets code. An answer that the program could change is guarded.
"""

from __future__ import annotations

from typing import Any

from gmploop.isolation import catalogue
from gmploop.isolation.domain.analysis import Analysis, once
from gmploop.isolation.domain.values import SOME_CLASS, Atom, Constant, Own, Value, join, only
from gmploop.isolation.facts import classes
from gmploop.isolation.facts.classes import MISSING
from gmploop.isolation.rules import Kind

_SPECIAL = """new init prepare init_subclass call module doc qualname firstlineno static_attributes
    annotations annotate annotate_func annotations_cache classdictcell"""
_ONLY_IN_MAKING = classes.special_names(_SPECIAL)
"""What a metaclass may define that runs only when a class or an instance is made, or never."""


def kind_of(atom: Atom) -> Kind | None:
    """The table entry that describes an atom, or the library class that it inherits from."""
    cls = atom.cls
    if cls is None:
        if type(atom) is Own:
            return atom.kind
        return catalogue.kind_of(type(atom.target)) if type(atom) is Constant else None
    known = vars(atom)  # This is asked very often, so the atom keeps the answer.
    if "described" not in known:
        known["described"] = catalogue.kind_of(cls) or catalogue.inherited_kind(cls)
    kind: Kind | None = known["described"]
    return kind


def behaves_as_plain(atom: Atom) -> bool:
    """Whether what no table lists for it works as on a builtin container."""
    kind = kind_of(atom)
    return kind is None or kind.otherwise_plain


def type_of(analysis: Analysis, value: Value) -> Value:
    """What `type(value)` gives."""
    return join(only(analysis.constant(atom.cls)) if atom.cls else SOME_CLASS for atom in value)


def has_fields(atom: Atom) -> bool:
    """Whether it is an instance with attributes, and not a container or a member of an enum."""
    cls = atom.cls
    return cls is not None and cls not in classes.CONTAINERS and not classes.is_enum(cls)


@once(id)
def is_ordinary(analysis: Analysis, cls: object) -> bool:
    return classes.is_class(cls) and catalogue.is_ordinary(cls)


@once(id)
def is_plain_class(analysis: Analysis, cls: type) -> bool:
    """Whether operations on the class itself, other than calls, run nothing of its metaclass."""
    for base in classes.added_metaclasses(cls):
        if not (
            catalogue.is_application_class(base) or catalogue.is_library(classes.module_of(base))
        ):
            return False
    special = (name for name in declared(analysis, type(cls)) if name.startswith("__"))
    return "mro" not in declared(analysis, type(cls)) and _ONLY_IN_MAKING.issuperset(special)


def _is_copied_by_enum(cls: type, name: str, found: object) -> bool:
    """Whether this is one of the special methods that `enum` copies into each class."""
    is_special = name.startswith("__") and type(found) in classes.METHODS
    return is_special and classes.is_enum(cls) and classes.module_of(found) in ("enum", "builtins")


@once(lambda cls, name, after=None: (id(cls), name, id(after)))
def find(analysis: Analysis, cls: type, name: str, after: type | None = None) -> tuple[Any, bool]:
    """A class attribute, and whether it is the application's. `after` searches as `super` does."""
    bases = classes.mro(cls)
    for base in bases[bases.index(after) + 1 :] if after else bases:
        names, sealed = classes.namespace_of(base), classes.is_sealed(base)
        found = names.get(name, MISSING) if sealed else analysis.guards.item(names, name)
        if found is not MISSING:
            patched = not sealed and callable(found) and not catalogue.is_genuine(found)
            is_own = catalogue.is_application_class(base)
            return found, patched or (is_own and not _is_copied_by_enum(base, name, found))
    return MISSING, False


@once(id)
def declared(analysis: Analysis, cls: type) -> list[str]:
    """The names that the application defines in a class and its bases."""
    bases = filter(catalogue.is_application_class, classes.mro(cls))
    namespaces = list(map(classes.namespace_of, bases))
    for names in namespaces:
        analysis.guards.size(names)
    return sorted({name for each in namespaces for name in each if type(name) is str})


def overrides(analysis: Analysis, cls: type) -> list[str]:
    """The ordinary methods and properties of library classes that an application's replaces."""
    bases = [base for base in classes.mro(cls) if not catalogue.is_application_class(base)]
    return [
        name
        for name in declared(analysis, cls)
        if not name.startswith("__") and name != "_abc_impl" and find(analysis, cls, name)[1]
        if any(name in classes.namespace_of(base) for base in bases)
        if classes.module_of(classes.find(cls, name)) != "collections.abc"
    ]

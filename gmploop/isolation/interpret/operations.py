"""Iteration, subscripts, operators and `await` on abstract values.

Each first tries the special method of the application's class or of a table. An atom without one
behaves as a builtin container.
"""

from __future__ import annotations

import collections
from types import MappingProxyType

from gmploop.isolation import catalogue
from gmploop.isolation.domain import kinds
from gmploop.isolation.domain.analysis import Analysis
from gmploop.isolation.domain.shared import Step
from gmploop.isolation.domain.values import (
    NOTHING,
    SCALAR,
    SLICE,
    Arguments,
    Atom,
    Cell,
    Constant,
    Literal,
    Method,
    Own,
    Shared,
    Value,
    join,
    only,
)
from gmploop.isolation.facts import classes
from gmploop.isolation.interpret import (
    attributes,
    calls,
    live,
    lookup,
    special_methods,
    vouching,
    writes,
)
from gmploop.isolation.rules import Effect, Look

_COMBINING = frozenset({"add", "mul", "or", "and", "sub", "xor"})
_COMPARISONS = ("__eq__", "__ne__", "__lt__", "__le__", "__gt__", "__ge__")


def _try_special(analysis: Analysis, atom: Atom, name: str, *given: Value) -> Value | None:
    """The result of a special method, or None if the atom behaves as plain data."""
    analysis.spend(1)
    if live.is_vouched(atom):
        return vouching.use(analysis, Arguments(given))
    method = attributes.special(analysis, atom, name)
    return None if method is None else calls.call_with(analysis, method, *given)


# What builtin containers hold.


def display(analysis: Analysis, keys: list[Value], values: list[Value]) -> Value:
    """A new dictionary. While all its keys are written out, their values are kept apart."""
    special_methods.look(analysis, join(keys), Look.COMPARE)
    (made,) = analysis.dictionary(join(keys), join(values))
    assert type(made) is Own
    made.entries = made.entries or {None: Cell()}
    for key, value in zip(keys, values, strict=True):
        _put_entry(analysis, made, key, value)
    return only(made)


def _put_entry(analysis: Analysis, dictionary: Atom, key: Value, item: Value) -> None:
    assert type(dictionary) is Own and dictionary.entries
    analysis.store(dictionary.keys, key)
    analysis.store(dictionary.items, item)
    for name in map(exact_key, key or SCALAR):
        cell = dictionary.entries.setdefault(name if type(name) is str else None, Cell())
        analysis.store(cell, item | SCALAR)


def _get_entry(analysis: Analysis, atom: Own, key: Value) -> Value:
    names = [name for name in map(exact_key, key) if type(name) is str]
    if not atom.entries or not key or len(names) < len(key) or analysis.read(atom.entries[None]):
        return analysis.read(atom.items)
    return join(analysis.read(atom.entries.setdefault(name, Cell())) for name in names) | SCALAR


def stored(analysis: Analysis, atom: Atom, step: Step, key: Value = NOTHING) -> Value:
    """The keys or values that a builtin container holds, whatever its subclass overrides."""
    if type(atom) is Own:
        if atom.is_dict:
            return (
                analysis.read(atom.keys) if step is Step.KEYS else _get_entry(analysis, atom, key)
            )
        return analysis.read(atom.items) | analysis.read(atom.keys)
    if type(atom) is Constant and classes.is_class(atom.target):
        is_enum = classes.is_enum(atom.target)
        return attributes.enum_members(analysis, atom.target) if is_enum else only(atom)
    if type(atom) is not Shared:
        return SCALAR if atom in analysis.scalars else NOTHING
    if atom.cls is MappingProxyType:
        behind = live.follow(analysis, atom, Step.REFERENTS)
        return elements(analysis, behind) if step is Step.KEYS else get_item(analysis, behind, key)
    base = classes.container_base(atom.cls)
    if base is None:
        live.touch(analysis, atom)
        return SCALAR
    if base is dict and key and step is Step.VALUES:
        exact = [exact_key(each) for each in key]
        if classes.MISSING not in exact and not live.has_custom_keys(analysis, atom):
            return join(live.follow(analysis, atom, Step.KEY, each) for each in exact)
        # A look-up compares its key with those in the dictionary.
        special_methods.look(analysis, live.follow(analysis, atom, Step.KEYS), Look.COMPARE, key)
    return live.follow(analysis, atom, step if base is dict else Step.KEYS)


def exact_key(atom: Atom) -> object:
    """The live key that an atom is known to be, or `MISSING`."""
    if type(atom) is Literal:
        return atom.value
    return atom.target if type(atom) is Constant and lookup.kind_of(atom) else classes.MISSING


def _require_plain(analysis: Analysis, atom: Atom, what: str) -> None:
    kind = lookup.kind_of(atom)
    if kind is not None and not kind.otherwise_plain:
        analysis.refuse(kind.name, f"{what} {kind.name}, which is not known to be safe")


# Iteration, `await` and `with`.


def elements(analysis: Analysis, value: Value) -> Value:
    """What iteration gives."""
    found = NOTHING if analysis.scalars.isdisjoint(value) else SCALAR
    for atom in value - analysis.scalars:
        if cls := atom.cls:
            found |= _try_special(analysis, atom, "__next__") or NOTHING
            for name in ("__len__", "__length_hint__"):  # `list` and the like ask first.
                calls.call_with(analysis, attributes.defined(analysis, cls, name, atom) or NOTHING)
        iterator = _try_special(analysis, atom, "__iter__")
        if iterator is None:
            _require_plain(analysis, atom, "iterates over")
            found |= stored(analysis, atom, Step.KEYS)
            if atom.cls:
                found |= _try_special(analysis, atom, "__getitem__", SCALAR) or NOTHING
        elif _is_described(analysis, atom, "__iter__"):
            found |= iterator
        else:
            analysis.write(analysis.hidden, iterator)
            found |= elements(analysis, iterator - only(atom))
    return found


def _is_described(analysis: Analysis, atom: Atom, name: str) -> bool:
    cls = atom.cls
    return cls is None or attributes.defined(analysis, cls, name, atom) is None


def async_elements(analysis: Analysis, value: Value) -> Value:
    analysis.tiny = False
    found = NOTHING
    for atom in value - analysis.scalars:
        iterator = _try_special(analysis, atom, "__aiter__")
        if atom.cls:
            found |= wait(analysis, _try_special(analysis, atom, "__anext__") or NOTHING)
        if live.is_vouched(atom):
            analysis.affect(Effect.USES_TASK)
        if iterator is None:
            if lookup.kind_of(atom):
                analysis.refuse(live.label(atom), f"uses async for on {live.label(atom)}")
        elif _is_described(analysis, atom, "__aiter__"):
            found |= iterator
        else:
            analysis.write(analysis.hidden, iterator)
            found |= async_elements(analysis, iterator - only(atom))
    return found


def wait(analysis: Analysis, value: Value) -> Value:
    """What `await` gives."""
    found = NOTHING
    for atom in value - analysis.scalars:
        result = _try_special(analysis, atom, "__await__")
        if live.is_vouched(atom):
            analysis.affect(Effect.USES_TASK)
        if not _is_described(analysis, atom, "__await__") or (
            result is None and lookup.kind_of(atom) in (kinds.GENERATOR, kinds.FOREIGN)
        ):
            analysis.refuse(live.label(atom), f"awaits {live.label(atom)}, a custom awaitable")
        found |= result or NOTHING
    return found


def context_method(analysis: Analysis, value: Value, name: str) -> Value:
    """One of the methods that `with` or `async with` calls."""
    found = NOTHING
    for atom in value - analysis.scalars:
        method = only(atom) if live.is_vouched(atom) else attributes.special(analysis, atom, name)
        if method is None and lookup.kind_of(atom):
            analysis.refuse(live.label(atom), f"uses {live.label(atom)} in a with statement")
        if method is None and type(atom) is Own and name in catalogue.plain_methods:
            method = analysis.method(atom, name)
        found |= method or NOTHING
    return found


# Taking containers apart.


def pairs(analysis: Analysis, value: Value) -> tuple[Value, Value]:
    """The keys and values of a mapping."""
    keys = values = NOTHING
    for atom in value:
        cls = atom.cls
        if cls is not None and attributes.special(analysis, atom, "keys"):
            keys |= elements(analysis, calls.call_method(analysis, only(atom), "keys"))
        keys |= elements(analysis, only(atom))
        if cls is not None or lookup.kind_of(atom):
            values |= _try_special(analysis, atom, "__getitem__", keys) or NOTHING
        values |= stored(analysis, atom, Step.VALUES)
    return keys, values


def contents(analysis: Analysis, value: Value) -> Value:
    """All that is one level down."""
    keys, values = pairs(analysis, value)
    return keys | values


def copy(analysis: Analysis, value: Value) -> Value:
    """A new container with the same contents."""
    made = NOTHING if analysis.scalars.isdisjoint(value) else SCALAR
    for atom in value - analysis.scalars:
        cls = atom.cls
        if type(atom) is Method:
            continue
        if cls is dict or (type(atom) is Own and atom.is_dict):
            made |= analysis.dictionary(*pairs(analysis, only(atom)), "copied dict")
        else:
            made |= analysis.container(contents(analysis, only(atom)), "copy")
        if cls is collections.defaultdict:
            live.refuse_write(analysis, atom)  # The copy would call a factory that is not known.
    return made


def spread(analysis: Analysis, value: Value, named: Value = NOTHING) -> Arguments:
    """The arguments in `function(*value)`."""
    if len(value) == 1:
        (atom,) = value
        if type(atom) is Own and atom.shape is not None:
            return Arguments(tuple(map(analysis.read, atom.shape)), named=named)
    return Arguments(more=elements(analysis, value), named=named)


def unpack(analysis: Analysis, value: Value, count: int) -> list[Value]:
    parts = [NOTHING] * count
    for atom in value:
        if type(atom) is not Own or atom.shape is None:
            element = elements(analysis, only(atom))
            parts = [part | element for part in parts]
        elif len(atom.shape) == count:
            parts = list(map(frozenset.union, parts, map(analysis.read, atom.shape)))
    return parts


# Subscripts and changes.


def make_slice(analysis: Analysis, bounds: Value) -> Value:
    special_methods.coerce(analysis, bounds)
    return SLICE if bounds <= analysis.scalars else SLICE | analysis.container(bounds, "bounds")


def _is_mere_key(atom: Atom) -> bool:
    """Whether it has nothing but its identity, as aiohttp's `AppKey`, and so is like a scalar."""
    kind = lookup.kind_of(atom) if type(atom) is Constant else None
    return kind is not None and kind.name_as_key is not repr


def _use_as_key(analysis: Analysis, key: Value) -> None:
    if not key <= analysis.scalars:
        special_methods.look(analysis, key, Look.COMPARE)
        carried = frozenset(atom for atom in key - analysis.scalars if not _is_mere_key(atom))
        analysis.store(analysis.error.items, carried)  # By a KeyError.


def get_stored_item(analysis: Analysis, atom: Atom, key: Value) -> Value:
    cls = atom.cls
    _use_as_key(analysis, key)
    found = NOTHING
    if cls is not None:
        adds = classes.inherits(cls, collections.defaultdict)
        if adds and type(atom) is Shared and (lists := writes.add_default(analysis, atom, key)):
            return lists
        found = _try_special(analysis, atom, "__missing__", key) or NOTHING
    if type(atom) is Own:
        analysis.store(atom.keys, key - analysis.scalars)  # It may be a defaultdict.
    if not key.isdisjoint(SLICE):
        found |= analysis.container(stored(analysis, atom, Step.VALUES), "slice")
        if type(atom) is Own and atom.kind:
            found |= only(atom)
        if key == SLICE:
            return found
    return found | stored(analysis, atom, Step.VALUES, key or SCALAR)


def get_item(analysis: Analysis, value: Value, key: Value) -> Value:
    found = NOTHING
    if not analysis.scalars.isdisjoint(value):
        _use_as_key(analysis, key)
        found = SCALAR
    for atom in value - analysis.scalars:
        item = _try_special(analysis, atom, "__getitem__", key)
        if item is None:
            _require_plain(analysis, atom, "subscripts")
            item = get_stored_item(analysis, atom, key)
            if type(atom) is Constant and classes.is_class(atom.target):
                item |= analysis.container(key, "parameters")  # `list[User]` still names User.
            if type(atom) is Constant and lookup.is_ordinary(analysis, atom.target):
                generic = attributes.defined(analysis, atom.target, "__class_getitem__", None)
                item |= calls.call_with(analysis, generic or NOTHING, key)
        found |= item
    return found


def change(analysis: Analysis, value: Value) -> list[Own]:
    """The objects that a mutation may change: the code's own, and stand-ins for shared ones."""
    changed = []
    for atom in value - analysis.scalars:
        if type(atom) is Own and not live.is_vouched(atom):
            if atom.kind is not None and (atom.kind.read_only or atom.kind.threadsafe):
                analysis.refuse(atom.kind.name, f"changes {atom.kind.name}", "change a copy")
            if atom.entries:
                analysis.write(atom.entries[None], SCALAR)
            changed.append(atom)
        elif type(atom) is Shared:
            changed.append(writes.stand_in(analysis, atom))
        elif type(atom) is Constant and type(atom.target) is not object:
            live.refuse_write(analysis, atom)
    return changed


def add(analysis: Analysis, container: Value, items: Value) -> None:
    """Put items into a container."""
    special_methods.coerce(analysis, items)
    for atom in change(analysis, container):
        if not atom.is_frozen:
            analysis.store(atom.items, items)
    if any(map(live.is_vouched, container)):
        vouching.use(analysis, Arguments((items,)))


def put_stored_item(analysis: Analysis, container: Value, key: Value, item: Value) -> None:
    _use_as_key(analysis, key)
    if not key.isdisjoint(SLICE):
        item |= elements(analysis, item)
    for atom in container:
        if type(atom) is Shared:
            is_keyed = item and classes.container_base(atom.cls) is dict
            dropped = stored(analysis, atom, Step.VALUES, key or SCALAR) if is_keyed else None
            container = (container - only(atom)) | only(writes.stand_in(analysis, atom, dropped))
    displays = frozenset(atom for atom in container if type(atom) is Own and atom.entries)
    for atom in displays:
        _put_entry(analysis, atom, key, item)
    for atom in change(analysis, container - displays):
        analysis.store(atom.keys, key)
    add(analysis, container - displays, item)


def set_item(analysis: Analysis, container: Value, key: Value, item: Value | None) -> None:
    """Assign to a subscript, or delete it if the item is None."""
    name, given = ("__delitem__", ()) if item is None else ("__setitem__", (item,))
    for atom in container - analysis.scalars:
        if _try_special(analysis, atom, name, key, *given) is None:
            put_stored_item(analysis, only(atom), key, item or NOTHING)
            _require_plain(analysis, atom, "assigns to an item of")


# Operators.


def truth(analysis: Analysis, value: Value) -> set[bool]:
    """The outcomes that a test of the value may have."""
    outcomes: set[bool] = set()
    for atom in value:
        if type(atom) is Literal:
            outcomes.add(bool(atom.value))
            continue
        outcomes.update((True, False))
        if atom not in analysis.scalars and _try_special(analysis, atom, "__bool__") is None:
            cls = atom.cls
            if cls is None or classes.find(cls, "__len__") is not classes.MISSING:
                unary(analysis, only(atom), "__len__")
    return outcomes


def unary(analysis: Analysis, value: Value, name: str) -> Value:
    found = SCALAR
    for atom in value - analysis.scalars:
        result = _try_special(analysis, atom, name)
        if result is None and type(atom) is Shared:
            live.touch(analysis, atom)
        if result is None and name != "__len__":
            result = _same_enum(analysis, atom) or copy(analysis, only(atom))
        found |= result or NOTHING
    return found


def _same_enum(analysis: Analysis, atom: Atom) -> Value:
    """Arithmetic on flags gives members of the same enumeration."""
    if type(atom) is Shared and classes.is_enum(atom.cls):
        return attributes.enum_members(analysis, atom.cls)
    return NOTHING


def binary(analysis: Analysis, left: Value, right: Value, name: str, in_place: bool) -> Value:
    if name in ("pow", "lshift"):
        analysis.tiny = False
    if left <= analysis.scalars and right <= analysis.scalars:
        return SCALAR
    found, plain = SCALAR, NOTHING
    for atom in left - analysis.scalars:
        result = _try_special(analysis, atom, f"__i{name}__", right) if in_place else None
        found |= result or NOTHING
        if in_place and result is None and _changes_in_place(atom, name):
            add(analysis, only(atom), contents(analysis, right))
            if type(atom) is Own and atom.is_dict:
                analysis.store(atom.keys, elements(analysis, right))
            found |= only(atom)
    for operands, others, method in ((left, right, f"__{name}__"), (right, left, f"__r{name}__")):
        for atom in operands - analysis.scalars:
            result = _try_special(analysis, atom, method, others)
            found |= result or _same_enum(analysis, atom)
            cls = atom.cls
            if result is None and (cls is None or classes.container_base(cls)):
                plain |= only(atom)
            elif result is None and type(atom) is Shared:
                live.touch(analysis, atom)
                found |= analysis.plain()
    if name == "mod":
        special_methods.look(analysis, right, Look.TEXT)
        return found
    if name != "add":
        special_methods.look(analysis, left | right, Look.TEXT if name == "mul" else Look.COMPARE)
    for atom in plain:
        if atom in left:
            _require_plain(analysis, atom, "does arithmetic on")
    plain = frozenset(
        atom for atom in plain if type(atom) in (Own, Shared) and lookup.behaves_as_plain(atom)
    )
    if name not in _COMBINING or not plain:
        return found
    if any(atom.cls is collections.defaultdict for atom in plain):
        copy(analysis, plain)
    items = contents(analysis, plain) | SCALAR
    if all(type(atom) is Own and atom.is_frozen for atom in plain):
        return found | analysis.frozen(items)
    return found | analysis.container(items, "combined")


def _changes_in_place(atom: Atom, name: str) -> bool:
    cls = atom.cls
    if cls is not None:
        return classes.find(cls, f"__i{name}__") is not classes.MISSING
    return type(atom) is Own and lookup.behaves_as_plain(atom) and name in _COMBINING


def compare(analysis: Analysis, left: Value, right: Value) -> Value:
    both, found = left | right, SCALAR
    special_methods.look(analysis, both, Look.COMPARE)
    for atom in both - analysis.scalars:
        for name in _COMPARISONS:
            found |= _try_special(analysis, atom, name, both) or NOTHING
    return found


def contains(analysis: Analysis, container: Value, item: Value) -> Value:
    special_methods.look(analysis, item, Look.COMPARE)
    for atom in container - analysis.scalars:
        if _try_special(analysis, atom, "__contains__", item) is not None:
            continue
        is_exact = atom.cls is dict and all(type(a) is Literal for a in item)
        if is_exact and type(atom) is Shared and not live.has_custom_keys(analysis, atom):
            live.touch(analysis, atom)
        else:
            special_methods.look(analysis, elements(analysis, only(atom)), Look.COMPARE, item)
    return SCALAR


def throw(analysis: Analysis, value: Value) -> None:
    made = frozenset(atom for atom in value if type(atom) is Constant)
    value = (value - made) | calls.call_with(analysis, made)
    for atom in value:
        if type(atom) is Shared:
            live.refuse_write(analysis, atom, ".__traceback__")
    analysis.store(analysis.raised, value)

"""Reads attributes of abstract values, following Python's rules for descriptors."""

from __future__ import annotations

import functools
import types
from types import FunctionType
from typing import Any, NoReturn

from gmploop.isolation import catalogue
from gmploop.isolation.domain import kinds
from gmploop.isolation.domain.analysis import DECLARE, Analysis, once
from gmploop.isolation.domain.shared import Step
from gmploop.isolation.domain.values import (
    NOTHING,
    SCALAR,
    Arguments,
    Atom,
    Bound,
    Constant,
    Function,
    Method,
    Own,
    Shared,
    Super,
    Value,
    join,
    only,
)
from gmploop.isolation.facts import classes, marks, rebinding
from gmploop.isolation.facts.classes import MISSING
from gmploop.isolation.interpret import (
    assignments,
    calls,
    escapes,
    live,
    lookup,
    operations,
    registries,
    vouching,
)
from gmploop.isolation.rules import Call, Kind

(_A_SCALAR,) = SCALAR
_FIX_FOR_HOME_BOUND = "use it after the heavy work, in a statement of its own"
_LABELS = frozenset({"__name__", "__qualname__", "__module__", "__doc__", "__traceback__"})
CAUSES = frozenset({"__cause__", "__context__", "exceptions"})
_INTO_THE_INTERPRETER = frozenset({"tb_frame", "obj", "mapping"})
_MAPPING_METHODS = frozenset({"copy", "get", "getall", "getone"})
"""Those of a read-only mapping, such as a request's headers, that may give something mutable."""
_READING_METHODS = _MAPPING_METHODS.union(
    ("keys", "values", "items", "union", "intersection", "difference", "issubset", "issuperset"),
    ("symmetric_difference", "isdisjoint", "most_common", "group", "groups", "groupdict", "span"),
    ("start", "end", "expand", "_asdict", "_replace"),
)
_CALLABLE_PREFIXES = ("__", "func", "args", "keywords", "cache_")
"""How the names begin that a wrapper has of its own, and does not copy from what it wraps."""


def _require_understood(analysis: Analysis, atom: Atom) -> None:
    if (
        type(atom) is not Shared
        or lookup.is_ordinary(analysis, atom.cls)
        or catalogue.kind_of(atom.cls)
    ):
        return
    name, what = atom.path.name, classes.name_of(atom.cls)
    if atom.cls is classes.Unknown:
        what = "thing whose class has a metaclass"
    fix = _FIX_FOR_HOME_BOUND if catalogue.is_home_bound(atom.cls) else DECLARE
    analysis.refuse(name, f"uses the shared {name}, {classes.with_article(what)}", fix)


def refuse(analysis: Analysis, atom: Atom, name: str) -> NoReturn:
    owner = live.label(atom)
    analysis.refuse(name, f"uses .{name} of {owner}, which is not known to be safe on any thread")


def _member(analysis: Analysis, cls: type, name: str, found: Any, receiver: Atom | None) -> Value:
    """What an attribute of an application's class gives, on an instance or on the class."""
    label = f"{classes.name_of(cls).rpartition('.')[2]}.{name}"
    instance = NOTHING if receiver is None else only(receiver)
    ask = functools.partial(rebinding.is_rebound_on_class, cls, name, directly=receiver is None)
    is_code = type(found) in (FunctionType, staticmethod, classmethod, property)
    is_rebound = analysis.is_rebound((id(cls), name, receiver is None), ask, is_unlikely=is_code)
    if is_rebound:
        why = f"reads {label}, which a function assigns to"
        is_method = type(found) is FunctionType
        analysis.reads(label, why, "assign it only once", by_path=is_method)
        analysis.class_attributes.append(functools.partial(classes.find, cls, name))
    if type(found) is staticmethod:
        return live.constant(analysis, found.__func__, label)
    if type(found) is classmethod:
        function = live.constant(analysis, found.__func__, label)
        return analysis.bound(function, analysis.constant(cls))
    if type(found) in (FunctionType, classes.CACHED_FUNCTION):
        function = only(analysis.constant(found))
        return function if receiver is None else analysis.bound(function, receiver)
    if receiver is not None:
        if type(found) is property:
            return calls.call_with(analysis, live.constant(analysis, found.fget, label), instance)
        if type(found) is functools.cached_property:
            value = calls.call_with(analysis, live.constant(analysis, found.func, label), instance)
            assignments.put_field(analysis, receiver, name, value)
            return value
        if type(found) is classes.TUPLE_FIELD:
            return operations.stored(analysis, receiver, Step.VALUES)
        if type(found) in classes.SLOTS:
            return NOTHING
    if classes.is_enum(cls) and name in classes.find(cls, "_member_map_"):
        return live.constant(analysis, classes.find(cls, "_member_map_")[name], label)
    if is_rebound:
        source = functools.partial(classes.find, cls, name)
        value = live.variable(analysis, (id(cls), name), source, label)
    else:
        value = live.constant(analysis, found, label)
    if classes.find(type(found), "__get__") is MISSING or type(found) is types.MethodType:
        return value
    owner = only(analysis.constant(cls))
    return calls.call_method(analysis, value, "__get__", instance or SCALAR, owner)


def defined(analysis: Analysis, cls: type, name: str, receiver: Atom | None) -> Value | None:
    """An attribute of a class, if it is the application that defines it."""
    found, is_applications = lookup.find(analysis, cls, name)
    return _member(analysis, cls, name, found, receiver) if is_applications else None


def _added_by_subclass(analysis: Analysis, atom: Constant, name: str) -> Value | None:
    kind = lookup.kind_of(atom)
    if kind is None or not kind.with_subclasses:
        return None
    return defined(analysis, type(atom.target), name, atom)


def special(analysis: Analysis, atom: Atom, name: str) -> Value | None:
    """A special method that the application or a table defines. None means plain behaviour."""
    cls = atom.cls
    if cls is not None:
        _require_understood(analysis, atom)
        method = defined(analysis, cls, name, atom)
        if method is not None:
            return method
    elif type(atom) is Constant and classes.is_class(atom.target):
        if not (lookup.is_plain_class(analysis, atom.target) or marks.is_threadsafe(atom.target)):
            refuse(analysis, atom, name)
    elif type(atom) is Constant and (method := _added_by_subclass(analysis, atom, name)):
        return method
    kind = lookup.kind_of(atom)
    if kind is None or name not in kind.methods:
        return None
    if type(atom) is Shared:
        live.touch(analysis, atom)
    return analysis.method(atom, name)


@once(id)
def _members_of(analysis: Analysis, cls: type) -> tuple[object, ...]:
    return tuple(classes.find(cls, "_member_map_").values())


def enum_members(analysis: Analysis, cls: type) -> Value:
    members = live.constant(analysis, _members_of(analysis, cls), classes.name_of(cls))
    return operations.elements(analysis, members)


def get(analysis: Analysis, value: Value, name: str, to_call: bool = False) -> Value:
    """What `value.name` gives. With `to_call`, the code calls it at once."""
    analysis.spend(len(value))
    if name == "__class__":
        return lookup.type_of(analysis, value)
    return join([_get(analysis, atom, name, to_call) for atom in value])


def only_reads(name: str) -> bool:
    """Whether a method of this name is one that immutable values or read-only mappings have."""
    return name in catalogue.scalar_methods or name in _READING_METHODS


def _originals(analysis: Analysis, atom: Atom) -> Value:
    return analysis.read(atom.stands_for) if isinstance(atom, Function) else NOTHING


def get_coroutine_method(analysis: Analysis, value: Value, name: str) -> Value:
    """A method whose coroutine runs elsewhere, so that its receiver need not be understood."""
    found = NOTHING
    for atom in value:
        method = lookup.find(analysis, atom.cls, name)[0] if type(atom) is Shared else None
        if classes.is_async(method):
            found |= analysis.bound(only(analysis.constant(method)), atom)
        else:
            found |= _get(analysis, atom, name, True)
    return found


def _get(analysis: Analysis, atom: Atom, name: str, to_call: bool) -> Value:
    if atom in analysis.scalars:
        if name in _LABELS or name == "__dict__":
            return SCALAR
        if name == "tb_frame":
            refuse(analysis, atom, name)
        if name in catalogue.scalar_methods or name in _MAPPING_METHODS:
            method = _plain_method(analysis, atom, name)
            return method if to_call else method | SCALAR
        return SCALAR
    if live.is_vouched(atom):
        analysis.trusts = True
        vouching.check_method(analysis, name)
        return only(atom) | SCALAR
    if type(atom) is Super:
        return _get_inherited(analysis, atom, name)
    cls, kind = atom.cls, lookup.kind_of(atom)
    if name in _LABELS and (cls is None or name == "__traceback__"):
        return SCALAR | field(analysis, atom, name) if type(atom) is Own else SCALAR
    if cls is not None and catalogue.kind_of(cls) is None:
        return _get_from_instance(analysis, atom, cls, name)
    if kind is not None:
        return _get_described(analysis, atom, kind, name, to_call)
    if type(atom) is Own:
        return _get_plain(analysis, atom, name, to_call)
    if type(atom) is Constant:
        return _get_live(analysis, atom, name)
    if isinstance(atom, Function) and not name.startswith(_CALLABLE_PREFIXES):
        originals = frozenset(escapes.reachable(analysis, only(atom), _originals))
        return get(analysis, frozenset(a for a in originals if not isinstance(a, Function)), name)
    if type(atom) is Bound and not name.startswith("__"):
        return _get(analysis, atom.function, name, to_call)
    if type(atom) is Method and not name.startswith("_"):
        return NOTHING  # It was data and not a method, and the data is beside it in the value.
    refuse(analysis, atom, name)


def _plain_method(analysis: Analysis, atom: Atom, name: str) -> Value:
    if name.startswith("__") and name not in catalogue.plain_methods:
        refuse(analysis, atom, name)
    return analysis.method(atom, name)


def field(analysis: Analysis, atom: Atom, name: str) -> Value:
    """What an instance itself holds under a name."""
    if type(atom) is Own:
        return analysis.read(analysis.field(atom, name)) | analysis.read(analysis.field(atom, "*"))
    assert type(atom) is Shared
    has_slot = type(classes.find(atom.cls, name)) is types.MemberDescriptorType
    if has_slot or classes.find(atom.cls, "__dict__") is not MISSING:
        return live.follow(analysis, atom, Step.ATTRIBUTE, name)
    return NOTHING


def _get_plain(analysis: Analysis, atom: Own, name: str, to_call: bool) -> Value:
    """An attribute of a builtin container, an exception or other plain data that the code made."""
    if name in _INTO_THE_INTERPRETER:
        refuse(analysis, atom, name)
    if name == "__dict__":
        return _namespace(analysis, atom)
    value = field(analysis, atom, name)
    if name in CAUSES:
        causes = analysis.caught() | analysis.read(atom.items)
        return value | causes | analysis.container(causes)
    is_method = name in catalogue.plain_methods
    if to_call or is_method or name.startswith("__"):
        value |= _plain_method(analysis, atom, name)
    if to_call and is_method:
        return value
    # A library's object may keep what it was given under any name, alone or in a container.
    # The object itself also stands for any other method of its own.
    items = analysis.read(atom.items)
    return value | items if to_call else value | items | SCALAR | only(atom)


def _added_to_instance(analysis: Analysis, atom: Constant, name: str) -> Value | None:
    """What the application has put on a library's object, as in `app.config = ...`."""
    names = classes.instance_dict(atom.target)
    if name not in names:
        analysis.guards.item(names, name)
        return _added_by_subclass(analysis, atom, name)
    if name.startswith("_") and not catalogue.is_application_class(type(atom.target)):
        return None
    label, source = f"{live.label(atom)}.{name}", functools.partial(names.get, name, MISSING)
    analysis.reads(label)
    return live.variable(analysis, (id(names), name), source, label)


def _get_described(analysis: Analysis, atom: Atom, kind: Kind, name: str, to_call: bool) -> Value:
    if type(atom) is Shared:
        live.touch(analysis, atom)
    assigned = field(analysis, atom, name) if type(atom) is Own else NOTHING
    if type(atom) is Constant and name not in kind.attributes:
        added = _added_to_instance(analysis, atom, name)
        if added is not None:
            return added
    if name in kind.attributes:
        return assigned | kind.attributes[name](Call(analysis, Arguments((only(atom),)), name))
    if name in kind.methods and name not in ("__iter__", "__aiter__", "__await__"):
        return assigned | analysis.method(atom, name)
    is_known = name in catalogue.plain_methods or name in catalogue.scalar_methods
    if kind is kinds.FOREIGN and name not in catalogue.plain_methods:
        if not is_known:  # It could be a property of any class.
            refuse(analysis, atom, name)
        return NOTHING
    if kind.otherwise_plain and type(atom) is Own:
        return _get_plain(analysis, atom, name, to_call)
    if name in kind.settable or (assigned and "*" in kind.settable):
        return assigned | SCALAR
    if type(atom) is Constant and name in catalogue.scalar_methods and not name.startswith("_"):
        found = (
            lookup.find(analysis, type(atom.target), each)[0] for each in (name, "__getattr__")
        )
        if all(each is MISSING for each in found):
            return NOTHING  # It has no such method, so this is meant for a scalar beside it.
    refuse(analysis, atom, name)


def _namespace(analysis: Analysis, atom: Atom) -> Value:
    """An instance's `__dict__`, for reading."""
    if type(atom) is Own:
        values = analysis.all_fields(atom)
    elif type(atom) is Shared:
        _require_understood(analysis, atom)
        analysis.reads(atom.path.name)
        values = live.follow(analysis, atom, Step.GRAPH)
    else:
        refuse(analysis, atom, "__dict__")
    return analysis.container(values | SCALAR, "namespace", kinds.FOREIGN)


def field_values(analysis: Analysis, instances: Value) -> Value:
    """All that these instances hold in their attributes."""
    return operations.elements(analysis, get(analysis, instances, "__dict__"))


def _refuse_computed_name(analysis: Analysis, atom: Atom) -> NoReturn:
    why = f"uses an attribute of {live.label(atom)} whose name is computed"
    analysis.refuse("getattr", why, "use a dictionary, or write the name out")


def require_undescribed(analysis: Analysis, atom: Atom) -> type:
    """The class of an instance whose attributes can all be listed, for a name that is computed."""
    cls = atom.cls
    if cls is None or lookup.kind_of(atom) is not None:
        _refuse_computed_name(analysis, atom)
    return cls


def require_no_special_name(analysis: Analysis) -> None:
    """Refuse a computed name in code that spells a special one, as in `f"__{operator}__"`."""
    for frame in analysis.frames:
        constants = frame.code.co_consts
        texts = (*constants, *(part for each in constants if type(each) is tuple for part in each))
        if any(type(each) is str and each.startswith("__") for each in texts):
            why = "uses an attribute whose name is computed, and may be a special one"
            analysis.refuse("getattr", why, "write the name out")


def _is_ordinary_name(name: object) -> bool:
    return type(name) is str and not name.startswith("__") and name != "_abc_impl"


def _any_of_namespace(analysis: Analysis, atom: Constant) -> Value:
    """Any attribute of a module or a class."""
    target = atom.target
    if classes.is_class(target) and lookup.is_ordinary(analysis, target):
        names = [*lookup.declared(analysis, target), *lookup.declared(analysis, type(target))]
        members = enum_members(analysis, target) if classes.is_enum(target) else NOTHING
        names = [name for name in names if not (members and name.startswith("_"))]
        _require_no_inherited_methods(analysis, atom, target)
        return members.union(
            *(_get(analysis, atom, n, False) for n in names if _is_ordinary_name(n))
        )
    namespace = vars(target) if type(target) is types.ModuleType else {"__getattr__": None}
    if "__getattr__" in namespace:
        refuse(analysis, atom, "<any>")
    analysis.guards.size(namespace)
    is_library = catalogue.is_library(classes.name_of(target))
    names = [
        n for n in namespace.copy() if _is_ordinary_name(n) and not (is_library and n[0] == "_")
    ]
    if not is_library:
        analysis.reads(f"{classes.name_of(target)}.<any>")  # Any function may add a global.
    return join(_get(analysis, atom, name, False) for name in names)


def _require_no_inherited_methods(analysis: Analysis, atom: Atom, cls: type) -> None:
    if lookup.kind_of(atom) or classes.is_mutable_container(cls):
        _refuse_computed_name(analysis, atom)


def _any_of_instance(analysis: Analysis, atom: Atom, cls: type) -> Value:
    _require_understood(analysis, atom)
    found = calls.call_special(analysis, atom, "__getattr__", SCALAR)
    if classes.find(cls, "__dict__") is not MISSING or not classes.container_base(cls):
        found |= operations.elements(analysis, _namespace(analysis, atom))
    names = filter(_is_ordinary_name, lookup.declared(analysis, cls))
    return found.union(*(_get(analysis, atom, name, False) for name in names))


def get_any(analysis: Analysis, value: Value) -> Value:
    """An attribute whose name is only known at run time, and is taken not to be a special one."""
    require_no_special_name(analysis)
    found = SCALAR
    for atom in value - analysis.scalars:
        kind = lookup.kind_of(atom)
        if live.is_vouched(atom):
            found |= _get(analysis, atom, "<any>", False)
        elif type(atom) is Constant and kind is None:
            found |= _any_of_namespace(analysis, atom)
        elif type(atom) is Own and atom.cls is None and kind is None:
            found |= analysis.all_fields(atom) | _get_plain(analysis, atom, "<any>", False)
        else:
            cls = require_undescribed(analysis, atom)
            _require_no_inherited_methods(analysis, atom, cls)
            if not (catalogue.is_application_class(cls) or cls is types.SimpleNamespace):
                refuse(analysis, atom, "<any>")
            found |= _any_of_instance(analysis, atom, cls)
    return found


def look_for_any(analysis: Analysis, value: Value) -> None:
    """Ask for an attribute whose name is computed. That runs getters, but gives nothing of them."""
    for atom in value - analysis.scalars:
        if cls := atom.cls:
            special(analysis, atom, "__getattr__")
            if type(atom) is Shared:
                analysis.reads(atom.path.name)
            calls.call_special(analysis, atom, "__getattr__", SCALAR)
            for name in lookup.declared(analysis, cls):
                if classes.find(type(classes.find(cls, name)), "__get__") is not MISSING:
                    defined(analysis, cls, name, atom)
            if type(atom) is Shared and lookup.kind_of(atom):
                refuse(analysis, atom, "<any>")  # A library's property may fill a cache.
        elif type(atom) is Constant:
            if type(atom.target) is types.ModuleType and "__getattr__" not in vars(atom.target):
                analysis.guards.item(vars(atom.target), "__getattr__")
            else:
                _any_of_namespace(analysis, atom)
            analysis.reads(live.label(atom))
        elif (kind := lookup.kind_of(atom)) is kinds.FOREIGN:
            refuse(analysis, atom, "<any>")
        elif kind is not None:
            for name in kind.attributes:
                _get(analysis, atom, name, False)


def _get_from_instance(analysis: Analysis, atom: Atom, cls: type, name: str) -> Value:
    _require_understood(analysis, atom)
    if name == "__dict__":
        return _namespace(analysis, atom)
    if (
        name in ("name", "value")
        and classes.is_enum(cls)
        and not lookup.find(analysis, cls, name)[1]
    ):
        name = f"_{name}_"
    found, is_applications = lookup.find(analysis, cls, name)
    if is_applications:
        value = _member(analysis, cls, name, found, atom)
        comes_first = type(found) in (property, classes.TUPLE_FIELD)
        return value if comes_first else value | field(analysis, atom, name)
    value = field(analysis, atom, name)
    if found is not MISSING:
        return value | _get_from_base(analysis, atom, name, found)
    kind = lookup.kind_of(atom)
    if kind is not None and name in kind.attributes:
        value |= _get_described(analysis, atom, kind, name, False)
    elif type(atom) is Own and classes.inherits(cls, BaseException) and not value:
        value = analysis.read(atom.items) | analysis.plain()  # A library's base class may set it.
    fallback = special(analysis, atom, "__getattr__")
    return value | calls.call_with(analysis, fallback or NOTHING, analysis.literal(name))


def _get_from_base(analysis: Analysis, atom: Atom, name: str, found: object) -> Value:
    """An attribute that an instance inherits from a library's class."""
    kind = lookup.kind_of(atom)
    if kind is not None and (name in kind.methods or not name.startswith("__")):
        return _get_described(analysis, atom, kind, name, False)
    if type(atom) is Own:
        return _get_plain(analysis, atom, name, callable(found))
    assert type(atom) is Shared
    if classes.is_enum(atom.cls) and not name.startswith("__"):
        return _get(analysis, _A_SCALAR, name, False)
    if not callable(found) and name != "maxlen":
        refuse(analysis, atom, name)
    live.touch(analysis, atom)
    return _plain_method(analysis, atom, name)


def _get_inherited(analysis: Analysis, atom: Super, name: str) -> Value:
    """An attribute of `super()`."""
    receiver, instance = atom.receiver, None
    if type(receiver) is Constant:
        cls = receiver.target
    else:
        cls, instance = receiver.cls, receiver
    if type(receiver) is Constant and not classes.is_class(cls):
        refuse(analysis, receiver, name)
    if not classes.is_class(cls) or atom.after not in classes.mro(cls):
        return NOTHING
    found, is_applications = lookup.find(analysis, cls, name, atom.after)
    if is_applications:
        return _member(analysis, cls, name, found, instance)
    if instance is None or name == "__new__":
        return live.constant(analysis, found, name)
    return _get_from_base(analysis, instance, name, found)


def _get_live(analysis: Analysis, atom: Constant, name: str) -> Value:
    """An attribute of an existing module, function or class."""
    target = atom.target
    if marks.is_threadsafe(target):
        return vouching.attribute(analysis, target, name)
    if classes.is_class(target):
        return _get_from_class(analysis, atom, name)
    if type(target) is object:
        return NOTHING
    names = classes.instance_dict(target)
    has_names = type(target) in (types.ModuleType, FunctionType)
    if has_names and (name in names or not hasattr(type(target), name)):
        label = f"{classes.name_of(target)}.{name}"
        value = live.entry(analysis, names, name, label)
        if value or (type(target) is FunctionType):
            return value
    refuse(analysis, atom, name)


def _get_from_class(analysis: Analysis, atom: Constant, name: str) -> Value:
    cls = atom.target
    special(analysis, atom, name)
    if name == "__members__" and classes.is_enum(cls):
        return analysis.dictionary(SCALAR, enum_members(analysis, cls))
    found, is_applications = lookup.find(analysis, cls, name)
    if classes.added_metaclasses(cls) and not name.startswith("__"):
        inherited, is_added = lookup.find(analysis, type(cls), name)
        if is_added and (found is MISSING or type(inherited) is property):
            return _from_metaclass(analysis, atom, name, inherited)
        if is_added and type(inherited) not in (FunctionType, *catalogue.simple_scalars):
            refuse(analysis, atom, name)  # It may be a descriptor that comes first.
    if is_applications and name != "__dict__":
        return _member(analysis, cls, name, found, None)
    if classes.is_enum(cls) and name in classes.find(cls, "_member_map_"):
        return SCALAR
    if found is MISSING and not hasattr(type, name):
        if rebinding.is_rebound_on_class(cls, name):
            return _member(analysis, cls, name, found, None)
        return NOTHING
    is_unbound = type(found) in classes.METHODS
    if type(found) is classmethod and catalogue.rule_for(found.__func__) is not None:
        return analysis.bound(only(analysis.constant(found.__func__)), atom)
    if type(found) in (classmethod, staticmethod):
        found = found.__func__
    if catalogue.rule_for(found) is not None or name == "__new__":
        return only(analysis.constant(found))
    if is_unbound and (catalogue.is_scalar(cls) or lookup.is_ordinary(analysis, cls)):
        return _unbound(analysis, name, found)
    if catalogue.is_scalar(cls):
        return _get(analysis, _A_SCALAR, name, False)
    if catalogue.is_scalar(type(found)) and found is not MISSING:
        return SCALAR
    refuse(analysis, atom, name)


def _from_metaclass(analysis: Analysis, atom: Constant, name: str, found: object) -> Value:
    if type(found) is functools.cached_property or rebinding.is_rebound_on_class(atom.target, name):
        refuse(analysis, atom, name)
    return _member(analysis, type(atom.target), name, found, atom)


def _unbound(analysis: Analysis, name: str, found: object) -> Value:
    """A library's method that is taken from its class, as in `dict.get(table, key)`."""

    def run(arguments: Arguments) -> Value:
        methods = join(
            _get_from_base(analysis, atom, name, found)
            if atom.cls
            else _get(analysis, atom, name, True)
            for atom in arguments.get(0)
        )
        return calls.call(analysis, methods, arguments.without(1))

    return calls.native(analysis, name, run)


def builtin_method(analysis: Analysis, target: Any) -> Value:
    """A builtin type's method that was put in a variable, as in `lower = str.lower`."""
    if type(target) in classes.C_METHODS:
        return _get_from_class(analysis, analysis.constant(target.__objclass__), target.__name__)
    owner = target.__self__ if type(target) is types.BuiltinFunctionType else None
    if owner is None or type(owner) is types.ModuleType:
        return NOTHING
    value = live.constant(analysis, owner, f"the owner of {target.__name__}")
    return get(analysis, value, target.__name__, True)


def match_class(
    analysis: Analysis, subject: Value, pattern: Value, count: int, names: tuple[str, ...]
) -> Value:
    """The tuple of attributes that a class pattern takes out of its subject, or None."""
    parts = [NOTHING] * (count + len(names))
    for atom in pattern:
        if type(atom) is not Constant or not classes.is_class(atom.target):
            refuse(analysis, atom, "__match_args__")
        special(analysis, atom, "__instancecheck__")
        registries.read_subclasses(analysis, atom.target)
        cls, matching = atom.target, subject
        if type(cls) is type and catalogue.is_application_class(cls):
            matching = frozenset(
                each
                for each in subject
                if classes.inherits(each.cls or object, cls) or lookup.kind_of(each)
            )
        positional = lookup.find(analysis, cls, "__match_args__")[0]
        positional = positional[:count] if type(positional) is tuple else ("",) * count
        for index, name in enumerate((*positional, *names)):
            parts[index] |= get(analysis, matching, name) if name else matching
    return analysis.record(*parts) | SCALAR

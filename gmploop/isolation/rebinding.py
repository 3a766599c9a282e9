"""Finds out which globals, class attributes and closure variables any function assigns to.

Such a name is shared data and not a constant. The answer comes from the code of the application's
modules, each read once. An assignment that this misses, such as `setattr` with a computed name,
is reflection: a guard notices it before the next step.
"""

import builtins
import gc
import inspect
import sys
import threading
import weakref
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

from gmploop.isolation import bytecode, catalogue, classes
from gmploop.isolation.bytecode import Instruction

_REFLECTION = frozenset({"setattr", "delattr", "globals", "vars", "__dict__"})
_CLASS_VARIABLES = frozenset({"cls", "klass", "class_", "owner", "mcs"})
_CONSTRUCTORS = frozenset({"__init__", "__new__", "__post_init__"})
_SUSPENDS = inspect.CO_COROUTINE | inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR
_SEARCH_DEPTH, _SEARCH_WIDTH = 6, 2000

# All guarded by _lock while they are written. They only grow, and readers do single look-ups.
_lock = threading.RLock()
_modules_seen = 0
_sizes: dict[int, int] = {}
"""The size of each namespace, by identity, when it was last read."""
_scanned: weakref.WeakValueDictionary[int, CodeType] = weakref.WeakValueDictionary()
_parents: weakref.WeakValueDictionary[int, CodeType] = weakref.WeakValueDictionary()
_assigned: dict[tuple[int, str], weakref.ref[CodeType]] = {}
"""By the identity of a class or namespace, and a name in it: the code that assigns there."""
# By attribute name, some code that assigns to it on an object that is not known: on any object, on
# what may be a class, and on `self` outside a constructor.
_on_anything: weakref.WeakValueDictionary[str, CodeType] = weakref.WeakValueDictionary()
_on_a_class: weakref.WeakValueDictionary[str, CodeType] = weakref.WeakValueDictionary()
_on_self: weakref.WeakValueDictionary[str, CodeType] = weakref.WeakValueDictionary()
_assigners: dict[str, weakref.WeakSet[CodeType]] = {}
"""All the code behind each name in `_on_anything`. Guarded by _lock, also when it is read."""


def _functions(namespace: dict[str, Any]) -> Iterator[FunctionType]:
    """The functions of a module, also those inside classes, decorators and registries."""
    module = namespace.get("__name__")
    level = [value for name, value in list(namespace.items()) if name != "__builtins__"]
    seen = {id(namespace)}
    for _ in range(_SEARCH_DEPTH):
        following: list[Any] = []
        holders: list[Any] = []
        for each in level:
            cls = type(each)
            if cls in catalogue.simple_scalars or cls is ModuleType or id(each) in seen:
                continue
            seen.add(id(each))
            if cls is FunctionType:
                if each.__globals__ is namespace:
                    yield each
                following += (*(each.__closure__ or ()), *vars(each).values())
            elif classes.is_class(each):
                if classes.module_of(each) == module:
                    following += classes.namespace_of(each).values()
            elif cls not in classes.CONTAINERS or len(each) <= _SEARCH_WIDTH:
                holders.append(each)
        if holders:
            following += gc.get_referents(*holders)  # One call, since each stops every thread.
        level = following[: len(namespace) + 10 * _SEARCH_WIDTH]


def _nested(code: CodeType) -> list[CodeType]:
    return [constant for constant in code.co_consts if type(constant) is CodeType]


def _target(listing: list[Instruction], index: int) -> int:
    """The index of the instruction that gave the object to which `listing[index]` assigns."""
    name = listing[index].argument
    if listing[index - 1].name == "swap":  # An augmented assignment reads the attribute first.
        for earlier in range(index - 2, 1, -1):
            if listing[earlier][:2] == ("attribute", name) and listing[earlier - 1].name == "copy":
                return earlier - 2
    return index - 1


def resolve(listing: list[Instruction], index: int, namespace: dict[str, Any]) -> Any:
    """The live object that a dotted name, or a local alias of one, stands for."""
    operation, argument, _ = listing[index]
    if operation == "global":
        return namespace.get(argument, classes.MISSING)
    if operation in ("attribute", "method"):
        owner = resolve(listing, index - 1, namespace)
        if type(owner) is ModuleType:
            return vars(owner).get(argument, classes.MISSING)
        if classes.is_class(owner):
            return classes.find(owner, argument)
    if operation == "load":
        for earlier in range(index - 1, 0, -1):
            if listing[earlier][:2] == ("store", argument):
                return resolve(listing, earlier - 1, namespace)
    return classes.MISSING


def _note(owner: object, name: str, code: CodeType) -> None:
    key = id(owner), name
    forget = _assigned.pop
    _assigned.setdefault(key, weakref.ref(code, lambda _: forget(key, None)))


def _class_around(code: CodeType, namespace: dict[str, Any]) -> type | None:
    found = namespace.get(code.co_qualname.partition(".")[0])
    return found if classes.is_class(found) else None


def _scan_attribute_store(code: CodeType, index: int, namespace: dict[str, Any]) -> None:
    listing = bytecode.instructions(code)
    name, source = listing[index].argument, _target(listing, index)
    operation, argument, _ = listing[source]
    variable = ""
    if operation in ("load", "load_cell"):
        variable = bytecode.decode(code).variables[argument]
    owner = resolve(listing, source, namespace)
    if classes.is_class(owner):
        _note(owner, name, code)
    elif type(owner) in (ModuleType, FunctionType):
        _note(vars(owner), name, code)
    elif variable == "self":
        if code.co_name not in _CONSTRUCTORS:
            _on_self[name] = code
    else:
        _on_anything[name] = code
        _assigners.setdefault(name, weakref.WeakSet()).add(code)
        computed = operation in ("call", "get_item") or argument == "__class__"
        is_receiver = bool(variable) and code.co_varnames[: min(code.co_argcount, 1)] == (variable,)
        is_receiver &= "." in code.co_qualname.rpartition("<locals>.")[2]
        if computed or is_receiver or variable in _CLASS_VARIABLES or variable[:1].isupper():
            _on_a_class[name] = code
            if (is_receiver or operation != "get_item") and (cls := _class_around(code, namespace)):
                _note(cls, name, code)  # What it replaces may be a function.


def _scan(code: CodeType, namespace: dict[str, Any]) -> None:
    """Note what this code, and all the code inside it, assigns to."""
    if _scanned.get(id(code)) is code:
        return
    _scanned[id(code)] = code
    for child in _nested(code):
        _parents[id(child)] = code
        _scan(child, namespace)
    # A compiled Jinja template says `context.vars`, which is not the builtin.
    if not _REFLECTION.isdisjoint(code.co_names) and "__jinja_template__" not in namespace:
        for constant in code.co_consts:
            if type(constant) is str:
                _on_anything[constant] = _on_a_class[constant] = code
        for keywords in code.co_consts if "globals" in code.co_names else ():
            for name in keywords if type(keywords) is tuple else ():  # `globals().update(a=1)`
                if type(name) is str:
                    _note(namespace, name, code)
    if bytecode.stores_names(code):
        for index, (operation, name, _) in enumerate(bytecode.instructions(code)):
            if operation == "store_global":
                _note(namespace, name, code)
            elif operation in ("set_attribute", "delete_attribute"):
                _scan_attribute_store(code, index, namespace)


def survey_namespace(namespace: dict[str, Any], code: CodeType | None = None) -> None:
    """Read a module's functions, unless that was done since it last grew."""
    unseen = code is not None and _scanned.get(id(code)) is not code
    with _lock:
        if unseen or _sizes.get(id(namespace)) != len(namespace):
            _sizes[id(namespace)] = len(namespace)
            for function in _functions(namespace):
                _scan(function.__code__, namespace)
            if code is not None:
                _scan(code, namespace)


def survey_application() -> None:
    """Read the modules that are not installed libraries. Those are read if the code enters them."""
    global _modules_seen
    with _lock:
        if _modules_seen == len(sys.modules):
            return
        _modules_seen = len(sys.modules)
        for name, module in sys.modules.copy().items():
            if type(module) is ModuleType and not catalogue.is_library(name):
                file = vars(module).get("__file__")
                if name == "__main__" or type(file) is not str or not classes.is_installed(file):
                    survey_namespace(vars(module))


def _is_function_like(value: object) -> bool:
    """A name alone says too little of these: nearly always it is some instance's attribute."""
    is_descriptor = classes.find(type(value), "__get__") is not classes.MISSING
    return is_descriptor or catalogue.is_known_by_identity(type(value))


def is_rebound(namespace: dict[str, Any], name: str) -> bool:
    """Whether some function assigns to this global or attribute of a function."""
    if (id(namespace), name) in _assigned:
        return True
    if name.startswith("__"):  # As in `wrapper.__name__ = ...`, which says nothing of a module.
        return False
    return name in _on_anything and not _is_function_like(
        namespace.get(name, vars(builtins).get(name))
    )


def is_rebound_on_class(cls: type, name: str, *, directly: bool = False) -> bool:
    """A class that is read `directly`, and not through an instance, may be used as a namespace."""
    if any((id(base), name) in _assigned for base in classes.mro(cls)):
        return True
    if name not in (_on_anything if directly else _on_a_class):
        return False
    value = classes.find(cls, name)
    return not (_is_function_like(value) or (name == "__hash__" and value is None))


def is_assigned_after_construction(name: str) -> bool:
    return name in _on_anything or name in _on_self


def is_assigned_beside(name: str, other: str) -> bool:
    """Whether a function that assigns to this attribute of anything also uses the other name."""
    with _lock:
        return any(other in code.co_names for code in _assigners.get(name, ()))


def _stores(code: CodeType, name: str) -> list[int]:
    """The blocks that assign to a closure variable, once for each assignment."""
    program = bytecode.decode(code)
    return [
        start
        for start, block in program.blocks.items()
        for operation, slot, _ in block.instructions
        if operation in ("store_cell", "delete_cell") and program.variables[slot] == name
    ]


def is_assigned_within(code: CodeType, name: str) -> bool:
    """Whether a function inside this code assigns to its variable."""
    return any(
        name in child.co_freevars and (_stores(child, name) or is_assigned_within(child, name))
        for child in _nested(code)
    )


def is_rebound_variable(code: CodeType, name: str) -> bool:
    """Whether a free variable of this code may be assigned while closures over it exist."""
    owner: CodeType | None = code
    while owner is not None and name not in owner.co_cellvars:
        owner = _parents.get(id(owner))
    if owner is None:
        # Generated code, such as a dataclass's, has no enclosing function left to read.
        return name != "__class__" and not code.co_filename.startswith("<string")
    if is_assigned_within(owner, name):
        return True
    if not owner.co_flags & _SUSPENDS:
        return False  # It cannot run between two steps of its closures.
    stores = _stores(owner, name)
    if len(stores) + (name in owner.co_varnames) > 1:
        return True
    return any(start in bytecode.decode(owner).after(start) for start in stores)


def is_mentioned(*names: str) -> bool:
    """Whether a function of the application names one of these attributes or globals."""
    with _lock:
        return any(name in code.co_names for code in _scanned.values() for name in names)

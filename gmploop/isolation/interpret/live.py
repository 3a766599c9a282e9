"""Turns live objects into abstract values, and records what that assumes."""

from __future__ import annotations

import builtins
from collections.abc import Iterable
from functools import partial
from itertools import chain, islice
from types import CodeType, FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any, NoReturn

from gmploop.compat import recompiled
from gmploop.isolation import catalogue
from gmploop.isolation.domain.analysis import HAND_BACK, Analysis, once
from gmploop.isolation.domain.guards import Source
from gmploop.isolation.domain.shared import Path, Step
from gmploop.isolation.domain.values import (
    NOTHING,
    SCALAR,
    SLICE,
    Arguments,
    Atom,
    Constant,
    Own,
    Shared,
    Value,
    join,
    only,
)
from gmploop.isolation.facts import classes, marks, rebinding, survey
from gmploop.isolation.facts.classes import MISSING
from gmploop.isolation.facts.graphs import MAXIMUM_GIVEN, MAXIMUM_OBJECTS, TooLargeError, of_type
from gmploop.isolation.interpret import attributes, vouching
from gmploop.isolation.rules import Call, Kind

_SURVEY_COST = 64
"""The steps that a new path counts as, which is enough to have the clock read."""
_LONGEST_PATH = 7
_TRANSITIVE_STEPS = (Step.NESTED, Step.GRAPH)

_VOUCHED = Kind("an object declared thread-safe", threadsafe=True)
"""Whatever comes out of it is vouched for too."""


def vouched(analysis: Analysis) -> Value:
    return _representative(analysis, _VOUCHED) | SCALAR


def is_vouched(atom: Atom) -> bool:
    return type(atom) is Own and atom.kind is _VOUCHED


@once()
def _representative(analysis: Analysis, kind: Kind) -> Value:
    """The one atom that stands for every existing instance of a thread-safe kind."""
    return analysis.container(SCALAR, "existing", kind)


def _is_described_method(method: Any) -> bool:
    """Whether a table knows this bound method by its name, and not as a function."""
    function, owner = method.__func__, method.__self__
    cls = owner if classes.is_class(owner) else type(owner)
    if type(function) is not FunctionType:
        return False
    kind = catalogue.kind_of(cls)
    if catalogue.rule_for(function) is not None and not (
        kind and function.__name__ in kind.methods
    ):
        return False
    return not catalogue.is_analysed(function.__code__, function.__globals__) and (
        catalogue.member(cls, function.__name__) is function
    )


def _pinned(analysis: Analysis, target: Any, name: str) -> Value:
    """The value of an object that is known by identity, or was declared thread-safe."""
    analysis.spend(1)
    if type(target) is MethodType:
        function = constant(analysis, target.__func__, name)
        receivers = constant(analysis, target.__self__, "self")
        if _is_described_method(target):
            return attributes.get(analysis, receivers, target.__func__.__name__, True)
        return join(analysis.bound(function, receiver) for receiver in receivers)
    if not catalogue.is_known_by_identity(type(target)):
        return vouched(analysis)
    return only(analysis.constant(target))


def _run_scalar_hooks(analysis: Analysis, objects: Iterable[object]) -> None:
    for hook in filter(None, map(catalogue.scalar_hook, set(map(type, objects)))):
        hook(Call(analysis, Arguments(), "a constant"))


def _atoms(analysis: Analysis, path: Path) -> Value:
    """What lies at the end of a path."""
    if path.fixed:  # Otherwise the code is a reader already.
        _run_scalar_hooks(analysis, path.objects)
    value = join(_pinned(analysis, target, path.name) for target in path.pinned)
    for cls in path.types:
        analysis.spend(1)
        kind = catalogue.kind_of(cls)
        if marks.is_threadsafe_class(cls):
            value |= vouching.instance_of(analysis, cls)
        elif kind is not None and kind.threadsafe:
            value |= _representative(analysis, kind)
        else:
            if catalogue.is_application_class(type(cls)) and not classes.has_ordinary_metaclass(
                cls
            ):
                cls = classes.Unknown
            value |= only(analysis.atom(Shared, (path, id(cls)), path=path, cls=cls))
    return value


def constant(analysis: Analysis, target: Any, name: str) -> Value:
    """The value of an object whose identity is guarded."""
    cls = type(target)
    if cls is str or cls is bool or target is None:
        return analysis.literal(target)
    if cls in catalogue.simple_scalars:
        _run_scalar_hooks(analysis, [target])
        return NOTHING if target is MISSING else SCALAR
    if cls in (tuple, frozenset) and set(map(type, target)) - {slice} <= catalogue.simple_scalars:
        _run_scalar_hooks(analysis, target)
        return SCALAR
    if cls is slice:
        return SLICE
    if catalogue.is_known_by_identity(cls):
        return _pinned(analysis, target, name)
    return _constant_data(analysis, target, name)


@once(lambda target, name: id(target))
def _constant_data(analysis: Analysis, target: object, name: str) -> Value:
    path = Path(name, [target], fixed=True)
    analysis.roots.append((path, None))
    return _atoms(analysis, path) or SCALAR


@once(lambda key, source, name: key)
def variable(analysis: Analysis, key: tuple[int, str], source: Source, name: str) -> Value:
    """The value of a name that some function assigns to."""
    why = f"reads {name}, which a function assigns to"
    analysis.reads(name, why, "assign it only once", by_path=True)
    analysis.accesses.note_reads(analysis, [key[1].strip("<>")])
    path = Path(name, [source()], fixed=False)
    analysis.roots.append((path, source))
    return _atoms(analysis, path) | SCALAR


@once(lambda key, source, name: key)
def inherited(analysis: Analysis, key: object, source: Source, name: str) -> Value:
    """A value that each task gets from its creator, and that nobody else can replace."""
    path = Path(name, [source()], fixed=True)
    analysis.roots.append((path, source))
    analysis.context_roots.append((path, source))
    return _atoms(analysis, path) | SCALAR


def argument(analysis: Analysis, index: int, target: object, name: str, *, fixed: bool) -> Value:
    """The value of a task's argument. The verdict can be checked against another task's."""
    if index not in analysis.argument_roots:
        analysis.argument_roots[index] = Path(name, [target], fixed=fixed, limit=MAXIMUM_GIVEN)
    path = analysis.argument_roots[index]
    if not fixed:
        analysis.reads(name, f"reads {name}, which a function assigns to", "pass it as an argument")
        analysis.accesses.note_reads(analysis, [name])
    return _atoms(analysis, path) | SCALAR


def entry(analysis: Analysis, namespace: dict[str, Any], name: str, label: str = "") -> Value:
    """The value of a global, or of an attribute of a module or function."""
    is_code = catalogue.is_known_by_identity(type(namespace.get(name, vars(builtins).get(name))))
    is_setting = name in namespace and type(namespace.get(name)) in catalogue.simple_scalars
    if (is_setting or not survey.is_library(namespace)) and analysis.is_rebound(
        (id(namespace), name),
        partial(rebinding.is_rebound, namespace, name),
        is_unlikely=is_code or (name in namespace and survey.is_installed(namespace)),
    ):
        source = partial(namespace.get, name, MISSING)
        return variable(analysis, (id(namespace), name), source, label or name)
    return constant(analysis, analysis.guards.item(namespace, name), label or name)


@once(lambda namespace, name: (id(namespace), name))
def global_name(analysis: Analysis, namespace: dict[str, Any], name: str) -> Value:
    value = entry(analysis, namespace, name)
    if name not in namespace:
        outer = namespace.get("__builtins__", builtins)
        value |= entry(analysis, vars(outer) if type(outer) is ModuleType else outer, name)
    if not value:
        analysis.refuse(name, f"uses the name {name}, which is not defined yet", "define it")
    return value


@once()
def free_variable(analysis: Analysis, function: FunctionType, index: int) -> Value:
    code = recompiled.original(function.__code__)
    name, source = code.co_freevars[index], analysis.guards.closure_variable(function, index)
    if source() is MISSING or is_rebound_variable(analysis, code, name):
        return variable(analysis, (id(function), f"<{name}>"), source, name)
    return constant(analysis, analysis.guards.value(source), name)


@once(lambda code, name: (id(code), name))
def is_rebound_variable(analysis: Analysis, code: CodeType, name: str) -> bool:
    return rebinding.is_rebound_variable(code, name)


def _child(analysis: Analysis, path: Path, cls: type, step: Step, key: Any, fixed: bool) -> Path:
    analysis.spend(_SURVEY_COST)
    try:
        return path.child(cls, step, key, fixed=fixed)
    except TooLargeError:
        refuse_large(analysis, path.name)


def refuse_large(analysis: Analysis, name: str) -> NoReturn:
    why = f"reads {name}, which is too large or too deep to check"
    analysis.refuse(name, why, "if nothing writes it, declare it with gmploop.threadsafe()")


@once()
def has_custom_keys(analysis: Analysis, atom: Shared) -> bool:
    """Whether a look-up in these dictionaries may run the application's `__eq__`.

    No guard watches this, since every key would have to be checked for each look-up of one.
    """
    keys = chain.from_iterable(map(dict.keys, of_type(atom.path.objects, atom.cls)))
    analysis.spend(_SURVEY_COST)
    return any(
        catalogue.is_application_class(cls) and type(classes.find(cls, "__eq__")) is FunctionType
        for cls in set(map(type, islice(keys, MAXIMUM_OBJECTS)))
    )


def _owner(analysis: Analysis, path: Path, cls: type) -> Path:
    """Where steps go on from. Code that walks a recursive structure must run out of paths."""
    _, step, _ = path.edge
    parent = path.parent
    if step in _TRANSITIVE_STEPS or parent is None:
        return path
    if parent.edge[1] is Step.GRAPH or (
        parent.edge[1] is Step.NESTED and step is not Step.ATTRIBUTE
    ):
        return parent
    repeated = step is Step.ATTRIBUTE and any(path.edge == each.edge for each in path.ancestors())
    if repeated or path.depth >= _LONGEST_PATH:
        return _transitive(analysis, path, cls, Step.GRAPH)
    return path


def _transitive(analysis: Analysis, path: Path, cls: type, step: Step) -> Path:
    """The path to all that lies below this one, at any depth."""
    if path.edge[1] in (step, Step.GRAPH):
        return path
    child = _child(analysis, path, cls, step, None, True)
    child.fixed = child.fixed and all(map(classes.is_immutable_class, child.types))
    return child


@once(lambda atom, step, key=None: (atom, step, key))
def follow(analysis: Analysis, atom: Shared, step: Step, key: Any = None) -> Value:
    """Take one step into shared data."""
    if step in _TRANSITIVE_STEPS:
        path = _transitive(analysis, atom.path, atom.cls, step)
        value = _atoms(analysis, path)
    else:
        path = _child(analysis, atom.path, atom.cls, step, key, _is_fixed(atom.cls, step, key))
        value = _atoms(analysis, path)
        value = frozenset(
            _with_bounded_path(analysis, each)
            if type(each) is Shared and each.path is path
            else each
            for each in value
        )
    if not path.fixed:
        with analysis.reading_setup(atom in analysis.setup and step is Step.KEY):
            analysis.reads(atom.path.name, by_path=True)
        holders = [atom.path, path] if step in _TRANSITIVE_STEPS else [atom.path]
        analysis.accesses.note_reads(
            analysis, [(id(atom.cls), key)] if step is Step.ATTRIBUTE else holders
        )
    return value | SCALAR


def _with_bounded_path(analysis: Analysis, atom: Shared) -> Shared:
    owner = _owner(analysis, atom.path, atom.cls)
    return analysis.atom(Shared, (owner, id(atom.cls)), path=owner, cls=atom.cls)


def _is_fixed(cls: type, step: Step, key: Any) -> bool:
    if step is Step.REFERENTS:
        return cls is MappingProxyType
    if step is not Step.ATTRIBUTE:
        return classes.container_base(cls) in (tuple, frozenset)
    if classes.is_enum(cls):
        return not rebinding.is_assigned_after_construction(key)
    return classes.is_immutable_class(cls)


def touch(analysis: Analysis, atom: Shared) -> None:
    """Note a look at a shared object itself, such as at its length."""
    if not classes.is_immutable_class(atom.cls):
        analysis.reads(atom.path.name, by_path=True)
        analysis.accesses.note_reads(analysis, [atom.path])


def refuse_write(analysis: Analysis, atom: Atom, what: str = "") -> NoReturn:
    name = label(atom) + what
    analysis.refuse(name, f"changes the shared {name}", HAND_BACK)


def label(atom: Atom) -> str:
    """What to call an atom in a reason."""
    if type(atom) is Shared:
        return atom.path.name
    if type(atom) is Constant:
        kind = catalogue.kind_of(type(atom.target))
        return kind.name if kind else classes.name_of(atom.target)
    if type(atom) is Own and atom.cls is not None:
        return classes.name_of(atom.cls)
    return atom.kind.name if type(atom) is Own and atom.kind else "an object"

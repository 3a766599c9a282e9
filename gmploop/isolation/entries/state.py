"""Lists what a library keeps between calls, so that the audit can see what changes."""

from collections.abc import Iterator
from types import FunctionType, ModuleType
from typing import Any

from gmploop.isolation import catalogue
from gmploop.isolation.entries import holdings
from gmploop.isolation.entries.entry import Entry
from gmploop.isolation.facts import classes, graphs
from gmploop.isolation.facts.graphs import Budget

State = dict[str, list[object]]
"""By the way to each object, what it holds. That is kept alive, so identities can be compared."""


def _parts(entry: Entry, target: Any) -> Iterator[tuple[str, Any]]:
    """What an object holds, each with the step that leads there."""
    cls = type(target)
    if base := classes.container_base(cls):
        yield from (("[...]", each) for each in graphs.contents(base, [target], Budget(1 << 30)))
    if cls is FunctionType and entry.owns(classes.module_of(target)):
        for name, cell in classes.closure_of(target).items():
            yield f".{name}", classes.cell_contents(cell)
        yield ".__defaults__", target.__defaults__
    names: Any = {}
    if isinstance(target, ModuleType):
        names = vars(target)
    elif classes.is_class(target):
        names = classes.namespace_of(target) if holdings.is_from(entry, target) else {}
    elif holdings.is_from(entry, cls) or classes.module_of(cls) in ("types", "_thread"):
        names = classes.instance_dict(target)
        if not names and not classes.is_compiled(cls):
            yield from ((".<slot>", each) for each in graphs.attributes(cls, [target], Budget()))
    for name, value in names.copy().items():
        if not str(name).startswith("__") or not str(name).endswith("__"):
            yield f".{name}", value


def take(entry: Entry, modules: list[ModuleType], variables: dict[str, Any]) -> State:
    """The state of some of the library's modules, and of its objects among these variables."""
    pending: list[tuple[str, Any]] = [(classes.name_of(each), each) for each in modules]
    pending += [
        (name, each)
        for name, each in variables.items()
        if not name.startswith("__") and not isinstance(each, ModuleType)
    ]
    caches = {f".{name}" for name in entry.caches.split()}
    state: State = {}
    seen: set[int] = set()
    for way, target in pending:
        if id(target) in seen or type(target) in catalogue.simple_scalars:
            continue
        seen.add(id(target))
        for step, part in _parts(entry, target):
            if step not in caches and not isinstance(part, ModuleType):
                state.setdefault(way + step, []).append(part)
                pending.append((way + step, part))
    return state


def _is_same(old: object, new: object) -> bool:
    is_value = type(old) is type(new) and type(old) in catalogue.simple_scalars
    return old is new or (is_value and old == new)


def changes(before: State, after: State) -> list[str]:
    """The ways to all that differs, without those that only lead on from one of them."""
    found: list[str] = []
    for way in sorted(before.keys() | after.keys(), key=len):
        old, new = before.get(way, []), after.get(way, [])
        differs = len(old) != len(new) or not all(map(_is_same, old, new))
        if differs and not way.startswith(tuple(found)):
            found.append(way)
    return found

"""What a call into a library with an entry does.

One rule finds the callbacks: any function, class or object of the application's that the arguments,
the receiver or the library's settings can reach may be used, with anything else that they reach.

All the objects that the code makes with one library are a single atom, since they may refer to one
another. It also stands for the plain data that they give.
"""

import functools
import re
import sys
from collections.abc import Callable, Hashable, Iterator
from contextvars import ContextVar
from importlib import import_module
from importlib.util import find_spec
from logging import Logger
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any, TypeGuard

from gmploop.compat import versions
from gmploop.isolation import catalogue
from gmploop.isolation.domain import kinds
from gmploop.isolation.domain.analysis import Analysis, once
from gmploop.isolation.domain.shared import Step
from gmploop.isolation.domain.values import (
    NOTHING,
    SCALAR,
    Arguments,
    Atom,
    Constant,
    Method,
    Own,
    Shared,
    Value,
    join,
    only,
)
from gmploop.isolation.entries import holdings, locks
from gmploop.isolation.entries.entry import CALLS, Entry
from gmploop.isolation.entries.shipped import ENTRIES
from gmploop.isolation.facts import bytecode, classes, rebinding, survey
from gmploop.isolation.interpret import (
    attributes,
    calls,
    escapes,
    live,
    lookup,
    operations,
    patches,
    registries,
    special_methods,
)
from gmploop.isolation.libraries import decimal, logging, settings
from gmploop.isolation.libraries.standard import BUFFER
from gmploop.isolation.libraries.system import FILE, PATH
from gmploop.isolation.rules import Call, Effect, Kind, Look

_NAMES_A_FILE = re.compile(r"path|buf|file|^fp$|^io$|^out|writer|where|sink|source")
_SHARED_SELF = Kind("an object that a library shares among its callers", read_only=True)
_FOR_PYTHON = ("_abc_impl", "__annotate__", "__annotate_func__", "__init_subclass__")
_METHODS = (FunctionType, staticmethod, classmethod)

Caller = Callable[[Value], Value]
"""Calls the application's code with all that a library may give it, and returns the results."""

# Used only during an analysis, under the judges' lock.
_patches: dict[Entry, holdings.Patches] = {}


# What a verdict that uses the library rests on.


@functools.cache
def _foreign_plugin(entry: Entry) -> str | None:
    from importlib import metadata  # It is slow to import and to search.

    points = (
        each for group in entry.plugins.split() for each in metadata.entry_points(group=group)
    )
    return next((each.value for each in points if not entry.owns(each.module)), None)


def _named_namespaces(entry: Entry) -> list[Any]:
    """The classes that the entry names, and their bases."""
    named = (holdings.locate(name) for _, name in entry.everything() if ":" in name)
    bases = (base for each in named if classes.is_class(each) for base in classes.mro(each))
    return list({id(each): each for each in bases if entry.owns(classes.module_of(each))}.values())


def is_off_limits(entry: Entry, name: str) -> bool:
    """Whether an attribute may be a container that a class has, or an async method."""
    return name in _patches[entry].off_limits


def _patches_of(entry: Entry) -> holdings.Patches:
    if entry not in _patches or _patches[entry].found or not _patches[entry]():
        starts = functools.partial(holdings.namespaces_of, entry)
        _patches[entry] = holdings.Patches(entry, starts)
    return _patches[entry]


@functools.cache
def _words_in(file: str) -> frozenset[str]:
    try:
        return frozenset(re.findall(r"\w+", Path(file).read_text(errors="replace")))
    except OSError:
        return frozenset()


def _mentioned(analysis: Analysis, names: list[str]) -> list[str]:
    """The names that the application uses. Only its source shows those used at the top level."""
    with analysis.off_the_clock(), survey.lock:
        own = [each for each in survey.applications() if names and not each.is_installed]
        words = [_words_in(str(each.namespace().get("__file__"))) for each in own]
    return [n for n in names if rebinding.is_mentioned(n) or any(n in each for each in words)]


@once()
def _changer_of_options(analysis: Analysis, entry: Entry, _: Hashable) -> CodeType | None:
    """A function that may change a variable of the library's, as `bleach.ALLOWED_TAGS` is."""
    options = _patches[entry].options
    for code in settings.naming(analysis, *options):
        for operation, name, _ in bytecode.instructions(code):
            is_used = operation == "attribute" and options.get(name)
            if is_used or (operation == "set_attribute" and name in options):
                return code
    return None


def _used_by(entry: Entry) -> Iterator[Entry]:
    """The entries of the libraries that it uses. It might import them later, on any thread."""
    modules = {part.module for part in versions.parse(entry.read_against)[1:]}
    for other in ENTRIES:
        if other.name in modules and other.locked and find_spec(other.name):
            import_module(other.name)
            catalogue.refresh()
        if other.name in modules and other.name in sys.modules:
            yield other


@once()
def _rely_on(analysis: Analysis, entry: Entry) -> None:
    """Rely on the library being as it was read."""
    with analysis.off_the_clock():
        for other in _used_by(entry):
            _rely_on(analysis, other)
        locks.install(entry)
        found, plugin = _patches_of(entry), entry.plugins and _foreign_plugin(entry)
        named = _named_namespaces(entry)
    # All of a large library would take too long to check before each step.
    analysis.guards.check(holdings.Patches(entry, named.copy))
    for patch in found.found.values():
        patches.refuse(analysis, f"{entry.name} (by {classes.name_of(patch)})", patch)
    if why := versions.unread(entry.read_against, trust_unversioned=True):
        analysis.refuse(entry.name, f"uses {entry.name}, but {why}", catalogue.INSTALL)
    if plugin:
        analysis.refuse(plugin, f"uses {entry.name}, which may load the plugin {plugin}")
    for name in _mentioned(analysis, entry.unless.split()):
        why = f"uses {entry.name}, which is not safe in a program that uses {name}"
        analysis.refuse(name, why, f"do without {name}")
    if entry.catches_warnings and not getattr(sys.flags, "context_aware_warnings", False):
        why = f"uses {entry.name}, which changes the warning filters of the whole process"
        analysis.refuse(entry.name, why, "use free-threaded Python 3.14 or later")


def _settings(entry: Entry) -> list[Any]:
    return list(map(holdings.locate, entry.names["settings"]))


@once()
def _searches(analysis: Analysis, entry: Entry) -> list[holdings.Held]:
    return []


@once(lambda entry, target=None: (entry, id(target)))
def _held(analysis: Analysis, entry: Entry, target: object = None) -> Value:
    """What one of the library's existing objects holds for others, or else its settings do."""
    earlier = _searches(analysis, entry)
    search = next((each for each in earlier if target is not None and each.has_seen(target)), None)
    if search is None:
        starts = functools.partial(_settings, entry) if target is None else [target].copy
        earlier.append(search := holdings.Held(entry, starts))
        analysis.guards.check(search)
        analysis.class_attributes.append(search.state)
    analysis.accesses.note_reads(analysis, search.containers())
    others = _used_by(entry) if target is None else ()
    found = join(_held(analysis, other) for other in others)
    for each in search.found.values():
        name = classes.name_of(each)
        if why := holdings.why_home(entry, each):
            analysis.refuse(name, f"uses {classes.with_article(name)} that {why}")
        if type(each) is ContextVar:
            found |= live.inherited(analysis, each, functools.partial(each.get, None), each.name)
        elif isinstance(each, Logger):
            logging.emit(analysis, [each], SCALAR)
        else:
            found |= live.constant(analysis, each, f"{name} that {entry.name} holds")
    return found


# The rule for callbacks.


def _class_from(entry: Entry, atom: Atom) -> type | None:
    """The class, if the atom is one of the library's classes or instances, or a subclass's."""
    cls = atom.cls
    if type(atom) is Constant:
        cls = atom.target if classes.is_class(atom.target) else type(atom.target)
    if cls is None or classes.inherits(cls, BaseException):
        return None
    return cls if holdings.is_from(entry, cls) else None


def _is_used(entry: Entry, atom: Atom, cls: type, name: str) -> bool:
    """Whether the library may use this member of an application's class."""
    member = classes.find(cls, name)
    if holdings.is_from(entry, cls):  # `holdings` has been through a subclass's data.
        is_made_here = name != "__init__" or type(atom) is Own
        return _is_code(member) and is_made_here and name not in _FOR_PYTHON
    if name in _FOR_PYTHON or name.startswith("__"):  # A look has run the special methods.
        return name in (entry.uses or "").split()
    if type(member) in _METHODS:
        return entry.uses is None or name in entry.uses.split()
    is_shown = lookup.kind_of(atom) is not None and not _is_code(member)
    return not is_shown and (entry.uses is None or "@property" in entry.uses)


def _run_members(analysis: Analysis, entry: Entry, atom: Atom, cls: type, run: Caller) -> Value:
    """Use what the application defines in a class, and give the results."""
    names = [name for name in lookup.declared(analysis, cls) if _is_used(entry, atom, cls, name)]
    members = {name: attributes.defined(analysis, cls, name, atom) or NOTHING for name in names}
    for name, value in members.items() if holdings.is_from(entry, cls) else ():
        if why := entry.refusals.get(f".{name}"):
            analysis.refuse(name, f"has {entry.name} call .{name}, which {why}")
        if type(atom) is Own and name != "__init__":
            analysis.write(analysis.field(atom, name), value)  # Its other methods find it there.
    return join(
        run(value) if type(classes.find(cls, name)) in _METHODS else value
        for name, value in members.items()
    )


def _enter(analysis: Analysis, entry: Entry, atom: Atom, cls: type, run: Caller) -> Value:
    """Use one of the library's classes or existing objects, or one of a subclass."""
    found, name, kind = NOTHING, classes.name_of(cls), catalogue.kind_of(cls)
    is_subclass = catalogue.is_application_class(cls)
    if type(atom) is Constant and atom.target is cls:
        if not is_subclass:
            return NOTHING
        atom = analysis.own(("instance", id(cls)), cls=cls, kind=_SHARED_SELF)
    if type(atom) is Own:
        found = _held(analysis, entry, cls) | analysis.all_fields(atom)
    elif type(atom) is Constant:
        found = _held(analysis, entry, atom.target)
        if kind is not None and kind.read_only:
            analysis.reads(name, f"reads a shared {name}", "make one for each use", by_path=True)
    if is_subclass and kind is None and any(map(_is_code, classes.namespace_of(cls).values())):
        analysis.refuse(name, f"gives {entry.name} the subclass {name}, which is not followed")
    return found | _run_members(analysis, entry, atom, cls, run) if is_subclass else found


def _is_code(member: object) -> bool:
    return classes.find(type(member), "__get__") is not classes.MISSING and (
        type(member) not in classes.SLOTS
    )


def _is_data(atom: Atom) -> bool:
    """Whether a library may call any method of it."""
    return lookup.behaves_as_plain(atom) or lookup.kind_of(atom) is PATH or _is_source(atom)


def _is_source(atom: Atom) -> bool:
    """Whether it is a file, a generator or an array of the code's own."""
    kind = atom.kind if type(atom) is Own else None
    return kind is not None and (kind in (BUFFER, FILE, kinds.GENERATOR) or kind.name == "an array")


def _use_object(analysis: Analysis, entry: Entry, atom: Atom, run: Caller) -> Value:
    cls = atom.cls
    if entry.uses is None and not _is_data(atom):
        name = live.label(atom)
        analysis.refuse(name, f"gives {name} to {entry.name}, which may call any of its methods")
    if cls is None or not catalogue.is_application_class(cls):
        return NOTHING
    if classes.is_enum(cls):
        return attributes.get(analysis, only(atom), "value")
    # A table has shown the fields of its own classes.
    fields = NOTHING if lookup.kind_of(atom) else attributes.field_values(analysis, only(atom))
    return fields | _run_members(analysis, entry, atom, cls, run)


def _is_plain_attribute(entry: Entry, atom: Atom, made: Value) -> bool:
    """Whether it is an attribute of the code's own object, which was also taken for a method."""
    if type(atom) is not Method or atom.receiver not in made:
        return False
    return f".{atom.name}" not in entry.names["reads_files"] + entry.names["writes_files"]


def _is_label(analysis: Analysis, atom: Atom) -> bool:
    """Whether it is a member of an enumeration without methods, and so as good as a scalar."""
    cls = atom.cls
    if cls is None or not classes.is_enum(cls):
        return False
    names = (name for name in lookup.declared(analysis, cls) if not name.startswith("_"))
    return not any(type(classes.find(cls, name)) in (*_METHODS, property) for name in names)


def _is_builtin_type(atom: Atom) -> bool:
    """Whether it is one such as `list`, which a library keeps as a factory or a conversion."""
    target = atom.target if type(atom) is Constant else None
    return classes.is_class(target) and classes.is_sealed(target)


def _with_all_below(analysis: Analysis, value: Value) -> Value:
    """Take shared data with all that is below it. One path is quicker to check than many."""
    shared = [a for a in value if type(a) is Shared and lookup.is_ordinary(analysis, a.cls)]
    return value.difference(shared).union(*(live.follow(analysis, a, Step.GRAPH) for a in shared))


def _call_back(
    analysis: Analysis, entry: Entry, given: Value, shared: Value, functions: Value
) -> Value:
    """`shared` is what the library may pass of its own shared objects, beside what is `given`."""
    count, anything = entry.shared_arguments, given | shared
    if count is None:
        return calls.call(analysis, functions, Arguments(more=anything, named=anything))
    firsts = {(), (anything,) * count}  # Some callbacks take fewer arguments than that.
    return join(
        calls.call(analysis, functions, Arguments(first, more=given, named=given))
        for first in sorted(firsts, key=len)
    )


def _reach(analysis: Analysis, entry: Entry, value: Value, made: Value) -> tuple[Value, Value]:
    """Do all that the library may do with a value. Give the data it meets, and what hooks give."""
    got = analysis.cell(("reached", entry, analysis.site()))
    value = _with_all_below(analysis, value | analysis.read(got) | _held(analysis, entry))
    seen = special_methods.look(analysis, value, Look.DEEP) - analysis.scalars
    inner = {atom: cls for atom in seen if (cls := _class_from(entry, atom))}
    others = frozenset(a for a in seen.difference(inner) if not _is_plain_attribute(entry, a, made))
    callables = frozenset(atom for atom in others if calls.is_callable(analysis, atom))
    data = frozenset(a for a in others - callables if not _is_label(analysis, a)) | SCALAR
    given = frozenset(atom for atom in data if not _is_source(atom)) | made
    types = frozenset(filter(_is_builtin_type, callables))
    found = calls.call(analysis, types, Arguments(more=given, named=given))
    given |= analysis.plain(given, "for callbacks")  # The library may wrap it in its own data.
    is_shared = any(type(atom) is Constant and atom.target is not inner[atom] for atom in inner)
    is_shared |= not (callables - types).isdisjoint(_held(analysis, entry))
    shared = _library_data(analysis) if is_shared else NOTHING
    run = functools.partial(_call_back, analysis, entry, given, shared)
    found |= run(callables - types)
    for atom in sorted(inner):
        found |= _enter(analysis, entry, atom, inner[atom], run)
    for atom in sorted(others - made):
        if atom.cls or atom not in callables:
            found |= _use_object(analysis, entry, atom, run)
    analysis.store(got, found)
    return data, found


# Calls.


@once()
def _objects(analysis: Analysis, kind: Kind) -> Own:
    made = analysis.own("objects", kind=kind)
    analysis.write(made.items, SCALAR | only(made))
    return made


@once()
def _library_data(analysis: Analysis) -> Value:
    return kinds.foreign(analysis, kinds.LIBRARY_DATA)


def _file_argument(call: Call, first: int) -> Value:
    arguments = call.arguments
    named = (value for name, value in arguments.keywords.items() if _NAMES_A_FILE.search(name))
    positional = join(arguments.positional[first : first + 1]) or arguments.more
    files = positional.union(arguments.named, *named) - call.analysis.literal(None)
    return frozenset(atom for atom in files if lookup.kind_of(atom) is not BUFFER)


def _take_effect(call: Call, entry: Entry, parts: frozenset[str]) -> None:
    analysis, first = call.analysis, 1 if call.target is None else 0
    for option, why in entry.refusals.items():
        if option.endswith("=") and call.arguments.get(None, option[:-1]):
            analysis.refuse(call.name, f"may give {call.name} {option[:-1]}, which {why}")
    if "changes" in parts:
        operations.change(analysis, call.arguments.get(first))
    if not parts.isdisjoint(("varies", "clocks")):
        analysis.affect(Effect.VARIES | (Effect.READS_CLOCK if "clocks" in parts else Effect.NONE))
        settings.LOCAL_TIME.read(analysis)
    if _patches[entry].has_decimals:
        decimal.compute(analysis)
    if "reads_files" in parts and _file_argument(call, first):
        analysis.affect(Effect.READS_FILES | Effect.BLOCKS, call.name)
    if "writes_files" in parts and _file_argument(call, first):
        analysis.refuse(call.name, f"may write a file with {call.name}", "write to an io.BytesIO")
    if entry.releases_gil:
        analysis.affect(Effect.RELEASES_GIL)
    if entry.setters:
        settings.Setting(f"the settings of {entry.name}", entry.setters).read(analysis)
    if changer := _changer_of_options(analysis, entry, registries.running_packages(analysis)):
        registries.note_change(analysis, f"the settings of {entry.name}", changer)
    if entry.logs:
        logging.emit_through(analysis, *entry.logs.split())
    logging.warn_through(analysis)


def call_into(entry: Entry, kind: Kind, parts: frozenset[str], call: Call) -> Value:
    """One call. `parts` are those of the entry that name it, and `kind` is its objects'."""
    analysis = call.analysis
    _rely_on(analysis, entry)
    _take_effect(call, entry, parts)
    objects, given = _objects(analysis, kind), call.arguments.everything()
    if entry.hook:
        entry.hook(call)
    # `tag[key] = ...` changes what was assigned to `tag.attrs`. A list is taken to be copied.
    for atom in analysis.all_fields(objects):
        if (
            type(atom) is Shared
            and atom.cls is not list
            and not classes.is_immutable_class(atom.cls)
        ):
            live.refuse_write(analysis, atom)
    is_kept = parts.isdisjoint(("values", "fresh"))
    made = only(objects) | SCALAR if is_kept or entry.calls else analysis.plain()
    foreign = _library_data(analysis) if entry.has_shared_data else NOTHING
    given_out = foreign if entry.gives_out is None else NOTHING
    data, got = _reach(analysis, entry, given, made | given_out)
    is_replaced = call.target is None and any(
        lookup.find(analysis, cls, call.name)[1]
        for cls in filter(None, (_class_from(entry, atom) for atom in call.first))
    )
    analysis.store(analysis.error.items, data | foreign)  # An error may hold all that the call met.
    if "values" in parts:
        return SCALAR | got if is_replaced else SCALAR
    arguments = call.arguments.everything(1 if call.target is None else 0)
    if is_kept:
        _keep(analysis, objects, data | _with_all_below(analysis, arguments))
    elif entry.calls:
        containers = frozenset(a for a in arguments if _is_source(a) or not lookup.kind_of(a))
        _keep(analysis, objects, got | operations.contents(analysis, containers))
    else:  # Plain data, with what the callbacks gave.
        made |= {a for a in got if type(a) is Shared or (type(a) is Own and not a.kind)}
        analysis.plain(made)
    if classes.is_class(call.target):
        return made
    return given_out | (analysis.read(objects.items) if is_kept or entry.calls else made)


def _is_container(atom: Atom) -> TypeGuard[Own]:
    return type(atom) is Own and not atom.cls and not atom.kind


def _contents(analysis: Analysis, atom: Atom) -> Value:
    if type(atom) is not Own:
        return NOTHING
    is_entered = _is_container(atom) or _is_source(atom)
    return analysis.read(atom.items) | analysis.read(atom.keys) if is_entered else NOTHING


def _keep(analysis: Analysis, objects: Own, value: Value) -> None:
    """Note that the library's objects keep a value.

    They also stand for any container or callback of the code's own that they give back. So such a
    container may get whatever they hold, and any later call into the library may run the callback.
    """
    for atom in escapes.reachable(analysis, value, _contents):
        if _is_container(atom) and not atom.is_frozen:
            operations.add(analysis, only(atom), analysis.read(objects.items))
        is_callback = not atom.cls and calls.is_callable(analysis, atom)
        if _is_container(atom) or is_callback or _is_source(atom):
            analysis.write(analysis.field(objects, "<kept>"), only(atom))
        else:
            analysis.write(objects.items, only(atom))


def require_own(entry: Entry, call: Call) -> None:
    """Refuse an attribute of the code's own object that leads to something shared."""
    name = call.name
    is_listed = any(f".{name}" in entry.names[part] for part in CALLS)
    why = entry.refusals.get(f".{name}", None if is_listed else "may lead to something shared")
    if why is not None:
        call.analysis.refuse(name, f"uses .{name} of an object of {entry.name}, which {why}")

"""The standard library's functions that walk a whole object to copy it."""

import copyreg
from typing import Any

from gmploop.isolation import catalogue, results
from gmploop.isolation.domain import kinds
from gmploop.isolation.domain.analysis import Analysis
from gmploop.isolation.domain.values import NOTHING, SCALAR, SOME_CLASS, Arguments, Own, Value, only
from gmploop.isolation.facts import classes
from gmploop.isolation.interpret import attributes, calls, lookup, operations, special_methods
from gmploop.isolation.libraries import standard_table
from gmploop.isolation.libraries.settings import Setting
from gmploop.isolation.rules import Call, Look, each, hook

_COPYING = ("__copy__", "__deepcopy__", "__new__")
_PICKLING = ("__reduce__", "__reduce_ex__", "__getstate__", "__setstate__")
_REDUCERS = Setting("what is registered with copyreg", "copyreg.pickle dispatch_table")


def _check_reducers(analysis: Analysis, value: Value) -> None:
    _REDUCERS.read(analysis)
    for cls in filter(None, (atom.cls for atom in value - analysis.scalars)):
        if catalogue.is_application_class(cls):
            table: dict[Any, Any] = copyreg.dispatch_table
            if analysis.guards.item(table, cls) is not classes.MISSING:
                name = classes.name_of(cls)
                analysis.refuse(name, f"copies a {name}, which is registered with copyreg")


def _is_copied_by_fields(analysis: Analysis, cls: type) -> bool:
    """Whether a copy of an instance is just a new instance with the same attributes."""
    if (
        not catalogue.is_application_class(cls)
        or classes.is_enum(cls)
        or classes.container_base(cls)
    ):
        return False
    for name in _PICKLING:
        found, is_applications = lookup.find(analysis, cls, name)
        if is_applications and catalogue.rule_for(found) is None:
            analysis.refuse(name, f"copies a {classes.name_of(cls)}, which defines {name}")
    return not any(lookup.find(analysis, cls, name)[1] for name in _COPYING)


def _fields(call: Call, value: Value) -> Value:
    return attributes.field_values(call.analysis, frozenset(filter(lookup.has_fields, value)))


def _graph(call: Call) -> Value:
    """All that the first argument holds, also in attributes."""
    seen, more = NOTHING, call.first
    while not more <= seen:
        seen |= special_methods.look(call.analysis, more, Look.DEEP)
        more = _fields(call, seen)
    _check_reducers(call.analysis, seen)
    return seen


def _pickled(call: Call) -> Value:
    _graph(call)
    callback = call.arguments.get(None, "buffer_callback")
    operations.truth(call.analysis, results.invoke(call, callback, kinds.foreign(call.analysis)))
    return SCALAR


def deep_copy(call: Call) -> Value:
    analysis = call.analysis
    made, copies = analysis.plain(), []
    graph = _graph(call)
    for atom in graph - analysis.scalars:
        cls = atom.cls
        if cls is not None and _is_copied_by_fields(analysis, cls):
            copies.append(analysis.own("copy", cls=cls))
        elif cls not in classes.CONTAINERS and (cls or type(atom) is not Own or atom.kind):
            made |= only(atom) if cls is None or classes.is_enum(cls) else graph
        if type(atom) is Own and "<default>" in atom.fields:  # The copy has the same factory.
            made |= analysis.read(atom.fields["<default>"])
    made |= frozenset(copies)
    for copy in copies:
        analysis.write(analysis.field(copy, "*"), made)
        analysis.store(copy.items, made)
    return made | analysis.plain(made)


def _deep_copy_without_memo(call: Call) -> Value:
    """What a memo holds is returned in place of a copy."""
    if call.arguments.get(1, "memo"):
        call.analysis.refuse("deepcopy", "gives deepcopy a memo", "leave the memo out")
    return deep_copy(call)


def _copy(call: Call) -> Value:
    analysis, made = call.analysis, SCALAR
    _check_reducers(analysis, call.first)
    for atom in call.first - analysis.scalars:
        cls = atom.cls
        if cls in classes.CONTAINERS:
            made |= operations.copy(analysis, only(atom))
        elif cls is not None and _is_copied_by_fields(analysis, cls):
            copy = analysis.own("copy", cls=cls)
            analysis.write(analysis.field(copy, "*"), _fields(call, only(atom)))
            made |= only(copy)
        else:
            made |= special_methods.look(analysis, only(atom), Look.DEEP) if cls else only(atom)
    return made


def _as_dict(call: Call) -> Value:
    made = deep_copy(call)
    return made | calls.call_back(call.analysis, results.rest(call), made)


def _replace(call: Call) -> Value:
    values = _fields(call, call.first) | results.rest(call)
    cls = lookup.type_of(call.analysis, call.first) - SOME_CLASS
    keywords = call.arguments.keywords
    return calls.call(call.analysis, cls, Arguments(keywords=keywords, named=values)) | SCALAR


LIBRARY = standard_table(
    functions={
        "copy:copy": hook(_copy),
        "copy:deepcopy": hook(_deep_copy_without_memo),
        **each("asdict astuple", hook(_as_dict), "dataclasses"),
        **each("replace _replace", hook(_replace), "dataclasses"),
        "pickle:dumps": hook(_pickled),
    },
)

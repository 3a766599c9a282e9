"""The standard library's functions that walk a whole object to copy it."""

from gmploop.isolation import attributes, calls, classes, live, looks, operations, results
from gmploop.isolation.rules import Call, Library, Look, each, hook
from gmploop.isolation.values import NOTHING, SCALAR, SOME_CLASS, Arguments, Own, Value, only


def _fields(call: Call, value: Value) -> Value:
    instances = frozenset(filter(attributes.has_fields, value))
    return operations.elements(call.analysis, attributes.get(call.analysis, instances, "__dict__"))


def _graph(call: Call) -> Value:
    """All that the first argument holds, also in attributes."""
    seen, more = NOTHING, call.first
    while not more <= seen:
        seen |= looks.look(call.analysis, more, Look.DEEP)
        more = _fields(call, seen)
    return seen


def _pickled(call: Call) -> Value:
    _graph(call)
    return SCALAR


def deep_copy(call: Call) -> Value:
    analysis = call.analysis
    made, copies = analysis.plain(), []
    graph = _graph(call)
    for atom in graph - analysis.scalars:
        cls = attributes.class_of(atom)
        if cls is not None and attributes.is_copied_by_fields(analysis, cls):
            copies.append(analysis.own("copy", cls=cls))
        elif cls not in classes.CONTAINERS and (cls or type(atom) is not Own or atom.kind):
            made |= only(atom) if cls is None or live.is_enum(cls) else graph
        if type(atom) is Own and "<default>" in atom.fields:  # The copy has the same factory.
            made |= analysis.read(atom.fields["<default>"])
    made |= frozenset(copies)
    for copy in copies:
        analysis.write(analysis.field(copy, "*"), made)
        analysis.store(copy.items, made)
    return made | analysis.plain(made)


def _copy(call: Call) -> Value:
    analysis, made = call.analysis, SCALAR
    for atom in call.first - analysis.scalars:
        cls = attributes.class_of(atom)
        if cls in classes.CONTAINERS:
            made |= operations.copy(analysis, only(atom))
        elif cls is not None and attributes.is_copied_by_fields(analysis, cls):
            copy = analysis.own("copy", cls=cls)
            analysis.write(analysis.field(copy, "*"), _fields(call, only(atom)))
            made |= only(copy)
        else:
            made |= looks.look(analysis, only(atom), Look.DEEP) if cls else only(atom)
    return made


def _as_dict(call: Call) -> Value:
    made = deep_copy(call)
    return made | calls.call_back(call.analysis, results.rest(call), made)


def _replace(call: Call) -> Value:
    values = _fields(call, call.first) | results.rest(call)
    cls = attributes.type_of(call.analysis, call.first) - SOME_CLASS
    keywords = call.arguments.keywords
    return calls.call(call.analysis, cls, Arguments(keywords=keywords, named=values)) | SCALAR


LIBRARY = Library(
    packages=(),
    read_against="CPython 3.11 to 3.15",
    functions={
        "copy:copy": hook(_copy),
        "copy:deepcopy": hook(deep_copy, mutates=(1, "memo")),
        **each("asdict astuple", hook(_as_dict), "dataclasses"),
        **each("replace _replace", hook(_replace), "dataclasses"),
        "pickle:dumps": hook(_pickled),
    },
)

"""Jinja's own filters and tests. `random` is left out: all tasks share its generator."""

from collections.abc import Callable

from gmploop.isolation import results
from gmploop.isolation.domain.values import NOTHING, SCALAR, Arguments, Constant, Value, join
from gmploop.isolation.facts import classes
from gmploop.isolation.interpret import attributes, calls, live, lookup, operations, special_methods
from gmploop.isolation.libraries.jinja2_runtime import READ_AGAINST, call_in, iterate, subscript
from gmploop.isolation.results import INERT
from gmploop.isolation.rules import Call, Library, Look, Result, Rule, each, hook

Filter = Callable[[Call, Value], Value]
"""Given the call and the context, environment or settings that Jinja put before its arguments."""


def _given_setting(run: Filter) -> Rule:
    def apply(call: Call) -> Value:
        if "jinja_pass_arg" not in classes.instance_dict(call.target):
            return run(call, NOTHING)
        return run(results.shifted(call), call.first)

    return hook(apply)


def _filter(returns: Result, how: Look = Look.DEEP, attribute: int | None = None) -> Rule:
    """A filter that looks into its arguments, and may take the path of an attribute."""

    def run(call: Call, _: Value) -> Value:
        analysis = call.analysis
        call.seen = special_methods.look(analysis, call.arguments.everything(), how)
        if attribute is not None:
            path = call.arguments.get(attribute, "attribute")
            call.seen |= special_methods.look(analysis, _follow(call, _elements(call), path), how)
        return returns(call) | SCALAR

    return _given_setting(run)


def _elements(call: Call) -> Value:
    return iterate(call.analysis, call.first)


def _follow(call: Call, items: Value, path: Value) -> Value:
    """What paths such as "address.city" or "age,name" lead to from the items."""
    analysis, paths = call.analysis, results.strings(path)
    found = NOTHING if paths else items
    while paths is None and not (more := subscript(analysis, found, SCALAR)) <= found:
        found |= more
    for one in (one for several in paths or () for one in several.split(",")):
        value = items
        for name in one.split("."):
            value = subscript(analysis, value, SCALAR if name.isdigit() else analysis.literal(name))
        found |= value
    return found | call.arguments.get(None, "default")


def _listed(call: Call) -> Value:
    return call.analysis.container(_elements(call))


def _ordered(returns: Result, attribute: int) -> Rule:
    """A filter that compares only the items' keys."""

    def run(call: Call) -> Value:
        path = call.arguments.get(attribute, "attribute")
        keys = _follow(call, _elements(call), path) | results.rest(call)
        call.seen = special_methods.look(call.analysis, keys, Look.COMPARE)
        return returns(call)

    return _filter(run, Look.NOTHING)


def _groups(call: Call) -> Value:
    return call.analysis.container(call.analysis.record(call.seen, _listed(call)))


def _rows(call: Call) -> Value:
    row = call.analysis.container(_elements(call) | results.rest(call), "row")
    return call.analysis.container(row)


def _pairs(call: Call) -> Value:
    mappings = frozenset(a for a in call.first if a.cls or lookup.kind_of(a))
    listed = calls.call_method(call.analysis, mappings, "items")
    pair = call.analysis.record(*operations.pairs(call.analysis, call.first - mappings))
    return call.analysis.container(pair | operations.elements(call.analysis, listed))


def _reversed(call: Call) -> Value:
    backwards = calls.call_with(
        call.analysis, live.constant(call.analysis, reversed, ""), call.first
    )
    return operations.elements(call.analysis, backwards) | _elements(call)


def _default(call: Call) -> Value:
    operations.truth(call.analysis, call.arguments.everything())
    return call.arguments.everything()


def _attribute(call: Call) -> Value:
    return _follow(call, call.first, results.rest(call))


def _by_name(call: Call, context: Value, registry: str, items: Value, position: int) -> Value:
    """Apply the filter or test that an argument names, with the arguments after it."""
    analysis, name = call.analysis, call.arguments.get(position)
    known = attributes.get(analysis, attributes.get(analysis, context, "environment"), registry)
    arguments = call.arguments.without(position + 1).after(items)
    return call_in(analysis, context, operations.get_item(analysis, known, name), arguments)


def _map(call: Call, context: Value) -> Value:
    items, path = _elements(call), call.arguments.get(None, "attribute")
    mapped = _follow(call, items, path) if path else NOTHING
    if call.arguments.get(1):
        mapped |= _by_name(call, context, "filters", items, 1)
    return call.analysis.container(mapped, "mapped")


def _selecting(test_position: int) -> Rule:
    def select(call: Call, context: Value) -> Value:
        tested = _elements(call)
        if test_position == 2:
            tested = _follow(call, tested, call.arguments.get(1))
        if call.arguments.get(test_position):
            tested = _by_name(call, context, "tests", tested, test_position)
        operations.truth(call.analysis, tested)
        return _listed(call)

    return _given_setting(select)


def _to_json(call: Call, settings: Value) -> Value:
    analysis = call.analysis
    seen = special_methods.look(analysis, call.arguments.everything(), Look.DEEP)
    environments = attributes.get(analysis, settings, "environment")
    policies = join(
        live.constant(analysis, classes.instance_dict(atom.target)["policies"], "the policies")
        for atom in environments
        if type(atom) is Constant
    )
    options = operations.get_item(analysis, policies, analysis.literal("json.dumps_kwargs"))
    options = operations.contents(analysis, options)
    dumps = operations.get_item(analysis, policies, analysis.literal("json.dumps_function"))
    calls.call(analysis, dumps, Arguments((call.first,), named=options))
    special_methods.look(analysis, calls.call_back(analysis, options, seen), Look.DEEP)
    return SCALAR


_TEXT = """capitalize center filesizeformat float forceescape format indent int lower mark_safe
    pprint replace striptags title trim upper urlencode urlize wordcount wordwrap xmlattr"""
_FILTERS = {
    **each(_TEXT, _filter(results.scalar)),
    **each("round truncate", _filter(results.computed)),
    "join": _filter(results.scalar, attribute=2),
    "sum": _filter(results.mixed, attribute=1),
    **each("min max", _ordered(_elements, 2)),
    "unique": _ordered(_listed, 2),
    "sort": _ordered(_listed, 3),
    "groupby": _ordered(_groups, 1),
    "dictsort": _filter(_pairs, Look.COMPARE),
    "items": _filter(_pairs, Look.NOTHING),
    "first": _filter(_elements, Look.NOTHING),
    "last": _filter(_reversed, Look.NOTHING),
    "reverse": _filter(lambda call: call.analysis.container(_reversed(call)), Look.NOTHING),
    "list": _filter(_listed, Look.NOTHING),
    **each("batch slice", _filter(_rows, Look.NOTHING)),
    "default": _filter(_default, Look.NOTHING),
    "attr": _filter(_attribute, Look.NOTHING),
    "map": _given_setting(_map),
    **each("select reject", _selecting(1)),
    **each("selectattr rejectattr", _selecting(2)),
    "tojson": _given_setting(_to_json),
}
_TESTS = {
    **each("defined undefined none boolean false true integer float string", INERT),
    **each("mapping number sameas escaped filter test", INERT),
    **each("odd even divisibleby lower upper sequence iterable in", _filter(results.scalar)),
}

LIBRARY = Library(
    packages=(),
    read_against=READ_AGAINST,
    functions={
        **{f"jinja2.filters:do_{name}": rule for name, rule in _FILTERS.items()},
        **{f"jinja2.tests:test_{name}": rule for name, rule in _TESTS.items()},
    },
)

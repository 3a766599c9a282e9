"""The standard library's tools for containers, functions and classes."""

import operator
from collections.abc import Callable

from gmploop.isolation import results
from gmploop.isolation.domain import kinds
from gmploop.isolation.domain.guards import Snapshot
from gmploop.isolation.domain.values import (
    NOTHING,
    SCALAR,
    SOME_CLASS,
    Arguments,
    Constant,
    Function,
    Own,
    Value,
    join,
    only,
)
from gmploop.isolation.interpret import (
    attributes,
    calls,
    live,
    lookup,
    operations,
    registries,
    special_methods,
)
from gmploop.isolation.libraries import standard_table
from gmploop.isolation.libraries.builtins import dictionary, select
from gmploop.isolation.libraries.containers import compare_by_key, stored_values
from gmploop.isolation.results import INERT, PURE
from gmploop.isolation.rules import Call, Kind, Look, Rule, each, hook, qualified


def _all_elements(call: Call) -> Value:
    named = call.arguments.get(None, "iterable")
    return operations.elements(call.analysis, call.arguments.unnamed() | named)


def _chain(call: Call) -> Value:
    return call.analysis.container(_all_elements(call))


def _compress(call: Call) -> Value:
    items = operations.elements(call.analysis, call.arguments.everything())
    operations.truth(call.analysis, items)
    return call.analysis.container(items)


def _flatten(call: Call) -> Value:
    return call.analysis.container(operations.elements(call.analysis, _all_elements(call)))


def _groups(call: Call) -> Value:
    items = _all_elements(call) | call.arguments.by_name()
    return call.analysis.container(call.analysis.container(items, "group"))


def _group_by(call: Call) -> Value:
    analysis, items = call.analysis, results.element(call)
    keys = results.invoke(call, call.arguments.get(1, "key"), items) | items
    special_methods.look(analysis, keys, Look.COMPARE)
    return analysis.container(analysis.record(keys, analysis.container(items, "group")))


def _default_dictionary(call: Call) -> Value:
    made = dictionary(results.shifted(call))
    default = results.invoke(call, call.first)
    operations.add(call.analysis, made, default)
    for atom in operations.change(call.analysis, made):
        call.analysis.write(call.analysis.field(atom, "<default>"), default)
    return made


def _counter(call: Call) -> Value:
    keys, values = operations.pairs(call.analysis, call.first)
    special_methods.look(call.analysis, keys, Look.COMPARE)
    is_mapping = any(type(atom) is not Own or atom.is_dict or atom.cls for atom in call.first)
    counts = values if is_mapping else NOTHING
    return call.analysis.dictionary(keys, counts | SCALAR | call.arguments.by_name())


def _chain_map(call: Call) -> Value:
    """A change to it is a change to one of the maps."""
    maps = call.arguments.unnamed()
    return maps | call.analysis.plain(maps | operations.contents(call.analysis, maps))


def _namespace(call: Call) -> Value:
    analysis, made = call.analysis, call.analysis.own("namespace")
    for name, value in call.arguments.keywords.items():
        analysis.write(analysis.field(made, name), value)
    others = call.arguments.named | operations.contents(analysis, call.arguments.unnamed())
    analysis.write(analysis.field(made, "*"), others)
    return only(made)


def _smallest(call: Call) -> Value:
    items = operations.elements(call.analysis, call.arguments.get(1, "iterable"))
    compare_by_key(call, items | results.invoke(call, call.arguments.get(2), items))
    return call.analysis.container(items)


def _partial(call: Call) -> Value:
    analysis, function, given = call.analysis, call.first, call.arguments.without(1)
    return _callable(call, lambda later: calls.call(analysis, function, given.then(later)))


def _callable(call: Call, run: Callable[[Arguments], Value]) -> Value:
    return calls.native(call.analysis, call.name, run, call.arguments.everything())


def _item_getter(call: Call) -> Value:
    analysis, keys, several = call.analysis, call.arguments.unnamed(), results.rest(call)

    def run(arguments: Arguments) -> Value:
        found = operations.get_item(analysis, arguments.get(0), keys)
        return found | analysis.container(found) if several else found

    return _callable(call, run)


def _attribute_getter(call: Call) -> Value:
    analysis, paths = call.analysis, results.strings(call.arguments.unnamed())
    if paths is None:
        analysis.refuse(call.name, "gets an attribute whose name is computed")

    def run(arguments: Arguments) -> Value:
        found = NOTHING
        for path in paths:
            value = arguments.get(0)
            for name in path.split("."):
                value = attributes.get(analysis, value, name)
            found |= value
        return found | analysis.container(found) if results.rest(call) else found

    return _callable(call, run)


def _method_caller(call: Call) -> Value:
    analysis, names, given = call.analysis, results.strings(call.first), call.arguments.without(1)
    if names is None:
        analysis.refuse(call.name, "calls a method whose name is computed")

    def run(arguments: Arguments) -> Value:
        methods = join(attributes.get(analysis, arguments.get(0), name, True) for name in names)
        return calls.call(analysis, methods, given)

    return _callable(call, run)


def _existing_getter(call: Call) -> Value:
    """An `itemgetter` or `attrgetter` that was made earlier is as good as one made now."""
    analysis, found = call.analysis, NOTHING
    for atom in call.first:
        assert type(atom) is Constant
        cls, keys = atom.target.__reduce__()
        given = [live.constant(analysis, key, "a key") for key in keys]
        getter = calls.call_with(analysis, only(analysis.constant(cls)), *given)
        found |= calls.call(analysis, getter, call.arguments.without(1))
    return found


def _fold(call: Call, function: Value, iterable: Value, start: Value) -> Value:
    analysis = call.analysis
    items, total = operations.elements(analysis, iterable), analysis.own("total").items
    analysis.store(total, items | start)
    analysis.store(total, results.invoke(call, function, analysis.read(total), items))
    return analysis.read(total)


def _reduce(call: Call) -> Value:
    return _fold(call, call.first, call.arguments.get(1), call.arguments.get(2, "initial"))


def _accumulate(call: Call) -> Value:
    given = call.arguments
    function = given.get(1, "func") | only(call.analysis.constant(operator.add))
    totals = _fold(call, function, given.get(0, "iterable"), given.get(None, "initial"))
    return call.analysis.container(totals)


def _star_map(call: Call) -> Value:
    analysis = call.analysis
    row = operations.spread(analysis, operations.elements(analysis, call.arguments.get(1)))
    return analysis.container(calls.call(analysis, call.first, row))


def _operator(name: str, in_place: bool = False) -> Rule:
    return hook(
        lambda c: operations.binary(c.analysis, c.first, c.arguments.get(1), name, in_place)
    )


def _compare(call: Call) -> Value:
    return operations.compare(call.analysis, call.first, call.arguments.get(1))


def _subscript(call: Call) -> Value:
    return operations.get_item(call.analysis, call.first, call.arguments.get(1))


def _compare_to_key(call: Call) -> Value:
    def run(arguments: Arguments) -> Value:
        order = results.invoke(call, call.first, arguments.get(0), arguments.get(0))
        special_methods.look(call.analysis, order, Look.COMPARE)
        return SCALAR

    return _callable(call, run)


def _wraps(call: Call) -> Value:
    def run(arguments: Arguments) -> Value:
        for atom in arguments.get(0) - call.analysis.scalars:
            if not isinstance(atom, Function):
                call.analysis.refuse("wraps", "changes a function that it did not make")
            call.analysis.write(atom.stands_for, call.first)
        return arguments.get(0)

    return _callable(call, run)


def _cache(call: Call) -> Value:
    """A cache made by the code is the code's own. Without a function, this is the decorator."""
    analysis = call.analysis
    functions = call.first - analysis.scalars

    def cached(function: Value) -> Value:
        def run(arguments: Arguments) -> Value:
            special_methods.look(analysis, arguments.everything(), Look.COMPARE)
            return calls.call(analysis, function, arguments)

        made = calls.native(analysis, "cached", run, function)
        wrap = _wraps(Call(analysis, Arguments((function,)), "wraps"))
        return calls.call_with(analysis, wrap, made)

    if functions:
        return cached(functions)
    return calls.native(analysis, "cache", lambda arguments: cached(arguments.get(0)))


def _replace_in_tuple(call: Call) -> Value:
    cls = lookup.type_of(call.analysis, call.first) - SOME_CLASS
    items = call.analysis.container(stored_values(call) | results.rest(call))
    return calls.allocate(call.analysis, Arguments((cls, items)))


def _wrapped(name: str) -> Rule:
    """A decorator's wrapper that only passes the call on."""
    return hook(lambda c: calls.call(c.analysis, results.closed_over(c, name), c.arguments))


def _dispatch(call: Call) -> Value:
    """A `singledispatch` function may call anything in its registry."""
    analysis, registry = call.analysis, vars(call.target)["registry"]
    analysis.guards.check(Snapshot(registry.values()))
    registries.read(analysis, call.target, "register", None)
    for cls in list(registry):
        registries.read_subclasses(analysis, cls)
    functions = join(live.constant(analysis, each, call.name) for each in list(registry.values()))
    return calls.call(analysis, functions, call.arguments)


_INSERTS = PURE.but(stores=lambda call: call.arguments.get(1, "x"), mutates=("a",))
_HEAP = Rule(results.element, looks=Look.COMPARE, calls_back=False, stores=results.rest)
_COMPUTES = Rule(results.computed, calls_back=False)
_OPERATORS = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and_", "or_", "xor")
GETTER = Kind("a getter", methods={"__call__": hook(_existing_getter, tiny=True)}, by_identity=True)
FIELD = Kind("a field", attributes=each("name init repr compare", results.scalar), threadsafe=True)
ANNOTATION = Kind("a type annotation", threadsafe=True)
ANNOTATION.methods = {
    **each("__getitem__ __or__ __ror__", hook(ANNOTATION, tiny=True)),
    "__call__": hook(kinds.refuse_call),
}
NEW_TYPE = Kind("a NewType", methods={"__call__": hook(results.rest, tiny=True)}, threadsafe=True)

LIBRARY = standard_table(
    functions={
        **each("chain islice cycle", hook(_chain), "itertools"),
        "itertools:compress": hook(_compress),
        **each("filterfalse takewhile dropwhile", hook(select), "itertools"),
        **each(
            "product permutations combinations combinations_with_replacement pairwise batched tee"
            " zip_longest",
            hook(_groups),
            "itertools",
        ),
        "itertools:count": Rule(lambda call: call.analysis.container(results.computed(call))),
        "itertools:repeat": hook(lambda c: c.analysis.container(c.arguments.get(0, "object"))),
        "itertools:accumulate": hook(_accumulate),
        "itertools:starmap": hook(_star_map),
        "itertools:chain.from_iterable": hook(_flatten),
        "itertools:groupby": hook(_group_by),
        "collections:deque": hook(_chain),
        "collections:OrderedDict": hook(dictionary),
        "collections:defaultdict": hook(_default_dictionary),
        "collections:Counter": hook(_counter),
        "collections:namedtuple.<locals>._replace": hook(_replace_in_tuple),
        "collections:namedtuple.<locals>._make": hook(
            lambda call: calls.allocate(call.analysis, call.arguments)
        ),
        "collections:namedtuple.<locals>._asdict": hook(
            lambda call: call.analysis.dictionary(SCALAR, stored_values(call))
        ),
        "collections:namedtuple.<locals>.__repr__": results.CONVERTS,
        "collections:namedtuple.<locals>.__getnewargs__": hook(results.listed),
        "types:SimpleNamespace": hook(_namespace),
        "types:MappingProxyType": hook(results.first),
        **each("heappush heappop heapify heapreplace heappushpop", _HEAP, "heapq"),
        **each("nsmallest nlargest", hook(_smallest), "heapq"),
        "heapq:merge": PURE.but(returns=_chain),
        **each("bisect_left bisect_right", PURE, "bisect"),
        **each("insort_left insort_right", _INSERTS, "bisect"),
        **{f"operator:{name}": _operator(name.rstrip("_")) for name in _OPERATORS},
        **{f"operator:i{name}": _operator(name, True) for name in ("add", "mul", "or")},
        "operator:concat": _operator("add"),
        **each("eq ne lt le gt ge", hook(_compare), "operator"),
        **each("neg pos abs invert lshift rshift", _COMPUTES, "operator"),
        **each("not_ truth is_ is_not contains index", PURE.but(calls_back=False), "operator"),
        "operator:getitem": hook(_subscript),
        "operator:itemgetter": hook(_item_getter, tiny=True),
        "operator:attrgetter": hook(_attribute_getter, tiny=True),
        "operator:methodcaller": hook(_method_caller, tiny=True),
        "functools:reduce": hook(_reduce),
        "functools:partial": hook(_partial, tiny=True),
        "functools:cmp_to_key": hook(_compare_to_key),
        "functools:singledispatch.<locals>.wrapper": hook(_dispatch),
        "collections:ChainMap": hook(_chain_map),
        "functools:wraps": hook(_wraps),
        **each("cache lru_cache", hook(_cache), "functools"),
        "dataclasses:is_dataclass": INERT,
        "dataclasses:fields": hook(lambda call: call.analysis.frozen(FIELD(call))),
        "dataclasses:_recursive_repr.<locals>.wrapper": _wrapped("user_function"),
        "reprlib:recursive_repr.<locals>.decorating_function.<locals>.wrapper": _wrapped(
            "user_function"
        ),
        **each("_dataclass_getstate _dataclass_setstate", INERT, "dataclasses"),
        "typing:cast": hook(lambda call: call.arguments.get(1, "val"), tiny=True),
    },
    instances={
        **each("itemgetter attrgetter", GETTER, "operator"),
        **each(
            "_SpecialForm _LiteralSpecialForm _SpecialGenericAlias _GenericAlias _UnionGenericAlias"
            " _CallableType _TupleType TypeVar",
            ANNOTATION,
            "typing",
        ),
        **each("GenericAlias UnionType", ANNOTATION, "types"),
        "typing:NewType": NEW_TYPE,
    },
    analysed=qualified(
        "_gt_from_lt _le_from_lt _ge_from_lt _ge_from_le _lt_from_le _gt_from_le _lt_from_gt"
        " _ge_from_gt _le_from_gt _le_from_ge _gt_from_ge _lt_from_ge",
        "functools",
    ),
    scalars=("dataclasses:_HAS_DEFAULT_FACTORY_CLASS", "dataclasses:_MISSING_TYPE"),
)  # fmt: skip

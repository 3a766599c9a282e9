"""What a compiled Jinja template calls. The template itself is analysed like any other function."""

import re

from gmploop.isolation import catalogue, results
from gmploop.isolation.domain import kinds
from gmploop.isolation.domain.analysis import Analysis
from gmploop.isolation.domain.shared import Step
from gmploop.isolation.domain.values import (
    NOTHING,
    SCALAR,
    SLICE,
    Arguments,
    Atom,
    Bound,
    Closure,
    Constant,
    Method,
    Native,
    Own,
    Value,
    join,
    only,
)
from gmploop.isolation.facts import classes
from gmploop.isolation.interpret import attributes, calls, live, lookup, operations, special_methods
from gmploop.isolation.results import CONVERTS, INERT, held
from gmploop.isolation.rules import Call, Kind, Library, Look, Result, Rule, each, hook

_INTERNALS = re.compile(r"__|^_(context|stack|undefined_obj|environment|func)$")
_LOCAL_PREFIX = re.compile(r"^l_\d+_")
_FRAME_VARIABLES = ("_loop_vars", "_block_vars")


def kept_in(analysis: Analysis, context: Value, name: str) -> Value:
    """What `results.keep` has put in a context under this name."""
    return results.kept(Call(analysis, Arguments((context,)), name), name)


def new_context(analysis: Analysis, environment: Value, layers: Value, tag: str) -> Value:
    """A context in which a name may come from any of these mappings or other contexts."""
    made = analysis.own(("context", tag), kind=CONTEXT)
    variables = only(analysis.own(("variables", tag), kind=VARIABLES))
    for name, value in (("environment", environment), ("layers", layers), ("variables", variables)):
        analysis.write(analysis.field(made, f"<{name}>"), value)
    return only(made)


def _entry(analysis: Analysis, mapping: Atom, name: Value) -> Value:
    kind = lookup.kind_of(mapping)
    if kind is VARIABLES:
        assert type(mapping) is Own
        names = results.strings(name)
        if names is None:
            return analysis.all_fields(mapping)
        return join(attributes.field(analysis, mapping, each) for each in names)
    if mapping.cls is dict or (type(mapping) is Own and mapping.is_dict):
        return operations.stored(analysis, mapping, Step.VALUES, name)
    # Like `dict`, a template also takes a sequence of pairs.
    keys, values = operations.pairs(analysis, only(mapping))
    pairs = frozenset(atom for atom in keys if type(atom) is Own and atom.shape)
    return values | operations.unpack(analysis, pairs, 2)[1]


def _resolve(call: Call) -> Value:
    analysis, name = call.analysis, call.arguments.get(1)
    layers = level = call.first
    while level:
        contexts = frozenset(atom for atom in level if lookup.kind_of(atom) is CONTEXT)
        level = kept_in(analysis, contexts, "layers") | kept_in(analysis, contexts, "variables")
        level -= layers
        layers |= level
    mappings = [a for a in layers - analysis.scalars if lookup.kind_of(a) is not CONTEXT]
    return SCALAR.union(call.arguments.get(2), *(_entry(analysis, each, name) for each in mappings))


def _derive(call: Call) -> Value:
    """The blocks are analysed with the context itself, so it takes on the added names."""
    results.keep(call, "layers", results.rest(call))
    return call.first


def _variables(call: Call) -> Value:
    if "__jinja_template__" not in call.analysis.frames[-1].function.namespace:
        call.analysis.refuse("context.vars", "uses the variables of a template's context")
    return results.kept(call, "variables")


def _evaluation(call: Call) -> Value:
    """A module that Jinja caches has one context for all renderings."""
    is_cached = results.kept(call, "cached")
    made = call.analysis.own("evaluation", kind=SHARED_EVALUATION if is_cached else EVALUATION)
    call.analysis.write(call.analysis.field(made, "<environment>"), _environment(call))
    return only(made)


def _environment(call: Call) -> Value:
    return results.kept(call, "environment")


def _passed_first(analysis: Analysis, function: Atom) -> str:
    """What a callable has asked for with `pass_context` or the like."""
    cls = function.cls
    target: object = classes.find(cls, "__call__") if cls else None
    if type(function) is Bound:
        function = function.function
    if type(function) is Constant:
        target = function.target
    if classes.is_class(target):
        return ""
    wish = analysis.guards.item(classes.instance_dict(target), "jinja_pass_arg")
    return str(classes.instance_dict(wish).get("_name_", ""))


def call_in(analysis: Analysis, context: Value, function: Value, arguments: Arguments) -> Value:
    """Call a global, filter or test, first giving it whatever it has asked for."""
    keywords = dict(arguments.keywords)
    inner = arguments.named.union(*(keywords.pop(name, NOTHING) for name in _FRAME_VARIABLES))
    arguments = Arguments(arguments.positional, keywords, arguments.more, arguments.named)
    found = SCALAR
    for atom in function - analysis.scalars:
        wish, given = _passed_first(analysis, atom), arguments
        if wish == "context":
            environment = kept_in(analysis, context, "environment")
            given = arguments.after(new_context(analysis, environment, context | inner, "call"))
        elif wish:
            name = "eval_ctx" if wish == "eval_context" else wish
            given = arguments.after(attributes.get(analysis, context, name))
        found |= calls.call(analysis, only(atom), given)
    return found


def _call(call: Call) -> Value:
    return call_in(call.analysis, call.first, call.arguments.get(1), call.arguments.without(2))


def _set_variable(call: Call) -> Value:
    for name in results.strings(call.arguments.get(1)) or ["*"]:
        for atom in operations.change(call.analysis, call.first):
            call.analysis.write(call.analysis.field(atom, name), call.arguments.get(2) | SCALAR)
    return SCALAR


def _update(call: Call) -> Value:
    values = operations.contents(call.analysis, results.rest(call))
    return _set_variable(Call(call.analysis, Arguments((call.first, SCALAR, values)), call.name))


def variables(analysis: Analysis, arguments: Arguments) -> Value:
    """The names that keyword arguments give."""
    made = analysis.own("keywords", kind=VARIABLES)
    for name, value in (*arguments.keywords.items(), ("*", arguments.named)):
        analysis.write(analysis.field(made, name), value)
    return only(made)


def _namespace(call: Call) -> Value:
    analysis, arguments = call.analysis, call.arguments
    others = arguments.named | special_methods.look(analysis, arguments.unnamed(), Look.DEEP)
    return variables(analysis, Arguments(keywords=arguments.keywords, named=others))


def _has_attribute(atom: Atom, name: str, as_item: bool) -> bool | None:
    """Whether an object's class has this attribute, or None if the instance may have it."""
    cls = dict if type(atom) is Own and atom.is_dict else atom.cls
    if cls in classes.CONTAINERS:
        return hasattr(cls, name)
    kind = lookup.kind_of(atom)
    if kind is kinds.FOREIGN:
        return None if name in catalogue.plain_methods or name.startswith("_") else False
    if cls is not None or kind is None or kind.otherwise_plain:
        return None
    if name in kind.attributes or name in kind.methods:
        return True
    if type(atom) is Constant:
        known = classes.find(type(atom.target), name) is not classes.MISSING
        return known or name in classes.instance_dict(atom.target)
    if kind.real_class:
        return name.startswith("_") or hasattr(catalogue.locate(kind.real_class), name)
    is_mapping = "__getitem__" in kind.methods and (as_item or kind.read_only)
    return not is_mapping or name.startswith("_") or hasattr(dict, name)


def _item(analysis: Analysis, atom: Atom, key: Value) -> Value:
    is_described = not lookup.behaves_as_plain(atom)
    if is_described and attributes.special(analysis, atom, "__getitem__") is None:
        return NOTHING
    return operations.get_item(analysis, only(atom), key)


def _look_up(analysis: Analysis, value: Value, name: str, *, as_item: bool) -> Value:
    """What `value.name` or `value["name"]` gives in a template, which tries both."""
    if _INTERNALS.search(name):
        analysis.refuse(name, f"uses .{name} in a template")
    found, key = SCALAR, analysis.literal(name)
    for atom in value:
        if lookup.kind_of(atom) is VARIABLES:
            found |= _entry(analysis, atom, key)
        elif type(atom) is Native and name not in ("arguments", "func"):
            continue  # A macro's other attributes are immutable.
        else:
            has_attribute = _has_attribute(atom, name, as_item)
            if has_attribute is not False:
                found |= attributes.get(analysis, only(atom), name)
            if not has_attribute or atom.cls or type(atom) is Own:
                found |= _item(analysis, atom, key)
    return found


def _any_attribute(analysis: Analysis, atom: Atom) -> Value:
    """A computed string that is not among an object's keys names one of its attributes."""
    cls, kind = atom.cls, lookup.kind_of(atom)
    if cls is not None and (cls in classes.CONTAINERS or catalogue.is_record(cls)):
        # This stands for every method that would change the container.
        return analysis.method(atom, "clear") if hasattr(cls, "clear") else NOTHING
    if cls is not None and catalogue.is_application_class(cls):
        bases = filter(catalogue.is_application_class, classes.mro(cls))
        names = [n for base in bases for n in classes.namespace_of(base) if not n.startswith("_")]
        found = join(attributes.get(analysis, only(atom), name) for name in names)
        return found | attributes.field_values(analysis, only(atom))
    if type(atom) is Own and kind in (None, kinds.FOREIGN, VARIABLES):
        return analysis.all_fields(atom)
    if type(atom) in (Method, Native) or atom in analysis.scalars:
        return NOTHING
    analysis.refuse(live.label(atom), f"gets an attribute of {live.label(atom)} by a computed name")


def subscript(analysis: Analysis, value: Value, key: Value, *, as_item: bool = True) -> Value:
    names = results.strings(key)
    if names is not None:
        return SCALAR.union(*(_look_up(analysis, value, name, as_item=as_item) for name in names))
    found = join(_item(analysis, atom, key) for atom in value) | SCALAR
    return found if key == SLICE else found.union(*(_any_attribute(analysis, a) for a in value))


def iterate(analysis: Analysis, value: Value) -> Value:
    """The elements, of an asynchronous iterable too."""
    asynchronous = frozenset(a for a in value if attributes.special(analysis, a, "__aiter__"))
    found = operations.async_elements(analysis, asynchronous)
    with_both = frozenset(a for a in asynchronous if a.cls)
    return found | operations.elements(analysis, (value - asynchronous) | with_both)


def _iterator(call: Call) -> Value:
    return call.analysis.container(iterate(call.analysis, call.first), "iterator", kinds.GENERATOR)


def _loop(call: Call) -> Value:
    operations.unary(call.analysis, call.first, "__len__")
    made = call.analysis.container(iterate(call.analysis, call.first), "loop", LOOP)
    results.keep(Call(call.analysis, Arguments((made,)), "loop"), "body", call.arguments.get(2))
    return made


def _recurse(call: Call) -> Value:
    body = results.kept(call, "body")
    results.invoke(call, body, results.rest(call), body, SCALAR)
    return SCALAR


def _macro(call: Call) -> Value:
    analysis, functions = call.analysis, call.arguments.get(1)

    def run(arguments: Arguments) -> Value:
        for function in functions:
            assert type(function) is Closure
            code, parameters = function.code, []
            for position, parameter in enumerate(code.co_varnames[: code.co_argcount]):
                name = _LOCAL_PREFIX.sub("", parameter)
                value = arguments.get(position) | arguments.get(None, name) | SCALAR
                if name == "varargs":
                    value |= analysis.container(arguments.unnamed(), "varargs")
                elif name == "kwargs":
                    value |= analysis.dictionary(SCALAR, arguments.by_name(), "kwargs")
                parameters.append(value)
            calls.call_with(analysis, only(function), *parameters)
        return SCALAR

    return calls.native(analysis, "macro", run, functions)


def _held_or_none(call: Call) -> Value:
    return held(call) | SCALAR


def _awaited(call: Call) -> Value:
    awaitable = frozenset(a for a in call.first if lookup.kind_of(a) is not kinds.FOREIGN)
    return call.first | operations.wait(call.analysis, awaitable)


VARIABLES = Kind(
    "a template's variables",
    methods={"__setitem__": hook(_set_variable), "update": hook(_update)},
    attributes={"_body_stream": results.scalar},
    settable=frozenset({"*"}),
)
"""Also a `namespace()`, and the module of an imported template."""
_EVALUATION: dict[str, Result] = {
    **each("autoescape volatile", results.scalar),
    "environment": _environment,
}
SHARED_EVALUATION = Kind("an imported template's settings", attributes=_EVALUATION, read_only=True)
EVALUATION = Kind(
    "a template's settings",
    methods=each("save revert", INERT),
    attributes=_EVALUATION,
    settable=frozenset({"autoescape"}),
)
CONTEXT = Kind(
    "a template's context",
    methods={
        **each("resolve resolve_or_missing get __getitem__", hook(_resolve)),
        **each("__contains__ super", INERT),
        "call": hook(_call),
        "get_all": hook(results.first),
        "derived": hook(_derive),
    },
    attributes={
        **each("name blocks exported_vars", results.scalar),
        "environment": _environment,
        "eval_ctx": _evaluation,
        "vars": _variables,
    },
    stays=True,
)
_COUNTS = "index index0 revindex revindex0 first last length depth depth0"
LOOP = Kind(
    "a template's loop",
    methods={
        **each("__iter__ __aiter__", hook(lambda c: c.analysis.record(held(c), c.first))),
        "__call__": hook(_recurse),
        "__len__": INERT,
        "cycle": hook(results.rest),
        "changed": Rule(results.scalar, looks=Look.COMPARE, calls_back=False),
    },
    attributes={**each(_COUNTS, results.scalar), **each("previtem nextitem", _held_or_none)},
)
CYCLER = Kind(
    "a cycler",
    methods=each("next reset", hook(_held_or_none)),
    attributes={"current": _held_or_none},
)
UNDEFINED = "Undefined StrictUndefined DebugUndefined ChainableUndefined"

READ_AGAINST = "Jinja2 3.1.2 to 3.1, MarkupSafe 2.1.3 to 3.0"

LIBRARY = Library(
    packages=(),
    read_against=READ_AGAINST,
    functions={
        **each(f"{UNDEFINED} TemplateReference", INERT, "jinja2.runtime"),
        **each("markup_join str_join", CONVERTS, "jinja2.runtime"),
        **each("LoopContext AsyncLoopContext", hook(_loop), "jinja2.runtime"),
        "jinja2.runtime:Macro": hook(_macro),
        "jinja2.runtime:identity": hook(results.first),
        "jinja2.async_utils:auto_await": hook(_awaited, awaitable=True),
        "jinja2.async_utils:auto_aiter": hook(_iterator),
        "jinja2.utils:internalcode": INERT,  # It marks a stand-in for a missing filter.
        "jinja2.utils:Namespace": hook(_namespace),
        "jinja2.utils:Joiner": CONVERTS,
        "jinja2.utils:Cycler": hook(results.holding(CYCLER, lambda c: c.arguments.everything())),
    },
    scalars=("jinja2.utils:missing.__class__",),
)

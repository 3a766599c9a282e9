"""The methods of builtin containers and scalars, which the analysis knows by name."""

import string

from gmploop.isolation import results
from gmploop.isolation.domain import kinds
from gmploop.isolation.domain.shared import Step
from gmploop.isolation.domain.values import NOTHING, SCALAR, Atom, Own, Value, join, only
from gmploop.isolation.facts import classes
from gmploop.isolation.interpret import assignments, lookup, operations, special_methods, writes
from gmploop.isolation.libraries import standard_table
from gmploop.isolation.libraries.codecs import coding
from gmploop.isolation.results import CONVERTS, FRESH, INERT, PURE, SPLITS
from gmploop.isolation.rules import Call, Look, Result, Rule, each, hook


def _stored(call: Call, step: Step, key: Value = NOTHING) -> Value:
    return join(operations.stored(call.analysis, atom, step, key) for atom in call.first)


def _keys(call: Call) -> Value:
    return _stored(call, Step.KEYS)


def stored_values(call: Call) -> Value:
    return _stored(call, Step.VALUES)


def _items(call: Call) -> Value:
    return call.analysis.container(call.analysis.record(_keys(call), stored_values(call)))


def _default(call: Call) -> Value:
    return call.arguments.get(2, "default") | SCALAR


def _get(call: Call) -> Value:
    key = call.arguments.get(1, "key")
    special_methods.look(call.analysis, key, Look.COMPARE)
    return _stored(call, Step.VALUES, key) | _default(call)


def _get_item(call: Call) -> Value:
    key = call.arguments.get(1)
    return join(operations.get_stored_item(call.analysis, atom, key) for atom in call.first)


def _set_item(call: Call) -> Value:
    operations.put_stored_item(call.analysis, call.first, call.arguments.get(1), _default(call))
    return stored_values(call)


def fill(call: Call, target: Value, sources: Value) -> None:
    """Do what `update` does, on a dictionary or a set."""
    analysis = call.analysis
    keys, values = SCALAR, call.arguments.by_name()
    is_dict = all(type(atom) is Own and atom.is_dict for atom in target)
    for atom in sources:
        cls = atom.cls
        found, held = operations.pairs(analysis, only(atom))
        is_mapping = (type(atom) is Own and atom.is_dict) or classes.inherits(cls or object, dict)
        if not (is_dict and type(atom) is Own and atom.kind is kinds.GENERATOR):
            keys, values = keys | found, values | held
        if not is_mapping:
            key, value = operations.unpack(analysis, frozenset(filter(_may_be_pair, found)), 2)
            keys, values = keys | key, values | value
    operations.put_stored_item(analysis, target, keys, values)


def _may_be_pair(atom: Atom) -> bool:
    kind = lookup.kind_of(atom)
    return kind is None or kind.otherwise_plain or "__iter__" in kind.methods


def _update(call: Call) -> Value:
    fill(call, call.first, call.arguments.unnamed(1))
    return SCALAR


def _initialise(call: Call) -> Value:
    analysis = call.analysis
    for atom in operations.change(analysis, call.first):
        if atom.cls is None or classes.is_mutable_container(atom.cls):
            fill(call, only(atom), call.arguments.unnamed(1))
        elif classes.inherits(atom.cls, BaseException):
            analysis.store(atom.items, _exception_arguments(call, 1))
        elif call.arguments.by_name():
            analysis.write(analysis.field(atom, "*"), call.arguments.by_name())
    return SCALAR


def _exception_arguments(call: Call, start: int = 0) -> Value:
    """What an exception keeps. One that is also an HTTP response copies its headers."""
    keywords = call.arguments.keywords
    special_methods.look(call.analysis, keywords.get("headers", NOTHING), Look.DEEP)
    special_methods.look(call.analysis, call.arguments.everything(start), Look.TEXT)
    named = join(value for name, value in keywords.items() if name != "headers")
    return call.arguments.unnamed(start) | named | call.arguments.named


def _exception(call: Call) -> Value:
    return call.analysis.container(_exception_arguments(call) | SCALAR, "exception")


def set_attribute(call: Call, value: Value | None, *, hooks: bool) -> Value:
    names = results.strings(call.arguments.get(1))
    if names is None:
        if value is None or not hooks:
            call.analysis.refuse(call.name, f"calls {call.name} with a name that is computed")
        assignments.put_any(call.analysis, call.first, value)
    for name in names or ():
        assignments.put(call.analysis, call.first, name, value, hooks)
    return SCALAR


def compare_by_key(call: Call, items: Value) -> None:
    """Do the comparisons of `sorted`, `min` and the like."""
    key = call.arguments.get(None, "key")
    compared = results.invoke(call, key, items)
    if not key or not key.isdisjoint(call.analysis.scalars):
        compared |= items
    special_methods.look(call.analysis, compared, Look.COMPARE)


def _sort(call: Call) -> Value:
    compare_by_key(call, _keys(call))
    return SCALAR


def _format(call: Call) -> Value:
    """A template can name attributes, and so run properties."""
    templates = results.strings(call.first)
    if templates is None or any(map(_names_attributes, templates)):
        for atom in call.seen - call.analysis.scalars:
            cls = atom.cls
            if cls not in classes.CONTAINERS and (type(atom) is not Own or cls or atom.kind):
                why = "formats an object with a template that may name its attributes"
                call.analysis.refuse("str.format", why, "use an f-string")
    return SCALAR


def _names_attributes(template: str) -> bool:
    try:
        fields = list(string.Formatter().parse(template))
    except ValueError:
        return True
    return any(
        "." in (name or "") or (spec and _names_attributes(spec)) for _, name, spec, _ in fields
    )


def _split(call: Call) -> Value:
    """Pieces of text, or the parts of an exception group."""
    return call.analysis.container(SCALAR | frozenset(a for a in call.first if type(a) is Own))


def _combined(call: Call) -> Value:
    return call.analysis.container(operations.elements(call.analysis, call.arguments.everything()))


def _copy(call: Call) -> Value:
    made = operations.copy(call.analysis, call.first)
    # The copy of a subclass's instance may be of that subclass.
    instances = frozenset(atom for atom in call.first if type(atom) is Own and atom.cls)
    return made | instances | call.analysis.plain()


def _extension(call: Call) -> Value:
    return operations.elements(call.analysis, call.arguments.everything(1))


def _appending(items: Result) -> Result:
    def append(call: Call) -> Value:
        operations.add(call.analysis, writes.for_appending(call.analysis, call.first), items(call))
        return SCALAR

    return append


def _receiver_and_arguments(call: Call) -> Value:
    return call.seen - call.first


_TEXT = """capitalize casefold center endswith expandtabs find hex isalnum isalpha
    isascii isdecimal isdigit isidentifier islower isnumeric isprintable isspace istitle isupper
    ljust lower lstrip partition removeprefix removesuffix replace rfind rindex rjust rpartition
    rstrip startswith strip swapcase title upper zfill bit_length bit_count to_bytes is_integer
    isoformat total_seconds quantize group start end span tobytes"""
_COMPARES = Rule(results.scalar, looks=Look.COMPARE, calls_back=False)
_CHANGES = hook(results.scalar, mutates=(0,), tiny=True)

LIBRARY = standard_table(
    plain_methods={
        "<scalar>": FRESH,
        "<constructor>": PURE,
        "<exception>": hook(_exception, tiny=True),
        "<any>": Rule(results.mixed, stores=_receiver_and_arguments),
        **each(_TEXT, CONVERTS),
        **each("decode encode", coding(CONVERTS)),
        **each("join translate search match fullmatch sub subn", PURE),
        **each("rsplit splitlines findall finditer", SPLITS),
        "split": SPLITS.but(returns=_split, calls_back=True),
        "tolist": FRESH,
        **each("groups groupdict", hook(lambda call: call.analysis.plain(results.rest(call)))),
        **each("format format_map", Rule(_format, looks=Look.TEXT, calls_back=False)),
        **each("readinto readinto1", FRESH.but(mutates=(1,))),
        **each("count index __contains__ __eq__ __ne__ __lt__ __hash__", _COMPARES),
        **each("issubset issuperset isdisjoint total", PURE),
        **each("__repr__ __str__ __format__", CONVERTS),
        "__len__": INERT,
        **each("__enter__ with_traceback cast toreadonly", hook(results.first, tiny=True)),
        **each("__exit__ __init_subclass__", INERT),
        "__aenter__": hook(results.first, awaitable=True),
        "__aexit__": INERT.but(awaitable=True),
        **each("get getone", hook(_get, tiny=True)),
        "getall": hook(lambda call: call.analysis.container(_get(call)) | _default(call)),
        "__getitem__": hook(_get_item, tiny=True),
        **each(
            "keys elements __iter__ __reversed__", hook(lambda c: c.analysis.container(_keys(c)))
        ),
        "__next__": hook(_keys),
        "values": hook(lambda call: call.analysis.container(stored_values(call)), tiny=True),
        "items": hook(_items, tiny=True),
        "most_common": _COMPARES.but(returns=_items),
        "copy": hook(_copy),
        **each(
            "union intersection difference symmetric_difference",
            _COMPARES.but(returns=_combined, looks=Look.DEEP),
        ),
        **each("append appendleft insert add_note", hook(_appending(results.rest), tiny=True)),
        "add": results.PUTS,
        **each("extend extendleft", hook(_appending(_extension))),
        **each("update subtract", hook(_update)),
        **each(
            "intersection_update difference_update symmetric_difference_update",
            PURE.but(stores=_extension),
        ),
        **each("setdefault __setitem__", hook(_set_item, tiny=True)),
        **each("pop popleft", hook(lambda c: _get(c) | stored_values(c), mutates=(0,), tiny=True)),
        "popitem": hook(lambda c: c.analysis.record(_keys(c), stored_values(c)), mutates=(0,)),
        **each("remove discard move_to_end __delitem__", _COMPARES.but(mutates=(0,))),
        **each("clear reverse rotate", _CHANGES),
        "sort": hook(_sort, mutates=(0,)),
        "__init__": hook(_initialise, tiny=True),
        "__setattr__": hook(lambda c: set_attribute(c, c.arguments.get(2), hooks=False), tiny=True),
        "__delattr__": hook(lambda c: set_attribute(c, None, hooks=False), tiny=True),
    },
    bases={
        **each("object dict list tuple set frozenset str int float bytes", None, "builtins"),
        "builtins:bytearray": None,
        **each("OrderedDict Counter defaultdict deque", None, "collections"),
        **each("SimpleNamespace MappingProxyType", None, "types"),
        **each("Enum IntEnum StrEnum Flag IntFlag ReprEnum", None, "enum"),
        **each("Generic Protocol", None, "typing"),
        **each("Namespace _AttributeHolder", None, "argparse"),
        **each("AbstractContextManager AbstractAsyncContextManager", None, "contextlib"),
        "array:array": None,
        "abc:ABC": None,
    },
    analysed=("collections.abc",),
)  # fmt: skip

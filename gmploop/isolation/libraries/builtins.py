"""The builtin functions."""

import sys

from gmploop.isolation import catalogue, results
from gmploop.isolation.domain import kinds
from gmploop.isolation.domain.values import (
    NOTHING,
    SCALAR,
    Arguments,
    Constant,
    Own,
    Shared,
    Super,
    Value,
    join,
)
from gmploop.isolation.facts import classes
from gmploop.isolation.interpret import (
    attributes,
    calls,
    live,
    local_classes,
    lookup,
    operations,
    registries,
    special_methods,
    writes,
)
from gmploop.isolation.libraries import settings, standard_table
from gmploop.isolation.libraries.codecs import check_names, coding
from gmploop.isolation.libraries.containers import compare_by_key, fill, set_attribute
from gmploop.isolation.libraries.logging import warn_through
from gmploop.isolation.results import CONVERTS, INERT, PURE
from gmploop.isolation.rules import (
    Call,
    Effect,
    Kind,
    Look,
    Refusal,
    Rule,
    each,
    hook,
    qualified,
)


def _sorted(call: Call) -> Value:
    compare_by_key(call, results.element(call))
    return results.listed(call)


def _extreme(call: Call) -> Value:
    arguments = call.arguments
    items = arguments.unnamed() if len(arguments.positional) > 1 else results.element(call)
    items |= arguments.unnamed() if arguments.more else NOTHING
    compare_by_key(call, items)
    if len(arguments.positional) < 2:
        call.analysis.tiny = False
    return items | arguments.get(None, "default")


def _sum(call: Call) -> Value:
    analysis, items = call.analysis, results.element(call)
    total = analysis.own("total").items
    start = analysis.read(total) | call.arguments.get(1, "start") | SCALAR
    analysis.write(total, operations.binary(analysis, start, items, "add", False))
    return total.value | start


def _set(call: Call) -> Value:
    special_methods.look(call.analysis, results.element(call), Look.COMPARE)
    return results.listed(call)


def _frozenset(call: Call) -> Value:
    return call.analysis.frozen(operations.elements(call.analysis, _set(call)))


def dictionary(call: Call) -> Value:
    made = call.analysis.dictionary(NOTHING, NOTHING)
    fill(call, made, call.arguments.unnamed())
    return made


def _from_keys(call: Call) -> Value:
    keys = operations.elements(call.analysis, _set(call))
    return call.analysis.dictionary(keys, call.arguments.get(1, "value") | SCALAR)


def _columns(call: Call, start: int) -> Arguments:
    """An element of each iterable argument."""
    analysis, arguments = call.analysis, call.arguments
    columns = tuple(operations.elements(analysis, each) for each in arguments.positional[start:])
    return Arguments(columns, more=operations.elements(analysis, arguments.more))


def _zip(call: Call) -> Value:
    analysis, row = call.analysis, _columns(call, 0)
    if row.more:
        return analysis.container(analysis.container(row.unnamed(), "row"))
    return analysis.container(analysis.record(*row.positional))


def _enumerate(call: Call) -> Value:
    items = operations.elements(call.analysis, call.arguments.get(0, "iterable"))
    special_methods.look(call.analysis, call.arguments.get(1, "start"), Look.TEXT)
    return call.analysis.container(call.analysis.record(SCALAR, items))


def _map(call: Call) -> Value:
    return call.analysis.container(calls.call(call.analysis, call.first, _columns(call, 1)))


def select(call: Call) -> Value:
    items = operations.elements(call.analysis, call.arguments.get(1))
    operations.truth(call.analysis, results.invoke(call, call.first, items) | items)
    return call.analysis.container(items)


def _any(call: Call) -> Value:
    operations.truth(call.analysis, results.element(call))
    return SCALAR


def _bool(call: Call) -> Value:
    operations.truth(call.analysis, call.first)
    return SCALAR


def _iter(call: Call) -> Value:
    if not call.arguments.get(1):
        return results.listed(call)
    items = results.invoke(call, call.first)
    special_methods.look(call.analysis, items | call.arguments.get(1), Look.COMPARE)
    return call.analysis.container(items | results.element(call) if call.arguments.more else items)


def _reversed(call: Call) -> Value:
    analysis = call.analysis
    custom = join(attributes.special(analysis, a, "__reversed__") or NOTHING for a in call.first)
    operations.unary(analysis, call.first, "__len__")
    items = operations.elements(analysis, call.first | results.invoke(call, custom))
    return analysis.container(items)


def _anext(call: Call) -> Value:
    return operations.async_elements(call.analysis, call.first) | results.rest(call)


def _unary(name: str) -> Rule:
    return hook(lambda call: operations.unary(call.analysis, call.first, name), tiny=True)


def _is_instance(call: Call) -> Value:
    analysis = call.analysis
    for atom in call.first | special_methods.look(analysis, call.arguments.get(1), Look.COMPARE):
        attributes.special(analysis, atom, "__instancecheck__")
        if type(atom) is Constant:
            registries.read_subclasses(analysis, atom.target)
        if type(atom) is Constant and lookup.is_ordinary(analysis, atom.target):
            function = catalogue.member(atom.target, "__subclasshook__")
            check = attributes.defined(analysis, atom.target, "__subclasshook__", None)
            if check and not catalogue.is_library(classes.module_of(function)):
                results.invoke(call, check, lookup.type_of(analysis, call.first))
    return SCALAR


def _type(call: Call) -> Value:
    if len(call.arguments.positional) > 1:
        call.analysis.refuse("type", "makes a class")
    return lookup.type_of(call.analysis, call.first)


def _get_attribute(call: Call) -> Value:
    names = results.strings(call.arguments.get(1))
    if names is None:
        return attributes.get_any(call.analysis, call.first) | call.arguments.get(2)
    found = join(attributes.get(call.analysis, call.first, name) for name in names)
    return found | call.arguments.get(2) | SCALAR


def _has_attribute(call: Call) -> Value:
    if results.strings(call.arguments.get(1)) is None:
        attributes.look_for_any(call.analysis, call.first)
    else:
        _get_attribute(call)
    return SCALAR


def _set_attribute(call: Call) -> Value:
    return set_attribute(
        call, None if call.name == "delattr" else call.arguments.get(2), hooks=True
    )


def _vars(call: Call) -> Value:
    if not call.arguments.unnamed():
        call.analysis.refuse("vars", "calls vars() without an argument")
    return attributes.get(call.analysis, call.first, "__dict__")


def _super(call: Call) -> Value:
    analysis, frame = call.analysis, call.analysis.frames[-1]
    owner, receiver = call.first, call.arguments.get(1)
    if not call.arguments.positional:
        owner = frame.contents(frame.program.variables.index("__class__"))
        receiver = frame.contents(0)
    if any(type(atom) is not Constant for atom in owner - analysis.scalars):
        analysis.refuse("super", "calls super() with a class that is only known at run time")
    return frozenset(
        analysis.atom(Super, (cls, each), after=cls.target, receiver=each)
        for cls in owner
        if type(cls) is Constant
        for each in receiver
    )


def _view(call: Call) -> Value:
    """Writing through a view writes what it shows."""
    is_own = all(type(atom) is Own and not atom.cls for atom in call.first - call.analysis.scalars)
    return call.first | call.analysis.plain() if is_own else kinds.foreign(call.analysis)


def _str(call: Call) -> Value:
    given = call.arguments
    # A library that calls it back, as with `default=str`, does not pass it the name of a codec.
    if given.positional or given.keywords or given.more != given.named:
        check_names(call)
    return SCALAR


def _write_out(call: Call, streams: Value) -> None:
    """Write to `sys.stdout` or `sys.stderr`. Their lines keep one order, as in a terminal."""
    analysis = call.analysis
    why = f"calls {call.name}, which writes to a stream that all tasks share"
    given = {id(each) for atom in streams if type(atom) is Shared for each in atom.path.objects}
    names = {id(vars(sys).get(name)): name for name in ("stderr", "stdout")}
    constants = [path for path, source in analysis.roots if source is None]
    is_known = all(type(atom) is Shared and atom.path in constants for atom in streams)
    wanted = [names.get(each) for each in given] if streams else ["stdout"]
    if not (is_known and all(n and writes.has_plain_output(analysis, n) for n in wanted)):
        analysis.refuse(call.name, why, "use a logger")
    writes.note(analysis, "<stdout>", call.name, why, "use a logger")


def _print(call: Call) -> Value:
    analysis, file = call.analysis, call.arguments.get(None, "file")
    own = frozenset(atom for atom in file if type(atom) is Own and atom.kind)
    if not file or not analysis.scalars.isdisjoint(file):
        _write_out(call, NOTHING)
    if others := file - own - analysis.scalars:
        _write_out(call, others)
    named = (value for name, value in call.arguments.keywords.items() if name != "file")
    special_methods.look(
        analysis, call.arguments.unnamed().union(*named, call.arguments.named), Look.TEXT
    )
    calls.call_method(analysis, own, "write", SCALAR)
    return SCALAR


def _write(call: Call) -> Value:
    _write_out(call, call.first)
    return SCALAR


def _refuse_stream(call: Call) -> Value:
    name = live.label(min(call.first))
    call.analysis.refuse(name, f"passes on the shared {name}, a file", "open it in the task")


STREAM = Kind(
    "a text file",
    methods={
        **each("write flush", hook(_write)),
        **each("fileno isatty writable", INERT),
    },
    attributes=each("closed encoding errors", results.scalar),
    shows=_refuse_stream,  # Whoever is given it may read or write it.
)


def _warn(call: Call) -> Value:
    """A warning is a line of the log, unless a filter makes it an exception."""
    analysis = call.analysis
    _WARNING_FILTERS.read(analysis)
    made = results.invoke(call, call.arguments.get(1, "category"), SCALAR)
    special_methods.look(analysis, made, Look.TEXT)
    analysis.store(
        analysis.raised,
        frozenset(a for a in made | call.arguments.get(0, "message") if type(a) is Own),
    )
    if any(type(atom) is Shared for atom in call.arguments.get(0, "message")):
        analysis.refuse(
            "warn", "warns with a shared object, which a filter may raise", "pass a string"
        )
    warn_through(analysis)
    return SCALAR


_WARNING_FILTERS = settings.Setting(
    "the warning filters", "filterwarnings redirect_stderr simplefilter"
)
_NO_REFLECTION = Refusal("can reach any variable", "name the variables that it needs")

LIBRARY = standard_table(
    functions={
        **each("repr ascii format int float complex", CONVERTS.but(tiny=True), "builtins"),
        **each("bin hex oct chr ord range", CONVERTS.but(tiny=True), "builtins"),
        **each("int.from_bytes bytes.maketrans", PURE, "builtins"),
        "builtins:str.maketrans": Rule(results.mixed),
        "builtins:str": CONVERTS.but(returns=_str, tiny=True),
        "builtins:bytes": coding(PURE),
        "builtins:bytearray": coding(results.FRESH),
        "builtins:bytearray.fromhex": results.FRESH,
        **each("round divmod", Rule(results.computed, calls_back=False, tiny=True), "builtins"),
        **each("id object", INERT.but(effects=Effect.VARIES), "builtins"),
        "builtins:callable": INERT,
        **each("isinstance issubclass", hook(_is_instance, tiny=True), "builtins"),
        **each("min max", hook(_extreme, tiny=True), "builtins"),
        **each("any all", hook(_any), "builtins"),
        **each("setattr delattr", hook(_set_attribute, tiny=True), "builtins"),
        **each("eval exec globals locals compile __import__", _NO_REFLECTION, "builtins"),
        "builtins:pow": Rule(results.computed, calls_back=False),
        "builtins:hash": CONVERTS.but(looks=Look.COMPARE),
        "builtins:slice": hook(lambda c: operations.make_slice(c.analysis, c.arguments.unnamed())),
        "builtins:bool": hook(_bool, tiny=True),
        "builtins:len": _unary("__len__"),
        "builtins:abs": _unary("__abs__"),
        "builtins:list": hook(results.listed),
        "builtins:tuple": hook(lambda call: call.analysis.frozen(results.element(call))),
        "builtins:set": hook(_set),
        "builtins:frozenset": hook(_frozenset),
        "builtins:dict": hook(dictionary),
        "builtins:dict.fromkeys": hook(_from_keys),
        "builtins:sorted": hook(_sorted),
        "builtins:sum": hook(_sum),
        "builtins:zip": hook(_zip),
        "builtins:enumerate": hook(_enumerate),
        "builtins:map": hook(_map),
        "builtins:filter": hook(select),
        "builtins:iter": hook(_iter),
        "builtins:reversed": hook(_reversed),
        "builtins:next": hook(lambda call: results.element(call) | results.rest(call)),
        "builtins:aiter": hook(results.first),
        "builtins:anext": hook(_anext, awaitable=True),
        "builtins:type": hook(_type, tiny=True),
        "builtins:getattr": hook(_get_attribute, tiny=True),
        "builtins:hasattr": hook(_has_attribute, tiny=True),
        "builtins:vars": hook(_vars),
        "builtins:super": hook(_super, tiny=True),
        "builtins:memoryview": CONVERTS.but(returns=_view),
        "builtins:__build_class__": hook(local_classes.define),
        **each("classmethod property staticmethod", local_classes.WRAPS_A_METHOD, "builtins"),
        "dataclasses:dataclass": local_classes.MAKES_A_DATACLASS,
        "dataclasses:field": local_classes.NEW_FIELD,
        "_warnings:warn": CONVERTS.but(returns=_warn),
        "builtins:print": hook(_print),
        "builtins:input": Refusal("reads a stream that all tasks share", "leave it at home"),
    },
    instances={"io:TextIOWrapper": STREAM},
    scalars=qualified("str bytes int float complex bool range", "builtins"),
)

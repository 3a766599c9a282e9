"""The results that tables give their rules, and the commonest rules."""

from typing import Any

from gmploop.isolation import catalogue
from gmploop.isolation.domain.kinds import held, receivers
from gmploop.isolation.domain.values import (
    NOTHING,
    SCALAR,
    Arguments,
    Constant,
    Literal,
    Method,
    Own,
    Value,
    join,
)
from gmploop.isolation.interpret import calls, live, operations
from gmploop.isolation.rules import Call, Effect, Kind, Look, Result, Rule, hook

__all__ = ["held"]  # It is in `kinds`, which cannot import this module, but tables find it here.


def scalar(call: Call) -> Value:
    """Something deeply immutable, of a builtin or described scalar type."""
    return SCALAR


def fresh(call: Call) -> Value:
    """New plain data that holds nothing of the arguments."""
    return call.analysis.plain()


def scalars(call: Call) -> Value:
    """A new list of immutable values."""
    return call.analysis.container(SCALAR)


def mixed(call: Call) -> Value:
    """Anything that the call saw, or new plain data that holds it. Right for any pure function."""
    return call.seen | call.analysis.plain(call.seen)


def decoded(call: Call) -> Value:
    """What a receiver parses from its own bytes: new plain data, with what any hooks gave."""
    seen = call.seen - call.first
    return seen | call.analysis.plain(seen)


def computed(call: Call) -> Value:
    """A number, unless objects of the application's or of an entry took part in the arithmetic."""
    instances = [cls for atom in call.seen if (cls := atom.cls)]
    if any(map(catalogue.is_application_class, instances)):
        return mixed(call)
    return SCALAR.union(a for a in call.seen if type(a) is Own and a.kind and a.kind.is_open)


def shifted(call: Call) -> Call:
    """A method's call, less its receiver."""
    return Call(call.analysis, call.arguments.without(1), call.name, call.target, call.seen)


def first(call: Call) -> Value:
    """The first argument itself."""
    return call.first


def rest(call: Call) -> Value:
    """Any argument but the first."""
    return call.arguments.everything(1)


def scalar_or_default(call: Call) -> Value:
    """Something immutable, or any argument but the first."""
    return rest(call) | SCALAR


def caught(call: Call) -> Value:
    """Any exception that the code could catch."""
    return call.analysis.caught()


def element(call: Call) -> Value:
    """An element of the first argument."""
    return operations.elements(call.analysis, call.first)


def listed(call: Call) -> Value:
    """A new sequence of the first argument's elements."""
    return call.analysis.container(element(call))


def part(call: Call) -> Value:
    """Plain data that belongs to the receiver, and is the same object at each use."""
    analysis, found = call.analysis, NOTHING
    for atom in operations.change(analysis, call.first):
        cell = analysis.field(atom, call.name)
        if not cell.value:
            analysis.write(cell, analysis.plain(tag=(atom, call.name)))
        found |= analysis.read(cell)
    return found


def holding(kind: Kind, contents: Result) -> Result:
    """A new instance of a kind. `held` gives back what it holds."""
    return lambda call: call.analysis.container(contents(call), kind.name, kind)


def reading(name: str, returns: Result = scalar) -> Result:
    """A result that comes from state which home may change."""

    def read(call: Call) -> Value:
        call.analysis.reads(name, f"reads {name}", "read it once, at start-up")
        return returns(call)

    return read


def affecting(effects: Effect, returns: Result) -> Result:
    """For an attribute, which has no rule to carry its effects."""

    def affect(call: Call) -> Value:
        call.analysis.affect(effects, call.name)
        return returns(call)

    return affect


def invoke(call: Call, function: Value, *positional: Value) -> Value:
    """Call an argument that may also be None or absent."""
    return calls.call(call.analysis, function - call.analysis.scalars, Arguments(positional))


def forbid_callbacks(call: Call) -> None:
    """For a library that keeps callables at any depth, and calls them with its own objects."""
    for atom in call.seen - call.analysis.scalars:
        is_described = type(atom) is Constant and type(catalogue.rule_for(atom.target)) is Rule
        if not is_described and type(atom) is not Method and calls.is_callable(call.analysis, atom):
            call.analysis.refuse(call.name, f"gives {call.name} a function to call later")


def targets(value: Value) -> list[Any]:
    """The live objects in a value that are known by identity."""
    return [atom.target for atom in sorted(value) if type(atom) is Constant]


def strings(value: Value) -> list[str] | None:
    """The strings that a value may be, if they are all known. None among them is left out."""
    known = [atom.value for atom in sorted(value) if type(atom) is Literal]
    return [each for each in known if type(each) is str] if len(known) == len(value) else None


def closed_over(call: Call, name: str) -> Value:
    """A free variable of the library's inner function that is being called."""
    cell = call.target.__closure__[call.target.__code__.co_freevars.index(name)]
    return live.constant(call.analysis, call.analysis.guards.attribute(cell, "cell_contents"), name)


def keep(call: Call, name: str, value: Value) -> None:
    """Keep a value in the receiver, under a name that the application cannot use."""
    for atom in operations.change(call.analysis, call.first):
        call.analysis.write(call.analysis.field(atom, f"<{name}>"), value)


def kept(call: Call, name: str) -> Value:
    """What `keep` has put in the receiver under this name."""
    analysis = call.analysis
    return join(analysis.read(analysis.field(atom, f"<{name}>")) for atom in receivers(call))


PURE = Rule(scalar)
"""Computes an immutable result from its arguments."""
FRESH = Rule(fresh)
"""Computes new plain data from its arguments."""
SPLITS = Rule(scalars, looks=Look.TEXT, calls_back=False)
"""Computes a list of immutable values from text or bytes."""
CONVERTS = Rule(scalar, looks=Look.TEXT, calls_back=False)
"""Computes an immutable result from arguments that it takes as numbers, text or bytes."""
INERT = hook(scalar, tiny=True)
"""Gives an immutable result, and does not look into its arguments."""
PUTS = Rule(scalar, looks=Look.COMPARE, calls_back=False, stores=rest)
"""Keeps its arguments in its receiver, and may compare them."""

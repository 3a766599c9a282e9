"""What the libraries that validate and serialise an application's objects have in common."""

from gmploop.isolation.domain.analysis import Analysis
from gmploop.isolation.domain.values import NOTHING, SCALAR, Arguments, Atom, Value, join, only
from gmploop.isolation.facts import classes
from gmploop.isolation.interpret import attributes, calls, live, special_methods
from gmploop.isolation.libraries.copying import deep_copy
from gmploop.isolation.rules import Call, Look, hook

ABSENT = hook(lambda call: NOTHING, tiny=True)
"""A special method that a class lacks. It gives nothing, since the real call would raise."""


def instances_of(value: Value, base: type) -> Value:
    return frozenset(a for a in value if classes.inherits(a.cls or object, base))


def _declared(analysis: Analysis, atom: Atom) -> Value:
    """The value of an enumeration's member, or the fields of a dataclass or an attrs class."""
    cls = atom.cls
    if cls is None:
        return NOTHING
    if classes.is_enum(cls):
        return attributes.get(analysis, only(atom), "value")
    declared = classes.find(cls, "__dataclass_fields__")
    names = list(declared) if type(declared) is dict else []
    of_attrs = classes.find(cls, "__attrs_attrs__")
    names += [] if of_attrs is classes.MISSING else [each.name for each in of_attrs]
    found = join(attributes.get(analysis, only(atom), name) for name in names)
    return found | attributes.field_values(analysis, only(atom)) if names else NOTHING


def walk(analysis: Analysis, value: Value, hooks: Value = NOTHING) -> Value:
    """Do what a serialiser does to a value, and give all that it meets.

    It may pass any object to one of `hooks`, and goes on with the result.
    """
    substitutes = analysis.cell(("substitutes", analysis.site()))
    seen, more = NOTHING, value | analysis.read(substitutes)
    while not more <= seen:
        seen |= special_methods.look(analysis, more, Look.DEEP)
        more = join(_declared(analysis, atom) for atom in seen)
    analysis.write(substitutes, calls.call_with(analysis, hooks - analysis.scalars, seen))
    return seen


def default(analysis: Analysis, target: object, name: str) -> Value:
    """A field's default. Each instance gets a deep copy of a list, dictionary or set."""
    if type(target) not in (list, dict, set):
        return live.constant(analysis, target, name) | SCALAR
    if not target:
        return analysis.plain()
    return deep_copy(Call(analysis, Arguments((live.constant(analysis, target, name),)), name))

"""MarkupSafe, whose strings are immutable."""

from gmploop.isolation.domain.values import NOTHING, SCALAR, Value
from gmploop.isolation.interpret import attributes, calls
from gmploop.isolation.results import CONVERTS
from gmploop.isolation.rules import Call, Library, each


def _marked(call: Call) -> Value:
    """Asking an object for `__html__` may run its `__getattr__`."""
    analysis = call.analysis
    for atom in call.first:
        fallback = attributes.special(analysis, atom, "__getattr__") or NOTHING
        calls.call_with(analysis, fallback, analysis.literal("__html__"))
    return SCALAR


LIBRARY = Library(
    packages=("markupsafe",),
    read_against="MarkupSafe 2.1.3 to 3.0",
    functions={
        **each("Markup escape escape_silent", CONVERTS.but(returns=_marked), "markupsafe"),
        "markupsafe:soft_str": CONVERTS,
    },
    scalars=("markupsafe:Markup",),
)

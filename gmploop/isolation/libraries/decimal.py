"""decimal. A task inherits its creator's context object, and so shares the precision with it."""

from contextvars import Context, ContextVar
from functools import cache
from typing import Any

from gmploop.isolation import catalogue, live, rebinding, results
from gmploop.isolation.classes import MISSING
from gmploop.isolation.libraries.contextlib import context
from gmploop.isolation.results import CONVERTS
from gmploop.isolation.rules import Call, Kind, Library, Rule, each, hook
from gmploop.isolation.values import SCALAR, Value

_SETTINGS = ("prec", "rounding", "Emin", "Emax")
_ARITHMETIC = """add subtract multiply divide divide_int remainder power sqrt exp ln log10 quantize
    abs plus minus create_decimal create_decimal_from_float to_integral_value"""

CONTEXT = Kind(
    "a decimal context",
    methods=context(results.first) | each(_ARITHMETIC, CONVERTS),
    settable=frozenset(_SETTINGS),
)


@cache
def _variable() -> ContextVar[Any]:
    probe = Context()
    probe.run(catalogue.locate("decimal:getcontext"))
    (variable,) = probe
    return variable


def _current() -> object:
    return _variable().get(MISSING)


def _is_inherited(call: Call) -> bool:
    found = live.inherited(call.analysis, "decimal", _current, "the decimal context")
    return found != SCALAR or not call.analysis.knows_context


def _get_context(call: Call) -> Value:
    if _is_inherited(call):
        why = "uses the decimal context that it shares with its creator"
        call.analysis.refuse("getcontext", why, "use decimal.localcontext()")
    return CONTEXT(call)


def _number(call: Call) -> Value:
    changes = any(rebinding.is_assigned_beside(name, "getcontext") for name in _SETTINGS)
    if changes and _is_inherited(call):
        why = "computes in a decimal context that other tasks share, and that a function changes"
        call.analysis.reads("the decimal context", why, "set the precision once, at start-up")
    return SCALAR


LIBRARY = Library(
    packages=(),
    read_against="CPython 3.11 to 3.15",
    functions={
        **each("localcontext Context", Rule(CONTEXT), "decimal"),
        "decimal:getcontext": hook(_get_context, tiny=True),
        "decimal:Decimal": Rule(_number),
    },
    scalars=("decimal:Decimal",),
    scalar_hooks={"decimal:Decimal": _number},
)

"""decimal. A task inherits its creator's context object, and so shares the precision with it."""

from contextvars import Context, ContextVar
from functools import cache
from typing import Any

from gmploop.isolation import catalogue, results
from gmploop.isolation.domain.analysis import Analysis
from gmploop.isolation.domain.values import SCALAR, Value
from gmploop.isolation.facts.classes import MISSING
from gmploop.isolation.interpret import live
from gmploop.isolation.libraries import settings, standard_table
from gmploop.isolation.libraries.contextlib import context
from gmploop.isolation.results import CONVERTS
from gmploop.isolation.rules import Call, Kind, Rule, each, hook

_SETTINGS = ("prec", "rounding", "Emin", "Emax")
_INHERITED = settings.Setting("the decimal context", f"{' '.join(_SETTINGS)} capitals clamp traps")
_DEFAULT = settings.Setting("the default decimal context", "DefaultContext")
_OF_DECIMAL = frozenset({"decimal", "Decimal", "getcontext", "localcontext", "Inexact", "Rounded"})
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


def _is_inherited(analysis: Analysis) -> bool:
    found = live.inherited(analysis, "decimal", _current, "the decimal context")
    return found != SCALAR


def compute(analysis: Analysis) -> None:
    """Arithmetic reads the context's settings, and raises its flags."""
    _DEFAULT.read(analysis)
    watchers = settings.naming(analysis, "flags")
    is_watched = any(_OF_DECIMAL.intersection(code.co_names) for code in watchers)
    if (is_watched or _INHERITED.can_change(analysis)) and _is_inherited(analysis):
        _INHERITED.read(analysis)
        if is_watched:
            why = "raises flags in the decimal context that it shares with its creator"
            analysis.refuse("the decimal context", why, "use no flags but those of a Context()")


def _number(call: Call) -> Value:
    compute(call.analysis)
    return SCALAR


def _new_context(call: Call) -> Value:
    """It begins as a copy of the current or the default one."""
    compute(call.analysis)
    return CONTEXT(call)


def _get_context(call: Call) -> Value:
    if _is_inherited(call.analysis):
        why = "uses the decimal context that it shares with its creator"
        call.analysis.refuse("getcontext", why, "use decimal.localcontext()")
    return _new_context(call)


LIBRARY = standard_table(
    functions={
        **each("localcontext Context", Rule(_new_context), "decimal"),
        "decimal:getcontext": hook(_get_context, tiny=True),
        "decimal:Decimal": Rule(_number),
    },
    scalars=("decimal:Decimal",),
    scalar_hooks={"decimal:Decimal": _number},
)

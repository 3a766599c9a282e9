"""prometheus-client. Its values lock themselves, and additions to them can come in any order.

They count as reading, and not as private, so that a scrape at home never sees half of a step's
updates. Setting a value depends on order, and stays home.
"""

from gmploop.isolation import catalogue, results
from gmploop.isolation.domain.values import Value
from gmploop.isolation.facts import classes
from gmploop.isolation.interpret import attributes, calls, live, patches
from gmploop.isolation.libraries.contextlib import context
from gmploop.isolation.results import CONVERTS
from gmploop.isolation.rules import Call, Kind, Library, Result, Rule, each, hook

_DECORATORS = ("ExceptionCounter", "InprogressTracker", "Timer")


def _note_update(call: Call) -> None:
    call.analysis.reads("a metric", "updates a metric, which a scrape reads")
    for name in ("Counter", "Gauge", "Histogram", "Summary"):
        patches.watch(call.analysis, catalogue.locate(f"prometheus_client.metrics:{name}"))


def _updating(returns: Result) -> Rule:
    return Rule(returns, calls_back=False).after(_note_update)


def _decorated(call: Call) -> Value:
    """A function under `@metric.time()` or the like."""
    helper = classes.cell_contents(classes.closure_of(call.target)["self"])
    if classes.instance_dict(helper).get("_callback_name") == "set":
        call.analysis.refuse("Gauge.time", "sets a gauge, which depends on the order of requests")
    for part in classes.instance_dict(helper).values():
        if catalogue.is_application_class(type(part)):
            attributes.get(call.analysis, live.constant(call.analysis, part, "a metric"), "inc")
    _note_update(call)
    return calls.call(call.analysis, call.first, call.arguments.without(1))


MEASUREMENT = Kind(
    "a measurement",
    methods={**context(results.first), "labels": CONVERTS},
    attributes={"duration": results.scalar},
)
_ADDS, _MEASURES = _updating(results.scalar), _updating(MEASUREMENT)


def _metric(name: str, **methods: Rule) -> Kind:
    return Kind(name, {**methods, "labels": _updating(results.first)}, threadsafe=True)


LIBRARY = Library(
    packages=("prometheus_client",),
    read_against="prometheus-client 0.20 to 0.27",
    functions={
        f"prometheus_client.context_managers:{name}.__call__.<locals>.wrapped": hook(_decorated)
        for name in _DECORATORS
    },
    instances={
        "prometheus_client.metrics:Counter": _metric(
            "a counter", inc=_ADDS, count_exceptions=_MEASURES
        ),
        "prometheus_client.metrics:Gauge": _metric(
            "a gauge", inc=_ADDS, dec=_ADDS, track_inprogress=_MEASURES
        ),
        **each(
            "Histogram Summary",
            _metric("a distribution", observe=_ADDS, time=_MEASURES),
            "prometheus_client.metrics",
        ),
    },
)

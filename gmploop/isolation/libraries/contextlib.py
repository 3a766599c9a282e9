"""contextlib, and the methods that any described context manager has."""

from gmploop.isolation import results
from gmploop.isolation.domain import kinds
from gmploop.isolation.domain.values import SCALAR, Value
from gmploop.isolation.interpret import calls, lookup, operations
from gmploop.isolation.libraries import standard_table
from gmploop.isolation.results import INERT, held, holding
from gmploop.isolation.rules import Call, Kind, Result, Rule, each, hook


def _managed(call: Call) -> Value:
    generator = calls.call(call.analysis, results.closed_over(call, "func"), call.arguments)
    yielded = frozenset(atom for atom in generator if lookup.kind_of(atom) is kinds.GENERATOR)
    if generator - yielded:
        call.analysis.refuse(call.name, "makes a context manager from something but a generator")
    return operations.elements(call.analysis, generator)


def _closing(call: Call) -> Value:
    name = "aclose" if call.name.endswith("aclosing") else "close"
    calls.call_method(call.analysis, call.first, name)
    return call.first


def _enter_context(call: Call) -> Value:
    analysis, prefix = call.analysis, "a" if "async" in call.name else ""
    manager, error = call.arguments.get(1), analysis.caught()
    leave = operations.context_method(analysis, manager, f"__{prefix}exit__")
    suppresses = results.invoke(call, leave, lookup.type_of(analysis, error), error, SCALAR)
    operations.truth(analysis, operations.wait(analysis, suppresses) if prefix else suppresses)
    return results.invoke(call, operations.context_method(analysis, manager, f"__{prefix}enter__"))


def _any_argument(call: Call) -> Value:
    return call.arguments.everything() | SCALAR


def _later(call: Call) -> Value:
    calls.call(call.analysis, call.arguments.get(1), call.arguments.without(2))
    return call.arguments.get(1)


def context(entered: Result) -> dict[str, Rule]:
    """The methods of a context manager of either sort."""
    return {
        "__enter__": hook(entered, tiny=True),
        "__aenter__": hook(entered, awaitable=True),
        "__exit__": INERT,
        "__aexit__": INERT.but(awaitable=True),
    }


CONTEXT = Kind("a context manager", methods=context(held))


EXIT_STACK = Kind(
    "an exit stack",
    methods={
        **context(results.first),
        **each("enter_context enter_async_context", hook(_enter_context)),
        **each("callback push_async_callback", hook(_later)),
        "close": INERT,
        "aclose": INERT.but(awaitable=True),
    },
    stays=True,
)


LIBRARY = standard_table(
    functions={
        **each(
            "contextmanager.<locals>.helper asynccontextmanager.<locals>.helper",
            hook(holding(CONTEXT, _managed)),
            "contextlib",
        ),
        **each("closing aclosing", hook(holding(CONTEXT, _closing)), "contextlib"),
        "contextlib:nullcontext": hook(holding(CONTEXT, _any_argument)),
        "contextlib:suppress": hook(holding(CONTEXT, results.scalar), tiny=True),
        **each("ExitStack AsyncExitStack", hook(EXIT_STACK), "contextlib"),
    },
)

"""asyncio's tasks, timers and primitives, and context variables.

A future or a primitive is described only as one that the code makes. An existing one has no
entry among `instances`, so it means home.
"""

from contextvars import ContextVar
from functools import partial

from gmploop.isolation import results
from gmploop.isolation.domain.analysis import Analysis
from gmploop.isolation.domain.values import SCALAR, Arguments, Cell, Constant, Value
from gmploop.isolation.facts.classes import MISSING
from gmploop.isolation.interpret import calls, escapes, live, operations, patches, special_methods
from gmploop.isolation.interpret.blocking import waits
from gmploop.isolation.libraries import standard_table
from gmploop.isolation.libraries.contextlib import context
from gmploop.isolation.libraries.logging import emit_through
from gmploop.isolation.libraries.settings import use_sockets
from gmploop.isolation.results import CONVERTS, INERT, PUTS, held, holding
from gmploop.isolation.rules import Call, Effect, Kind, Look, Refusal, Rule, each, hook

WAITS = CONVERTS.but(awaitable=True)
_IN_A_TASK = Effect.USES_TASK
_STARTS_A_TASK = Effect.USES_TASK | Effect.SPAWNS


def _refuse_other_context(call: Call) -> None:
    if call.arguments.get(None, "context"):
        call.analysis.refuse("context", "runs code in a context that it was given")


def _awaited(call: Call) -> Value:
    _refuse_other_context(call)
    return operations.wait(call.analysis, call.first)


def _after_sleep(call: Call) -> Value:
    return call.arguments.get(1, "result") | SCALAR


def _set_exception(call: Call) -> Value:
    operations.throw(call.analysis, results.rest(call))
    return SCALAR


def _when_done(call: Call) -> Value:
    _refuse_other_context(call)
    results.invoke(call, call.arguments.get(1), call.first)
    return SCALAR


def _cancel(call: Call) -> Value:
    message = results.rest(call)
    escapes.hand_over(call.analysis, message, "cancels with")
    call.analysis.store(call.analysis.error.items, message)
    return SCALAR


FUTURE = Kind(
    "a task or future",
    methods={
        **each("__await__ result", hook(held, tiny=True)),
        **each("done cancelled cancelling uncancel get_name remove_done_callback", INERT),
        "set_name": CONVERTS,
        "cancel": hook(_cancel),
        "exception": hook(results.caught),
        "set_result": hook(results.scalar, stores=results.rest),
        "set_exception": hook(_set_exception),
        "add_done_callback": hook(_when_done, effects=Effect.SPAWNS),
    },
    stays=True,
)
_OF_THE_CURRENT_TASK = "done cancelled cancelling uncancel get_name set_name cancel"
CURRENT_TASK = Kind(
    "the current task",
    methods={name: FUTURE.methods[name] for name in _OF_THE_CURRENT_TASK.split()},
    stays=True,
)
_SPAWN = hook(holding(FUTURE, _awaited), effects=_STARTS_A_TASK)
_SPAWN_METHOD = _SPAWN.but(returns=lambda call: _SPAWN.returns(results.shifted(call)))


def _gathered(call: Call) -> Value:
    outcomes = operations.wait(call.analysis, call.arguments.unnamed()) | SCALAR
    if call.arguments.get(None, "return_exceptions"):
        outcomes |= call.analysis.caught()
    return call.analysis.container(outcomes)


def _each_future(call: Call) -> Value:
    given = operations.elements(call.analysis, call.arguments.get(0, "fs"))
    return given | call.analysis.container(operations.wait(call.analysis, given), "each", FUTURE)


def _done_and_pending(call: Call) -> Value:
    futures = call.analysis.container(_each_future(call))
    return call.analysis.record(futures, futures)


def _in_thread(call: Call, function: Value, arguments: Arguments) -> Value:
    """What blocks in an executor does not block the task."""
    analysis = call.analysis
    patches.watch_modules(analysis, "concurrent.futures.thread")
    with analysis.blocking.in_thread():
        result, effects = analysis.effects_of(partial(calls.call, analysis, function, arguments))
    analysis.effects |= effects & ~(Effect.BLOCKS | Effect.RELEASES_GIL)
    return result


def _to_thread(call: Call) -> Value:
    return _in_thread(call, call.first, call.arguments.without(1))


def _in_executor(call: Call) -> Value:
    special_methods.look(call.analysis, call.arguments.get(1, "executor"), Look.TEXT)
    return _in_thread(call, call.arguments.get(2, "func"), call.arguments.without(3))


def use_network(analysis: Analysis, *modules: str) -> None:
    """Rely on all that lies under asyncio's connections, and on these modules above them."""
    use_sockets(analysis, "asyncio.base_events", "asyncio.selector_events", *modules)
    emit_through(analysis, "asyncio")


def _from_network(call: Call) -> Value:
    use_network(call.analysis)
    return results.fresh(call)


HANDLE = Kind("a scheduled call", methods=each("cancel cancelled when", INERT), stays=True)


def _schedule(position: int) -> Rule:
    def schedule(call: Call) -> Value:
        _refuse_other_context(call)
        given = call.arguments.without(position + 1)
        callback = call.arguments.get(position, "callback")
        calls.call(call.analysis, callback, Arguments(given.positional, more=given.more))
        return HANDLE(call)

    return hook(schedule, effects=Effect.SPAWNS)


LOOP = Kind(
    "the event loop",
    methods={
        "time": INERT.but(effects=Effect.VARIES | Effect.READS_CLOCK),
        **each("is_running is_closed get_debug", INERT.but(effects=Effect.VARIES)),
        "create_task": _SPAWN_METHOD,
        "create_future": hook(FUTURE),
        "call_soon": _schedule(1),
        **each("call_later call_at", _schedule(2)),
        "run_in_executor": waits(hook(holding(FUTURE, _in_executor), effects=Effect.SPAWNS)),
        **each("getaddrinfo getnameinfo", waits(WAITS.but(returns=_from_network))),
        **each("sock_connect sock_recv", waits(WAITS)),
        "sock_sendall": WAITS,
    },
    threadsafe=True,
)
TIMEOUT = Kind(
    "a timeout", methods=context(results.first) | each("when reschedule expired", INERT), stays=True
)
TASK_GROUP = Kind(
    "a task group",
    methods=context(results.first) | {"create_task": _SPAWN_METHOD.but(effects=_IN_A_TASK)},
    stays=True,
)
COMPLETIONS = Kind("as_completed", methods=each("__iter__ __aiter__", hook(held)), stays=True)
QUEUE = Kind(
    "a queue",
    methods={
        "put": PUTS.but(awaitable=True),
        "put_nowait": PUTS,
        "get": hook(held, awaitable=True),
        "get_nowait": hook(held),
        "join": INERT.but(awaitable=True),
        **each("task_done qsize empty full shutdown", INERT),
    },
    attributes={"maxsize": results.scalar},
    stays=True,
)


def _until_true(call: Call) -> Value:
    answer = results.invoke(call, results.rest(call))
    operations.truth(call.analysis, answer)
    return answer


PRIMITIVE = Kind(
    "a lock or event",
    methods={
        **context(results.scalar),
        **each("acquire wait", WAITS),
        **each("release locked set clear is_set notify notify_all", INERT),
        "wait_for": hook(_until_true, awaitable=True),
    },
    stays=True,
)


def _set_so_far(call: Call, variable: Constant) -> Cell:
    return call.analysis.cell(("context variable", variable))


def _get_variable(call: Call) -> Value:
    analysis, found = call.analysis, results.rest(call)
    for atom in call.first:
        assert type(atom) is Constant
        source, name = partial(_current, atom.target), f"context variable {atom.target.name}"
        found |= live.inherited(analysis, atom, source, name)
        found |= analysis.read(_set_so_far(call, atom))
    return found


def _current(variable: ContextVar[object]) -> object:
    try:
        return variable.get()
    except LookupError:
        return MISSING


def _set_variable(call: Call) -> Value:
    for atom in call.first:
        assert type(atom) is Constant
        call.analysis.write(_set_so_far(call, atom), results.rest(call))
    return TOKEN(call)


TOKEN = Kind("a context variable's token", methods=context(results.first))
CONTEXT_VARIABLE = Kind(
    "a context variable",
    methods={
        "get": hook(_get_variable, tiny=True, effects=Effect.VARIES),
        "set": hook(_set_variable, tiny=True, effects=Effect.SETS_CONTEXT),
        "reset": INERT.but(effects=Effect.SETS_CONTEXT),
    },
    attributes={"name": results.scalar},
    by_identity=True,
)

LIBRARY = standard_table(
    functions={
        "asyncio:sleep": waits(WAITS.but(returns=_after_sleep, tiny=True)),
        **each("create_task ensure_future shield", _SPAWN, "asyncio"),
        "asyncio:wait_for": hook(_awaited, awaitable=True, effects=_IN_A_TASK),
        "asyncio:gather": hook(holding(FUTURE, _gathered), effects=_STARTS_A_TASK),
        "asyncio:wait": hook(_done_and_pending, awaitable=True, effects=_IN_A_TASK),
        "asyncio:as_completed": hook(holding(COMPLETIONS, _each_future), effects=_STARTS_A_TASK),
        "asyncio:to_thread": waits(hook(_to_thread, awaitable=True)),
        **each("timeout timeout_at", CONVERTS.but(returns=TIMEOUT, effects=_IN_A_TASK), "asyncio"),
        "asyncio:TaskGroup": hook(TASK_GROUP, effects=_IN_A_TASK),
        "asyncio:current_task": hook(CURRENT_TASK, effects=_IN_A_TASK | Effect.VARIES, tiny=True),
        **each("get_running_loop get_event_loop", hook(LOOP, tiny=True), "asyncio"),
        "asyncio:Future": CONVERTS.but(returns=FUTURE),
        **each("Queue LifoQueue PriorityQueue", CONVERTS.but(returns=QUEUE), "asyncio"),
        **each(
            "Lock Event Condition Semaphore BoundedSemaphore Barrier",
            CONVERTS.but(returns=PRIMITIVE),
            "asyncio",
        ),
        **each("iscoroutine isfuture iscoroutinefunction", INERT, "asyncio"),
        "asyncio:all_tasks": Refusal("gives every task of the loop", "keep its own list of tasks"),
    },
    instances={
        "contextvars:ContextVar": CONTEXT_VARIABLE,
        "concurrent.futures.thread:ThreadPoolExecutor": Kind("a thread pool", threadsafe=True),
    },
)  # fmt: skip

"""Knows whether the running coroutine has done nothing, that others could see, since a wait.

Gated code calls these functions. After a wait, `here.fresh` names the coroutine's frame. The next
statement that could touch anything clears it first.

Between a wait and the next such statement, a lock's release is postponed. To everybody else, the
I/O under that lock takes a little longer.
"""

from __future__ import annotations

import asyncio
import inspect
import sys
import threading
from collections.abc import Awaitable
from math import inf
from types import CodeType, CoroutineType, FrameType, FunctionType, MethodType
from typing import TYPE_CHECKING, Any, TypeVar

from gmploop.compat import asyncio_internals as internals
from gmploop.compat import cancels

if TYPE_CHECKING:
    from gmploop.placement.decision import Decision
    from gmploop.placement.gates.away import Away
    from gmploop.placement.gates.runs import Run

T = TypeVar("T")
_Awaited = tuple[int, int, object]
"""A sort of wait, the round that it must outlast, and its module."""

# Each name stands for its submodules too.
CLIENTS = (
    "aiohttp", "asyncpg", "httpx", "litestar.connection", "motor", "pymongo",
    "quart.wrappers", "redis", "sqlalchemy.ext.asyncio", "starlette.requests",
    "starlette.websockets", "websockets",
)  # fmt: skip
"""Modules whose awaitables wait for the network."""
_ADAPTERS = "gmploop.integrations.pools"  # It wraps some of their methods.
_CONNECTS_APART = "httpx._client"  # In a task of its own, where its client cannot be seen.
_RETURN_FUTURES = ("motor", "tornado.httpclient")
"""The same, for those whose methods return a plain future."""
_STREAMS = (
    "aiohttp.client_ws", "aiohttp.streams", "aiohttp.web_ws", "asyncio.streams",
    "asyncio.subprocess", "litestar.connection.websocket", "pymongo.asynchronous.change_stream",
    "quart.wrappers.websocket", "starlette.websockets", "websockets",
)  # fmt: skip
"""The same, for those that lose no message if they are cancelled."""
_READS = frozenset(
    {"aread", "body", "form", "json", "read", "readexactly", "readline", "readuntil", "text"}
    | {"receive", "receive_bytes", "receive_json", "receive_str", "receive_text", "recv"}
    | {"get_data", "get_json", "post"}
)
"""These are waits even if the data is there already. Any other call has to suspend."""
_TAKES = frozenset(
    {"acquire", "blmove", "blmpop", "blpop", "brpop", "brpoplpush", "bzmpop", "bzpopmax"}
    | {"bzpopmin", "getdel", "lmove", "lmpop", "lpop", "rpop", "rpoplpush", "spop", "zmpop"}
    | {"find_one_and_delete", "get_message", "xreadgroup", "zpopmax", "zpopmin"}
)
"""Methods that take something which nobody can get again, as one takes a message."""
_FRAMEWORKS = (
    "aiohttp.web_app", "aiohttp.web_middlewares", "aiohttp.web_protocol",
    "aiohttp.web_urldispatcher", "fastapi.routing", "gmploop.integrations", "starlette.endpoints",
    "starlette.routing", "websockets.asyncio.server",
)  # fmt: skip
"""Modules that await the application's handlers."""
_DISPATCHERS = frozenset({
    ("litestar.routes.http", "_call_handler_function"), ("litestar.routes.websocket", "handle"),
    ("quart.app", "dispatch_request"), ("quart.app", "dispatch_websocket"),
    ("tornado.web", "_execute"),
})  # fmt: skip
"""Functions that do, in modules that also await other code of the application."""
LIBRARIES = (*CLIENTS, *(module for module, _ in _DISPATCHERS))
_REPLIES = (
    "aiohttp", "builtins", "httpx", "litestar.datastructures", "multidict", "sqlalchemy.engine",
    "starlette.datastructures", "werkzeug.datastructures",
)  # fmt: skip
"""Modules whose objects, if a wait has just given them, can be read without anybody noticing."""
_COLUMNS = "sqlalchemy.orm.attributes"
_TESTS = "__bool__", "__len__", "__eq__", "__ne__", "__lt__", "__le__", "__gt__", "__ge__"

TRIAL = 1000  # Passes, after which the gates are switched off unless some run was heavy lately.
_LOCKS = (asyncio.Lock, asyncio.Semaphore, asyncio.BoundedSemaphore)
_NO_CALLEE: tuple[object, str] = None, ""
_SLEEP = asyncio.sleep.__code__
_TO_THREAD = asyncio.to_thread.__code__
_WAIT_FOR = asyncio.wait_for.__code__ if sys.version_info >= (3, 12) else None


class Wait:
    """The sorts of wait. Small integers, because looking up an enum's members is slow."""

    REQUEST = 1
    """For a reply, which a cancellation may lose on asyncio too."""
    MESSAGE = 2
    """For one that must not be lost. Only the end of its connection may cancel what follows."""
    CALL = 3
    """A handler's start, right after other code of the application, whose check it may rely on.

    A sleep counts as one too. Only all the rest of a handler's step may leave after it.
    """


class _Here(threading.local):
    def __init__(self) -> None:
        self.decision: Decision | None = None  # Set while this thread is the home of a loop.
        self.is_on = False  # Set by `switch`. If off, gated code skips nearly all of these calls.
        self.passes_left = TRIAL  # Through gates, until it is asked whether they are of any use.
        self.last_heavy = 0.0  # When a run was last found heavy.
        self.fresh = 0  # The id of the frame that has done nothing since a wait.
        self.wait = Wait.REQUEST  # Which sort that was.
        self.results: list[int] = []  # The ids of what it gave, and of the parts taken from that.
        self.blocks_once = 0  # The id of a frame whose step makes at most one blocking call.
        self.only_updates = False  # Whether that step reads no shared data.
        self.callee = _NO_CALLEE  # The module and the name of the method that is to be awaited.
        self.called_back: object = None  # The last step in which gated code returned to a library.
        self.releases: list[Any] = []  # The locks whose release has been postponed.
        self.called: CodeType | None = None  # A function that starts as fresh as its caller.
        self.awaitable: Any = None  # On its way from `note` to `take`.
        self.away: Away | None = None  # Set while this thread runs a span.
        self.timed: Run | None = None


here = _Here()

# Guarded by their atomic operations.
switched_on: set[int] = set()  # The threads whose `here.is_on` is true.
gated: set[int] = set()  # The ids of the code objects that call these functions.
last_awaits: set[tuple[str, int]] = set()  # The lines on which those end with `return await`.
_handler_calls: set[tuple[str, int, str, int]] = set()
_waits: dict[object, int] = {}
_is_in: dict[tuple[object, int], bool] = {}


def _belongs(module: object, names: tuple[str, ...]) -> bool:
    if (found := _is_in.get(key := (module, id(names)))) is None:
        found = _is_in[key] = any(f"{module}.".startswith(f"{name}.") for name in names)
    return found


def _wait_in(module: object) -> int:
    """The sort of wait that a module's awaitables are, or 0."""
    if (wait := _waits.get(module)) is None:
        is_client = _belongs(module, CLIENTS) or module == _ADAPTERS
        wait = Wait.MESSAGE if _belongs(module, _STREAMS) else Wait.REQUEST if is_client else 0
        _waits[module] = wait
    return wait


def _round() -> int:
    return here.decision.scheduler.home.rounds if here.decision else 0


def _step() -> object:
    return _round(), id(asyncio.current_task())


def _call(caller: CodeType, callee: CodeType) -> tuple[str, int, str, int]:
    return caller.co_filename, caller.co_firstlineno, callee.co_filename, callee.co_firstlineno


def note_handler(middleware: CodeType, handler: CodeType) -> None:
    """Say that a middleware of the application awaits this handler on a framework's behalf."""
    _handler_calls.add(_call(middleware, handler))


def _is_in_line(module: object) -> bool:
    if here.decision is None or not (packages := here.decision.connections.in_line):
        return False
    return module == _ADAPTERS or str(module).partition(".")[0] in packages


def is_framework(module: object) -> bool:
    return _belongs(module, _FRAMEWORKS)


def _is_frameworks(frame: FrameType) -> bool:
    module = frame.f_globals.get("__name__")
    return is_framework(module) or (module, frame.f_code.co_name) in _DISPATCHERS


def is_handler(frame: FrameType) -> bool:
    """Say whether a framework or a middleware awaits this frame. Its start and end are waits."""
    caller = frame.f_back
    return caller is not None and (
        _is_frameworks(caller) or _call(caller.f_code, frame.f_code) in _handler_calls
    )


def is_fresh(frame: FrameType, *, to_the_end: bool) -> bool:
    """Say whether others may run here, as if the last wait had taken longer.

    `to_the_end` is for a span that takes all the rest of the step.
    """
    if here.fresh != id(frame):
        return False
    if here.wait != Wait.MESSAGE:
        return to_the_end or here.wait == Wait.REQUEST
    caller: FrameType | None = frame
    while caller is not None and caller.f_code.co_flags & inspect.CO_COROUTINE:
        if is_handler(caller):
            return True
        caller = caller.f_back
    return (task := asyncio.current_task()) is not None and cancels.serves_a_stream(task)


def ends_in_a_wait(frame: FrameType) -> bool:
    """Say whether this frame's result goes straight to a framework."""
    while not is_handler(frame):
        if (caller := frame.f_back) is None or id(caller.f_code) not in gated:
            return False
        if (caller.f_code.co_filename, caller.f_lineno) not in last_awaits:
            return False
        frame = caller
    return True


def clear(value: T = None) -> T:  # type: ignore[assignment]
    """What follows may be seen by others."""
    here.fresh, here.called = 0, None
    while here.releases:
        here.releases.pop(0).release()
    return value


def switch(on: bool) -> None:
    """Switch this thread's gates on or off. They can be on only at home."""
    here.is_on = on and here.decision is not None
    (switched_on.add if here.is_on else switched_on.discard)(threading.get_ident())


def keep_on() -> None:
    """For home. However seldom a handler blocks, it must find the gates switched on."""
    here.last_heavy = inf
    switch(True)


# Functions.


def enter() -> None:
    frame, called = sys._getframe(1), here.called
    here.fresh, here.called = 0, None
    if called is frame.f_code:
        here.fresh = id(frame)
    elif here.decision and frame.f_back and is_handler(frame):
        is_first = _is_frameworks(frame.f_back) and here.called_back != _step()
        here.fresh, here.wait = id(frame), Wait.REQUEST if is_first else Wait.CALL


def leave() -> None:
    """Only a gated caller goes on to make the releases that were postponed."""
    here.called = None
    if here.decision is not None:
        frame = sys._getframe(1)
        is_special = frame.f_code.co_name.startswith("__")  # As `__aenter__`, which has no `await`.
        if is_special or frame.f_back is None or id(frame.f_back.f_code) not in gated:
            here.called_back = _step()
            clear()


def calling(function: T, name: str, receiver: object = None) -> T:
    """`await f(x)` touches nothing before `f` begins, if `f` is still the function of that name."""
    frame = sys._getframe(1)
    found: object = function
    if type(found) is MethodType and found.__self__ is receiver:
        code = getattr(found.__func__, "__code__", None)
    else:
        code = found.__code__ if type(found) is FunctionType and not found.__closure__ else None
    if code and id(code) in gated and code.co_name == name and here.fresh == id(frame):
        here.called = code
        return function
    return naming(clear(function))


def naming(method: T) -> T:
    """A future does not say whose it is, so `note` goes by the method that made it."""
    found: object = method
    if type(found) is MethodType and type(function := found.__func__) is FunctionType:
        here.callee = function.__globals__.get("__name__"), function.__name__
    return method


# `await x` becomes `after(note(x), await take())`.


def note(awaitable: Any) -> int | _Awaited | None:
    """Return the id of a gated frame, or what is known of a wait."""
    here.awaitable, (callee, name), here.callee = awaitable, here.callee, _NO_CALLEE
    if here.timed is not None:
        here.timed.end_timing()
    if here.decision is None:
        return None
    frame = awaitable.cr_frame if type(awaitable) is CoroutineType else None
    if frame is not None and frame.f_code is _WAIT_FOR:
        if type(awaitable := frame.f_locals.get("fut")) is not CoroutineType:
            return None
        frame = awaitable.cr_frame
    if frame is not None and id(frame.f_code) in gated:
        return id(frame)
    if frame is not None and frame.f_code is _SLEEP:
        return Wait.CALL, _round(), ""
    if frame is not None and frame.f_code is _TO_THREAD:
        is_ordered = internals.has_one_executor_thread(here.decision.scheduler.loop)
        return None if is_ordered else (Wait.REQUEST, _round(), "")
    if type(awaitable) is asyncio.Future:
        return (Wait.REQUEST, _round(), "") if _belongs(callee, _RETURN_FUTURES) else None
    module = frame.f_globals.get("__name__") if frame else type(awaitable).__module__
    wait = _wait_in(module)
    if frame is not None and module == _CONNECTS_APART:
        here.decision.connections.note_call(frame)
    is_read = frame is not None and frame.f_code.co_name in _READS
    if wait and name in _TAKES:
        wait = Wait.MESSAGE
    return (wait, -1 if is_read else _round(), module) if wait else None


def take() -> Any:
    awaitable, here.awaitable = here.awaitable, None
    return awaitable


def after(awaited: int | _Awaited | None, result: T) -> T:
    if not here.is_on:
        return clear(result)
    if type(awaited) is tuple:
        if awaited[1] == _round() or here.called_back == _step():
            return clear(result)
        if awaited[0] == Wait.REQUEST and _is_in_line(awaited[2]):
            return clear(result)
        here.wait, here.results = awaited[0], [id(result)]
    elif awaited != here.fresh:
        return clear(result)
    here.fresh = id(sys._getframe(1))
    return result


def after_item(iterable: object) -> None:
    """The body of an `async for` begins."""
    clear()
    method = _method(iterable, "__aiter__") if here.decision else None
    if _wait_in(getattr(method, "__module__", None)) == Wait.MESSAGE:
        here.fresh, here.wait = id(sys._getframe(1)), Wait.MESSAGE


# `response.text` after a wait becomes `keep(look(result(response), "text").text)`.


def result(value: T) -> T:
    return value if value is None or id(value) in here.results else clear(value)


def look(value: T, name: str) -> T:
    """An attribute is about to be read. Without a name, the value is tested or compared."""
    cls = type(value)
    if not here.fresh or _belongs(cls.__module__, _REPLIES):
        return value
    if name:  # A column that has been loaded.
        is_plain = type(vars(cls).get(name)).__module__ == _COLUMNS and name in vars(value)
    else:
        is_plain = not any(type(getattr(cls, each, None)) is FunctionType for each in _TESTS)
    return value if is_plain else clear(value)


def keep(part: T) -> T:
    if here.fresh:
        here.results.append(id(part))
    return part


# `async with x` becomes `async with around(x)`.


def _method(target: object, name: str) -> Any:
    """Find a special method as Python does, or None."""
    for base in type(target).__mro__:
        if (found := base.__dict__.get(name)) is not None:
            bind = getattr(type(found), "__get__", None)
            return found if bind is None else bind(found, target, type(target))
    return None


def around(manager: Any) -> object:
    if not _wait_in(type(manager).__module__):
        enter, leave = _method(manager, "__aenter__"), _method(manager, "__aexit__")
    elif here.decision is None:  # Its exit changes nothing.
        return manager
    else:
        enter, leave = getattr(manager, "__aenter__", None), getattr(manager, "__aexit__", None)
    return manager if enter is None or leave is None else _Manager(manager, enter, leave)


class _Manager:
    __slots__ = ("__aenter__", "_exit", "_manager")

    def __init__(self, manager: object, enter: Any, leave: Any) -> None:
        self._manager, self.__aenter__, self._exit = manager, enter, leave

    def __aexit__(self, *error: Any) -> Awaitable[Any]:
        cls = type(self._manager)
        if not here.is_on:
            pass
        elif here.fresh != id(sys._getframe(1)) or error[0] is not None:
            clear()
        elif cls in _LOCKS:
            here.releases.append(self._manager)
            return _nothing()
        elif cls is not asyncio.Timeout and (here.releases or not _wait_in(cls.__module__)):
            clear()
        return self._exit(*error)  # type: ignore[no-any-return]


async def _nothing() -> None:
    pass

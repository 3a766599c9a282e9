"""The private names of asyncio that gmploop calls, under one spelling for every version.

Others are used in `cancels` and `tls_contexts`, and where gmploop subclasses asyncio's own classes,
such as its loop, handles and transports. tests/compat/test_private_names.py checks them.
"""

import asyncio
import contextlib
import os
import sys
import threading
import weakref
from asyncio import constants, events, format_helpers, futures, mixins, selector_events, unix_events
from asyncio.log import logger
from collections import deque
from collections.abc import Callable, Iterator
from contextvars import Context
from itertools import count
from types import FrameType
from typing import Any

_asyncio: Any = asyncio
_events: Any = events
_futures: Any = futures

CURRENT_TASK_PER_THREAD = sys.version_info >= (3, 14)
"""Before 3.14 a loop has one current task, so only home can run a Task's own steps."""

FOLDER = os.path.dirname(asyncio.__file__)
ACCEPT_RETRY_DELAY = constants.ACCEPT_RETRY_DELAY
DEBUG_STACK_DEPTH = constants.DEBUG_STACK_DEPTH

SelectorEventLoop: Any = asyncio.SelectorEventLoop
SocketTransport: Any = vars(selector_events)["_SelectorSocketTransport"]
WriteBuffer: Any = deque if sys.version_info >= (3, 12) else bytearray
DatagramTransport: Any = vars(selector_events)["_SelectorDatagramTransport"]
ThreadSafeHandle: Any = getattr(events, "_ThreadSafeHandle", asyncio.Handle)
# The public name warns from 3.14 on, and neither is left in 3.16.
DefaultPolicy: Any = vars(unix_events).get("_UnixDefaultEventLoopPolicy", object)

BOUND_CLASSES: tuple[type, ...] = (
    asyncio.Future,
    _futures._PyFuture,
    vars(mixins)["_LoopBoundMixin"],  # Queues, locks and events.
    asyncio.TaskGroup,
    asyncio.BaseTransport,
    asyncio.AbstractServer,
    asyncio.StreamReader,
    asyncio.StreamWriter,
    asyncio.subprocess.Process,
)
"""asyncio's classes whose instances only their loop's thread may use."""

running_loop: Callable[[], Any] = _events._get_running_loop
set_running_loop: Callable[[Any], None] = _events._set_running_loop
enter_task: Callable[[Any, Any], None] = _asyncio._enter_task
leave_task: Callable[[Any, Any], None] = _asyncio._leave_task
copy_future_state: Callable[[Any, Any], None] = _futures._copy_future_state
end_sleep: Callable[..., None] = _futures._set_result_unless_cancelled
loop_of: Callable[[Any], object] = _futures._get_loop


@contextlib.contextmanager
def passing_for_no_daemon() -> Iterator[None]:
    """Keep the threads that this daemon thread starts from inheriting its flag."""
    thread: Any = threading.current_thread()
    thread._daemonic = False
    try:
        yield
    finally:
        thread._daemonic = True


@contextlib.contextmanager
def as_thread_of(loop: Any) -> Iterator[None]:
    """Have debug mode take the calling thread for the loop's own, which waits meanwhile."""
    own = loop._thread_id
    loop._thread_id = own and threading.get_ident()
    try:
        yield
    finally:
        loop._thread_id = own


def _ignore(future: object, waiter: object) -> None:
    pass


# These keep the call graph that `python -m asyncio ps` prints.
note_awaited: Callable[[Any, Any], None] = getattr(asyncio, "future_add_to_awaited_by", _ignore)
note_woken: Callable[[Any, Any], None] = getattr(asyncio, "future_discard_from_awaited_by", _ignore)


class _ProbeTask:
    """The least that `asyncio.all_tasks` takes for a task. It is its own loop."""

    def get_loop(self) -> object:
        return self

    def done(self) -> bool:
        return False


def _find_foreign_tasks() -> "weakref.WeakSet[Any] | None":
    """The C module does not export the set, so follow a task's weak reference back to it."""
    probe = _ProbeTask()
    with contextlib.suppress(AttributeError, LookupError, TypeError):
        _asyncio._register_task(probe)
        on_death: Any = weakref.getweakrefs(probe)[0].__callback__
        _asyncio._unregister_task(probe)
        found = on_death.__defaults__[0]()
        if isinstance(found, weakref.WeakSet) and _is_walked_by_all_tasks(found):
            return found
    return None


def _is_walked_by_all_tasks(tasks: "weakref.WeakSet[Any]") -> bool:
    probe, original = _ProbeTask(), type(tasks)

    class WithProbe(weakref.WeakSet[Any]):
        def __iter__(self) -> Iterator[Any]:
            yield from super().__iter__()
            yield probe

    tasks.__class__ = WithProbe
    try:
        return probe in _asyncio.all_tasks(probe)
    finally:
        tasks.__class__ = original


FOREIGN_TASKS = _find_foreign_tasks() if CURRENT_TASK_PER_THREAD else None
"""Where the C module keeps tasks of other classes. None before 3.14, or if it was not found."""


def claim_future(yielded: Any) -> bool:
    """Say whether a coroutine has yielded a future by awaiting it, and clear the sign of that."""
    if not getattr(yielded, "_asyncio_future_blocking", False):
        return False
    yielded._asyncio_future_blocking = False
    return True


class ForeignFuture:
    """What a Task needs to see in order to wait for something that is not a Future."""

    _asyncio_future_blocking = True


def task_of_step(handle: Any) -> "asyncio.Task[Any] | None":
    """Return the plain Task that a handle would step or wake."""
    task = None if handle is None else getattr(handle._callback, "__self__", None)
    return task if type(task) is asyncio.Task else None


def task_of_first_step(handle: Any) -> "asyncio.Task[Any] | None":
    if type(handle._callback).__name__ != "TaskStepMethWrapper":
        return None
    task = task_of_step(handle)
    return None if task is None or getattr(task.get_coro(), "cr_suspended", False) else task


def find_first_step(task: "asyncio.Task[Any]", ready: "deque[Any]") -> Any:
    """Return the handle that a new Task has just added. Other threads may be adding more."""
    return next(h for h in (ready[-back] for back in count(1)) if task_of_step(h) is task)


def is_awaited_by_the_loop(task: Any) -> bool:
    """Say whether `run_until_complete` is waiting for this task."""
    stop = vars(asyncio.base_events)["_run_until_complete_cb"]
    return any(callback is stop for callback, _ in task._callbacks or ())


def has_its_c_classes() -> bool:
    """Say whether Task and Future are the C module's, and it keeps tasks where we expect."""
    if CURRENT_TASK_PER_THREAD and FOREIGN_TASKS is None:
        return False  # `asyncio.all_tasks` would miss the tasks that other threads make.
    tasks = _asyncio.tasks
    return tasks.Task is tasks._CTask and _futures.Future is _futures._CFuture


def has_one_executor_thread(loop: Any) -> bool:
    """Then the default executor's jobs end in order, and a program may rely on that."""
    return getattr(loop._default_executor, "_max_workers", None) == 1


def is_run_forever(frame: FrameType) -> bool:
    return frame.f_code.co_name == "run_forever" and frame.f_globals is vars(asyncio.base_events)


def forget_own_frame(handle: Any) -> None:
    """In debug mode, a thread-safe handle takes its own `__init__` for the place that made it."""
    if type(handle) is not asyncio.Handle and handle._source_traceback:
        del handle._source_traceback[-1]


def call_of(handle: Any) -> tuple[Callable[..., object], Context]:
    return handle._callback, handle._context


def arguments_of(handle: Any, callback: object) -> tuple[Any, ...]:
    """Return a handle's arguments if this is its callback, and otherwise none."""
    return handle._args if handle is not None and handle._callback is callback else ()


def redirect(handle: Any, callback: Callable[..., object], context: Context) -> None:
    """Make a handle that is already in a queue call something else."""
    handle._callback, handle._context = callback, context


def run_unless_cancelled(handle: Any) -> None:
    if not handle._cancelled:
        handle._run()
    del handle  # A traceback may keep this frame.


def run_as_current_handle(handle: Any) -> None:
    loop = handle._loop
    loop._current_handle = handle
    try:
        handle._run()
    finally:
        loop._current_handle = None
        del handle  # A traceback may keep this frame.


def report_callback_error(handle: Any, error: BaseException) -> None:
    source = vars(format_helpers)["_format_callback_source"](handle._callback, handle._args)
    context = {"message": f"Exception in callback {source}", "exception": error, "handle": handle}
    if handle._source_traceback:
        context["source_traceback"] = handle._source_traceback
    handle._loop.call_exception_handler(context)


def report_slow_callback(handle: Any, seconds: float) -> None:
    described = vars(asyncio.base_events)["_format_handle"](handle)
    logger.warning("Executing %s took %.3f seconds", described, seconds)


def watches_children_in_place(loop: Any) -> bool:
    """False if a child's exit is reported through `call_soon_threadsafe`, and so at home."""
    return type(getattr(loop, "_watcher", None)).__name__ == "_PidfdChildWatcher"


def make_transport(loop: Any, *args: Any, **options: Any) -> None:
    loop._make_socket_transport(*args, **options)


def set_up_connection(loop: Any, *args: Any, **options: Any) -> Any:
    """Return the coroutine that makes an accepted socket's protocol and transport, TLS included."""
    return loop._accept_connection2(*args, **options)


def layers_of(transport: Any) -> tuple[Any, ...]:
    """Return a transport, and whatever lies between it and its socket."""
    tls = getattr(transport, "_ssl_protocol", None)
    return (transport,) if tls is None else (transport, tls, tls._transport)


def protocol_above(transport: Any) -> Any:
    """Return the protocol that is given a socket's data, after any TLS."""
    return getattr(protocol := transport.get_protocol(), "_app_protocol", protocol)


def clients_of(server: Any) -> Any:
    """The weak set of a server's transports, from 3.13 on."""
    return server._clients


def detach_client(server: Any, transport: object) -> None:
    server._detach(transport)

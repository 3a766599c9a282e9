"""`go`, `parallel`, `threadsafe` and `at_home`: the program says where its code may run.

The first three override the analyser, for code that shares state on purpose.
"""

from __future__ import annotations

import asyncio
import inspect
import sys
from collections.abc import Callable, Coroutine
from contextvars import Context
from functools import partial
from typing import Any, TypeVar

from gmploop.compat import asyncio_internals as internals
from gmploop.loop import Loop
from gmploop.placement import overruling
from gmploop.placement.decision import is_allowed
from gmploop.placement.task_driver import TaskDriver
from gmploop.scheduler.g import G
from gmploop.sync.bound import bound_object_in
from gmploop.sync.late_cancellation import come_home

T = TypeVar("T")
Marked = TypeVar("Marked", bound=Callable[..., object])

_PLAIN_TASK = "go() made a plain task of a coroutine"


def _note_voucher() -> None:
    """The package that calls `go`, `parallel` or `threadsafe` counts as the application's."""
    from gmploop.isolation.facts import marks

    marks.vouching_packages.add(str(sys._getframe(2).f_globals.get("__name__")).partition(".")[0])


def go(coro: Coroutine[Any, Any, T], *, name: str | None = None) -> asyncio.Task[T]:
    """Run a coroutine in parallel with its caller, on the caller's word that this is safe.

    If it can reach an object that is bound to the caller's thread, such as an `asyncio.Queue`, it
    runs as a plain task instead, and one warning names the object. On other loops it always does.
    """
    from gmploop import isolation  # Here, because many programs never need it.

    if not asyncio.iscoroutine(coro):
        hint = ": call it first" if inspect.iscoroutinefunction(coro) else ""
        raise TypeError(f"go() takes a coroutine, not {coro!r}{hint}")
    loop = asyncio.get_running_loop()
    if not isinstance(loop, Loop):
        return loop.create_task(coro, name=name)
    scheduler = loop.scheduler
    _note_voucher()
    verdict = isolation.judge_trusted(coro)
    task = loop.create_staying_task(coro, name=name)
    code = getattr(coro, "cr_code", go.__code__)  # A compiled coroutine may have none.
    if (reason := verdict.reason) is not None:
        overruling.warn(_PLAIN_TASK, reason)
    elif not is_allowed(verdict):
        place = code.co_filename, code.co_firstlineno, code.co_name
        reason = isolation.Reason(*place, "needs the current task", fix="use Python 3.14")
        overruling.warn(_PLAIN_TASK, reason)
    elif loop.decision.get_ready():
        handle = internals.find_first_step(task, scheduler.here.ready)
        own_step, context = internals.call_of(handle)
        permit = loop.decision.permit_for(verdict, loop.placement.site_of(code).cost, context)
        driver = TaskDriver(task, own_step, context, scheduler.here.g, permit)
        # No task starts before the step that made it has ended.
        internals.redirect(handle, driver.start, Context())
    return task


def parallel(function: Marked) -> Marked:
    """Vouch that a handler, middleware, function or class may run on any thread.

    It is returned unchanged. What it calls is covered too; what calls it is still analysed.
    """
    from gmploop import isolation

    _note_voucher()
    return isolation.trust(function)


def threadsafe(obj: T) -> T:
    """Vouch that an object, a class's instances or a module may be used from several threads.

    For an object that is bound to a loop, such as an `asyncio.Queue`, it only gives a warning.
    """
    from gmploop import isolation
    from gmploop.isolation.trusted import belongs_to_a_loop

    _note_voucher()
    if not belongs_to_a_loop(cls := obj if isinstance(obj, type) else type(obj)):
        return isolation.declare_threadsafe(obj)
    caller, name = sys._getframe(1), cls.__qualname__
    why = f"declares {name}, which only its loop's thread may use"
    fix = "use at_home(), a Chan or a Lock"
    overruling.warn(
        "threadsafe() has no effect",
        isolation.Reason(caller.f_code.co_filename, caller.f_lineno, name, why, fix=fix),
    )
    return obj


async def at_home(coro: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine on the home thread, with a copy of the caller's context, and come back."""
    if not asyncio.iscoroutine(coro):
        raise TypeError(f"at_home() takes a coroutine, not {coro!r}")
    loop = asyncio.get_running_loop()
    if not isinstance(loop, Loop) or loop.scheduler.here.g is loop.scheduler.home:
        return await coro
    remote = _TaskAtHome(loop, coro)
    loop.scheduler.home.call(remote.begin)
    result: T = await remote
    if bound_object_in(result):
        await come_home()
    return result


class _TaskAtHome(asyncio.Future[Any]):
    """The future by which code away from home awaits a task at home.

    `cancel` passes the request on to the task, and the future ends when the task does.
    """

    def __init__(self, loop: Loop, coro: Coroutine[Any, Any, Any]) -> None:
        super().__init__(loop=loop)
        self._gmploop = loop
        self._caller: G = loop.scheduler.here.g
        self._coro = coro
        self._task: asyncio.Task[Any] | None = None  # Used only at home.
        self._cancelled_with: tuple[object] | None = None  # The message. Used only by the caller.

    def begin(self) -> None:
        self._task = self._gmploop.create_staying_task(self._coro)
        self._task.add_done_callback(partial(self._caller.call, self._end))

    def cancel(self, msg: object = None) -> bool:
        if self.done():
            return False
        self._cancelled_with = (msg,)
        self._gmploop.scheduler.home.call(lambda: self._task and self._task.cancel(msg))
        return True

    def _end(self, task: asyncio.Task[Any]) -> None:
        if task.cancelled():
            super().cancel(*self._cancelled_with or ())
        elif (error := task.exception()) is not None:
            self.set_exception(error)
        elif self._cancelled_with and not task.cancelling():  # It came too late for the task.
            super().cancel(*self._cancelled_with)
        else:
            self.set_result(task.result())

"""asyncio's callbacks, timers and descriptors, kept by whichever G asks for them."""

from __future__ import annotations

import asyncio
import contextlib
import sys
import threading
import weakref
from collections import deque
from collections.abc import AsyncGenerator, Callable, Iterator
from contextvars import Context, copy_context
from typing import TYPE_CHECKING, Any, TypeVar

from gmploop.compat import asyncio_internals as internals
from gmploop.compat.runtime import is_ours, runs_in_parallel
from gmploop.io.manual_rounds import ReadyQueue, Selector
from gmploop.netpoller import READ, WRITE
from gmploop.scheduler import handles
from gmploop.scheduler.clock import monotonic
from gmploop.scheduler.g import G
from gmploop.scheduler.handles import AnyHandle, Handle, TimerHandle, make_handle, new
from gmploop.scheduler.scheduler import Scheduler

Callback = Callable[..., object]
T = TypeVar("T")

if TYPE_CHECKING:

    class _Stock(internals.SelectorEventLoop, asyncio.SelectorEventLoop): ...  # type: ignore[misc]
else:
    _Stock = internals.SelectorEventLoop


class _Current(threading.local):
    handle: asyncio.Handle | None = None


class BaseLoop(_Stock):
    """The stock Unix loop with the scheduler in place of its queue, heap and selector."""

    __slots__ = ("_checked", "_here", "_home")  # The instance dictionary is large, and so slow.

    def __init__(self, procs: int) -> None:
        self._closed = True  # Until there is something to close.
        self.scheduler = Scheduler(self, procs, self._enter_on_worker)
        self._here = self.scheduler.here
        self._home = self.scheduler.home
        self._checked = False  # Closed or in debug mode, so that calls take the stock path.
        # By the generator's id. Guarded by the dictionary's atomic operations.
        self._generator_owners: weakref.WeakValueDictionary[int, G] = weakref.WeakValueDictionary()
        # Contexts for the exception handler. Guarded by deque's atomic operations; only home takes.
        self._reports: deque[dict[str, Any]] = deque()
        self._current = _Current()
        self._queue = ReadyQueue(self.scheduler)
        self._manual_selector = Selector(self.scheduler)
        try:
            super().__init__(self._manual_selector)  # type: ignore[arg-type]
        except BaseException:  # Out of descriptors, most likely.
            self._closed = True
            self._manual_selector.close()
            raise
        self._home.quiet_watches = len(self._home.watches)

    # The stock methods that remain in use reach the scheduler through these.

    @property
    def _ready(self) -> ReadyQueue:
        return self._queue

    @_ready.setter
    def _ready(self, _: object) -> None:
        pass

    @property
    def _stopping(self) -> bool:
        return self._home.stopping

    @_stopping.setter
    def _stopping(self, stopping: bool) -> None:
        self._home.stopping = stopping

    @property
    def _current_handle(self) -> asyncio.Handle | None:
        return self._current.handle

    @_current_handle.setter
    def _current_handle(self, handle: asyncio.Handle | None) -> None:
        self._current.handle = handle

    # Running and stopping.

    def _run_once(self) -> None:
        if internals.is_run_forever(sys._getframe(1)):
            self._run_until_stopped()
        else:
            super()._run_once()

    def _run_until_stopped(self) -> None:
        self._manual_selector.in_charge = False
        steps_before = self._steps_away()
        self.scheduler.run(lambda: self.time())  # The method may be replaced meanwhile.
        # Without the GIL, an object that home drops is not freed until the thread that made it runs
        # or has ended. The caller may count on what its tasks held being gone.
        if self._steps_away() != steps_before and runs_in_parallel():
            # On another thread, where Ctrl-C cannot strike half-way.
            ender = threading.Thread(target=self.scheduler.threads.end_idle_threads, daemon=True)
            with contextlib.suppress(RuntimeError):  # No thread can be started.
                ender.start()
                ender.join()
        self._pass_reports_on()

    def _steps_away(self) -> int:
        return sum(p.load.steps for p in self.scheduler.ps)

    def stop(self) -> None:
        self._home.stopping = True
        if self._here.g is not self._home:
            self._home.call(int)

    def close(self) -> None:
        if self._closed or self.is_running():
            super().close()
            return
        self._checked = True  # Now, for the finalizers of what closing drops.
        try:
            super().close()
        finally:
            if not sys.is_finalizing():  # The threads are frozen by then, locks in hand.
                self.scheduler.close()
                self._pass_reports_on()

    def set_debug(self, enabled: bool) -> None:
        super().set_debug(enabled)
        self._checked = bool(enabled) or self._closed
        self.scheduler.run_round = handles.run_round_in_debug_mode if enabled else handles.run_round

    @contextlib.contextmanager
    def _enter_on_worker(self) -> Iterator[None]:
        internals.set_running_loop(self)
        sys.set_asyncgen_hooks(self._generator_started_away, self._generator_dropped_away)
        sys.set_coroutine_origin_tracking_depth(internals.DEBUG_STACK_DEPTH if self._debug else 0)
        try:
            yield
        finally:
            sys.set_coroutine_origin_tracking_depth(0)
            sys.set_asyncgen_hooks(None, None)
            internals.set_running_loop(None)

    def _check_thread(self) -> None:
        if self._here.g is self._home:
            super()._check_thread()

    # Callbacks and timers.

    def call_soon(
        self, callback: Callback, *args: object, context: Context | None = None
    ) -> asyncio.Handle:
        handle: AnyHandle
        if self._checked:
            return from_caller(super().call_soon(callback, *args, context=context))
        # As make_handle does, without the call: nothing in a loop runs more often.
        handle = new(Handle)
        handle._callback = callback
        handle._args = args
        handle._context = copy_context() if context is None else context
        handle._loop = self
        handle._cancelled = False
        self._here.ready.append(handle)
        return handle  # type: ignore[no-any-return]

    def call_soon_threadsafe(
        self, callback: Callback, *args: object, context: Context | None = None
    ) -> asyncio.Handle:
        if self._checked:
            self._check_closed()
            self._check_callback(callback, "call_soon_threadsafe")
        handle: asyncio.Handle = internals.ThreadSafeHandle(callback, args, self, context)
        if self._checked:
            internals.forget_own_frame(handle)
            self._home.post(from_caller(handle))
        else:  # Only the handle's own `_run` is safe against a `cancel` from another thread.
            self._home.post(make_handle(self, internals.run_unless_cancelled, (handle,), Context()))
        return handle

    def _write_to_self(self) -> None:
        self._home.poller().wake()

    def call_later(
        self, delay: float, callback: Callback, *args: object, context: Context | None = None
    ) -> asyncio.TimerHandle:
        if delay is None:
            raise TypeError("delay must not be None")
        g = self._here.g
        now = self.time() if g is self._home else monotonic()  # Home may be freezing the clock.
        timer = self.call_at(now + delay, callback, *args, context=context)
        if g.ordered is not None:
            g.ordered.delays.append((timer, now))
        return timer

    def call_at(
        self, when: float, callback: Callback, *args: object, context: Context | None = None
    ) -> asyncio.TimerHandle:
        timer: AnyHandle
        if when is None:
            raise TypeError("when cannot be None")
        if self._checked:
            self._check_closed()
            self._check_thread()
            self._check_callback(callback, "call_at")
            timer = from_caller(TimerHandle(when, callback, args, self, context))
        else:
            timer = new(TimerHandle)
            timer._callback = callback
            timer._args = args
            timer._context = copy_context() if context is None else context
            timer._loop = self
            timer._cancelled = False
            timer._source_traceback = timer._repr = None
            timer._when = when
        self._here.g.timers.add(timer)
        return timer  # type: ignore[no-any-return]

    # Descriptors.

    def _add_reader(
        self, fd: Any, callback: Callback, *args: object, context: Context | None = None
    ) -> AnyHandle:
        return self._watch(fd, READ, callback, args, context)

    def _add_writer(
        self, fd: Any, callback: Callback, *args: object, context: Context | None = None
    ) -> AnyHandle:
        return self._watch(fd, WRITE, callback, args, context)

    def _remove_reader(self, fd: Any) -> bool:
        return not self._closed and self._replace(fd, READ, None)

    def _remove_writer(self, fd: Any) -> bool:
        return not self._closed and self._replace(fd, WRITE, None)

    def _watch(
        self,
        file: Any,
        event: int,
        callback: Callback,
        args: tuple[object, ...],
        context: Context | None,
    ) -> AnyHandle:
        if self._checked:
            self._check_closed()
            handle = asyncio.Handle(callback, args, self, context)
        else:
            handle = make_handle(self, callback, args, context)
        self._replace(file, event, handle)
        return handle

    def _replace(self, file: Any, event: int, handle: AnyHandle | None) -> bool:
        g = self._here.g
        fd = file if type(file) is int and file >= 0 else _descriptor(file, g)
        previous = g.watch(fd, file, event, handle)
        if previous is None:
            return False
        previous.cancel()
        return True

    def add_signal_handler(self, sig: int, callback: Callback, *args: object) -> None:
        super().add_signal_handler(sig, callback, *args)
        self._home.quiet_watches = 0  # Signals arrive through the one watch that a new loop has.

    # What must not run away from home, or away from its G.

    def call_exception_handler(self, context: dict[str, Any]) -> None:
        if self._here.g is self._home or self._closed:
            super().call_exception_handler(context)
        elif self._here.g is self.scheduler.outside:  # Not in a handle: the run may be ending.
            self._reports.append(context)
            self.call_soon(self._pass_reports_on)
        else:  # The G comes along, since the context holds its objects.
            self.call_soon(super().call_exception_handler, context)
            self.scheduler.send_home()

    def _pass_reports_on(self) -> None:
        while self._reports:
            super().call_exception_handler(self._reports.popleft())

    def _generator_started_away(self, generator: AsyncGenerator[Any, Any]) -> None:
        self._generator_owners[id(generator)] = self._here.g
        self._asyncgen_firstiter_hook(generator)

    def _generator_dropped_away(self, generator: AsyncGenerator[Any, Any]) -> None:
        owner = self._generator_owners.pop(id(generator), self._home)
        if self._closed:
            return
        if owner is self._here.g:
            self.call_soon(self.create_task, generator.aclose())
        else:
            owner.call(self.create_task, generator.aclose())

    async def shutdown_asyncgens(self) -> None:
        owners = set(self._generator_owners.copy().values())
        if self._asyncgens and self._thread_id == threading.get_ident():
            self.scheduler.recall(owners.__contains__)
        await super().shutdown_asyncgens()


def from_caller(made: T) -> T:
    """End debug mode's record of where a handle or a task was made at the loop's caller."""
    frames = getattr(made, "_source_traceback", None)
    while frames and is_ours(frames[-1].filename):
        del frames[-1]
    return made


def _descriptor(file: Any, g: G) -> int:
    try:
        fd = int(file if isinstance(file, int) else file.fileno())
    except (AttributeError, TypeError, ValueError):
        problem = f"Invalid file object: {file!r}"
    else:
        if fd >= 0:
            return fd
        problem = f"Invalid file descriptor: {fd}"
    for watch in g.watches.values():  # It may have been closed since it was added.
        if watch.file is file:
            return watch.fd
    raise ValueError(problem)

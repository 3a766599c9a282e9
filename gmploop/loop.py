"""The loop: tasks, servers and executors, placed where they may run."""

from __future__ import annotations

import asyncio
import socket
import threading
import time
import weakref
from asyncio import Future, Task, futures, tasks
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from types import BuiltinFunctionType, NoneType
from typing import Any, TypeVar

from gmploop import integrations
from gmploop.compat import asyncio_internals as internals
from gmploop.compat.runtime import choose_procs, is_being_inspected
from gmploop.diagnostics.observer import Observer
from gmploop.io import tls
from gmploop.io.base_loop import BaseLoop, from_caller
from gmploop.io.executor import Job, follow
from gmploop.io.listeners import Listener
from gmploop.io.services import Service
from gmploop.io.transports import DatagramTransport, SocketTransport
from gmploop.placement import all_tasks
from gmploop.placement.decision import Decision, cost_rule_is_on
from gmploop.placement.spreading import Placement
from gmploop.scheduler.g import G

T = TypeVar("T")


class Loop(BaseLoop):
    """An asyncio event loop that runs isolated code on `procs` threads, and the rest at home."""

    __slots__ = ("_plain",)
    _default_executor: Any
    _overrides_nothing = True

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        cls._overrides_nothing = all(
            getattr(cls, name) is getattr(Loop, name) for name in _CALLED_ANYWHERE
        )

    def __init__(self, procs: int | None = None) -> None:
        self._closed = True
        cost_rule_is_on()  # A bad setting is refused before any descriptor is opened.
        super().__init__(choose_procs(procs))
        self.scheduler.is_stock = self.is_stock
        self._is_inspected = False  # Written by home. Listeners read it.
        self.decision = Decision(self.scheduler, integrations.prepare_libraries)
        self.placement = Placement(self.scheduler, self.decision)
        self._plain = self.placement.plain
        self._choosing_executor = threading.RLock()  # Guards writes to `_default_executor`.
        self.jobs: set[Job] = set()  # The default executor's. Guarded by its atomic operations.
        self.listeners: dict[socket.socket, Listener] = {}  # Home's.
        self.services: weakref.WeakSet[Service] = weakref.WeakSet()  # Home's.
        all_tasks.install()
        try:
            self.observer = Observer(self)
        except ValueError:  # A bad setting.
            self.close()
            raise

    def _run_until_stopped(self) -> None:
        self.observer.before_run()
        self.scheduler.check_loop()
        super()._run_until_stopped()

    def close(self) -> None:
        super().close()
        self.listeners.clear()
        if hasattr(self, "observer"):
            self.observer.close()

    def is_stock(self) -> bool:
        """False if the program has hooks, a tool or a clock of its own that Ps know nothing of."""
        if self._here.g is self._home:
            self._is_inspected = is_being_inspected()
        return (
            self._task_factory is None
            and not self._is_inspected
            and type(self._default_executor) in (NoneType, ThreadPoolExecutor)
            and not self._stepping.in_charge
            and internals.has_its_c_classes()
            and type(time.monotonic) is BuiltinFunctionType
            and type(self).time is _STOCK_TIME
            and self._overrides_nothing
            and _CALLED_ANYWHERE.isdisjoint(vars(self).copy())
        )

    # Tasks.

    def create_future(self) -> Future[Any]:
        return futures.Future(loop=self)  # Looked up each time, since programs replace it.

    def create_task(self, coro: Any, **options: Any) -> Task[Any]:
        g = self._here.g
        if g is not self._home and not (g.tasks_inside and internals.CURRENT_TASK_PER_THREAD):
            self._note_task_in(g)
        if not (options and options.get("eager_start")):
            if options and options.get("context") is not None:
                return self.create_staying_task(coro, **options)
            if id(getattr(coro, "cr_code", None)) not in self._plain:
                self.placement.announce(coro)
        if self._checked or self._task_factory is not None:
            return from_caller(super().create_task(coro, **options))
        return tasks.Task(coro, loop=self, **options)

    def create_staying_task(self, coro: Coroutine[Any, Any, T], **options: Any) -> Task[T]:
        """Make a task that placement leaves alone."""
        self._note_task_in(self._here.g)
        task: Task[T] = from_caller(super().create_task(coro, **options))
        self.placement.staying.add(task)
        try:
            return task
        finally:
            del task  # The traceback of an eager task's error leads to this frame.

    def _note_task_in(self, g: G) -> None:
        g.note_task()
        if not internals.CURRENT_TASK_PER_THREAD:
            self.scheduler.send_home()

    def set_task_factory(self, factory: Any) -> None:
        if factory is not None and self._here.g is self._home:
            self.scheduler.recall(lambda g: g.permit is not None)
        super().set_task_factory(factory)

    # Executors.

    def run_in_executor(self, executor: Any, func: Callable[..., T], *args: object) -> Future[T]:
        if self._checked:
            self._check_closed()
            self._check_callback(func, "run_in_executor")
        pool = self._find_default_executor() if executor is None else executor
        if self._here.m is None:
            job = pool.submit(func, *args)
        else:
            with internals.passing_for_no_daemon():
                job = pool.submit(func, *args)
        if executor is None:
            self.jobs.add(job)
            job.add_done_callback(self.jobs.discard)
        if (g := self._here.g) is self._home:
            return futures.wrap_future(job, loop=self)
        future = self.create_future()
        follow(job, future, g)
        return future

    def _find_default_executor(self) -> Any:
        self._check_default_executor()
        if self._default_executor is None:
            with self._choosing_executor:
                if self._default_executor is None:
                    self._default_executor = ThreadPoolExecutor(thread_name_prefix="asyncio")
        return self._default_executor

    def set_default_executor(self, executor: Any) -> None:
        if type(executor) is not ThreadPoolExecutor and self._here.g is self._home:
            self.scheduler.recall(lambda g: g.permit is not None)  # Its `submit` has no verdict.
        with self._choosing_executor:
            super().set_default_executor(executor)

    # Sockets and subprocesses.

    def _make_socket_transport(
        self, sock: socket.socket, protocol: object, waiter: object = None, **options: Any
    ) -> Any:
        self._ensure_fd_no_transport(sock)
        return SocketTransport(self, sock, protocol, waiter, **options)

    def _make_datagram_transport(self, sock: socket.socket, *args: Any, **options: Any) -> Any:
        self._ensure_fd_no_transport(sock)
        return DatagramTransport(self, sock, *args, **options)

    def _make_ssl_transport(
        self,
        rawsock: socket.socket,
        protocol: Any,
        sslcontext: Any,
        waiter: Any = None,
        **options: Any,
    ) -> Any:
        below = {
            name: options.pop(name) for name in ("extra", "server", "context") if name in options
        }
        layer: Any = tls.TlsProtocol(self, protocol, sslcontext, waiter, **options)
        self._make_socket_transport(rawsock, layer, **below)
        return layer._app_transport

    async def _accept_connection2(
        self, factory: Any, sock: Any, extra: Any, context: Any = None, *args: Any, **options: Any
    ) -> None:
        if context is not None:
            await tls.prepare_for_handshake(self.scheduler, context)
        await super()._accept_connection2(factory, sock, extra, context, *args, **options)

    def _start_serving(self, factory: Any, sock: socket.socket, *args: Any, **options: Any) -> None:
        if self._here.g is self._home:
            service_for = partial(integrations.service_for, self, factory)
            self.listeners[sock] = Listener(self, service_for, sock, *args, **options)
        else:  # The server and its connections belong to this G.
            super()._start_serving(factory, sock, *args, **options)

    def _stop_serving(self, sock: socket.socket) -> None:
        if (listener := self.listeners.pop(sock, None)) is not None:
            listener.close()
        super()._stop_serving(sock)

    async def _make_subprocess_transport(self, *args: Any, **options: Any) -> Any:
        if self._here.g is not self._home and not internals.watches_children_in_place(self):
            self.scheduler.send_home()
            await asyncio.sleep(0)
        return await super()._make_subprocess_transport(*args, **options)


_STOCK_TIME = Loop.time
# The methods that code away from home may reach. The program's own versions have no verdict.
_CALLED_ANYWHERE = frozenset(
    name for name in dir(Loop) if not name.startswith("__") and callable(getattr(Loop, name))
) - {"close", "default_exception_handler", "run_forever", "run_until_complete"}

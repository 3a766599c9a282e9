"""The loop. It adds sockets, servers and diagnostics to `TaskLoop`, which builds on `BaseLoop`."""

from __future__ import annotations

import asyncio
import socket
import sys
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from types import BuiltinFunctionType, NoneType
from typing import Any

from gmploop import integrations
from gmploop.compat import asyncio_internals as internals
from gmploop.compat.runtime import choose_procs, is_being_inspected
from gmploop.diagnostics.observer import Observer
from gmploop.io import tls
from gmploop.io.listeners import Listener
from gmploop.io.services import Service
from gmploop.io.task_loop import TaskLoop
from gmploop.io.transports import DatagramTransport, SocketTransport


class Loop(TaskLoop):
    """An asyncio event loop that runs isolated code on `procs` threads, and the rest at home."""

    _overrides_nothing = True

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        cls._overrides_nothing = all(
            getattr(cls, name) is getattr(Loop, name) for name in _CALLED_ANYWHERE
        )

    def __init__(self, procs: int | None = None) -> None:
        self._closed = True
        super().__init__(choose_procs(procs), integrations.prepare_for_threads)
        self.scheduler.is_stock = self.is_stock
        self._is_inspected = False  # Written by home. Listeners read it.
        self.listeners: dict[socket.socket, Listener] = {}  # Home's.
        self.services: weakref.WeakSet[Service] = weakref.WeakSet()  # Home's.
        try:
            self.observer = Observer(self, self.services)
        except ValueError:  # A bad setting.
            self.close()
            raise

    def _run_until_stopped(self) -> None:
        self.observer.before_run()
        self.scheduler.check_loop()
        super()._run_until_stopped()

    def close(self) -> None:
        super().close()
        while self.listeners:
            self.listeners.popitem()[1].service.listeners.clear()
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
            and not self._manual_selector.in_charge
            and internals.has_its_c_classes()
            and type(time.monotonic) is BuiltinFunctionType
            and type(self).time is _STOCK_TIME
            and self._overrides_nothing
            and _CALLED_ANYWHERE.isdisjoint(vars(self).copy())
        )

    # Sockets, servers and subprocesses.

    def _make_socket_transport(
        self, sock: socket.socket, protocol: object, waiter: object = None, **options: Any
    ) -> Any:
        self._ensure_fd_no_transport(sock)
        transport = SocketTransport(self, sock, protocol, waiter, **options)
        if options.get("server") is None and self._here.g is self._home:
            self.decision.connections.note_new(transport, sys._getframe())
        return transport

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
        self,
        factory: Any,
        sock: Any,
        extra: Any,
        tls_context: Any = None,
        *args: Any,
        **options: Any,
    ) -> None:
        if tls_context is not None:
            await tls.prepare_for_handshake(self.scheduler, tls_context)
        await super()._accept_connection2(factory, sock, extra, tls_context, *args, **options)

    def service_for(self, factory: Any) -> Service:
        """Return the service for a protocol factory. A server's sockets share one."""
        service = next((s for s in self.services if s.factory is factory and s.fits_here()), None)
        service = service or integrations.adopt(self, factory)
        self.services.add(service)
        return service

    def _start_serving(self, factory: Any, sock: socket.socket, *args: Any, **options: Any) -> None:
        if self._here.g is self._home:
            service_for = partial(self.service_for, factory)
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

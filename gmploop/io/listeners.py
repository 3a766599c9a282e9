"""Accepts connections, and gives each a G of its own if its service has a permit."""

from __future__ import annotations

import contextlib
import errno
import socket
from asyncio import trsock
from asyncio.log import logger
from collections.abc import Callable
from contextvars import Context, copy_context
from functools import partial
from typing import TYPE_CHECKING, Any

from gmploop.compat import asyncio_internals as internals
from gmploop.compat.tls_contexts import shows_no_callbacks
from gmploop.io.clients import Client, Clients
from gmploop.scheduler.g import G
from gmploop.scheduler.handles import AnyHandle, make_handle
from gmploop.scheduler.permit import Permit

if TYPE_CHECKING:
    from gmploop.io.services import Service
    from gmploop.io.task_loop import TaskLoop

_OUT_OF_RESOURCES = (errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.ENOMEM)


class Listener:
    """One listening socket. It moves to a P as soon as its connections can start on Ps."""

    def __init__(
        self,
        loop: TaskLoop,
        service_for: Callable[[], Service],
        sock: socket.socket,
        sslcontext: object = None,
        server: Any = None,
        backlog: int = 100,
        handshake_timeout: float | None = None,
        shutdown_timeout: float | None = None,
        context: Context | None = None,
    ) -> None:
        self._loop = loop
        self._scheduler = loop.scheduler
        self._socket = sock
        self._tls = sslcontext
        self._server = server
        self._backlog = backlog
        self._timeouts = handshake_timeout, shutdown_timeout
        self._has_context = context is not None  # From Python 3.15 on, transports have one.
        self._context = context or copy_context()
        self.service = self._context.copy().run(service_for)
        self._g: G = self._scheduler.home  # Written by home.
        self._waiting: list[Client] = []  # For the service's verdict. Home's.
        self._clients = Clients(self._scheduler, server, loop.decision.trial)
        self._make_protocol = self.service.protocol_maker()
        self.service.prepare()
        self._context.copy().run(self._listen)
        self.service.listeners.append(self)

    @property
    def closed(self) -> bool:
        return self._clients.closed

    def close(self) -> None:
        """Bring the socket home, for good. Its connections go on where they are."""
        has_left = self._g.current() is not self._scheduler.home
        if has_left:
            self._scheduler.recall(lambda g: g is self._g)  # Its steps only accept.
        self._clients.close()
        self.service.listeners.remove(self)
        self._place_waiting()
        if has_left and self._loop.is_running() and not self._tls:
            # The listener may have lagged behind home. asyncio would have accepted these by now.
            with contextlib.suppress(OSError):
                self._take_backlog()

    def new_g(self, permit: Permit) -> G:
        """Make a G for one of this listener's connections. The caller releases it."""
        return G(self._scheduler, permit, p=self._scheduler.next_p(), origin=self)

    def leave_if_it_may(self) -> None:
        """For home. A listener that has paused for lack of resources stays."""
        scheduler = self._scheduler
        may_leave = self._g.current() is scheduler.home and self._may_leave()
        if may_leave and self._loop.remove_reader(self._socket.fileno()):
            self._g = G(scheduler, p=scheduler.ps[0])
            self._g.call(self._listen)
            scheduler.set_free(self._g)

    def _may_leave(self) -> bool:
        """For home: say whether connections can start on Ps, and prepare for that."""
        has_permit = self.service.permit is not None and not self.closed
        return has_permit and not self._is_better_at_home() and self._loop.decision.get_ready()

    def _is_better_at_home(self) -> bool:
        return self._loop.decision.trial.keeps_home(self.service.permit)

    def _listen(self) -> None:
        if not self.closed:
            self._loop.add_reader(self._socket.fileno(), self._accept)

    def _accept(self) -> None:
        try:
            self._take_backlog()
        except OSError as error:
            if error.errno not in _OUT_OF_RESOURCES:
                raise
            self._pause(error)
        if self._scheduler.here.g is self._scheduler.home:
            self.leave_if_it_may()
        elif self._is_better_at_home():
            self._scheduler.send_home()

    def _take_backlog(self) -> None:
        home = self._scheduler.home
        for _ in range(self._backlog + 1):
            try:
                connection, address = self._socket.accept()
            except ConnectionAbortedError:
                continue
            except (BlockingIOError, InterruptedError):
                return
            if self._loop.get_debug():
                logger.debug(
                    "%r got a new connection from %r: %r", self._server, address, connection
                )
            connection.setblocking(False)
            client = Client(self._clients, connection, address)
            if self._g.current() is not home:
                self._clients.add(client)
            if self._scheduler.here.g is home:
                self._place(client)
            elif not (self._scheduler.is_stock() and self._start_on_a_p(client)):
                home.call(self._place, client)

    def _place(self, client: Client) -> None:
        """For home: start a connection where its verdict says, once there is one."""
        client.tries -= 1
        if client.tries and not self.closed and (wait := self.service.review()) is not None:
            self._clients.add(client)
            if not self._waiting:
                wait.add_done_callback(self._place_waiting)
            self._waiting.append(client)
        elif not (client.tries and self._may_leave() and self._start_on_a_p(client)):
            client.tries = 0
            self._scheduler.home.post(self._first_step(client))

    def _place_waiting(self, _: object = None) -> None:
        waiting, self._waiting = self._waiting, []
        for client in waiting:
            self._place(client)

    def _start_on_a_p(self, client: Client) -> bool:
        if (permit := self.service.permit) is None or not shows_no_callbacks(self._tls):
            return False
        self._clients.add(client)
        g = self.new_g(permit)
        g.post(self._first_step(client))
        self._scheduler.set_free(g)
        return True

    def _first_step(self, client: Client) -> AnyHandle:
        return make_handle(self._loop, self._connect, (client,), self._context.copy())

    def _pause(self, error: OSError) -> None:
        """Stop accepting for a while. The socket stays readable, so polling it would spin."""
        self._loop.remove_reader(self._socket.fileno())
        self._loop.call_later(internals.ACCEPT_RETRY_DELAY, self._listen)
        report = {
            "message": "socket.accept() out of system resource",
            "exception": error,
            "socket": trsock.TransportSocket(self._socket),
        }
        self._scheduler.home.call(self._loop.call_exception_handler, report)

    def _connect(self, client: Client) -> None:
        loop, connection = self._loop, client.socket
        if client.tries and self._scheduler.here.g is self._scheduler.home:
            self._place(client)  # Its permit was refused.
            return
        if client.ended or (self.closed and not client.counted):
            connection.close()  # Like those that were still in the backlog.
            self._clients.remove(client)
            return
        extra = {"peername": client.address}
        server = client if internals.CURRENT_TASK_PER_THREAD and self._server else self._server
        options: dict[str, Any] = {"context": copy_context()} if self._has_context else {}
        if self._tls or loop.get_debug() or not self._scheduler.is_stock():
            factory = partial(self._make_protocol, self)
            arguments = factory, connection, extra, self._tls, server, *self._timeouts
            setting_up = internals.set_up_connection(loop, *arguments, **options)
            task = loop.create_task(setting_up, **options)
            task.add_done_callback(
                lambda _: None if client.transport else self._clients.remove(client)
            )
            return
        try:
            protocol = self._make_protocol(self)
            internals.make_transport(
                loop, connection, protocol, extra=extra, server=server, **options
            )
        except Exception:  # asyncio reports these only in debug mode.
            connection.close()
            self._clients.remove(client)

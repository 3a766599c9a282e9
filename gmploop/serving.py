"""Accepts connections, and gives each a G of its own if its service has a permit."""

from __future__ import annotations

import contextlib
import errno
import socket
from asyncio import trsock
from asyncio.log import logger
from contextvars import Context, copy_context
from functools import partial
from typing import TYPE_CHECKING, Any

from gmploop import adapters
from gmploop import asyncio_internals as internals
from gmploop.scheduler.g import G
from gmploop.scheduler.handles import make_handle
from gmploop.scheduler.permits import Permit

if TYPE_CHECKING:
    from gmploop.loop import Loop

_OUT_OF_RESOURCES = (errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.ENOMEM)


class Listener:
    """One listening socket. It moves to a P as soon as its connections can start free."""

    def __init__(
        self,
        loop: Loop,
        factory: Any,
        sock: socket.socket,
        tls: object = None,
        server: Any = None,
        backlog: int = 100,
        handshake_timeout: float | None = None,
        shutdown_timeout: float | None = None,
        context: Context | None = None,
    ) -> None:
        self._loop = loop
        self._scheduler = loop.scheduler
        self._socket = sock
        self._tls = tls
        self._server = server
        self._backlog = backlog
        self._timeouts = handshake_timeout, shutdown_timeout
        self._has_context = context is not None  # From Python 3.15 on, transports have one.
        self._context = context or copy_context()
        self.service = self._context.copy().run(adapters.service_for, loop, factory)
        self._g: G = self._scheduler.home  # Written by home.
        self.closed = False  # Set by home, once it has recalled every G that could read it.
        # The reference counts of a new connection. Any thread may store a list; none changes one.
        self.holders: list[int] | None = None
        # Accepted but not yet connected, with addresses. Guarded by dict's atomic operations.
        self._accepted: dict[socket.socket, object] = {}
        self._context.copy().run(self._listen)

    def close(self) -> None:
        """Bring the socket and all of its connections home, for good."""
        self.recall()
        if self._g is not self._scheduler.home and self._loop.is_running() and not self._tls:
            # Home may have outrun the listener: asyncio would be serving these clients by now.
            with contextlib.suppress(OSError):
                self._take_backlog(at_home=True)
            for connection in self._accepted.copy():
                self._context.copy().run(self._connect, connection, True)
        self.closed = True

    def recall(self) -> None:
        if self._scheduler.ps:
            self._scheduler.recall(lambda g: g is self._g)
            self._scheduler.recall(lambda g: g.origin is self)

    def new_g(self, permit: Permit) -> G:
        """Make a G for one of this listener's connections. The caller releases it."""
        g = G(self._scheduler, permit)
        g.origin = self
        g.p = self._scheduler.next_p()
        return g

    def _listen(self) -> None:
        if not self.closed:
            self._loop.add_reader(self._socket.fileno(), self._accept)

    def _accept(self) -> None:
        at_home = self._scheduler.here.g is self._scheduler.home
        if at_home:
            self.service.review()
            if self._may_leave():
                self._leave()
                return
        try:
            self._take_backlog(at_home=at_home)
        except OSError as error:
            if error.errno not in _OUT_OF_RESOURCES:
                raise
            self._rest(error)

    def _take_backlog(self, *, at_home: bool) -> None:
        stock = self._loop.is_stock()
        plain = stock and not (self._tls or self._loop.get_debug())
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
            self._accepted[connection] = address
            connect = make_handle(
                self._loop, self._connect, (connection, plain), self._context.copy()
            )
            if at_home or (permit := self.service.permit) is None or not stock:
                self._scheduler.home.post(connect)
            else:
                g = self.new_g(permit)
                g.post(connect)
                self._scheduler.set_free(g)

    def _may_leave(self) -> bool:
        if self.service.permit is None or not self._loop.is_stock():
            return False
        return self._scheduler.available()

    def _leave(self) -> None:
        adapters.prepare_libraries()
        self._loop.remove_reader(self._socket.fileno())
        self._g = G(self._scheduler)
        self._g.p = self._scheduler.ps[0]
        self._g.call(self._listen)
        self._scheduler.set_free(self._g)

    def _rest(self, error: OSError) -> None:
        """The socket stays readable, so it would be polled without pause."""
        self._loop.remove_reader(self._socket.fileno())
        self._loop.call_later(internals.ACCEPT_RETRY_DELAY, self._listen)
        report = {
            "message": "socket.accept() out of system resource",
            "exception": error,
            "socket": trsock.TransportSocket(self._socket),
        }
        self._scheduler.home.call(self._loop.call_exception_handler, report)

    def _connect(self, connection: socket.socket, plain: bool) -> None:
        if (address := self._accepted.pop(connection, self)) is self:
            return  # `close` has seen to it.
        if self.closed:
            connection.close()  # Like those that were still in the backlog.
            return
        loop, extra = self._loop, {"peername": address}
        if self._g is not self._scheduler.home and self._scheduler.here.g is self._scheduler.home:
            self.service.review()
        server = self if internals.CURRENT_TASK_PER_THREAD and self._server else self._server
        options: dict[str, Any] = {"context": copy_context()} if self._has_context else {}
        if not plain:
            factory = partial(self.service.make_protocol, self)
            arguments = factory, connection, extra, self._tls, server, *self._timeouts
            loop.create_task(internals.set_up_connection(loop, *arguments, **options), **options)
            return
        try:
            protocol = self.service.make_protocol(self)
            internals.make_transport(
                loop, connection, protocol, extra=extra, server=server, **options
            )
        except Exception:  # asyncio reports these only in debug mode.
            connection.close()

    # Transports see the listener as their server. The server's waiters belong to home.

    def _attach(self, transport: object) -> None:
        assert not self.closed or self._scheduler.here.g is not self._scheduler.home
        internals.clients_of(self._server).add(transport)

    def _detach(self, transport: object) -> None:
        if self._scheduler.here.g is self._scheduler.home:
            internals.detach_client(self._server, transport)
        else:  # Closing the server recalls this G, and only then counts the clients.
            internals.clients_of(self._server).discard(transport)

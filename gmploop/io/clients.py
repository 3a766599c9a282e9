"""Keeps an `asyncio.Server`'s count of its clients right, wherever their connections run."""

from __future__ import annotations

import socket
import threading
from typing import Any

from gmploop.compat import asyncio_internals as internals
from gmploop.placement.trial import Trial
from gmploop.scheduler.scheduler import Scheduler

_TRIES = 4  # A verdict may be stale again by the time that it is used.


class Clients:
    """The clients of one listener. A closed server wakes its waiters when the last has gone.

    Those waiters belong to home, so once the listener is closed only home removes a client.
    """

    def __init__(self, scheduler: Scheduler, server: Any, trial: Trial) -> None:
        self._scheduler = scheduler
        self._server = server
        self.trial = trial
        self._closing = threading.RLock()
        self.closed = False  # Set by home, under _closing.

    def close(self) -> None:
        with self._closing:
            self.closed = True

    def add(self, client: Client) -> None:
        if self._server and not client.counted:
            client.counted = True
            internals.clients_of(self._server).add(client)

    def remove(self, client: Client) -> None:
        if not client.counted:
            return
        client.counted, home = False, self._scheduler.home
        if self._scheduler.here.g is home:
            internals.detach_client(self._server, client)
            return
        with self._closing:
            if not self.closed:
                internals.clients_of(self._server).discard(client)
                return
        home.call(internals.detach_client, self._server, client)


class Client:
    """An accepted socket. The server takes it for a transport, and the transport for a server.

    So a server that closes waits for a connection that has yet to start on a P. The fields belong
    to the G that has the connection. Home also sets `ended` and then reads `transport`, while that
    G does the reverse.
    """

    __slots__ = (
        "__weakref__",
        "address",
        "clients",
        "counted",
        "ended",
        "socket",
        "transport",
        "tries",
    )  # fmt: skip

    def __init__(self, clients: Clients, sock: socket.socket, address: object) -> None:
        self.clients = clients
        self.socket = sock
        self.address = address
        self.transport: Any = None
        self.tries = _TRIES  # How often home may yet try to start it on a P.
        self.counted = self.ended = False

    def _attach(self, transport: Any) -> None:
        assert self.counted or not self.clients.closed  # As asyncio's server does.
        self.clients.add(self)
        self.transport = transport
        if self.ended:
            transport.owner.call(transport.close)

    def _detach(self, transport: object) -> None:
        self.transport = None
        self.clients.trial.count()
        self.clients.remove(self)

    def close(self) -> None:
        self.ended = True
        if (transport := self.transport) is not None:
            transport.close()

    def abort(self) -> None:
        self.ended = True
        if (transport := self.transport) is not None:
            transport.abort()

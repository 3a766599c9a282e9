"""Sockets, protocols and certificates for tests of transports."""

import asyncio
import contextlib
import functools
import socket
import ssl

import trustme

from support.services import HOST

# More than the kernel buffers of a socket_pair(), so that writing it must wait for the reader.
LARGE = bytes(range(251)) * 4000


@contextlib.contextmanager
def socket_pair():
    """Yield the non-blocking ends of a loopback TCP connection with small buffers."""
    with (
        socket.create_server((HOST, 0)) as listener,
        socket.create_connection(listener.getsockname()) as ours,
        listener.accept()[0] as theirs,
    ):
        for end in (ours, theirs):
            end.setblocking(False)
            end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 32768)
        yield ours, theirs


async def read_to_end(sock):
    chunks = []
    while chunk := await asyncio.get_running_loop().sock_recv(sock, 65536):
        chunks.append(chunk)
    return b"".join(chunks)


class Recorder(asyncio.Protocol):
    """Keeps the bytes it receives and the names of its other callbacks."""

    def __init__(self):
        self.events = []
        self.data = bytearray()
        self.lost = asyncio.get_running_loop().create_future()

    def connection_made(self, transport):
        self.transport = transport
        self.events.append("made")

    def data_received(self, data):
        self.data += data

    def eof_received(self):
        self.events.append("eof")

    def pause_writing(self):
        self.events.append("pause")

    def resume_writing(self):
        self.events.append("resume")

    def connection_lost(self, error):
        self.events.append("lost")
        self.lost.set_result(error)


@contextlib.asynccontextmanager
async def connected(protocol_factory=Recorder):
    """Yield a transport, its protocol, and the bare socket at the other end."""
    with socket_pair() as (ours, peer):
        loop = asyncio.get_running_loop()
        transport, protocol = await loop.create_connection(protocol_factory, sock=ours)
        try:
            yield transport, protocol, peer
        finally:
            if not protocol.lost.done():
                transport.abort()
            await protocol.lost


async def close_stream(writer):
    writer.close()
    await writer.wait_closed()


@functools.cache
def tls_contexts():
    """Return a server's context and that of a client that trusts it."""
    authority = trustme.CA()
    server = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert(HOST).configure_cert(server)
    client = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    authority.configure_trust(client)
    return server, client

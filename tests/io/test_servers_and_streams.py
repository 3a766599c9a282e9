"""Listening and connecting: TCP, Unix sockets and TLS."""

import asyncio
import contextvars
import io
import socket
import ssl
import sys
import threading

import pytest

from gmploop.isolation import NOT_JUDGED
from support.network import LARGE, Recorder, close_stream, socket_pair, tls_contexts
from support.places import anywhere
from support.services import HOST, free_port


async def echo(reader, writer):
    writer.write(await reader.readexactly(len(LARGE)))
    await close_stream(writer)


async def round_trip(connecting):
    reader, writer = await connecting
    writer.write(LARGE)
    await writer.drain()
    answer = await reader.read()
    await close_stream(writer)
    await asyncio.sleep(0.005)  # Before 3.12, closing a server does not wait for its connections.
    return answer


def address_of(server):
    return server.sockets[0].getsockname()


@pytest.mark.parametrize("secure", [False, True], ids=["plain", "tls"])
@anywhere
async def test_concurrent_clients_get_their_echo(secure):
    server_tls, client_tls = tls_contexts() if secure else (None, None)
    async with await asyncio.start_server(echo, HOST, 0, ssl=server_tls) as server:
        clients = [asyncio.open_connection(*address_of(server), ssl=client_tls) for _ in range(4)]
        assert await asyncio.gather(*map(round_trip, clients)) == [LARGE] * 4


@anywhere
async def test_unix_socket_echo(tmp_path_factory):
    path = tmp_path_factory.mktemp("unix") / "socket"
    async with await asyncio.start_unix_server(echo, path):
        assert await round_trip(asyncio.open_unix_connection(path)) == LARGE
    assert path.exists() == (sys.version_info < (3, 13))


@anywhere
async def test_server_serves_only_between_start_and_cancel():
    server = await asyncio.start_server(echo, HOST, 0, start_serving=False)
    address = address_of(server)
    assert not server.is_serving()
    await server.start_serving()
    serving = asyncio.create_task(server.serve_forever())
    assert await round_trip(asyncio.open_connection(*address)) == LARGE
    serving.cancel()
    with pytest.raises(asyncio.CancelledError):
        await serving
    with pytest.raises(ConnectionRefusedError):
        await asyncio.open_connection(*address)


@pytest.mark.skipif(sys.version_info < (3, 13), reason="close_clients() is new in 3.13")
@pytest.mark.parametrize("method", ["close_clients", "abort_clients"])
@anywhere
async def test_wait_closed_lasts_until_the_clients_are_dropped(method):
    class Greeter(asyncio.Protocol):
        def connection_made(self, transport):
            transport.write(b"!")

    server = await asyncio.get_running_loop().create_server(Greeter, HOST, 0)
    reader, writer = await asyncio.open_connection(*address_of(server))
    await reader.readexactly(1)
    server.close()
    closed = asyncio.create_task(server.wait_closed())
    assert await asyncio.wait([closed], timeout=0.01) == (set(), {closed})
    getattr(server, method)()
    await closed
    assert await reader.read() == b""
    await close_stream(writer)


@pytest.mark.skipif(sys.version_info < (3, 13), reason="close_clients() is new in 3.13")
async def test_closing_does_not_wait_for_the_verdict_on_a_client(monkeypatch):
    may_end = threading.Event()
    monkeypatch.setattr(
        "gmploop.isolation.judge_protocol", lambda _: may_end.wait(10) and NOT_JUDGED
    )
    server = await asyncio.start_server(lambda reader, writer: None, HOST, 0)
    _, writer = await asyncio.open_connection(*address_of(server))
    closed = asyncio.create_task(server.wait_closed())
    await asyncio.sleep(0.01)
    server.close()
    server.close_clients()
    for _ in range(3):
        await asyncio.sleep(0)
    may_end.set()
    assert closed.done()
    await close_stream(writer)


@anywhere
async def test_connection_options_and_failures():
    loop = asyncio.get_running_loop()
    with socket.create_server((HOST, 0)) as listener:
        with pytest.raises(OSError, match=r"(?i)address already in use"):
            await loop.create_server(Recorder, *listener.getsockname())
        local = (HOST, free_port())
        transport, protocol = await loop.create_connection(
            Recorder, *listener.getsockname(), local_addr=local, happy_eyeballs_delay=0.1
        )
        assert transport.get_extra_info("sockname") == local
        assert transport.get_extra_info("socket").getsockopt(socket.SOL_TCP, socket.TCP_NODELAY)
        transport.close()
        await protocol.lost


@anywhere
async def test_connect_accepted_socket():
    with socket_pair() as (peer, accepted):
        _, protocol = await asyncio.get_running_loop().connect_accepted_socket(Recorder, accepted)
        peer.send(b"hello")
        peer.close()
        await protocol.lost
    assert protocol.data == b"hello"


@anywhere
async def test_server_callbacks_run_in_the_context_that_made_the_server():
    variable = contextvars.ContextVar("variable")
    seen = []

    class Witness(Recorder):
        def connection_made(self, *arguments):
            seen.append(variable.get(None))

        data_received = eof_received = connection_made

        def connection_lost(self, error):
            seen.append(variable.get(None))
            super().connection_lost(error)

    witness = Witness()
    variable.set("at creation")
    async with await asyncio.get_running_loop().create_server(lambda: witness, HOST, 0) as server:
        variable.set("later")
        with socket.create_connection(address_of(server)) as client:
            client.send(b"x")
        await witness.lost
    assert seen == ["at creation"] * 4


@anywhere
async def test_untrusted_certificate_is_refused():
    server_tls, _ = tls_contexts()
    async with await asyncio.start_server(echo, HOST, 0, ssl=server_tls) as server:
        with pytest.raises(ssl.SSLCertVerificationError):
            distrustful = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            await asyncio.open_connection(*address_of(server), ssl=distrustful)
        await asyncio.sleep(0.01)


@anywhere
async def test_silent_peer_times_the_handshake_out():
    with socket_pair() as (ours, _):
        with pytest.raises(ConnectionAbortedError, match="handshake"):
            await asyncio.open_connection(
                sock=ours, ssl=tls_contexts()[1], server_hostname=HOST, ssl_handshake_timeout=0.01
            )
        await asyncio.sleep(0)


def keeps_buffered_hello():
    """Whether this release's start_tls() hands over what the stream had already read."""
    return "_buffer" in asyncio.BaseEventLoop.start_tls.__code__.co_names


@pytest.mark.parametrize("hello_arrives_first", [False, True])
@anywhere
async def test_start_tls_upgrades_a_stream(hello_arrives_first):
    if hello_arrives_first and not keeps_buffered_hello():
        pytest.skip("this release of asyncio loses a hello that was already read")
    server_tls, client_tls = tls_contexts()

    async def serve(reader, writer):
        writer.write(await reader.readline())
        if hello_arrives_first:
            await asyncio.sleep(0.03)
        await writer.start_tls(server_tls)
        await echo(reader, writer)

    async def upgraded(address):
        reader, writer = await asyncio.open_connection(*address)
        writer.write(b"STARTTLS\n")
        await reader.readline()
        await writer.start_tls(client_tls, server_hostname=HOST)
        assert writer.get_extra_info("cipher")
        return reader, writer

    async with await asyncio.start_server(serve, HOST, 0) as server:
        assert await round_trip(upgraded(address_of(server))) == LARGE


@anywhere
async def test_sendfile_falls_back_to_copying_over_tls():
    server_tls, client_tls = tls_contexts()
    loop = asyncio.get_running_loop()
    async with await asyncio.start_server(echo, HOST, 0, ssl=server_tls) as server:
        reader, writer = await asyncio.open_connection(*address_of(server), ssl=client_tls)
        assert await loop.sendfile(writer.transport, io.BytesIO(LARGE)) == len(LARGE)
        assert await reader.read() == LARGE
        await close_stream(writer)
        await asyncio.sleep(0.005)

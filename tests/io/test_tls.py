"""TLS connections carry the same bytes and events as on asyncio, whatever their context does."""

import asyncio
import contextlib
import random
import socket
import ssl
import sys
import threading

import pytest
import trustme

from gmploop.io import tls
from support.loops import until
from support.network import LARGE, Recorder, socket_pair, tls_contexts
from support.places import anywhere
from support.services import HOST


class Buffered(Recorder, asyncio.BufferedProtocol):
    def get_buffer(self, hint):
        self.buffer = bytearray(5000)
        return memoryview(self.buffer)

    def buffer_updated(self, size):
        self.data += self.buffer[:size]


@contextlib.asynccontextmanager
async def secured(receiver=Recorder):
    loop = asyncio.get_running_loop()
    server, client = tls_contexts()
    with socket_pair() as (ours, theirs):
        (_, sending), (_, receiving) = await asyncio.gather(
            loop.create_connection(Recorder, sock=ours, ssl=client, server_hostname=HOST),
            loop.connect_accepted_socket(receiver, theirs, ssl=server),
        )
        yield sending, receiving
        await asyncio.gather(sending.lost, receiving.lost)


@anywhere
@pytest.mark.parametrize("receiver", [Recorder, Buffered])
async def test_writes_of_every_size_arrive_in_order_before_the_close(receiver):
    chance, start = random.Random(1), 0
    async with secured(receiver) as (sending, receiving):
        while start < len(LARGE):
            size = chance.choice([1, 100, 16383, 16384, 16385, 70_000])
            kind = chance.choice([bytes, bytes, bytearray, memoryview])
            sending.transport.write(kind(LARGE[start : start + size]))
            start += size
            if chance.random() < 0.3:
                await asyncio.sleep(0)
        while len(receiving.data) < len(LARGE):
            await asyncio.sleep(0.001)
        sending.transport.write(b"last")
        sending.transport.close()
    assert receiving.data == LARGE + b"last"
    assert (receiving.events, receiving.lost.result()) == (["made", "eof", "lost"], None)


@anywhere
async def test_small_writes_pause_the_sender_while_the_peer_does_not_read():
    async with secured() as (sending, receiving):
        receiving.transport.pause_reading()
        count = 0
        while "pause" not in sending.events:
            sending.transport.write(b"%09d," % count * 1000)
            count += 1
            await asyncio.sleep(0)
        assert not receiving.data
        receiving.transport.resume_reading()
        while len(receiving.data) < count * 10_000:
            await asyncio.sleep(0.001)
        sending.transport.close()
    assert receiving.data == b"".join(b"%09d," % number * 1000 for number in range(count))
    assert sending.events[:3] == ["made", "pause", "resume"]


@anywhere
async def test_a_damaged_record_ends_the_connection_with_an_error():
    async with secured() as (sending, receiving):
        with sending.transport.get_extra_info("socket").dup() as bare:
            bare.send(b"\x17\x03\x03\x00\x20" + bytes(32))
    assert type(receiving.lost.result()).__name__ == "SSLError"


@anywhere
async def test_a_writer_without_a_buffer_is_resumed_by_the_next_read():
    async with secured() as (sending, receiving):
        sending.transport.set_write_buffer_limits(0)
        for count in range(1, 4):
            sending.transport.write(b"?")
            receiving.transport.write(b"!")
            while len(sending.data) < count:
                await asyncio.sleep(0.001)
        events = sending.events[:6]
        sending.transport.close()
    assert events == ["made", "pause", "resume", "pause", "resume", "pause"]


class TellsItsThread(asyncio.Protocol):
    def connection_made(self, transport):
        transport.write(b"%d" % threading.get_ident())
        transport.close()


class Site:
    """A server with a context of its own, and a client that counts on its certificate."""

    def __init__(self):
        self.authority = trustme.CA()
        self.context, self.client = self.new_context(), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self.authority.configure_trust(self.client)

    def new_context(self):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.authority.issue_cert(HOST).configure_cert(context)
        return context

    async def __aenter__(self):
        loop = asyncio.get_running_loop()
        self.server = await loop.create_server(TellsItsThread, HOST, 0, ssl=self.context)
        return self

    async def __aexit__(self, *_):
        self.server.close()
        await self.server.wait_closed()

    def connect(self):
        return socket.create_connection(self.server.sockets[0].getsockname(), timeout=20)

    def ask(self, sock):
        with sock, self.client.wrap_socket(sock, server_hostname=HOST) as secure:
            return int(secure.recv(100))

    async def threads(self, count):
        return await asyncio.to_thread(lambda: {self.ask(self.connect()) for _ in range(count)})


@pytest.mark.skipif(sys.version_info < (3, 14), reason="connections leave home from 3.14 on")
@pytest.mark.gmploop_only
async def test_a_plain_context_shakes_hands_away_from_home():
    asyncio.get_running_loop().decision.weighs_costs = False
    async with Site() as site:
        assert await site.threads(10) - {threading.get_ident()}


@pytest.mark.parametrize("hook", ["sni_callback", "_msg_callback", "sslobject_class", "psk"])
@pytest.mark.parametrize("late", [False, True])
async def test_a_contexts_callbacks_run_at_home(hook, late):
    site, callers = Site(), set()

    def note(*_):
        callers.add(threading.get_ident())

    class Noting(ssl.SSLObject):
        def do_handshake(self):
            note()
            super().do_handshake()

    def install():
        if hook != "psk":
            setattr(site.context, hook, Noting if hook == "sslobject_class" else note)
        elif getattr(ssl, "HAS_PSK", False):
            site.client.set_psk_client_callback(lambda _: ("me", b"key" * 11))
            site.context.set_psk_server_callback(lambda _: note() or b"")
        else:
            pytest.skip("needs pre-shared keys")

    if not late:
        install()
    async with site:
        if late:
            await site.threads(3)
            install()
        await site.threads(5)
    assert callers == {threading.get_ident()}


async def test_a_callback_that_is_set_after_a_client_has_connected_runs_at_home():
    callers = []
    async with Site() as site:
        await site.threads(3)
        sock = site.connect()
        await asyncio.sleep(0.05)
        site.context.sni_callback = lambda *_: callers.append(threading.get_ident())
        site.client.check_hostname = False
        await asyncio.to_thread(site.ask, sock)
    assert callers == [threading.get_ident()]


async def test_reloading_certificates_under_load_fails_no_handshake():
    async with Site() as site:
        certificates = [site.authority.issue_cert(HOST) for _ in range(2)]
        clients = asyncio.gather(*(site.threads(60) for _ in range(3)))
        while not clients.done():
            for certificate in certificates * 2:
                certificate.configure_cert(site.context)
            await asyncio.sleep(0.001)
        await clients


@pytest.mark.parametrize("traced", [False, True])
async def test_an_open_connection_stays_home_if_the_context_that_sni_chose_calls_back(traced):
    site, loop = Site(), asyncio.get_running_loop()
    chosen = site.new_context()
    chosen._msg_callback = (lambda *_: None) if traced else None
    site.context.sni_callback = lambda connection, *_: setattr(connection, "context", chosen)
    with socket_pair() as (ours, theirs):
        (_, client), (transport, server) = await asyncio.gather(
            loop.create_connection(Recorder, sock=ours, ssl=site.client, server_hostname=HOST),
            loop.connect_accepted_socket(Recorder, theirs, ssl=site.context),
        )
        assert tls.may_leave_home(transport) is not traced
        transport.close()
        await asyncio.gather(client.lost, server.lost)


@pytest.mark.gmploop_only
async def test_a_close_notify_waits_while_the_end_is_held_back():
    async with secured() as (sending, receiving):
        raw = receiving.transport._ssl_protocol._transport
        release = raw.hold_back()
        sending.transport.close()
        await until(lambda: raw._held or "eof" in receiving.events)
        events = receiving.events.copy()
        release()
    assert (events, receiving.events) == (["made"], ["made", "eof", "lost"])

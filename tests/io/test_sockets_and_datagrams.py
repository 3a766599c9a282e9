"""The sock_* calls, readers and writers, datagram endpoints and name look-ups."""

import asyncio
import socket
import tempfile

import pytest

from support.network import LARGE, read_to_end, socket_pair
from support.places import anywhere
from support.services import HOST


def bound_socket(kind):
    sock = socket.socket(type=kind)
    sock.setblocking(False)
    sock.bind((HOST, 0))
    return sock


@pytest.mark.uvloop_too
@anywhere
async def test_accept_connect_send_and_receive():
    loop = asyncio.get_running_loop()
    with bound_socket(socket.SOCK_STREAM) as listener, bound_socket(socket.SOCK_STREAM) as client:
        listener.listen()
        (accepted, address), _ = await asyncio.gather(
            loop.sock_accept(listener), loop.sock_connect(client, listener.getsockname())
        )
        with accepted:
            assert address == client.getsockname()
            buffer = bytearray(8)
            counts = await asyncio.gather(
                loop.sock_recv_into(accepted, buffer), loop.sock_sendall(client, b"ping")
            )
            assert buffer[: counts[0]] == b"ping"


@anywhere
async def test_one_socket_reads_and_writes_at_once():
    loop = asyncio.get_running_loop()

    async def send(sock):
        await loop.sock_sendall(sock, LARGE)
        with tempfile.TemporaryFile(buffering=0) as file:
            file.write(LARGE)
            await loop.sock_sendfile(sock, file, 1)
        sock.shutdown(socket.SHUT_WR)

    with socket_pair() as ends:
        results = await asyncio.gather(*map(read_to_end, ends), *map(send, ends))
    assert results[:2] == [LARGE + LARGE[1:]] * 2


@pytest.mark.parametrize("readable_at_once", [False, True])
@anywhere
async def test_cancelled_receive_consumes_nothing(readable_at_once):
    loop = asyncio.get_running_loop()
    with socket_pair() as (ours, peer):
        for message in (b"one", b"two", b"three"):
            receiving = asyncio.create_task(loop.sock_recv(ours, 100))
            await asyncio.sleep(0.002)
            receiving.cancel()
            if readable_at_once:
                peer.send(message)
                await asyncio.wait([receiving])
            else:
                loop.call_later(0.002, peer.send, message)
            assert await loop.sock_recv(ours, 100) == message
            assert receiving.cancelled()


@anywhere
async def test_reader_repeats_while_readable_and_can_be_replaced():
    loop = asyncio.get_running_loop()
    received = asyncio.Queue()
    with socket_pair() as (ours, peer):
        loop.add_reader(ours, received.put_nowait, "replaced")
        loop.add_reader(ours.fileno(), lambda: received.put_nowait(ours.recv(1)))
        peer.send(b"abc")
        assert [await received.get() for _ in range(3)] == [b"a", b"b", b"c"]
        assert [loop.remove_reader(ours), loop.remove_reader(ours)] == [True, False]
        peer.send(b"d")
        await asyncio.sleep(0.005)
        assert received.empty()


@anywhere
async def test_reader_removed_by_another_ready_reader_does_not_run():
    loop = asyncio.get_running_loop()
    removed = asyncio.Queue()
    with socket_pair() as ends:
        for end in ends:
            end.send(b"x")
        for end in ends:
            loop.add_reader(end, lambda: removed.put_nowait(list(map(loop.remove_reader, ends))))
        assert await removed.get() == [True, True]
        await asyncio.sleep(0.005)
        assert removed.empty()


@anywhere
async def test_descriptor_number_can_be_reused():
    loop = asyncio.get_running_loop()
    for _ in range(10):
        with socket_pair() as (ours, _):
            writable = asyncio.Event()
            loop.add_writer(ours, writable.set)
            await writable.wait()
            assert loop.remove_writer(ours)


@anywhere
async def test_datagram_socket_calls():
    loop = asyncio.get_running_loop()
    with bound_socket(socket.SOCK_DGRAM) as sock:
        address, buffer = sock.getsockname(), bytearray(3)
        assert await asyncio.gather(
            loop.sock_recvfrom(sock, 10), loop.sock_sendto(sock, b"one", address)
        ) == [(b"one", address), 3]
        assert await asyncio.gather(
            loop.sock_recvfrom_into(sock, buffer), loop.sock_sendto(sock, b"two", address)
        ) == [(3, address), 3]
        assert buffer == b"two"


@anywhere
async def test_datagram_endpoint_outlives_a_failed_send():
    events = asyncio.Queue()

    class Endpoint(asyncio.DatagramProtocol):
        def datagram_received(self, data, sender):
            events.put_nowait((data, sender))

        error_received = connection_lost = events.put_nowait

    loop = asyncio.get_running_loop()
    transport, _ = await loop.create_datagram_endpoint(Endpoint, local_addr=(HOST, 0))
    address = transport.get_extra_info("sockname")
    transport.sendto(LARGE, address)
    transport.sendto(b"small", address)
    assert isinstance(await events.get(), OSError)
    assert await events.get() == (b"small", address)
    transport.close()
    assert await events.get() is None


@anywhere
async def test_name_lookups_agree_with_the_socket_module():
    loop = asyncio.get_running_loop()
    assert await loop.getaddrinfo("localhost", 80) == socket.getaddrinfo("localhost", 80)
    numeric = socket.NI_NUMERICHOST | socket.NI_NUMERICSERV
    assert await loop.getnameinfo((HOST, 80), numeric) == (HOST, "80")
    with pytest.raises(socket.gaierror):
        await loop.getaddrinfo("localhost", 80, flags=socket.AI_NUMERICHOST)

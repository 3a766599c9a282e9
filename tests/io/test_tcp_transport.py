"""The socket transport, seen from its protocol and from the peer."""

import asyncio
import socket
import struct
import tempfile

import pytest

from support.network import LARGE, Recorder, connected, read_to_end, socket_pair
from support.places import anywhere


@pytest.mark.uvloop_too
@anywhere
async def test_close_flushes_and_flow_control_brackets_the_backlog():
    async with connected() as (transport, protocol, peer):
        transport.set_write_buffer_limits(high=4096, low=1024)
        assert transport.get_write_buffer_limits() == (1024, 4096)
        transport.write(LARGE)
        assert transport.get_write_buffer_size() > 4096
        transport.close()
        assert transport.is_closing()
        assert await read_to_end(peer) == LARGE
        assert await protocol.lost is None
        assert protocol.events == ["made", "pause", "resume", "lost"]


@pytest.mark.uvloop_too
@anywhere
async def test_writelines_keeps_order_across_buffer_types():
    parts = [b"a", bytearray(b"b"), memoryview(LARGE), *[b"c"] * 3000]
    async with connected() as (transport, _, peer):
        transport.write(b"<")
        transport.writelines(iter(parts))
        transport.write(b">")
        transport.write_eof()
        assert await read_to_end(peer) == b"<" + b"".join(parts) + b">"


@anywhere
async def test_misuse_is_refused():
    async with connected() as (transport, _, _):
        with pytest.raises(TypeError):
            transport.write("text")
        with pytest.raises(ValueError, match="must be >= low"):
            transport.set_write_buffer_limits(high=1, low=2)
        with pytest.raises(RuntimeError, match="is used by transport"):
            asyncio.get_running_loop().add_reader(transport.get_extra_info("socket"), print)
        transport.write_eof()
        with pytest.raises(RuntimeError, match="after write_eof"):
            transport.write(b"late")


@pytest.mark.uvloop_too
@anywhere
async def test_half_closed_connection_can_still_answer():
    class Answer(Recorder):
        def eof_received(self):
            asyncio.get_running_loop().call_later(0.002, self.answer)
            return True

        def answer(self):
            self.transport.write(self.data.upper())
            self.transport.close()

    async with connected(Answer) as (_, _, peer):
        peer.send(b"question")
        peer.shutdown(socket.SHUT_WR)
        assert await read_to_end(peer) == b"QUESTION"


@pytest.mark.uvloop_too
@anywhere
async def test_paused_transport_delivers_nothing_until_resumed():
    async with connected() as (transport, protocol, peer):
        transport.pause_reading()
        peer.send(b"held")
        peer.close()
        await asyncio.sleep(0.01)
        assert (transport.is_reading(), protocol.data) == (False, b"")
        transport.resume_reading()
        await protocol.lost
        assert (protocol.data, protocol.events) == (b"held", ["made", "eof", "lost"])


@pytest.mark.uvloop_too
@anywhere
async def test_switch_to_a_buffered_protocol():
    class Buffered(asyncio.BufferedProtocol):
        buffer = bytearray(1000)

        def get_buffer(self, size_hint):
            return self.buffer

        def buffer_updated(self, count):
            received.extend(self.buffer[:count])

        def connection_lost(self, error):
            first.connection_lost(error)

    received = bytearray()
    async with connected() as (transport, first, peer):
        transport.set_protocol(Buffered())
        await asyncio.get_running_loop().sock_sendall(peer, LARGE)
        peer.close()
        await first.lost
    assert (received, first.data) == (LARGE, b"")


@anywhere
async def test_abort_inside_pause_writing_is_final():
    class Quitter(Recorder):
        def pause_writing(self):
            super().pause_writing()
            self.transport.abort()

    async with connected(Quitter) as (transport, protocol, peer):
        transport.write(LARGE)
        assert len(await read_to_end(peer)) < len(LARGE)
        await asyncio.sleep(0.005)
        assert await protocol.lost is None
        assert protocol.events == ["made", "pause", "lost"]


@anywhere
async def test_reset_reaches_connection_lost():
    async with connected() as (_, protocol, peer):
        peer.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        peer.close()
        assert isinstance(await protocol.lost, ConnectionResetError)


async def test_error_in_a_protocol_is_reported_and_ends_the_connection(loop_errors):
    class Faulty(Recorder):
        def data_received(self, data):
            raise LookupError

    async with connected(Faulty) as (_, protocol, peer):
        peer.send(b"x")
        error = await protocol.lost
    assert isinstance(error, LookupError)
    assert loop_errors.pop().exc_info[1] is error


@anywhere
async def test_extra_info_describes_the_socket():
    async with connected() as (transport, _, peer):
        assert transport.get_extra_info("peername") == peer.getsockname()
        assert transport.get_extra_info("sockname") == peer.getpeername()
        assert transport.get_extra_info("socket").family == socket.AF_INET
        assert transport.get_extra_info("unknown", 5) == 5


@anywhere
async def test_sendfile_goes_between_the_writes_around_it():
    async with connected() as (transport, _, peer):
        with tempfile.TemporaryFile(buffering=0) as file:
            file.write(LARGE[::-1])
            transport.write(LARGE)
            reading = asyncio.create_task(read_to_end(peer))
            assert await asyncio.get_running_loop().sendfile(transport, file, 7, 500_000) == 500_000
            assert file.tell() == 500_007
        transport.write(LARGE)
        transport.close()
        assert await reading == LARGE + LARGE[::-1][7:500_007] + LARGE


@anywhere
async def test_cancelled_connect_closes_its_socket_object():
    def protocol_factory():
        connecting.cancel()
        return asyncio.Protocol()

    loop = asyncio.get_running_loop()
    with socket_pair() as (ours, peer):
        connecting = asyncio.create_task(loop.create_connection(protocol_factory, sock=ours))
        with pytest.raises(asyncio.CancelledError):
            await connecting
        assert await read_to_end(peer) == b""
        assert ours.fileno() == -1

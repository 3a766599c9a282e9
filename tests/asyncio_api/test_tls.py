"""Open TLS connections carry the same bytes and events as on asyncio."""

import asyncio
import contextlib
import random

import pytest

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

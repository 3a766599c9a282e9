"""While a task is away in mid-step, its connection's end is held back, and no data is lost."""

import asyncio
import socket

import pytest

from support.loops import until

pytestmark = pytest.mark.gmploop_only


class Recorder(asyncio.Protocol):
    def __init__(self):
        self.events = []

    def eof_received(self):
        self.events.append("eof")

    def connection_lost(self, error):
        self.events.append("lost")


async def test_data_that_was_held_back_outlives_a_failed_write():
    near, far = socket.socketpair()
    transport, protocol = await asyncio.get_running_loop().create_connection(Recorder, sock=near)
    release = transport.hold_back()
    transport.receive_later(protocol.events.append, b"goodbye")
    far.close()
    transport.write(b"tick")
    assert transport.is_closing()
    release()
    await until(lambda: "lost" in protocol.events)
    assert protocol.events == [b"goodbye", "lost"]

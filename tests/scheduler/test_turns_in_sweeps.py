"""Home waits for the readers that have waited for it, but only until the last of them has begun."""

import asyncio

import pytest

import gmploop
from gmploop.scheduler import turns
from support.build import IN_PARALLEL

pytestmark = pytest.mark.skipif(not IN_PARALLEL, reason="connections stay at home")

SETTINGS = {"ending": b"\n"}


class Echo(asyncio.Protocol):
    def connection_made(self, transport):
        self.transport = transport

    def data_received(self, data):
        self.transport.write(data + SETTINGS["ending"])


async def talk(port):
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    for _ in range(50):
        writer.write(b"x")
        assert await reader.readline() == b"x\n"
    writer.close()
    await writer.wait_closed()


async def serve_own_clients():
    async with await asyncio.get_running_loop().create_server(Echo, "127.0.0.1", 0) as server:
        await asyncio.gather(*(talk(server.sockets[0].getsockname()[1]) for _ in range(20)))


def test_readers_that_share_a_turn_are_all_counted(monkeypatch):
    def have_begun(self, look=turns.Turns._readers_have_begun):
        if is_over := look(self):
            still_expected.append(self._expected)
            if self._expected:
                monkeypatch.setattr(turns, "_LONGEST_TURN", 0)  # One long wait is enough.
        return is_over

    still_expected = []
    monkeypatch.setattr(turns, "_LONGEST_TURN", 10)
    monkeypatch.setattr(turns.Turns, "are_worthwhile", lambda _: True)
    monkeypatch.setattr(turns.Turns, "_readers_have_begun", have_begun)
    gmploop.run(serve_own_clients())
    assert still_expected
    assert not any(still_expected)

"""Brief connections start wherever more of them are served in a second."""

import asyncio
import socket
import threading

import pytest

from gmploop.placement import churn
from support.build import parallel_only
from support.services import HOST


def share_at_home(monkeypatch, *, at_home, away):
    """Play a thousand periods, in which so many connections end."""
    now = [0.0]
    monkeypatch.setattr(churn, "monotonic", lambda: now[0])
    trial, periods = churn.Churn(), 0
    for _ in range(1000):
        now[0] += 0.101
        trial.ended = at_home if trial.stays_home else away
        periods += trial.stays_home
        trial.review()
    return periods / 1000


def test_the_faster_way_is_kept_and_the_other_seldom_tried(monkeypatch):
    assert 0.95 < share_at_home(monkeypatch, at_home=1000, away=700) < 1
    assert 0 < share_at_home(monkeypatch, at_home=1000, away=1500) < 0.05
    assert share_at_home(monkeypatch, at_home=20, away=10) == 0


@parallel_only
@pytest.mark.gmploop_only
async def test_no_client_is_lost_while_the_listener_moves_to_and_fro(monkeypatch):
    def flip(trial):
        trial.stays_home = not trial.stays_home

    async def answer(reader, writer):
        writer.write(threading.current_thread().name.encode())
        writer.close()

    def ask(port):
        with socket.create_connection((HOST, port), timeout=20) as sock:
            return sock.recv(100)

    monkeypatch.setattr(churn.Churn, "review", flip)
    asyncio.get_running_loop().decision.weighs_costs = True
    async with await asyncio.start_server(answer, HOST, 0) as server:
        port = server.sockets[0].getsockname()[1]
        places = await asyncio.gather(*(asyncio.to_thread(ask, port) for _ in range(300)))
    assert all(places)
    assert 0 < places.count(b"MainThread") < len(places)

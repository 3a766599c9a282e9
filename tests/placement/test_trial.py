"""Light requests are served wherever more of them are served in a second."""

import asyncio
import socket
import threading
import types

import pytest

from gmploop.placement import trial as trials
from gmploop.scheduler.permit import Permit
from support.build import parallel_only
from support.services import HOST


def share_at_home(monkeypatch, *, at_home, away, cores=1.2, starts_home=False):
    """Play 200 seconds, in which so many requests are served a second."""
    p = types.SimpleNamespace(load=types.SimpleNamespace(served=0))
    trial, ticks = trials.Trial(types.SimpleNamespace(here=None, ps=[p])), []
    trial.stays_home = starts_home
    monkeypatch.setattr(trials, "process_time", lambda: len(ticks) / 100 * cores)
    while len(ticks) < 20_000:
        ticks.append(trial.stays_home)
        trial.served += (at_home if trial.stays_home else away) / 100
        trial.tick(len(ticks) / 100)
    return sum(ticks) / len(ticks)


def test_the_faster_way_is_kept_and_the_other_seldom_tried(monkeypatch):
    assert 0.95 < share_at_home(monkeypatch, at_home=10_000, away=7000) < 1
    assert 0 < share_at_home(monkeypatch, at_home=10_000, away=15_000) < 0.03
    assert 0 < share_at_home(monkeypatch, at_home=10_000, away=10_000) < 0.03


@pytest.mark.parametrize(("rate", "cores"), [(100, 1.2), (10_000, 0.3), (10_000, 3)])
def test_nothing_is_tried_if_the_loop_is_quiet_or_uses_several_cores(monkeypatch, rate, cores):
    assert share_at_home(monkeypatch, at_home=2 * rate, away=rate, cores=cores) == 0
    assert share_at_home(monkeypatch, at_home=rate, away=rate, cores=cores, starts_home=True) < 0.1


@parallel_only
@pytest.mark.gmploop_only
async def test_no_client_is_lost_while_the_listener_moves_to_and_fro(monkeypatch):
    async def answer(reader, writer):
        writer.write(threading.current_thread().name.encode())
        writer.close()

    def ask(number):
        trial.stays_home = number % 20 < 10
        with socket.create_connection(server.sockets[0].getsockname(), timeout=20) as sock:
            return sock.recv(100)

    monkeypatch.setattr(Permit, "is_light", lambda permit: True)
    trial = asyncio.get_running_loop().decision.trial
    async with await asyncio.start_server(answer, HOST, 0) as server:
        places = await asyncio.gather(*(asyncio.to_thread(ask, each) for each in range(300)))
    assert all(places)
    assert 0 < places.count(b"MainThread") < len(places)

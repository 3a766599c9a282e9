"""Light requests are served wherever more of them are served in a second."""

import asyncio
import socket
import threading
from types import SimpleNamespace

import pytest

import gmploop
from gmploop.placement import trial as trials
from gmploop.scheduler.permit import Permit
from support.build import parallel_only
from support.services import HOST


def share_at_home(monkeypatch, *, at_home, away, cores=1.2, starts_home=False, steps=0, lost=0):
    """Play 200 seconds, with so many requests, steps away and lost time slices a second."""
    load, ticks = SimpleNamespace(served=0, steps=0), []
    scheduler = SimpleNamespace(
        here=None,
        ps=[SimpleNamespace(load=load)],
        busy=SimpleNamespace(running=0),
        home=SimpleNamespace(call=id),
    )
    trial = trials.Trial(scheduler)
    trial.stays_home = starts_home
    monkeypatch.setattr(trials, "process_time", lambda: len(ticks) / 100 * cores)
    monkeypatch.setattr(trials, "_preemptions", lambda: len(ticks) / 100 * lost)
    while len(ticks) < 20_000:
        ticks.append(trial.stays_home)
        trial.served += (at_home if trial.stays_home else away) / 100
        load.steps += 0 if trial.stays_home else steps / 100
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


@pytest.mark.parametrize(
    ("cores", "lost", "goes_home"), [(1.2, 5000, True), (1.2, 10, False), (1.9, 5000, False)]
)
def test_messages_go_home_if_other_processes_take_the_cores(monkeypatch, cores, lost, goes_home):
    share = share_at_home(monkeypatch, at_home=0, away=0, cores=cores, steps=50_000, lost=lost)
    assert share > 0.9 if goes_home else share == 0


@parallel_only
@pytest.mark.gmploop_only
async def test_no_message_is_lost_when_connections_are_called_home(monkeypatch):
    async def answer(reader, writer):
        while line := await reader.readline():
            writer.write(threading.current_thread().name.encode() + b" " + line)
        writer.close()

    def talk(address):
        with socket.create_connection(address, timeout=20) as sock, sock.makefile("rb") as replies:
            places = []
            while places[-20:] != [b"MainThread"] * 20:
                sock.sendall(line := b"%d\n" % len(places))
                place, echo = replies.readline().rsplit(b" ", 1)
                assert echo == line
                assert len(places) < 200_000
                places.append(place)
            return places

    monkeypatch.setattr(Permit, "is_light", lambda permit: True)
    trial = asyncio.get_running_loop().decision.trial
    async with await asyncio.start_server(answer, HOST, 0) as server:
        address = server.sockets[0].getsockname()
        talks = asyncio.gather(*(asyncio.to_thread(talk, address) for _ in range(4)))
        while gmploop.stats().steps_away < 400 and not talks.done():
            await asyncio.sleep(0.01)
        trial.stays_home = True
        trial._recall_connections()
        assert any(places[0] != b"MainThread" for places in await talks)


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

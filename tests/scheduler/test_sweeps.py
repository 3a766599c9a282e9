"""Light connections run back to back, and no peer can tell that their replies were held."""

import asyncio
import contextlib
import os
import select
import socket
import threading
import time
from unittest import mock

import pytest
from plays import permit

import gmploop
from gmploop.compat import asyncio_internals as internals
from gmploop.scheduler import steps, threads
from gmploop.scheduler.g import G
from support import leaks
from support.loops import until
from support.network import LARGE, Recorder, read_to_end, socket_pair


class Answering(Recorder):
    def __init__(self, answer):
        super().__init__()
        self.answer = answer

    def data_received(self, data):
        self.answer(self.transport)


@contextlib.contextmanager
def narrow_pair():
    """The kernel has room for only a small part of a large reply."""
    ours, theirs = socket.socketpair()
    with ours, theirs:
        ours.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4096)
        ours.setblocking(False)
        theirs.setblocking(False)
        yield ours, theirs


class Bench:
    """Connections on one P, whose requests all arrive while the loop is stopped."""

    def __init__(self, stack, procs=1):
        self.stack = stack
        self.loop = stack.enter_context(contextlib.closing(gmploop.new_event_loop(procs)))
        self.protocols, self.peers = [], []

    def connect(self, answer, pair=socket_pair, terms=None):
        ours, peer = self.stack.enter_context(pair())
        self.stack.callback(self.run, self.hang_up)  # Before the sockets are closed.
        self.loop.scheduler.available()
        g = G(self.loop.scheduler, terms or permit(light=True))
        g.p = self.loop.scheduler.ps[0]

        def begin():
            self.protocols.append(Answering(answer))
            internals.make_transport(self.loop, ours, self.protocols[-1])

        g.call(begin)
        self.loop.scheduler.set_free(g)
        self.run(until, lambda: g.watches)
        self.peers.append(peer)
        return peer

    def ask_all(self):
        for peer, protocol in zip(self.peers, self.protocols, strict=True):
            peer.send(b"?")
            assert select.select([protocol.transport.get_extra_info("socket")], [], [], 10)[0]

    def run(self, function, *args):
        return self.loop.run_until_complete(function(*args))

    async def hang_up(self):
        self.loop.scheduler.recall(lambda g: True)
        for protocol in self.protocols:
            if not protocol.lost.done():
                protocol.transport.abort()
        await until(lambda: all(protocol.lost.done() for protocol in self.protocols))


@pytest.fixture
def stack(monkeypatch):
    for limit in "_LONGEST_SWEEP", "BLOCKING_STEP":  # Or a slow machine would end the run.
        monkeypatch.setattr(steps, limit, 3600)
    with leaks.no_loop_errors(), leaks.no_leaks(), contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def bench(stack):
    """Its monitor sends nothing."""
    bench = Bench(stack)
    bench.loop.scheduler.monitor._watch_ps = lambda now: False
    return bench


def has_data(peer, timeout=0):
    return bool(select.select([peer], [], [], timeout)[0])


def test_replies_go_out_together_after_the_last_request(bench):
    seen = []

    def answer(transport):
        transport.write(b"reply")
        seen.append(any(map(has_data, bench.peers)))

    for _ in range(5):
        bench.connect(answer)
    bench.ask_all()
    bench.run(until, lambda: len(seen) == 5)
    assert seen == [False] * 5
    assert [peer.recv(9) for peer in bench.peers] == [b"reply"] * 5


def test_a_lone_reply_is_not_held(bench):
    seen = []
    peer = bench.connect(lambda transport: (transport.write(b"!"), seen.append(has_data(peer, 10))))
    bench.ask_all()
    bench.run(until, lambda: seen)
    assert seen == [True]


def prepare_to_send_a_file(transport):
    assert transport._make_empty_waiter().done()
    transport._reset_empty_waiter()


SEQUELS = {
    "nothing": (lambda transport: None, b""),
    "write": (lambda transport: transport.write(b"more"), b"more"),
    "bytearray": (lambda transport: transport.write(bytearray(b"more")), b"more"),
    "large": (lambda transport: transport.write(LARGE[:70_000]), LARGE[:70_000]),
    "lines": (lambda transport: transport.writelines([b"mo", b"re"]), b"more"),
    "views": (lambda transport: transport.writelines([memoryview(b"more")]), b"more"),
    "eof": (lambda transport: transport.write_eof(), b""),
    "close": (lambda transport: transport.close(), b""),
}


@pytest.mark.parametrize("crowded", [False, True], ids=["room", "full"])
@pytest.mark.parametrize("sequel", SEQUELS)
def test_whatever_follows_a_held_reply_comes_after_it(bench, sequel, crowded):
    follow, more = SEQUELS[sequel]
    reply = LARGE[:65536] if crowded else b"reply"

    def answer(transport):
        transport.pause_reading()
        transport.write(reply)
        held.append(transport._outbox is not None)
        follow(transport)
        asyncio.get_running_loop().call_later(0.01, transport.close)

    held, pair = [], narrow_pair if crowded else socket_pair
    peers = [bench.connect(answer, pair=pair) for _ in range(3)]
    bench.ask_all()

    async def read_all():
        await until(lambda: len(held) == 3)
        return await asyncio.gather(*map(read_to_end, peers))

    assert bench.run(read_all) == [reply + more] * 3
    assert held[0]


@pytest.mark.parametrize("ending", [lambda transport: transport.abort(), prepare_to_send_a_file])
def test_a_held_reply_is_sent_before_its_socket_is_given_up(bench, ending):
    seen = []

    def answer(transport):
        transport.write(b"reply")
        ending(transport)
        seen.append(has_data(bench.peers[len(seen)], 10))

    bench.connect(answer), bench.connect(answer)
    bench.ask_all()
    bench.run(until, lambda: len(seen) == 2)
    assert seen == [True, True]


def test_flow_control_sees_what_the_kernel_has_not_taken(bench):
    seen = []

    def without_room(transport):
        transport.set_write_buffer_limits(0)
        transport.write(LARGE[:60_000])
        seen.append(bench.protocols[0].events[-1])

    def asking(transport):
        transport.write(LARGE[:60_000])
        seen.append(transport.get_write_buffer_size() > 0)

    def lowering(transport):
        transport.write(LARGE[:60_000])
        transport.set_write_buffer_limits(0)
        seen.append(bench.protocols[2].events[-1])

    for answer in without_room, asking, lowering, lambda transport: None:
        bench.connect(answer, pair=narrow_pair)
    bench.ask_all()
    bench.run(until, lambda: len(seen) == 3)
    assert seen == ["pause", True, "pause"]


def test_a_peer_that_is_gone_ends_the_connection_with_an_error(bench):
    def reset(transport):
        bench.peers[0].setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, b"\1" + bytes(7))
        bench.peers[0].close()

    bench.connect(lambda transport: (transport.write(b"reply"), transport.pause_reading()))
    bench.connect(reset)
    bench.ask_all()
    bench.run(until, bench.protocols[0].lost.done)
    assert isinstance(bench.protocols[0].lost.result(), ConnectionResetError)


def reply_behind_a_gate(bench):
    """The next run holds a reply, in a sweep whose second step waits for the gate."""
    waiting, gate = threading.Event(), threading.Event()
    peer = bench.connect(lambda transport: transport.write(b"reply"))
    bench.connect(lambda transport: (waiting.set(), gate.wait(30)))
    bench.ask_all()
    return peer, waiting, gate


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
def test_the_child_of_a_fork_does_not_send_its_parents_replies(bench):
    peer, waiting, gate = reply_behind_a_gate(bench)

    async def fork():
        await until(waiting.is_set)
        if not (child := os.fork()):
            try:
                bench.protocols[0].transport.get_write_buffer_size()
            finally:
                os._exit(0)
        os.waitpid(child, 0)
        gate.set()

    bench.run(fork)
    assert peer.recv(99) == b"reply"


def test_a_g_that_is_recalled_leaves_no_reply_behind(bench):
    peer, waiting, gate = reply_behind_a_gate(bench)

    async def recall():
        await until(waiting.is_set)
        before = has_data(peer)
        bench.loop.scheduler.recall(lambda g: g is bench.protocols[0].transport.owner)
        after = has_data(peer, 10)
        gate.set()
        return before, after

    assert bench.run(recall) == (False, True)


@pytest.mark.parametrize(("procs", "later"), [(1, 0), (1, 1), (2, 1)])
def test_a_step_that_turns_out_slow_holds_up_no_reply_and_no_request(stack, procs, later):
    bench, seen = Bench(stack, procs), []

    def slow(transport):
        transport.write(b"reply")
        seen.append([has_data(peer, 10) for peer in bench.peers])

    def quick(transport):
        transport.write(b"reply")

    for answer in quick, slow, *[quick] * later:
        bench.connect(answer)
    bench.ask_all()
    bench.run(until, lambda: seen)
    assert seen == [[True] * (2 + later)]


def test_a_step_on_slower_terms_first_lets_go_of_the_replies_and_the_readers_turn(bench):
    scheduler, seen = bench.loop.scheduler, []

    def switch(transport):
        m, g = scheduler.here.m, scheduler.here.g
        while not m.admission.admit(g, permit(light=True, reads=True)):
            time.sleep(0.001)
        held = not has_data(peer)
        assert m.admission.admit(g, permit(blocking=0.1))
        homes_turn = threading.Event()
        scheduler.home.call(homes_turn.set)
        seen.append((held, has_data(peer, 10), homes_turn.wait(10)))

    peer = bench.connect(lambda transport: transport.write(b"reply"))
    bench.connect(switch)
    bench.ask_all()
    bench.run(until, lambda: seen)
    assert seen == [(True, True, True)]


def test_a_permit_that_home_breaks_counts_for_no_later_step_of_the_sweep(bench):
    scheduler, terms, places = bench.loop.scheduler, permit(light=True), []

    def answer(transport):
        if not places:
            broken = threading.Event()
            scheduler.home.call(lambda: (setattr(terms, "holds", bool), broken.set()))
            broken.wait(10)
        places.append(scheduler.is_home_thread())

    for _ in range(3):
        bench.connect(answer, terms=terms)
    bench.ask_all()
    bench.run(until, lambda: len(places) == 3)
    assert places == [False, True, True]


def test_an_m_that_has_lost_its_p_leaves_it_ready_to_be_woken(stack):
    bench, seen = Bench(stack), []
    scheduler = bench.loop.scheduler

    def slow(transport):
        m = scheduler.here.m
        while m.has_p or not (seen and scheduler.idle):
            time.sleep(0.002)
        polls = m.p.poller.polls
        assert m.admission.admit(scheduler.here.g, permit())
        while m.p.poller.polls == polls:
            time.sleep(0.002)
        seen.append("woken")

    stack.enter_context(mock.patch.object(threads, "IDLE_SECONDS", 3600))
    bench.connect(slow)
    bench.connect(seen.append)
    bench.ask_all()
    bench.run(until, lambda: "woken" in seen)
    assert scheduler.workers.handoffs == 1


def test_an_idle_p_takes_some_of_a_busy_ones_light_connections(stack):
    bench = Bench(stack, procs=2)
    scheduler = bench.loop.scheduler
    for _ in range(8):
        bench.connect(lambda transport: (time.sleep(0.0002), transport.write(b"!")))
    scheduler.monitor._watch_ps = lambda now: False

    async def chat(peer):
        while not any(p.poller.watches for p in scheduler.ps[1:]):
            peer.send(b"?")
            await bench.loop.sock_recv(peer, 1)

    async def main():
        await asyncio.gather(*map(chat, bench.peers))

    bench.run(main)
    assert scheduler.ps[1].load.steals

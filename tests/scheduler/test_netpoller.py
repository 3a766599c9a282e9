import os
import select
import socket
import threading

import pytest

from gmploop import netpoller
from gmploop.netpoller import READ, READABLE, WRITABLE, WRITE, Watch

KINDS = [netpoller.SelectorPoller] + [netpoller.EpollPoller] * hasattr(select, "epoll")


@pytest.fixture(params=KINDS)
def poller(request):
    poller = request.param()
    yield poller
    poller.close()


@pytest.fixture
def pair():
    ours, theirs = socket.socketpair()
    with ours, theirs:
        yield ours, theirs


def watch_of(sock):
    watch = Watch(None, sock.fileno(), sock)
    watch.reader = int
    return watch


def events(poller, timeout=0):
    return {
        fd: (READ if mask & READABLE else 0) | (WRITE if mask & WRITABLE else 0)
        for fd, mask in poller.poll(timeout, 8)
        if fd != poller.wake_fd
    }


def reuse_number(sock):
    """Close a socket's file and give its number to a new one, which has something to read."""
    new, peer = socket.socketpair()
    with new, peer:
        peer.send(b"x")
        os.dup2(new.fileno(), sock.fileno())


def test_events_are_level_triggered_and_follow_updates(poller, pair):
    ours, theirs = pair
    watch, fd = watch_of(ours), ours.fileno()
    poller.update(watch, READ)
    assert events(poller) == {}
    theirs.send(b"x")
    assert events(poller) == events(poller) == {fd: READ}
    poller.update(watch, READ | WRITE)
    assert events(poller) == {fd: READ | WRITE}
    poller.update(watch, WRITE)
    assert events(poller) == {fd: WRITE}
    poller.update(watch, 0)
    assert events(poller) == poller.watches == {}


def test_a_hang_up_reaches_a_reader(poller):
    reader, writer = os.pipe()
    with open(reader, "rb") as pipe:
        poller.update(watch_of(pipe), READ)
        os.close(writer)
        assert events(poller)[reader] & READ


def test_a_wake_up_lasts_until_it_is_cleared(poller):
    poller.wake()
    poller.wake()
    for timeout in None, 1e99:
        assert [fd for fd, _ in poller.poll(timeout, 8)] == [poller.wake_fd]
    poller.clear_wake()
    assert not poller.poll(0, 8)


def test_a_wake_up_after_close_writes_to_nobody(poller):
    poller.close()
    ours, theirs = socket.socketpair()  # They get the numbers that were the poller's.
    with ours, theirs:
        poller.wake()
        assert select.select([ours, theirs], [], [], 0)[0] == []


def test_another_thread_can_add_a_watch_during_a_poll(poller, pair):
    ours, theirs = pair
    theirs.send(b"x")
    adder = threading.Timer(0.02, poller.update, (watch_of(ours), READ))
    adder.start()
    assert (events(poller, None) or events(poller)) == {ours.fileno(): READ}
    adder.join()


def test_a_stale_watch_cannot_remove_the_new_owner_of_its_number(poller, pair):
    stale, new = watch_of(pair[0]), watch_of(pair[0])
    poller.update(stale, READ)
    reuse_number(pair[0])
    assert poller.update(new, READ)
    assert not poller.update(stale, 0)
    assert poller.watches == {new.fd: new}
    assert events(poller)[new.fd] & READ


def test_a_muted_watch_cannot_displace_the_new_owner_of_its_number(poller, pair):
    muted, new = watch_of(pair[0]), watch_of(pair[0])
    reuse_number(pair[0])
    poller.update(new, READ)
    poller.restore(muted)
    poller.update(muted, 0)
    assert poller.watches == {new.fd: new}
    assert events(poller)[new.fd] & READ


def test_a_watch_can_be_changed_after_its_number_was_reused(poller, pair):
    watch = watch_of(pair[0])
    poller.update(watch, READ)
    reuse_number(pair[0])
    assert poller.update(watch, READ | WRITE)
    assert events(poller) == {watch.fd: READ | WRITE}


def test_restoring_a_closed_descriptor_does_nothing(poller, pair):
    watch = watch_of(pair[0])
    pair[0].close()
    poller.restore(watch)
    assert events(poller) == {}

"""The order in which an M finds work. The test's thread plays the M, so there are no races."""

import collections
import socket
from math import inf

import pytest

from gmploop.io.base_loop import BaseLoop
from gmploop.netpoller import READ
from gmploop.scheduler import steps
from gmploop.scheduler.g import IDLE, QUEUED, G
from gmploop.scheduler.handles import drop_marks, make_handle
from gmploop.scheduler.m import M
from gmploop.scheduler.p import QUEUE_SIZE
from gmploop.scheduler.search import GLOBAL_TICK, RUNNEXT_IN_A_ROW


@pytest.fixture
def scheduler():
    loop = BaseLoop(2)
    for _ in range(2):
        loop.scheduler._add_p()
    yield loop.scheduler
    loop.close()


def queued(scheduler, count):
    return [G(scheduler, state=QUEUED) for _ in range(count)]


def next_g(m):
    return m.search.find_runnable()


def run_step(m, g):
    with m.scheduler.workers.thread_set_up(m):
        steps.execute(m, g)


def test_dropping_marks_loses_nothing_to_a_handle_put_in_front_meanwhile():
    class Raced(collections.deque):
        def copy(self):
            seen = list(self)
            self.appendleft("the monitor's")
            return seen

    ready = Raced(["first", None, "second", None, "third"])
    drop_marks(ready)
    assert list(ready) == ["the monitor's", "first", "second", "third"]


def test_half_of_a_full_queue_overflows_oldest_first(scheduler):
    p, gs = scheduler.ps[0], queued(scheduler, QUEUE_SIZE + 1)
    for g in gs[:-1]:
        p.push(g)
    assert not scheduler.queue
    p.push(gs[-1])
    assert list(scheduler.queue) == gs[: QUEUE_SIZE // 2]
    assert list(p.queue) == gs[QUEUE_SIZE // 2 :]


def test_the_global_queue_is_served_on_every_61st_step(scheduler):
    m, waiting = M(scheduler, scheduler.ps[0]), queued(scheduler, 5)
    scheduler.queue.extend(waiting)
    m.p.queue.extend(queued(scheduler, 200))
    served = [step for step in range(200) if next_g(m) in waiting]
    assert served == [0, GLOBAL_TICK, 2 * GLOBAL_TICK, 3 * GLOBAL_TICK] == [0, 61, 122, 183]


def test_runnext_goes_first_but_at_most_three_times_in_a_row(scheduler):
    m = M(scheduler, scheduler.ps[0])
    patient, *eager = queued(scheduler, RUNNEXT_IN_A_ROW + 2)
    m.p.push(patient)
    order = []
    for g in eager:
        m.p.runnext.append(g)
        order.append(next_g(m))
    assert [*order, next_g(m)] == [*eager[:3], patient, eager[3]]


def test_a_g_that_a_step_makes_ready_displaces_the_one_in_runnext(scheduler):
    m, first, second = M(scheduler, scheduler.ps[0]), G(scheduler), G(scheduler)
    (waker,) = queued(scheduler, 1)
    for g in first, second:
        g.release()
        waker.call(g.call, int)
    run_step(m, waker)
    assert (list(m.p.queue), list(m.p.runnext)) == ([first], [second])


def test_a_p_takes_only_its_share_of_the_global_queue(scheduler):
    m, gs = M(scheduler, scheduler.ps[0]), queued(scheduler, 10)
    m.search._ticks = 2
    scheduler.queue.extend(gs)
    assert [next_g(m), *m.p.queue] == gs[:5]
    assert list(scheduler.queue) == gs[5:]


@pytest.mark.parametrize(("length", "taken"), [(0, 0), (1, 1), (2, 1), (7, 4), (200, 100)])
def test_a_steal_takes_the_older_half(scheduler, length, taken):
    (victim, thief), gs = scheduler.ps, queued(scheduler, length)
    victim.queue.extend(gs)
    assert thief.steal_from(victim) == bool(taken)
    assert (list(thief.queue), list(victim.queue)) == (gs[:taken], gs[taken:])


@pytest.mark.parametrize(("step_cost", "stolen"), [(1e-6, False), (0.01, True)])
def test_an_idle_p_steals_only_from_a_backlog(scheduler, step_cost, stolen):
    victim, thief = scheduler.ps
    gs = queued(scheduler, 4)
    victim.queue.extend(gs)
    victim.load.step_cost = step_cost
    assert next_g(M(scheduler, thief)) is (gs[0] if stolen else None)


def test_a_stolen_g_takes_its_descriptors_and_timers_along(scheduler):
    victim, thief = scheduler.ps
    loop, heard = scheduler.loop, []
    ours, theirs = socket.socketpair()
    with ours, theirs:
        (g,) = queued(scheduler, 1)
        g.call(loop.add_reader, ours, lambda: heard.append(ours.recv(9)))
        g.call(loop.call_later, 3600, int)
        run_step(M(scheduler, victim), g)
        assert (list(victim.poller.watches), g.state) == ([ours.fileno()], IDLE)
        alarm = victim.alarms.earliest
        assert alarm < inf

        theirs.send(b"first")
        victim.poll(0)
        assert thief.steal_from(victim)
        m = M(scheduler, thief)
        run_step(m, next_g(m))
        assert not victim.has_gs()
        assert (list(thief.poller.watches), thief.alarms.earliest) == ([ours.fileno()], alarm)

        theirs.send(b"second")
        assert victim.poll(0)[0] == 0
        assert thief.poll(0)[0] == 1
        run_step(m, next_g(m))
        assert heard == [b"first", b"second"]


def test_an_event_for_a_g_that_is_held_is_muted_until_its_release(scheduler):
    ours, theirs = socket.socketpair()
    with ours, theirs:
        g, p = G(scheduler), scheduler.ps[0]
        g.p, reader = p, make_handle(scheduler.loop, int)
        g.watch(ours.fileno(), ours, READ, reader)
        theirs.send(b"x")
        assert p.poll(0)[0] == 0
        assert not p.poller.poll(0, 8)
        g.release()
        for _ in range(3):
            p.poll(0)
        assert (list(p.queue), g.inbox) == ([g], [reader])


def test_a_recall_does_not_run_a_reader_twice_for_one_event(scheduler):
    loop, heard = scheduler.loop, []
    ours, theirs = socket.socketpair()
    with ours, theirs:
        ours.setblocking(False)
        loop.set_exception_handler(lambda _, report: heard.append(report["exception"]))
        g = G(scheduler)
        g.p = scheduler.ps[0]
        g.watch(ours.fileno(), ours, READ, make_handle(loop, lambda: heard.append(ours.recv(9))))
        g.release()
        theirs.send(b"once")
        g.p.poll(0)
        scheduler.recall(lambda g: True)
        loop.call_soon(loop.stop)
        loop.run_forever()
        assert heard == [b"once"]

"""Lanes, reader turns, thread expiry and interrupted runs, on real threads."""

import asyncio
import contextlib
import gc
import itertools
import socket
import sys
import threading
import time

import pytest
from plays import permit

import gmploop
from gmploop import netpoller
from gmploop.io.base_loop import BaseLoop
from gmploop.scheduler import balance, crowding, monitor, threads
from gmploop.scheduler.cost import LONG_STEP
from gmploop.scheduler.g import WAITING, G
from support import leaks
from support.loops import until


@pytest.fixture(params=dict.fromkeys([netpoller.DefaultPoller, netpoller.SelectorPoller]))
def loop(request, monkeypatch):
    monkeypatch.setattr(netpoller, "DefaultPoller", request.param)
    with leaks.no_loop_errors(), leaks.no_leaks():
        loop = BaseLoop(2)
        yield loop
        loop.close()


@pytest.fixture
def gate():
    gate = threading.Event()
    yield gate
    gate.set()


def start(loop, terms, callback, *arguments):
    g = G(loop.scheduler, terms)
    g.release()
    g.call(callback, *arguments)
    return g


def test_blocked_steps_queue_at_the_cap_with_one_warning(loop, gate, caplog):
    lane, entered = loop.scheduler.blocked, []
    lane.cap = 5

    async def main():
        terms = permit(blocking=1.0)
        gs = [start(loop, terms, lambda: (entered.append(1), gate.wait())) for _ in range(20)]
        await until(lambda: len(entered) + sum(g.state == WAITING for g in gs) == 20)
        short = []
        start(loop, permit(), short.append, 1)
        await until(lambda: short)
        at_the_cap = lane.running
        # The monitor counts a thread as busy if it has waited long for a CPU as its step began.
        assert len(entered) <= lane.cap + loop.scheduler.busy.running
        gate.set()
        await until(lambda: len(entered) == 20 and not lane.running)
        return at_the_cap

    assert loop.run_until_complete(main()) == 5
    assert [record.getMessage() for record in caplog.records] == [
        "5 threads are in blocking calls, which is the cap: further calls queue"
    ]


def test_only_the_code_that_fills_a_lane_waits_for_it(loop, gate):
    lane, ran = loop.scheduler.blocked, []
    lane.cap = 3

    async def main():
        overloaded, other = permit(blocking=1.0), permit(blocking=1.0)
        for _ in range(20):
            start(loop, overloaded, gate.wait)
        await until(lambda: lane.running == 3 and lane.queues)
        for number in range(2):
            start(loop, other, ran.append, number)
        try:
            await asyncio.wait_for(until(lambda: len(ran) == 2), 10)
        finally:
            gate.set()

    loop.run_until_complete(main())
    assert sorted(ran) == [0, 1]


def test_light_code_that_had_to_wait_for_a_core_is_not_taken_for_long(loop):
    terms, ran = permit(), []
    terms.cost.samples, terms.cost.light = 8, True
    start(loop, terms, lambda: ran.append(time.sleep(0.2)))
    loop.run_until_complete(until(lambda: ran))
    assert terms.cost.mean < LONG_STEP


def test_crowded_ps_pass_their_gs_on(monkeypatch):
    monkeypatch.setattr(crowding, "process_time", lambda: 0.0)  # As if it got no core at all.
    monkeypatch.setattr(crowding, "_RETRY", 3600)
    loop, last_ps = BaseLoop(6), {}
    loop.scheduler.monitor.duties.append(crowding.Crowding(loop.scheduler).tick)

    def step(number):
        last_ps[number] = loop.scheduler.here.m.p.number
        time.sleep(0.001)
        loop.call_soon(step, number)

    async def main():
        for number in range(12):
            start(loop, None, step, number)
        await until(lambda: len(loop.scheduler.ps) > 2 and len(last_ps) == 12)
        await until(lambda: loop.scheduler.usable_ps == 2 and max(last_ps.values()) < 2)
        return loop.scheduler.usable_ps

    with leaks.no_leaks(), contextlib.closing(loop):
        assert loop.run_until_complete(asyncio.wait_for(main(), 30)) == 2


@pytest.mark.timeout(30)
@pytest.mark.parametrize("end", ["stop", "exit"])
def test_a_run_does_not_wait_for_a_step_that_is_blocked_for_a_client(loop, gate, end):
    log = []
    start(loop, permit(blocking=0.1), lambda: (log.append("in"), gate.wait(), log.append("out")))
    loop.run_until_complete(until(lambda: log))
    loop.call_soon(loop.stop if end == "stop" else sys.exit)
    with contextlib.suppress(SystemExit):
        loop.run_forever()
    start(loop, permit(), log.append, "other")
    loop.run_until_complete(until(lambda: len(log) == 2))
    gate.set()
    loop.run_until_complete(until(lambda: len(log) == 3))
    assert log == ["in", "other", "out"]


def test_busy_steps_never_take_all_the_ms(loop, gate):
    entered, short = [], []

    def spin():
        entered.append(1)
        while not gate.is_set():
            pass

    async def main():
        terms = permit(mean=0.5)
        gs = [start(loop, terms, spin) for _ in range(10)]
        await until(lambda: len(entered) + sum(g.state == WAITING for g in gs) == 10)
        for _ in range(10):
            start(loop, permit(), short.append, 1)
        await until(lambda: len(short) == 10 and len(entered) >= loop.scheduler.busy.cap)
        at_once = len(entered)
        gate.set()
        await until(lambda: len(entered) == 10)
        return at_once

    assert loop.run_until_complete(main()) == loop.scheduler.busy.cap


@pytest.mark.parametrize("short_steps_about", [False, True])
def test_long_steps_keep_their_p_unless_short_ones_are_about(loop, monkeypatch, short_steps_about):
    monkeypatch.setattr(balance, "_QUIET", 3600 if short_steps_about else 0)
    monkeypatch.setattr(monitor, "LONGEST_STEP_WITH_P", 3600)
    had_p = []

    def step():
        time.sleep(0.03)  # Long enough for the monitor to look.
        had_p.append(loop.scheduler.here.m.has_p)

    async def main():
        start(loop, permit(), had_p.append, "short")
        await until(lambda: had_p)
        start(loop, permit(mean=0.05), step)
        await until(lambda: len(had_p) == 2)

    loop.run_until_complete(main())
    assert had_p == ["short", not short_steps_about]


def test_a_short_step_gets_past_long_ones_that_have_kept_their_ps(loop, gate, monkeypatch):
    monkeypatch.setattr(monitor, "LONGEST_STEP_WITH_P", 3600)
    # Or a thread that waits for a core, before it has met its permit, loses its P.
    monkeypatch.setattr(monitor, "LONG_STEP", 0.15)
    entered = []

    async def main():
        for _ in range(10):
            start(loop, permit(mean=0.05), lambda: (entered.append(1), gate.wait(20)))
        await until(lambda: len(entered) >= 2)
        await asyncio.sleep(0.4)
        handoffs = loop.scheduler.workers.handoffs
        start(loop, permit(), gate.set)
        await until(lambda: len(entered) == 10)
        return handoffs

    assert loop.run_until_complete(main()) == 0


def test_steps_that_waited_for_a_thread_rejoin_the_queues_once_all_are_long(loop, monkeypatch):
    monkeypatch.setattr(balance, "_QUIET", 3600)
    monkeypatch.setattr(monitor, "LONGEST_STEP_WITH_P", 3600)
    lane, tickets, ended = loop.scheduler.busy, threading.Semaphore(0), []

    async def main():
        start(loop, permit(), ended.append, "short")
        await until(lambda: ended and any(p.load.last_short_step for p in loop.scheduler.ps))
        terms = permit(mean=0.05)
        terms.cost.samples = 8  # So that the first step to end does not make them all short.
        for _ in range(12):
            start(loop, terms, lambda: ended.append(tickets.acquire()))
        await until(lambda: lane.count_waiting() == 12 - lane.cap)
        balance._QUIET = 0
        tickets.release()
        try:
            await asyncio.wait_for(until(lambda: not lane.queues), 10)
        finally:
            tickets.release(11)
        await until(lambda: len(ended) == 13)

    loop.run_until_complete(main())
    assert ended == ["short", *[True] * 12]


def test_the_monitor_hands_off_steps_that_block_unannounced(loop):
    barrier, passed = threading.Barrier(8), []

    async def main():
        for _ in range(8):
            start(loop, permit(blocking=0.01), lambda: passed.append(barrier.wait(30)))
        await until(lambda: len(passed) == 8)

    loop.run_until_complete(main())
    assert loop.scheduler.workers.handoffs >= 8 - loop.scheduler.procs


def test_idle_threads_expire_and_come_back(loop, monkeypatch):
    monkeypatch.setattr(threads, "IDLE_SECONDS", 0.02)
    before, ran = set(threading.enumerate()), []

    def come_back_when_all_are_gone():
        while not ran or set(threading.enumerate()) - before - {watcher}:
            time.sleep(0.005)
        g.call(ran.append, "again")
        g.call(loop.stop)

    watcher = threading.Thread(target=come_back_when_all_are_gone)
    g = start(loop, None, ran.append, "once")
    watcher.start()
    loop.run_forever()
    watcher.join()
    assert ran == ["once", "again"]


def test_a_distant_timer_does_not_keep_the_monitor_busy(loop, monkeypatch):
    monkeypatch.setattr(threads, "IDLE_SECONDS", 0.005)
    watchman, ticks, counts = loop.scheduler.monitor, [], []
    watchman.duties.append(ticks.append)
    g = start(loop, None, loop.call_later, 3600, int)

    def count_ticks_over_some_parks():
        while not (g.alarm and ticks and watchman.asleep):
            time.sleep(0.005)
        polls, before = g.p.poller.polls, len(ticks)
        while g.p.poller.polls < polls + 20:
            time.sleep(0.005)
        counts.append(len(ticks) - before)
        loop.call_soon_threadsafe(loop.stop)

    watcher = threading.Thread(target=count_ticks_over_some_parks)
    watcher.start()
    loop.run_forever()
    watcher.join()
    assert counts == [0]


def test_the_cache_reuses_the_thread_that_went_idle_last():
    cache, used = threads.ThreadCache(), []
    gates, done = [threading.Event() for _ in range(3)], threading.Semaphore(0)
    with leaks.no_leaks():
        for gate in gates:
            cache.start(
                lambda gate=gate: gate.wait() and used.append(threading.get_ident()), done.release
            )
        for gate in gates:
            gate.set()
            done.acquire()
        cache.start(lambda: used.append(threading.get_ident()), done.release)
        done.acquire()
        cache.close()
    assert len(set(used)) == 3
    assert used[-1] == used[-2]


def test_readers_overlap_each_other_but_never_home(loop):
    barrier, log = threading.Barrier(2), []

    def read():
        log.append("in")
        barrier.wait(30)
        loop.call_soon_threadsafe(log.append, "home")
        time.sleep(0.02)
        log.append("out")
        if log.count("out") == 2:
            loop.call_soon_threadsafe(loop.stop)

    for _ in range(2):
        start(loop, permit(reads=True), read)
    loop.run_forever()
    assert log == ["in", "in", "out", "out", "home", "home"]


def test_a_home_that_is_always_ready_does_not_starve_a_reader(loop):
    ran = []

    async def main():
        start(loop, permit(reads=True), ran.append, 1)
        while not ran:
            await asyncio.sleep(0)

    loop.run_until_complete(main())
    assert ran == [1]


def test_code_whose_permit_has_lapsed_runs_at_home(loop):
    terms, ran = permit(), []
    terms.holds = lambda: False
    start(loop, terms, lambda: ran.append(threading.current_thread()))
    loop.run_until_complete(until(lambda: ran))
    assert ran == [threading.current_thread()]


def test_gs_come_home_if_no_thread_can_be_started(loop, monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    ran = []

    async def main():
        start(loop, None, loop.call_later, 0.001, ran.append, 1)
        await until(lambda: ran)

    loop.run_until_complete(main())
    assert ran == [1]


def test_a_finalizer_can_post_to_a_g_whose_lock_its_thread_holds(loop):
    g, ran = start(loop, None, int), []

    class Garbage:
        def __del__(self):
            g.call(ran.append, 1)

    garbage = Garbage()
    garbage.cycle = garbage
    with g.lock:
        del garbage
        gc.collect()
    loop.run_until_complete(until(lambda: ran))
    assert ran == [1]


def test_what_a_finalizer_schedules_on_an_m_runs_at_home(loop):
    ran = []

    class Garbage:
        def __del__(self):
            loop.call_soon(lambda: ran.append(threading.current_thread()))

    def collect():
        garbage = Garbage()
        garbage.cycle = garbage
        del garbage
        gc.collect()

    start(loop, None, collect)
    loop.run_until_complete(until(lambda: ran))
    assert ran == [threading.current_thread()]


def test_the_loop_runs_again_after_ctrl_c_at_any_call_in_the_scheduler():
    """Python runs signal handlers as a function starts, among other places."""
    folder = gmploop.__path__[0] + "/scheduler"

    def interrupt_call(number):
        calls = itertools.count()

        def trace(frame, event, argument):
            is_due = frame.f_code.co_filename.startswith(folder) and next(calls) == number
            if is_due and frame.f_code.co_name not in ("__exit__", "_stop_steps"):
                struck.append(frame.f_code.co_name)
                raise KeyboardInterrupt

        return trace

    def begin():
        for g in gs:
            g.call(int)
        gs[0].call(loop.add_reader, ours, int)
        loop.call_later(0.002, loop.call_later, 0.002, loop.stop)  # Time to park, at any load.

    struck, wanted = [], {"enqueue", "start", "_new_m", "_park"}
    for number in [*range(120)] * 4:  # On a busy machine, home may find no time to park.
        if struck and not number and wanted <= set(struck):
            break
        ours, theirs = socket.socketpair()
        with leaks.no_leaks(), ours, theirs:
            loop, ran = BaseLoop(2), []
            gs = [G(loop.scheduler, terms) for terms in (None, permit(reads=True), permit(mean=1))]
            for g in gs:
                g.release()
            loop.call_soon(begin)
            try:
                sys.settrace(interrupt_call(number))
                loop.run_forever()
            except KeyboardInterrupt:
                pass
            finally:
                sys.settrace(None)
            for g in gs:
                g.call(ran.append, g)
            task = loop.create_task(until(lambda ran=ran: len(ran) == 3))
            task.add_done_callback(lambda _, loop=loop: loop.stop())
            while not task.done():
                loop.run_forever()
            assert not loop.scheduler.ms
            loop.close()
    assert wanted <= set(struck)


@pytest.mark.timeout(20)
def test_a_run_after_ctrl_c_takes_back_what_interrupted_steps_held(loop):
    scheduler, ran = loop.scheduler, []

    def leave_a_turn_and_a_lane_taken():
        scheduler.turns.end_home()
        assert scheduler.turns.enter()
        while scheduler.busy.enter(None):
            pass
        scheduler.abandoned = KeyboardInterrupt()  # As while steps are being interrupted.
        raise KeyboardInterrupt

    loop.call_soon(leave_a_turn_and_a_lane_taken)
    with pytest.raises(KeyboardInterrupt):
        loop.run_forever()
    start(loop, permit(mean=1), ran.append, 1)
    loop.run_until_complete(until(lambda: ran))

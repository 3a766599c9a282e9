"""A pinned call resumes on its own thread, wherever its G is taken."""

import asyncio
import random
import threading
import time

import pytest
from plays import permit

from gmploop.io.base_loop import BaseLoop
from gmploop.scheduler import threads
from gmploop.scheduler.cost import LONG_STEP
from gmploop.scheduler.g import G
from gmploop.scheduler.pins import Pin
from support import leaks


@pytest.fixture
def loop():
    with leaks.no_loop_errors(), leaks.no_leaks():
        loop = BaseLoop(2)
        yield loop
        loop.close()


class Call:
    """Notes the thread and the G of each of its pieces. Each piece is a step of its own."""

    def __init__(self, loop, terms=None):
        self.loop, self.g = loop, G(loop.scheduler, terms or permit())
        self.pin, self.threads, self.gs, self.errands = None, [], [], 0
        self.g.release()

    def resume(self, work=int, *, last=False):
        self.g.call(self._step, work, last)

    def _step(self, work, last):
        self.pin = self.pin or Pin.take()
        self.errands += not self.pin.is_here()
        self.pin.run(self._piece, work)
        if last:
            self.pin.release()

    def _piece(self, work):
        work()
        assert asyncio.get_running_loop() is self.loop
        self.loop.call_soon(lambda: self.gs.append(self.loop.scheduler.here.g))
        self.threads.append(threading.get_ident())


async def resume_all(calls, work=int, *, last=False):
    counts = [len(call.gs) for call in calls]
    for call in calls:
        call.resume(work, last=last)
    async with asyncio.timeout(10):
        while any(len(call.gs) == count for call, count in zip(calls, counts, strict=True)):
            await asyncio.sleep(0.001)


def test_home_takes_no_pin(loop):
    async def main():
        return Pin.take()

    assert loop.run_until_complete(main()) is None


def test_a_pinned_g_stays_on_its_thread(loop):
    async def main():
        for _ in range(10):
            await resume_all(calls, lambda: sum(range(5000)))
        await resume_all(calls, last=True)

    calls = [Call(loop) for _ in range(40)]
    loop.run_until_complete(main())
    assert all(len(set(call.threads)) == 1 for call in calls)
    assert loop.scheduler.workers.handoffs or sum(call.errands for call in calls) < len(calls)


@pytest.mark.parametrize("debug", [False, True])
def test_a_call_goes_on_after_a_recall(loop, debug):
    async def main():
        await resume_all([call])
        loop.scheduler.recall(lambda g: True)
        await resume_all([call], last=True)

    loop.set_debug(debug)
    call = Call(loop)
    loop.run_until_complete(main())
    assert call.threads == [call.threads[0]] * 2
    assert call.gs == [call.g, loop.scheduler.home]


def test_an_errand_passes_its_error_on(loop):
    async def main():
        await resume_all([call])
        with pytest.raises(ZeroDivisionError):
            call.pin.run(divmod, 1, 0)
        assert call.pin.run(asyncio.current_task) is asyncio.current_task()
        call.pin.release()

    call = Call(loop)
    loop.run_until_complete(main())


def test_a_thread_outlives_its_m_until_the_call_ends(loop, monkeypatch):
    monkeypatch.setattr(threads, "IDLE_SECONDS", 0.01)
    call = Call(loop)
    loop.run_until_complete(resume_all([call]))
    time.sleep(0.05)
    loop.run_until_complete(resume_all([call], last=True))
    assert call.threads == [call.threads[0]] * 2
    call.pin.thread.join(5)
    assert not call.pin.thread.is_alive()


def test_closing_the_loop_ends_the_threads_of_unfinished_calls(loop):
    loop.run_until_complete(resume_all([Call(loop)]))


def test_a_blocking_step_holds_up_no_pinned_call(loop):
    async def main():
        await resume_all(calls)
        blockers = [G(loop.scheduler, permit(blocking=1.0)) for _ in range(4)]
        for g in blockers:
            g.release()
            g.call(gate.wait, 20)
        try:
            await asyncio.sleep(0.02)
            await resume_all(calls, last=True)
        finally:
            gate.set()

    calls, gate = [Call(loop) for _ in range(20)], threading.Event()
    loop.run_until_complete(main())
    assert all(len(set(call.threads)) == 1 for call in calls)


def test_a_thread_with_pins_keeps_its_p_while_it_waits_for_a_core(loop):
    async def main():
        await resume_all([call])
        await resume_all([call], lambda: time.sleep(0.05))  # Its permit says that it cannot block.
        await resume_all([call], last=True)

    call = Call(loop)
    loop.run_until_complete(main())
    assert not call.errands


def test_slow_calls_keep_a_bounded_number_of_threads(loop, monkeypatch):
    async def main():
        for call in calls:
            terms.cost.mean = 2 * LONG_STEP
            await resume_all([call])
        assert len({call.threads[0] for call in calls}) < 12
        await resume_all(calls, last=True)

    monkeypatch.setattr(threads, "_MOST_KEPT", 4)
    terms = permit()
    calls = [Call(loop, terms) for _ in range(40)]
    loop.run_until_complete(main())
    assert all(len(set(call.threads)) == 1 for call in calls)


def test_threads_that_send_each_other_errands_do_not_wait_for_ever(loop):
    async def main():
        await resume_all(calls, lambda: sum(range(20000)))
        for _ in range(20):
            for call in calls:  # Send each to some other call's thread.
                call.g.pinned_to = choose(calls).pin.thread
            await resume_all(calls)
        await resume_all(calls, last=True)

    calls, choose = [Call(loop) for _ in range(30)], random.Random(1).choice
    loop.run_until_complete(main())
    assert all(len(set(call.threads)) == 1 and set(call.gs) == {call.g} for call in calls)

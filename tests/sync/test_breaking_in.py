"""A signal handler or a finalizer may use a channel in the middle of an operation on it."""

import asyncio
import itertools
import sys

import pytest

import gmploop

pytestmark = pytest.mark.gmploop_only


def closing():
    chan = gmploop.Chan()
    return anext(chan, "closed"), chan.close, "closed"


def sending():
    chan = gmploop.Chan(1)
    return chan.recv(), lambda: chan.send_nowait("item"), "item"


def selecting():
    first, second = gmploop.Chan(1), gmploop.Chan(1)

    async def choose():
        return (await gmploop.select(gmploop.Recv(first), gmploop.Recv(second))).item

    return choose(), lambda: second.send_nowait("item"), "item"


def releasing():
    lock = gmploop.Lock()
    lock._slot.send_nowait(None)
    return lock.acquire(), lock.release, True


async def broken_into(waiting, handler, moment):
    """Call the handler at the nth call or return before the wait. Say whether there was one."""
    moments, task = itertools.count(), asyncio.ensure_future(waiting)

    def break_in(frame, *_):
        if frame.f_globals["__name__"].startswith("gmploop.sync") and next(moments) == moment:
            handler()

    sys.setprofile(break_in)
    try:
        await asyncio.sleep(0)
    finally:
        sys.setprofile(None)
    if not (was_reached := next(moments) > moment):
        handler()
    return await asyncio.wait_for(task, 10), was_reached


@pytest.mark.parametrize("make", [closing, sending, selecting, releasing])
async def test_a_waiter_is_served_wherever_the_handler_breaks_in(make):
    for moment in itertools.count():
        waiting, handler, expected = make()
        outcome, was_reached = await broken_into(waiting, handler, moment)
        assert outcome == expected
        if not was_reached:
            break
    assert moment > 10

"""go, at_home, parallel and threadsafe, and channels and locks between Gs."""

import asyncio
import contextvars
import dataclasses
import threading
import types

import aiohttp
import pytest
from spreading import NEVER, PATIENCE, fail, needs_a_task_per_thread, spin, turns

import gmploop
from gmploop import Chan, Received, Recv, Send, at_home, go, select
from gmploop.isolation.facts import marks
from gmploop.placement import overruling
from support.loops import on_gmploop

VARIABLE = contextvars.ContextVar("variable")
SHARED = None
HOME = threading.main_thread().ident


async def thread():
    return threading.get_ident()


def assert_away(ident):
    assert (ident != HOME) == on_gmploop()


@pytest.fixture(autouse=True)
def _no_earlier_warnings(monkeypatch):
    monkeypatch.setattr(overruling, "warned_of", {})
    marks.overruled.clear()


async def test_go_returns_a_task_that_runs_elsewhere():
    task = go(thread(), name="named")
    assert (type(task), task.get_name()) == (asyncio.Task, "named")
    assert_away(await task)
    with pytest.raises(ValueError, match="label"):
        await go(fail(1, "label"))


async def test_go_starts_nothing_before_the_callers_step_has_ended():
    async def read(box):
        return box[0]

    box = [0]
    task, cancelled = go(read(box)), go(fail(1, "ran"))
    spin(200_000)
    box[0] = 1
    cancelled.cancel()
    assert await task == 1
    await asyncio.wait([cancelled])
    assert cancelled.cancelled()


async def test_bad_arguments_are_named():
    with pytest.raises(TypeError, match="call it first"):
        go(thread)
    with pytest.raises(TypeError, match=r"at_home\(\) takes a coroutine, not 3"):
        await at_home(3)


async def test_go_nests():
    async def tree(depth):
        if not depth:
            return 1
        return sum(await asyncio.gather(go(tree(depth - 1)), go(tree(depth - 1))))

    assert await go(tree(5)) == 32


async def test_a_timeout_works_under_go_on_every_version():
    async def limited():
        async with asyncio.timeout(0.001):
            await asyncio.sleep(NEVER)

    with pytest.raises(TimeoutError):
        await go(limited())


async def test_at_home_goes_there_and_back_with_the_context():
    async def errand():
        return threading.get_ident(), VARIABLE.get()

    async def traveller():
        VARIABLE.set("set")
        try:  # Before 3.14, `pytest.raises` would keep this at home: it might ask for the task.
            await at_home(fail(1, "label"))
        except ValueError as error:
            return error.args, await at_home(errand()), threading.get_ident()

    label, there, back = await go(traveller())
    assert (label, there) == (("label",), (HOME, "set"))
    assert_away(back)


async def test_at_home_is_the_way_to_a_queue():
    queue = asyncio.Queue(1)

    async def producer():
        for number in range(50):
            await at_home(queue.put(number))
        return threading.get_ident()

    task = go(producer())
    assert [await queue.get() for _ in range(50)] == list(range(50))
    assert_away(await task)


async def test_a_cancellation_follows_a_task_home():
    began, ended = asyncio.Event(), []

    async def errand():
        began.set()
        try:
            await asyncio.sleep(NEVER)
        finally:
            await turns(2)
            ended.append(True)

    async def traveller():
        await at_home(errand())

    task = go(traveller())
    await began.wait()
    task.cancel()
    await asyncio.wait([task])
    assert task.cancelled()
    assert ended


def reach_by_argument(target):
    async def use(given):
        return bool(given) and threading.get_ident()

    return use(target)


def reach_by_closure(target):
    async def use():
        return bool(target) and threading.get_ident()

    return use()


def reach_by_global(target):
    globals()["SHARED"] = target

    async def use():
        return bool(SHARED) and threading.get_ident()

    return use()


def reach_by_attribute(target):
    async def use(holder):
        return bool(holder.inner.target) and threading.get_ident()

    return use(types.SimpleNamespace(inner=types.SimpleNamespace(target=target)))


def reach_by_container(target):
    return reach_by_argument({"key": [target]})


def reach_by_context(target):
    VARIABLE.set(target)

    async def use():
        return bool(VARIABLE.get()) and threading.get_ident()

    return use()


BOUND = [asyncio.Queue, asyncio.Future, asyncio.Event, asyncio.Lock, aiohttp.ClientSession]


@pytest.fixture(params=BOUND)
async def bound(request):
    target = request.param()
    yield target
    if isinstance(target, aiohttp.ClientSession):
        await target.close()


@pytest.mark.gmploop_only
async def test_go_stays_at_home_and_warns_once_if_it_reaches_a_bound_object(bound, caplog):
    for reach in [value for name, value in globals().items() if name.startswith("reach_by_")]:
        overruling.warned_of.clear()
        caplog.clear()
        assert [await go(reach(bound)), await go(reach(bound))] == [HOME, HOME], reach
        [warning] = caplog.messages
        assert type(bound).__name__ in warning
        assert "at_home" in warning


async def test_threadsafe_refuses_a_bound_object(bound, caplog):
    async def use(given):
        return bool(given) and threading.get_ident()

    assert gmploop.threadsafe(bound) is bound
    [warning] = caplog.messages
    assert type(bound).__name__ in warning
    assert await go(use(bound)) == HOME


async def test_a_parallel_function_that_reaches_a_bound_object_stays_at_home(caplog):
    queue = asyncio.Queue()

    @gmploop.parallel
    async def put():
        queue.put_nowait(threading.get_ident())

    await asyncio.gather(put(), put())
    assert [queue.get_nowait(), queue.get_nowait()] == [HOME, HOME]
    await turns(2)
    assert ["uses queue" in each for each in caplog.messages] == [True] * on_gmploop()


async def test_parallel_and_threadsafe_free_a_task_that_shares():
    @gmploop.threadsafe
    class Tally:
        def __init__(self):
            self.lock, self.threads = threading.Lock(), []

        def add(self):
            with self.lock:
                self.threads.append(threading.get_ident())

    tally, threads = Tally(), []

    @gmploop.parallel
    async def vouched_for():
        threads.append(threading.get_ident())

    async def adds():
        tally.add()

    await asyncio.gather(vouched_for(), adds())
    assert_away(*threads)
    assert_away(*tally.threads)


@dataclasses.dataclass(slots=True)
class Slotted:
    target: object


WRAPPINGS = [
    lambda target: target,
    lambda target: (1, {"key": [target]}),
    lambda target: types.SimpleNamespace(target=target),
    lambda target: lambda: target,
    Slotted,
]


async def by_recv(chan):
    await chan.recv()
    return threading.get_ident()


async def by_select(chan):
    await select(Recv(chan))
    return threading.get_ident()


@pytest.mark.gmploop_only
async def test_a_bound_object_in_a_channel_brings_its_receiver_home(bound):
    for receive in by_recv, by_select:
        for wrap in WRAPPINGS:
            chan = Chan()
            task = go(receive(chan))
            await chan.send(wrap(bound))
            assert await task == HOME


async def test_requests_that_carry_futures_are_all_answered():
    async def server(requests):
        async for number, reply in requests:
            reply.set_result(number * 2)

    async def client(requests):
        for number in range(30):
            reply = asyncio.get_running_loop().create_future()
            await requests.send((number, reply))
            assert await reply == number * 2

    requests = Chan()
    serving = go(server(requests))
    async with asyncio.timeout(PATIENCE):
        await asyncio.gather(client(requests), go(client(requests)), go(client(requests)))
    requests.close()
    await serving


@pytest.mark.gmploop_only
async def test_the_forms_that_cannot_move_a_task_refuse_a_bound_object():
    async def take(chan):
        return chan.recv_nowait()

    async def give(chan):
        chan.send_nowait(asyncio.Event())

    chan = Chan(2)
    chan.send_nowait(queue := asyncio.Queue())
    with pytest.raises(RuntimeError, match=r"\(Queue\): use `await recv"):
        await go(take(chan))
    with pytest.raises(RuntimeError, match=r"\(Event\): use `await send"):
        await go(give(chan))
    assert (chan.recv_nowait(), len(chan)) == (queue, 0)


async def test_a_bound_object_from_at_home_brings_the_caller_home():
    async def make():
        return asyncio.Queue()

    async def fetch():
        await at_home(make())
        return threading.get_ident()

    assert await go(fetch()) == HOME


async def test_a_pipeline_runs_away_from_home_and_keeps_its_order():
    async def source(out):
        for number in range(300):
            await out.send((number, Chan()))
        out.close()
        return threading.get_ident()

    async def sink(numbers):
        return [number async for number, _ in numbers], threading.get_ident()

    chan = Chan(2)
    sender, (received, receiver) = await asyncio.gather(go(source(chan)), go(sink(chan)))
    assert received == list(range(300))
    assert_away(sender)
    assert_away(receiver)


async def test_select_between_gs_passes_each_item_once():
    async def give(chans, numbers):
        for number in numbers:
            await select(*[Send(chan, number) for chan in chans])

    async def take(chans):
        taken = []
        while type(got := await select(*map(Recv, chans))) is Received:
            taken.append(got.item)
        return taken

    chans = [Chan(), Chan()]
    takers = [go(take(chans)) for _ in range(3)]
    await asyncio.gather(*[go(give(chans, range(start, 600, 3))) for start in range(3)])
    for chan in chans:
        chan.close()
    assert sorted(n for taken in await asyncio.gather(*takers) for n in taken) == list(range(600))


async def test_cancelling_receivers_on_other_threads_loses_no_item():
    async def receive(chan):
        item = await chan.recv()
        spin(300)
        return item

    chan, received = Chan(400), []
    for number in range(400):
        task = go(receive(chan))
        await turns(1)
        chan.send_nowait(number)
        spin(number * 5)
        task.cancel()
        await asyncio.wait([task])
        received += [] if task.cancelled() else [task.result()]
    chan.close()
    assert received + [item async for item in chan] == list(range(400))


async def test_a_lock_guards_a_counter_between_gs():
    async def count(lock, box):
        for _ in range(100):
            async with lock:
                value = box[0]
                await asyncio.sleep(0)
                box[0] = value + 1
        return threading.get_ident()

    lock, box = gmploop.Lock(), [0]
    for ident in await asyncio.gather(*[go(count(lock, box)) for _ in range(4)]):
        assert_away(ident)
    assert box == [400]


@needs_a_task_per_thread
async def test_the_current_task_under_go_is_the_one_returned():
    async def who():
        return asyncio.current_task(), threading.get_ident()

    task = go(who())
    current, ident = await task
    assert current is task
    assert_away(ident)

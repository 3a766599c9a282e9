"""Heavy statements leave home from the middle of coroutines that have to stay."""

import asyncio
import itertools
import os
import random
import sys
import textwrap
import threading
import time

import gated
import pytest

import gmploop
from gmploop.compat import runtime
from gmploop.scheduler import interrupts
from support.build import parallel_only

ROUNDS = 6
TRIES = 30  # Home starts a task itself if no worker has yet, as happens on a busy machine.
reads_early = pytest.mark.skipif(not runtime.CATCHES_IN_LOOPS, reason="such a span stays home")


def cases(text):
    named = [each.partition("\n") for each in text.split("\n## ")[1:]]
    return pytest.mark.parametrize("body", [body for *_, body in named], ids=[n for n, *_ in named])


def run_in_a_loop(tmp_path, body):
    before, _, body = body.rpartition("---\n")
    user = f"async def user(reader, number):\n    for _ in range({ROUNDS}):\n"
    _, program = gated.run(tmp_path, before + user + textwrap.indent(body, " " * 8))
    return program["log"]


def places(tmp_path, body):
    """Where the heavy statement has run, once it has been timed. It logs that place."""
    return set(run_in_a_loop(tmp_path, body)[-4:])


@cases("""
## after a wait
await reader.readline()
place = heavy(30_000)
log.append(place)
## as an argument
await reader.readline()
log.append(heavy(30_000))
## as a value that is stored
table = {}
---
await reader.readline()
table[number] = heavy(30_000)
log.append(table[number])
## in a list of its own
found = []
await reader.readline()
found.append(heavy(30_000))
log.extend(found)
## after a helper that holds a semaphore
limit = asyncio.Semaphore(3)
async def fetch(reader):
    async with limit, asyncio.timeout(60):
        return await reader.readline()
---
try:
    line = await fetch(reader)
    place = heavy(30_000)
    log.append(place)
finally:
    SERVED.append(2)
## after a helper that retries
async def fetch(reader):
    for attempt in range(3):
        try:
            async with asyncio.Lock():
                return await reader.readline()
        except OSError:
            await asyncio.sleep(attempt)
---
line = await fetch(reader)
log.append(heavy(30_000))
## after a loop that retries
while True:
    try:
        line = await reader.readline()
        break
    except OSError:
        pass
log.append(heavy(30_000))
## after a call in a thread
await asyncio.to_thread(time.sleep, 0.05)  # A quicker call may end without a wait.
log.append(heavy(30_000))
## in a helper
async def work(line):
    place = heavy(30_000)
    log.append(place)
---
line = await reader.readline()
await work(line)
## in a method
class Worker:
    __size = 30_000
    async def work(self, reader):
        await reader.readline()
        place = heavy(Worker.__size)
        log.append(place)
---
await Worker().work(reader)
## in a loop over a stream
async def work(reader):
    async for line in reader:
        log.append(heavy(30_000))
        break
---
await work(reader)
## reading a table and an attribute, and then writing
SIZES = {"page": [30_000]}
class Worker:
    def work(self):
        return heavy(self.sizes["page"][0])
worker = Worker()
worker.sizes = SIZES
---
await reader.readline()
place = worker.work()
worker.last = place
log.append(place)
## among other arguments
def note(key, place):
    log.append(place)
---
job = {"id": number}
await reader.readline()
note(job["id"], heavy(30_000))
## around an await
def measure(line):
    return heavy(30_000 + len(line))
---
log.append(measure((await reader.readline()).strip()))
## after a test of the result
line = await reader.readline()
if not line:
    break
log.append(heavy(30_000))
## in a with statement
with contextlib.suppress(KeyError):
    while line := await reader.readline():
        log.append(heavy(30_000))
        raise KeyError
""")
def test_it_leaves(tmp_path, body):
    assert places(tmp_path, body) == {"away"}


@cases("""
## after a loop whose iterator is seen to end
def attempts():
    try:
        yield 1
    finally:
        SERVED.append(1)
---
for attempt in attempts():
    await reader.readline()
    break
log.append(heavy(30_000))
## after a loop over a range of its own
def range(*limits):
    yield from __builtins__["range"](*limits)
    SERVED.append(1)
---
for attempt in range(1):
    await reader.readline()
log.append(heavy(30_000))
## after a call in the only thread
from concurrent.futures import ThreadPoolExecutor
only = ThreadPoolExecutor(1)
---
asyncio.get_running_loop().set_default_executor(only)
size = await asyncio.to_thread(int, "30000")
log.append(heavy(size))
## after a try statement that may catch a cancellation
RETRY = OSError, asyncio.CancelledError
---
try:
    await reader.readline()
except RETRY:
    raise
log.append(heavy(30_000))
## after a try statement that catches it by another name
from asyncio import CancelledError as AbortError
---
try:
    await reader.readline()
except AbortError:
    raise
log.append(heavy(30_000))
## between shared statements
await reader.readline()
SERVED.append(1)
place = heavy(30_000)
log.append(place)
## after a write in a helper's tail
async def fetch(reader):
    line = await reader.readline()
    SERVED.append(line)
    return line
---
await fetch(reader)
log.append(heavy(30_000))
## after a helper's finally block
async def fetch(reader):
    try:
        return await reader.readline()
    finally:
        SERVED.append(1)
---
await fetch(reader)
log.append(heavy(30_000))
## after a write in a helper that has no gates
async def fetch(reader):
    return await reader.readline()
async def plain(reader):
    await fetch(reader)
    SERVED.append(locals())
---
await plain(reader)
log.append(heavy(30_000))
## after a write in the caller
async def work():
    log.append(heavy(30_000))
---
await reader.readline()
SERVED.append(1)
await work()
## after a write in a decorator
async def work():
    log.append(heavy(30_000))
def counted(inner=work):
    SERVED.append(1)
    return inner()
work = counted
---
await reader.readline()
await work()
## after a context manager's exit
@contextlib.asynccontextmanager
async def counting():
    yield
    SERVED.append(1)
---
async with counting():
    await reader.readline()
log.append(heavy(30_000))
## after a queue
queue = asyncio.Queue()
---
await reader.readline()
queue.put_nowait(1)
await queue.get()
log.append(heavy(30_000))
## after a timer
await asyncio.sleep(0.001)
log.append(heavy(30_000))
## asking for a file, and then writing
import os
---
await reader.readline()
log.append(heavy(30_000 + os.path.exists(__file__)))
## after a property of a wait's result
class Page:
    @property
    def size(self):
        SERVED.append(1)
        return 30_000
async def fetch(reader, page=Page()):
    await reader.readline()
    return page
---
page = await fetch(reader)
log.append(heavy(page.size))
## changing a list that others can reach
found = []
SERVED.append(found)
await reader.readline()
found.append(heavy(30_000)) or 1
log.extend(found)
## assigning to a variable that others can reach
place = None
SERVED.append(lambda: place)
await reader.readline()
for place in [heavy(30_000)]: pass
log.append(place)
## assigning to a variable that a finally block reads
place = None
try:
    await reader.readline()
    for place in [heavy(30_000)]: pass
finally:
    log.append(place)
## reading a clock
await reader.readline()
place = (time.monotonic(), heavy(30_000))[1]
log.append(place)
## setting a context variable
note = contextvars.ContextVar("note")
---
await reader.readline()
token, place = note.set(1), heavy(30_000)
log.append(place)
note.reset(token)
## in a method of an object that may be replaced
class Batch:
    async def add(self):
        log.append(heavy(30_000))
batch = Batch()
---
await reader.readline()
await batch.add()
## after a message, in a task that the program may cancel
async def work(reader):
    await reader.readline()
    log.append(heavy(30_000))
---
await asyncio.create_task(work(reader))
## after a client's call that only buffers
import redis.asyncio
pipeline = redis.asyncio.Redis().pipeline()
---
await pipeline.set("key", 1)
log.append(heavy(30_000))
## before a try that may give back what the wait has taken
await reader.readline()
place = heavy(30_000)
log.append(place)
try:
    await asyncio.sleep(0)
finally:
    SERVED.append(number)
## blocking, before other code
await reader.readline()
place = time.sleep(0.002) or heavy()
log.append(place)
""")
def test_it_stays(tmp_path, body):
    assert places(tmp_path, body) == {"home"}


def test_a_lock_is_released_only_with_the_rest_of_the_step(tmp_path):
    source = """
        lock, cache = asyncio.Lock(), {}
        async def user(reader, number):
            for key in range(8):
                async with lock:
                    if key in cache:
                        continue
                    await reader.readline()
                place = heavy(30_000)
                log.append((key, place))
                cache[key] = place
    """
    _, program = gated.run(tmp_path, source)
    keys, found = zip(*program["log"], strict=True)
    assert (keys, found[-1]) == (tuple(range(8)), "away")


@cases("""
## a global
total = 0
---
global total
await reader.readline()
new = (total + 1, heavy(30_000))[0]
total = new
log.append(new)
## a length
await reader.readline()
log.append((len(log) + 1, heavy(30_000))[0])
## an attribute, deep down
class Box:
    count = 0
boxes = ({"a": Box()},)
def read():
    return (boxes[0]["a"].count, heavy(30_000))[0]
---
await reader.readline()
count = read()
boxes[0]["a"].count = count + 1
log.append(count + 1)
## a key that is not there yet
seen = set()
def first_free():
    found = next(each for each in range(1, 99) if each not in seen)
    return (found, heavy(30_000))[0]
---
await reader.readline()
key = first_free()
seen.add(key)
log.append(key)
## bytes that change in place
seats = bytearray(99)
---
await reader.readline()
seat = (seats.index(0), heavy(30_000))[0]
seats[seat] = 1
log.append(seat + 1)
## a logger's level
import logging
logger = logging.Logger("counting")
---
await reader.readline()
level = (logger.getEffectiveLevel(), heavy(30_000))[0]
logger.setLevel(level + 1)
log.append(level + 1)
## the order of a dictionary
import collections
backends = collections.OrderedDict.fromkeys(range(1, 99))
---
await reader.readline()
oldest = (next(iter(backends)), heavy(30_000))[0]
backends.move_to_end(oldest)
log.append(oldest)
## a variable that the span assigns too
mine = 0
await reader.readline()
mine = mine + (1, heavy(30_000), len(log))[0]
log.append(len(log) + mine)
## a list that the span changes too
mine = []
await reader.readline()
mine.append((len(log), heavy(30_000)))
log.append(len(log) + len(mine))
""")
def test_no_update_is_lost_between_a_read_and_a_write(tmp_path, body):
    assert run_in_a_loop(tmp_path, body) == list(range(1, 4 * ROUNDS + 1))


def test_an_await_inside_an_expression_keeps_the_order_of_evaluation(tmp_path):
    source = """
        batch = []
        def note(value):
            SERVED.append(value)
            return 30_000
        async def swap(reader):
            global batch
            log.append(batch := [])
            return await reader.readline()
        async def user(reader, number):
            for _ in range(4):
                batch.append([note(1), heavy(note(await swap(reader)) + note(2))[:0], note(3)])
            return log, SERVED
    """
    ours, theirs = gated.both(tmp_path, source, users=1)
    assert ours == theirs


def test_errors_and_tracebacks_are_asyncios(tmp_path):
    source = """
        note = contextvars.ContextVar("note")
        def fail(number):
            raise ValueError(heavy(30_000))
        async def user(reader, number):
            note.set(number)
            for _ in range(4):
                try:
                    await reader.readline()
                    fail(number)
                except ValueError as error:
                    log.append(error.args[0])
                    frames = traceback.extract_tb(error.__traceback__)
            return note.get(), [(each.name, each.lineno, each.colno) for each in frames]
    """
    ours, program = gated.run(tmp_path, source)
    assert ours == gated.run(tmp_path, source, on=asyncio)[0]
    assert program["log"][-1] == "away"


SLOW = """
    import aiohttp, aiohttp.test_utils, aiohttp.web
    async def work(session, size):
        await session.get("/")
        place = heavy(size)
        log.append(place)
        globals()["whole_task_stays"] = True
    async def user(reader, number):
        server = aiohttp.test_utils.TestServer(aiohttp.web.Application())
        async with server, aiohttp.ClientSession(server.make_url("/")) as session:
            for _ in range(3):
                await work(session, 30_000)
            return await ending(session)
    async def ending(session):
"""


def end_with(tmp_path, ending):
    return gated.run(tmp_path, SLOW + ending[1:], users=1)[0][0]


def test_a_timeout_does_not_overtake_the_step(tmp_path):
    ending = """
        async with asyncio.timeout(None) as limit:
            expire = lambda: limit.reschedule(0)
            watcher = asyncio.create_task(when_away(expire))
            await work(session, 3_000_000)
        await watcher
        return log[-1], limit.expired()
    """
    assert end_with(tmp_path, ending + WHEN_AWAY) == ("away", False)


@pytest.mark.parametrize(
    ("rest", "outcome"), [("sleep(9)", "timed out"), ("Event().set()", "done")]
)
def test_a_timeout_on_an_awaited_task_strikes_after_its_step(tmp_path, rest, outcome):
    ending = f"""
        async def job():
            await work(session, 3_000_000)
            if waiting := asyncio.{rest}:
                await waiting
        try:
            async with asyncio.timeout(None) as limit:
                watcher = asyncio.create_task(when_away(lambda: limit.reschedule(0)))
                await asyncio.create_task(job())
            outcome = "done"
        except TimeoutError:
            outcome = "timed out"
        await watcher
        return log[3:], outcome, asyncio.current_task().cancelling()
    """
    assert end_with(tmp_path, ending + WHEN_AWAY) == (["away"], outcome, 0)


def test_wait_for_takes_the_result_of_a_step_that_outlasts_it(tmp_path):
    ending = """
        loop, clock = asyncio.get_running_loop(), time.monotonic
        def expire():
            for when, timer in loop.scheduler.home.timers.heap:
                if when > clock() + 5000 and not timer.cancelled():
                    loop.call_soon(timer._callback, *timer._args)
        watcher = asyncio.create_task(when_away(expire))
        await asyncio.wait_for(work(session, 3_000_000), 9000)
        await watcher
        return log[3:]
    """
    assert end_with(tmp_path, ending + WHEN_AWAY) == ["away"]


def test_lines_that_have_come_are_read_though_the_peer_has_gone(tmp_path):
    source = """
        async def serve(reader, writer):
            with contextlib.suppress(ConnectionError):
                while line := await reader.readline():
                    place = heavy(30_000)
                    log.append(place)
                    writer.write(b"ok")
            writer.close()
            with contextlib.suppress(ConnectionError):
                await writer.wait_closed()
            SERVED[0].set()
        async def main():
            SERVED.append(asyncio.Event())
            async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
                with socket.create_connection(server.sockets[0].getsockname()) as client:
                    client.sendall(b"line\\n" * 50)
                await SERVED[0].wait()
    """
    gmploop.run((program := gated.load(tmp_path, source))["main"]())
    assert (len(program["log"]), "away" in program["log"]) == (50, True)


def test_a_handlers_connection_is_still_read_while_it_is_away(tmp_path):
    source = """
        async def serve(reader, writer):
            SERVED.append(reader)
            while line := await reader.readline():
                place = heavy(int(line))
                log.append(place)
            writer.close()
        async def main():
            async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
                with socket.create_connection(server.sockets[0].getsockname()) as client:
                    client.sendall(b"30000\\n" * 8 + b"2000000\\n")
                    while len(log) < 8:
                        await asyncio.sleep(0.002)
                    client.sendall(b"1")
                    while not (SERVED[0]._buffer or log[8:]):
                        await asyncio.sleep(0.002)
                    return log[8:]
    """
    assert any(gmploop.run(gated.load(tmp_path, source)["main"]()) == [] for _ in range(5))


@reads_early
@parallel_only
def test_data_that_is_slow_to_check_is_not_checked_for_every_task(tmp_path, monkeypatch):
    from gmploop.isolation import spans

    monkeypatch.setenv("GMPLOOP_COST_RULE", "on")
    monkeypatch.setattr("gmploop.scheduler.cost._LONGEST_REST", 600)
    monkeypatch.setattr("gmploop.scheduler.cost._REST", 10_000)
    checks, contents = [], spans._contents
    monkeypatch.setattr(spans, "_contents", lambda *roots: checks.append(1) or contents(*roots))
    source = """
        TABLE = {number: {"size": 20_000} for number in range(30_000)}
        async def job(number):
            await asyncio.to_thread(time.sleep, 0.001)
            place = heavy(TABLE[number]["size"])
            TABLE[number]["size"] += 1
        async def main():
            for _ in range(6):
                await asyncio.gather(*map(job, range(100)))
                await asyncio.sleep(0.1)
    """
    gmploop.run((program := gated.load(tmp_path, source))["main"]())
    assert program["TABLE"][99] == {"size": 20_006}
    assert len(checks) < 10


def test_anyios_deadline_does_not_overtake_the_step_either(tmp_path):
    ending = """
        import anyio
        with anyio.CancelScope() as scope:
            expire = lambda: asyncio.get_running_loop().call_soon(scope.cancel)
            watcher = asyncio.create_task(when_away(expire))
            await work(session, 3_000_000)
        await watcher
        return log[-1], len(log), scope.cancelled_caught
    """
    assert end_with(tmp_path, ending + WHEN_AWAY) == ("away", 4, False)


@pytest.mark.parametrize(
    "cancel", ["task.cancel('enough')", "loop.call_soon(task.cancel, 'enough')"]
)
def test_a_cancelled_task_does_nothing_more(tmp_path, cancel):
    ending = f"""
        loop, before = asyncio.get_running_loop(), len(log)
        task = asyncio.create_task(work(session, 3_000_000))
        await when_away(lambda: {cancel})
        try:
            await task
        except asyncio.CancelledError as error:
            return len(log) - before, error.args
    """
    assert end_with(tmp_path, ending + WHEN_AWAY) == (0, ("enough",))


WHEN_AWAY = """
    async def when_away(act):
        while not any("Trip" in repr(each) for each in asyncio.all_tasks()):
            await asyncio.sleep(0)
        act()
"""


def test_a_program_that_looks_at_its_coroutines_keeps_them(tmp_path):
    source = """
        async def user(reader, number):
            await (task := asyncio.create_task(coro := other(reader)))
            return task.get_coro() is coro
        async def other(reader):
            log.append(await reader.readline())
        async def main():
            await (task := asyncio.create_task(coro := run_users(user, 1)))
            return task.result(), task.get_coro() is coro
    """
    assert gmploop.run(gated.load(tmp_path, source)["main"]()) == ([True], True)


def test_gates_that_switch_off_and_on_lose_no_release(tmp_path, monkeypatch):
    monkeypatch.setenv("GMPLOOP_COST_RULE", "on")
    monkeypatch.setattr("gmploop.placement.gates.waits.TRIAL", 7)
    monkeypatch.setattr("gmploop.placement.gates.runs._LATELY", 0)
    monkeypatch.setattr("gmploop.placement.gates.waits.keep_on", bool)  # For others' handlers.
    source = """
        from gmploop.placement.gates.waits import here, switch
        lock = asyncio.Lock()
        async def fetch(reader):
            async with lock:
                await asyncio.sleep(0.0001)
                return await reader.readline()
        async def user(reader, number):
            here.passes_left = 0
            for count in range(100):
                if not count % 10:
                    asyncio.get_running_loop().call_soon(switch, True)
                await fetch(reader)
                log.append((lock.locked(), here.is_on))
    """
    _, program = gated.run(tmp_path, source)
    assert set(program["log"]) == {(False, False), (False, True)}


def test_a_function_whose_source_has_changed_is_left_alone(tmp_path):
    source = """
        async def user(reader, number):
            for _ in range(4):
                await reader.readline()
                place = heavy(30_000)
                log.append(place)
    """
    program = gated.load(tmp_path, source)
    with open(program["__file__"], "r+") as file:
        changed = file.read().replace("log.append(place)", "log.append('new')")
        file.seek(0)
        file.write(changed)
    gmploop.run(program["run_users"](program["user"], 2))
    assert set(program["log"]) == {"home"}


def test_the_report_says_why_statements_stay(tmp_path):
    source = """
        import gmploop, os
        async def user(reader, number):
            for _ in range(4):
                await reader.readline()
                place = heavy(30_000 + os.path.exists(__file__))
                log.append(place)
            return gmploop.report().rows
    """
    (rows,), _ = gated.run(tmp_path, source, users=1)
    (row,) = [
        each for each in rows if each.name.startswith("user, line") and each.verdict != "home"
    ]
    assert (row.verdict, row.runs) == ("reading", "home")
    assert "other code of its step may write" in row.held_by


JOBS = """
    async def main():
        tasks.extend(asyncio.create_task(job(number, [number])) for number in range(12))
        return await asyncio.gather(*tasks, return_exceptions=True)
    tasks = []
"""


def run_jobs(tmp_path, job):
    programs = [gated.load(tmp_path, textwrap.dedent(job) + textwrap.dedent(JOBS)) for _ in "ab"]
    results = [
        on.run(each["main"]()) for on, each in zip((gmploop, asyncio), programs, strict=True)
    ]
    assert repr(results[0]) == repr(results[1])
    assert programs[0]["log"] == programs[1]["log"]
    return set(programs[0]["SERVED"])


def some_start_early(tmp_path, job):
    return any("away" in run_jobs(tmp_path, job) for _ in range(TRIES))


def test_tasks_that_compute_and_then_share_keep_their_order(tmp_path):
    job = """
        async def job(number, own):
            own.append(1 / (number - 7))
            place = heavy(300_000 - 20_000 * number)
            log.append((number, own, [task.done() for task in tasks]))
            SERVED.append(place)
            if number == 3:
                tasks[5].cancel()
    """
    assert some_start_early(tmp_path, job)


def test_a_task_that_is_cancelled_before_its_turn_neither_logs_nor_hangs(tmp_path):
    job = """
        import logging.handlers
        logger = logging.Logger("jobs")
        logger.addHandler(lines := logging.handlers.BufferingHandler(99))
        async def job(number, own):
            while number > 4:
                heavy(%s)
            place = heavy(100_000)
            SERVED.append(place)
            if number == 4:
                log.append([task.cancel() for task in tasks[5:]])
                log.append(heavy(100_000) and len(lines.buffer))
    """
    run_jobs(tmp_path, job % "100")
    run_jobs(tmp_path, job % "logger.warning('started') or 100")


def test_a_task_that_is_cancelled_before_its_turn_stops_recursing(tmp_path):
    job = """
        def fibonacci(n):
            return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)
        async def job(number, own):
            found = fibonacci(24 if number < 5 else 99)
            log.append(found)
            if number == 4:
                log.append([task.cancel() for task in tasks[5:]])
    """
    run_jobs(tmp_path, job)


@parallel_only
def test_a_task_that_is_cancelled_before_its_turn_leaves_no_lock_held(tmp_path, monkeypatch):
    def cancel_while_they_wait(tasks):
        lock.acquire()
        threading.Timer(0.5, lock.release).start()
        for task in tasks:
            task.cancel()

    monkeypatch.setattr("_strptime._cache_lock", lock := threading.Lock())
    job = """
        import datetime
        async def job(number, own):
            while number > 4:
                datetime.datetime.strptime("2024", "%Y")
            place = heavy(100_000)
            SERVED.append(place)
            if number == 4:
                log[0](tasks[5:])
    """

    def places():
        program = gated.load(tmp_path, textwrap.dedent(job) + textwrap.dedent(JOBS))
        program["log"].append(cancel_while_they_wait)
        gmploop.run(program["main"]())
        assert lock.acquire(timeout=20)
        lock.release()
        return program["SERVED"]

    assert any("away" in places() for _ in range(TRIES))


def test_the_index_of_an_addition_is_worked_out_first(tmp_path):
    job = """
        import collections
        log.append(collections.Counter())
        totals = log[0]
        async def job(number, own):
            totals[own[0]] += len(heavy(100_000)) + (own.insert(0, -1) or 0)
    """
    run_jobs(tmp_path, job)


def test_a_task_sees_what_an_earlier_one_writes(tmp_path):
    job = """
        async def job(number, own):
            found = heavy(100_000), len(log)
            log.append(found[1])
            SERVED.append(found[0])
    """
    run_jobs(tmp_path, job)


@pytest.mark.parametrize("size", ["number", "own[0]"])
def test_a_task_does_not_fail_on_a_limit_that_an_earlier_one_lifts(tmp_path, size):
    job = f"""
        import sys
        LIMIT = sys.get_int_max_str_digits()
        async def job(number, own):
            found = heavy(100_000), len(str(10 ** (LIMIT if {size} > 7 else 1)))
            log.append(found[1])
            SERVED.append(found[0])
            sys.set_int_max_str_digits(0 if 7 <= number < 11 else LIMIT)
    """
    assert some_start_early(tmp_path, job)


@reads_early
def test_a_task_that_fails_early_changes_its_own_list_once(tmp_path):
    job = """
        async def job(number, own):
            found = own.append(heavy(100_000)) or ({}[len(own)] if number > 5 else own[-1])
            SERVED.append(found)
    """
    assert some_start_early(tmp_path, job)


def test_a_task_is_not_stuck_on_data_that_an_earlier_one_has_yet_to_write(tmp_path, monkeypatch):
    monkeypatch.setattr("gmploop.placement.gates.early._LEAST_PATIENCE", 0.01)
    job = """
        async def job(number, own):
            while len(log) < number:
                pass
            place = heavy(20_000)
            log.append(number)
            SERVED.append(place)
    """
    run_jobs(tmp_path, job)


def test_a_span_may_end_just_as_home_gives_it_up(tmp_path, monkeypatch):
    def raise_late(thread, error):
        time.sleep(0.2)
        interrupts.raise_in(thread, error)

    monkeypatch.setattr("gmploop.placement.gates.early._LEAST_PATIENCE", 0.01)
    monkeypatch.setattr("gmploop.placement.gates.early._MOST_OVERRUN", 0)
    monkeypatch.setattr("gmploop.placement.gates.away.raise_in", raise_late)
    job = """
        async def job(number, own):
            place = heavy(100_000 if len(log) == number else 1_000_000)
            log.append(number)
            SERVED.append(place)
    """
    run_jobs(tmp_path, job)


def test_no_early_start_fills_a_cache_from_data_that_is_about_to_change(tmp_path):
    job = """
        import functools
        rate = 1
        @functools.cache
        def price(number):
            return sum(each % 7 for each in range(200_000)) * number * rate
        async def job(number, own):
            global rate
            total = rate + price(number)
            log.append(total)
            rate += number % 4 == 3
    """
    for _ in range(3):
        run_jobs(tmp_path, job)


def test_a_span_that_is_run_again_starts_with_its_former_variables(tmp_path):
    job = """
        async def job(number, own):
            number += 1
            if len(log) < number - 1:
                stale = True
            place = heavy(100_000)
            log.append(number)
            SERVED.append(place)
            return stale
    """
    run_jobs(tmp_path, job)


FILES = """
    import itertools, json, os, pathlib, tempfile
    FOLDER, RATES = tempfile.mkdtemp(dir=os.path.dirname(__file__)), {"rate": 2}
    for each in range(13):
        pathlib.Path(FOLDER, str(each)).write_text("1")
    def load(name):
        %s
    async def job(number, own):
        value = load(f"{FOLDER}/{number}") * RATES["rate"]
        place = heavy(100_000)
        %s
        log.append(value)
        SERVED.append(place)
"""
READ = "with open(name) as file: return json.load(file)"
WRITE_NEXT = "pathlib.Path(FOLDER, str(number + 1)).write_text(str(value % 7))"
with_probes = pytest.mark.skipif(sys.version_info < (3, 12), reason="it takes sys.monitoring")


@with_probes
@reads_early
def test_tasks_read_their_files_early(tmp_path):
    assert some_start_early(tmp_path, FILES % (READ, "pathlib.Path(FOLDER, 'out').touch()"))


@with_probes
@reads_early
def test_compressed_files_are_read_early_and_again_if_they_change(tmp_path):
    packed = "import gzip, " + FILES.lstrip().removeprefix("import ")
    packed = "\n    " + packed.replace('write_text("1")', 'write_bytes(gzip.compress(b"1"))')
    read = "with gzip.open(name, 'rt') as file: return int(file.read())"
    write = "pathlib.Path(FOLDER, '9').write_bytes(gzip.compress(b'%d' % (number > 7)))"
    assert some_start_early(tmp_path, packed % (read, write))


def test_a_task_that_shares_only_a_file_starts_early(tmp_path, monkeypatch):
    monkeypatch.setattr("gmploop.placement.gates.waits.LIBRARIES", ())  # As if none were imported.
    job = """
        import pathlib
        async def job(number, own):
            place = heavy(100_000)
            pathlib.Path(__file__).with_name(f"{number}.out").write_text(place)
    """

    def places():
        program = gated.load(tmp_path, textwrap.dedent(job) + textwrap.dedent(JOBS))
        assert gmploop.run(program["main"]()) == [None] * 12
        return {each.read_text() for each in tmp_path.glob("*.out")}

    assert any("away" in places() for _ in range(TRIES))


@pytest.mark.parametrize(
    "read",
    [
        READ,
        "return int(pathlib.Path(name).read_text())",
        "return int(open(mode='rb', file=name).read())",
        "return int(next(map(open, [name])).read())",
        "return int(open(*[name]).read())",
    ],
)
@pytest.mark.filterwarnings("ignore")
def test_a_task_reads_the_file_that_the_previous_one_wrote(tmp_path, read):
    run_jobs(tmp_path, FILES % (read, WRITE_NEXT))


@pytest.mark.filterwarnings("ignore")
def test_a_pipe_is_not_read_early(tmp_path):
    job = """
        import os
        SOURCE, SINK = os.pipe()
        os.write(SINK, bytes(range(99)))
        async def job(number, own):
            found = open(SOURCE, "rb", buffering=0, closefd=False).read(1), heavy(100_000)
            log.append(found[0])
            if number == 11:
                os.close(SOURCE), os.close(SINK)
    """
    run_jobs(tmp_path, job)


@with_probes
def test_a_file_is_read_after_a_wait_and_no_update_of_it_is_lost(tmp_path):
    body = """
        import pathlib
        NAME = __file__ + ".count"
        pathlib.Path(NAME).write_text("0")
        ---
        await reader.readline()
        with open(NAME) as file:
            count = int(file.read()) + 1
        place = heavy(30_000)
        pathlib.Path(NAME).write_text(str(count))
        log.append((count, place))
    """
    counts, found = zip(*run_in_a_loop(tmp_path, textwrap.dedent(body)), strict=True)
    assert counts == tuple(range(1, 4 * ROUNDS + 1))
    assert "away" in found


# Generated programs. Each shared statement logs its task and how many waits that has had.

SIMPLE = [
    "await reader.readline()\nstep += 1",
    "await reader.readline()\nstep += 1\nplace = heavy()",
    "await reader.readline()\nstep += 1\nlog.append((number, step, heavy()))",
    "await fetch(reader)\nstep += 1\nnote(number, step, heavy())",
    "place = heavy()",
    "note(number, step)",
    "note(number, step, heavy())",
    "log.append((number, step, heavy()))",
    "await asyncio.sleep(0)\nstep += 1",
    "await nothing()",
    "await fetch(reader)\nstep += 1",
    "await fetch_and_note(reader, number, step)\nstep += 1",
    "await compute(number, step)",
    "await asyncio.sleep(0.0005)\nstep += 1\nnote(number, step, heavy())",
    "note(number, step)\nplace = heavy()\nnote(number, step, place)",
    "note(number, step + 1, heavy(len(await reader.readline())))\nstep += 1",
    "line = await fetch(reader)\nif not line: return\nstep += 1\nnote(number, step, heavy())",
    "await reader.readline()\nplace = heavy(len(log))\nstep += 1\nnote(number, step, place)",
    "if not await reader.readline(): return\nstep += 1",
]
BLOCKS = [
    "for _ in range(2):\n{}",
    "if number % 2:\n{}\nelse:\n{}",
    "try:\n{}\nfinally:\n{}",
    "try:\n{}\n    raise KeyError\nexcept KeyError:\n{}",
    "with noting(number, lambda: step):\n{}",
    "async with asyncio.timeout(60):\n{}",
    "async with asyncio.Semaphore():\n{}",
]
HELPERS = """
def note(number, step, place=None):
    log.append((number, step, place))
@contextlib.contextmanager
def noting(number, step):
    yield
    note(number, step())
async def nothing():
    pass
async def fetch(reader):
    return await reader.readline()
async def fetch_and_note(reader, number, step):
    await reader.readline()
    note(number, step + 1)
async def compute(number, step):
    place = heavy()
    note(number, step, place)
"""
USER = "async def user(reader, number):\n    step = 0\n    for _ in range(5):\n"


def block(chance, depth):
    parts = []
    for _ in range(chance.randint(1, 4)):
        template = chance.choice(BLOCKS if depth and chance.random() < 0.35 else SIMPLE)
        parts.append(
            template.format(*(block(chance, depth - 1) for _ in range(template.count("{"))))
        )
    return textwrap.indent("\n".join(parts), "    ")


def test_generated_programs_keep_their_steps_whole(tmp_path):
    seen = set()
    for seed in range(max(int(os.environ.get("GMPLOOP_PROGRAMS", "0")) // 5, 40)):
        body = textwrap.indent(block(random.Random(seed), 2), "    ")
        source = f"{HELPERS}{USER}{body}"
        ours, theirs = (gated.run(tmp_path, source, on=on)[1]["log"] for on in (gmploop, asyncio))
        steps = [step for step, _ in itertools.groupby(entry[:2] for entry in ours)]
        assert len(steps) == len(set(steps)), source
        assert sorted(e[:2] for e in ours) == sorted(e[:2] for e in theirs), source
        seen.update(entry[2] for entry in ours)
    assert "away" in seen

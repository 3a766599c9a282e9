"""One blocking call in a stateful handler is a wait. Anything more keeps the step whole."""

import asyncio
import textwrap

import gated
import pytest

import gmploop
from gmploop.placement.gates import waits

SERVER = """
class Stats:
    busy = 0
stats, counts, cache, hits = Stats(), {"all": 0}, {}, 0
def nap(seconds=0.004):
    time.sleep(seconds)
    return heavy()
class Remote(dict):
    def __setitem__(self, key, value): ask()
    value = property(None, lambda self, value: ask())
remote = Remote()

def maybe_nap(seconds):
    if seconds:
        time.sleep(seconds)
    return heavy(30_000)
def size():
    return len(cache)
def ask():
    with socket.socket() as client:
        client.connect_ex(("127.0.0.1", 0))

async def handler(number):
    global hits
%s

async def framework(number):
    SERVED.append([])
    return await handler(number)

async def main():
    for _ in range(3):
        log.clear()
        await asyncio.gather(*map(framework, range(4)))
"""


def serve(tmp_path, body):
    program = gated.load(tmp_path, SERVER % textwrap.indent(body.replace("; ", "\n"), "    "))
    waits.note_handler(program["framework"].__code__, program["handler"].__code__)
    gmploop.run(program["main"]())
    return program


@pytest.mark.parametrize(
    "body",
    [
        "hits += 1; place = nap(); counts['all'] += 1; log.append(place)",
        "stats.busy += 1; log.append(nap()); stats.busy -= 1",
        "place = nap(); hits += 1; log.append(place); return {'hits': hits}",
    ],
)
def test_the_call_leaves(tmp_path, body):
    assert serve(tmp_path, body)["log"] == ["away"] * 4


@pytest.mark.parametrize(
    "body",
    [
        "place = nap(); log.append(place); remote.value = 1",
        "place = nap(); log.append(place); remote['key'] = 1",
        "ask(); hits += 1; place = nap(); log.append(place)",
        "hits += 1; place = nap(); log.append(place); ask()",
        "hits += 1; place = nap(); log.append(place); await asyncio.sleep(0)",
        "hits += 1; place = maybe_nap(number - number); log.append(place)",
        "hits += 1; place = nap(); log.append(place); __import__('sqlite3')",
        "seen = hits; place = nap(); hits = seen + 1; log.append(place)",
        "if counts['all'] < 0: return; place = nap(); counts['all'] += 1; log.append(place)",
        "seen = size(); place = nap(); cache[seen] = 1; log.append(place)",
        "hits += 1; place = nap(); log.append(place); return hits",
    ],
    ids=[
        "a setter that blocks",
        "a store that blocks",
        "after",
        "before",
        "await",
        "perhaps",
        "unknown",
        "counter",
        "check",
        "helper",
        "ticket",
    ],
)
def test_the_step_stays_whole(tmp_path, body):
    assert serve(tmp_path, body)["log"] == ["home"] * 4


def test_a_cancellation_does_not_cut_the_step(tmp_path):
    program = serve(tmp_path, "stats.busy += 1; place = nap(0.03); stats.busy -= 1; return place")

    async def main():
        task = asyncio.create_task(program["framework"](0))
        while not (program["stats"].busy or task.done()):
            await asyncio.sleep(0)
        task.cancel()
        return await task

    assert (gmploop.run(main()), program["stats"].busy) == ("away", 0)

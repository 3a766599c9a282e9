"""Generated handlers mix uses of written data, waits and control flow, in several functions.

Each use reports which holding of the lock it is in. Between two waits, all must be in the same one.
"""

import os
import random
import runpy

import pytest
from aiohttp import web

from gmploop.integrations.aiohttp.judging import judge_route
from gmploop.isolation import Level
from gmploop.isolation.domain import written
from gmploop.placement import probed_lock
from gmploop.placement.gates import sources
from support.build import parallel_only

pytestmark = [parallel_only, pytest.mark.filterwarnings("ignore::SyntaxWarning")]

PROGRAMS = int(os.environ.get("GMPLOOP_PROGRAMS", "100"))
HEAD = """
import asyncio, contextlib
class Box:
    def __enter__(self): self.n += used(2)
    def __exit__(self, *error): return coin()
    async def __aenter__(self): pass
    async def __aexit__(self, *error): self.n += used(2)
hits, table, box = 0, {"a": 0}, Box()
box.n = 0
def used(mode): return 1
def coin(): return len(str(id)) > 3
def ticking():
    while True:
        table["a"] += used(2)
        yield 1
async def subject(request):
    global hits
    hits += used(2)
    await coroutine0()
"""
SIMPLE = [
    "hits += used(2)",
    "table['a'] += used(2)",
    "box.n = (\n box.n\n + used(2)\n)",
    "x = hits + used(1) + table['a']",
    "x = [box.n + used(1) + hits for _ in range(2)]",
    "x = str(x).upper()",
    "x = 1",
    "if coin(): return x",
    "if coin(): raise ValueError",
]
COMPOUND = [
    "if coin():|else:", "for _ in range(2):", "while coin():", "try:|except ValueError:",
    "try:|finally:", "with box:",
]  # fmt: skip


def statements(dice, number, is_async, depth=0):
    for _ in range(dice.randint(1, 3)):
        choices = SIMPLE + [f"x = function{each}()" for each in range(number + 1, 3)]
        if dice.random() < 0.1:
            choices = ["x = sum(hits + used(1) + hits for _ in range(2))", "x = next(ticks)"]
        if is_async:
            choices += ["await asyncio.sleep(0)"] * 3
            choices += [f"x = await coroutine{each}()" for each in range(number + 1, 3)] * 2
        if depth == 2 or dice.random() < 0.6:
            yield from dice.choice(choices).split("\n")
            continue
        for header in dice.choice(COMPOUND + ["async with box:"] * is_async).split("|"):
            yield header
            yield from (f"    {each}" for each in statements(dice, number, is_async, depth + 1))


def generate(dice):
    lines = [HEAD]
    for number in range(3):
        for header in (f"def function{number}():", f"async def coroutine{number}():"):
            body = [*statements(dice, number, header.startswith("async"))]
            body[:0] = ["global hits", "x = 0"] + ["ticks = ticking()"] * ("ticks" in str(body))
            lines += [header, *(f"    {each}" for each in body)]
    return "\n".join(lines)


def holdings_by_step(names, section, dice, monkeypatch):
    takes, steps = [], []

    def used(mode):
        steps[-1].add(len(takes) if written.lock.held.mode >= mode else None)
        return 1

    def take(lock, mode, take=written.Lock.take):
        takes.append(mode)
        take(lock, mode)

    names.update(used=used, coin=lambda: dice.random() < 0.4)
    coro = names["subject"](None)
    with monkeypatch.context() as patch, pytest.raises((StopIteration, ValueError)):
        patch.setattr(written.Lock, "take", take)
        while True:
            steps.append(set())
            section.enter()
            try:
                coro.send(None)
            finally:
                section.leave()
    return steps


@pytest.mark.parametrize("has_gates", [False, True])
def test_all_uses_between_two_waits_are_in_one_holding(has_gates, tmp_path, monkeypatch):
    for seed in range(PROGRAMS // 4):
        dice, file = random.Random(seed), tmp_path / f"writer{seed}.py"
        file.write_text(generate(dice))
        names = runpy.run_path(str(file))["subject"].__globals__
        written.places.update(["hits", id(names["table"]), (id(names["Box"]), "n")])
        verdict = judge_route(names["subject"], apps=(web.Application(),))
        assert verdict.level is Level.WRITING, (seed, verdict.reason)
        section = probed_lock.section_for(verdict.locking)
        for each in names.values() if has_gates else ():
            if getattr(each, "__globals__", None) is names:
                each.__code__ = sources.gated(each.__code__)
        for _ in range(10):
            for holdings in holdings_by_step(names, section, dice, monkeypatch):
                assert len(holdings) < 2 and None not in holdings, file.read_text()

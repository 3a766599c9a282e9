"""The report's advice fits the program: it names the real cause, and asks for nothing twice."""

import textwrap
import time

import pytest

from support.build import parallel_only
from support.commands import command, write

pytestmark = [parallel_only, pytest.mark.timeout(400)]

START = """
import asyncio, sqlite3, sys
PASSES, cache, db = int(sys.argv[1]), {}, sqlite3.connect(":memory:")

def parse(n):
    return [sum(i * i % 7 for i in range(150_000))]

async def main():
    await asyncio.gather(*(job(n) for n in range(8)))
"""

CRAWL = """
    async def crawl(n):
        db.execute("select 1")
        links = parse(n)
        await asyncio.gather(*(crawl(k) for k in (2 * n, 2 * n + 1) if k < 8 * PASSES))

    async def start():
        await crawl(1)
"""


def job(body, imports=""):
    head = f"{imports}\nasync def job(n):\n    for k in range(PASSES):\n"
    return head + textwrap.indent(textwrap.dedent(body), " " * 8)


def advice_with(words, folder, source, start="main()"):
    """Run for longer and longer, until the samples and the verdicts are there for these words."""
    write(folder, "a.py", f"{START}{textwrap.dedent(source)}\nasyncio.run({start})\n")
    passes, deadline = 4, time.monotonic() + 240
    while True:
        report = command(folder, "run", "--report", "a.py", str(passes)).stderr
        first = report.partition("What holds home:\n\n")[2].partition("\n\n")[0]
        first = " ".join(first.split())
        if all(word in first for word in words):
            return first
        assert time.monotonic() < deadline, report
        passes = min(passes * 2, 32)


@pytest.mark.parametrize("start", ["crawl(1)", "start()"])
def test_a_function_that_runs_in_many_tasks_is_not_the_main_task(tmp_path, start):
    words = ["> links = parse(n)", "to_thread(parse, ...)"]
    assert "main task" not in advice_with(words, tmp_path, CRAWL, start)


def test_a_function_that_awaits_itself_is_still_the_main_task(tmp_path):
    source = """
        async def walk(n):
            db.execute("select 1")
            parse(n)
            if n < 8 * PASSES:
                await walk(n + 1)
    """
    advice_with(["> parse(n)", "The main task does this"], tmp_path, source, "walk(0)")


@pytest.mark.parametrize(
    "fill", ["value = parse(k); cache[n, k] = value", "cache[n, k] = parse(k)"]
)
def test_a_cache_is_not_told_to_store_later(tmp_path, fill):
    body = "await asyncio.to_thread(int)\nif (n, k) not in cache:\n    "
    words = ["parse(k) Mostly", "changes the shared cache", "to_thread(parse", "the same entry"]
    advice = advice_with(words, tmp_path, job(body + fill.replace("; ", "\n    ")))
    assert "later statement" not in advice


def test_a_store_that_ends_a_helper_is_told_where_to_go(tmp_path):
    helper = "def fill(key):\n    value = parse(key)\n    cache[key] = value\n"
    source = job("await asyncio.to_thread(int)\nfill((n, k))", helper)
    advice_with(["later statement", "in job itself, after all of line 16"], tmp_path, source)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (job("db.execute('select 1')\nparse(k)\nawait asyncio.sleep(0)"), "wait for I/O"),
        (job("await asyncio.to_thread(db.__sizeof__)\nparse(k)", "import marshal"), "marshal"),
        (
            job("await asyncio.to_thread(int)\nif db: got = parse(k)\ncache[n] = lambda: got"),
            "a nested function also uses the variable got",
        ),
    ],
    ids=["no-io", "not-split", "closure"],
)
def test_a_statement_without_a_verdict_is_given_its_cause(tmp_path, source, cause):
    advice_with(["parse(k) Mostly", "It cannot leave by itself", cause], tmp_path, source)


@pytest.mark.parametrize(
    "call",
    [
        "asyncio.to_thread(str, parse(k))",
        "asyncio.get_running_loop().run_in_executor(None, str, parse(k))",
    ],
    ids=["to_thread", "executor"],
)
def test_a_line_that_uses_a_thread_is_not_told_to(tmp_path, call):
    source = job(f"db.execute('select 1')\nawait {call}")
    advice = advice_with([f"> await {call}", "Its arguments"], tmp_path, source)
    assert "to_thread" not in advice.partition("Mostly in")[2]


def test_a_line_that_uses_the_loop_is_not_told_to_use_a_thread(tmp_path):
    source = job("await asyncio.sleep(0)\nfor _ in range(20_000): wire.put_nowait(k)")
    source += "\nwire = asyncio.Queue()"
    advice_with(["put_nowait", "Mostly in asyncio", "would not be safe"], tmp_path, source)


@pytest.mark.parametrize(("head", "end"), [("try:", "except OSError: pass"), ("with db:", "")])
def test_the_work_in_a_block_is_quoted(tmp_path, head, end):
    body = f"""
        await asyncio.to_thread(int)
        {head}
            value = parse(k)
            db.execute("select 1")
        {end}
    """
    advice = advice_with(["> value = parse(k)", "leaves only as a whole"], tmp_path, job(body))
    assert "a statement of its own" not in advice

"""gmploop.stats(), gmploop.report() and the example that exports to Prometheus."""

import asyncio
import dataclasses
import json
import sys
import threading
import time
from pathlib import Path

import aiohttp
import pytest
from aiohttp import web

import gmploop
from gmploop.diagnostics.rows import rows_of
from gmploop.diagnostics.snapshot import Latency
from support.build import IN_PARALLEL
from support.commands import environment, fetch
from support.services import HOST, free_port, require_library, server_process

pytestmark = pytest.mark.gmploop_only

hits = 0


async def nap():
    time.sleep(0.002)


async def hold(release):
    release.wait(120)


async def until(condition):
    async with asyncio.timeout(90):
        while not condition(gmploop.stats()):
            await asyncio.sleep(0.002)


async def test_a_loop_with_nothing_isolated_has_no_ps():
    await asyncio.sleep(0.02)
    await until(lambda stats: stats.home.share < 0.99)  # A late timer lets it sleep not at all.
    stats = gmploop.stats()
    assert (stats.procs, stats.ps, stats.steps_away, stats.handoffs) == (4, (), 0, 0)
    assert stats.latency.quantile(0.99) == 0
    assert stats.home.rounds >= 2
    assert 0 < stats.home.awake_time < stats.run_time
    assert 0 < stats.home.share < 1
    with pytest.raises(dataclasses.FrozenInstanceError):
        stats.home.share = 0


async def test_every_step_away_is_counted_with_its_wait():
    await asyncio.gather(*(gmploop.go(nap()) for _ in range(20)))
    await until(lambda stats: stats.latency.buckets and sum(p.busy_time for p in stats.ps) > 0)
    await until(lambda stats: stats.latency.buckets[-1][1] == stats.steps_away >= 20)
    stats = gmploop.stats()
    assert stats.steps_away == sum(p.steps for p in stats.ps)
    assert 0 < stats.latency.quantile(0.5) <= stats.latency.quantile(1)


async def test_threads_are_counted_by_state():
    release = gmploop.threadsafe(threading.Event())
    waits = [gmploop.go(hold(release)) for _ in range(3)]
    waits += [asyncio.get_running_loop().run_in_executor(None, release.wait, 120) for _ in range(2)]
    try:
        await until(lambda stats: (stats.threads.blocked, stats.threads.executor) == (3, 2))
        await until(lambda stats: stats.handoffs >= 3)  # Counted a moment after `blocked`.
    finally:
        release.set()
        await asyncio.gather(*waits)
    await until(lambda stats: stats.threads.blocked == stats.threads.executor == 0)
    await until(lambda stats: stats.threads.cached > 0)


def test_any_thread_may_ask_about_a_given_loop(loop):
    assert gmploop.stats(loop).run_time == 0
    assert loop.run_until_complete(asyncio.to_thread(gmploop.stats, loop)).run_time > 0
    with pytest.raises(RuntimeError, match="must be called at home"):
        loop.run_until_complete(asyncio.to_thread(gmploop.report, loop))
    loop.run_until_complete(loop.shutdown_default_executor())


@pytest.mark.parametrize("function", [gmploop.stats, gmploop.report])
def test_other_loops_are_refused(function):
    async def ask():
        function()

    with pytest.raises(RuntimeError, match="no running event loop"):
        function()
    with (
        asyncio.Runner(loop_factory=asyncio.SelectorEventLoop) as runner,
        pytest.raises(RuntimeError, match="needs a gmploop loop, not asyncio"),
    ):
        runner.run(ask())


def test_quantiles():
    latency = Latency(((1e-6, 0), (2e-6, 90), (4e-6, 90), (8e-6, 100)))
    assert [latency.quantile(share) for share in (0, 0.9, 0.91, 1)] == [2e-6, 2e-6, 8e-6, 8e-6]
    with pytest.raises(ValueError, match="from 0 to 1"):
        latency.quantile(99)


async def free(request):
    return web.Response(text="free")


async def count(request):
    global hits
    hits = [request.path]
    return web.Response(text=str(hits))


async def tally(numbers):
    global hits
    for number in range(numbers):
        hits = [abs(number)]


async def test_report_puts_the_route_with_most_time_at_home_first():
    while not any(row.name == "task tally" for row in rows_of(asyncio.get_running_loop(), [])):
        await asyncio.gather(tally(10), tally(10))  # Home may not wait for their verdict.
    app = web.Application()
    app.add_routes([web.get("/free", free), web.post("/unused", count), web.get("/count", count)])
    runner = web.AppRunner(app)
    await runner.setup()
    await web.TCPSite(runner, HOST, 0).start()
    async with (
        aiohttp.ClientSession(f"http://{HOST}:{runner.addresses[0][1]}") as session,
        session.get("/count") as response,
    ):
        await response.read()
    report = gmploop.report()
    await runner.cleanup()

    first, rows = report.rows[0], {row.name: row for row in report.rows}
    assert (first.name, first.verdict, first.runs) == ("GET /count", "home", "home")
    assert first.seconds_at_home > 0 == rows["POST /unused"].seconds_at_home
    assert (first.reason.file, first.reason.name) == (__file__, "hits")
    assert rows["GET /free"].reason is None or rows["GET /free"].verdict == "reading"
    assert rows["task tally"].verdict == "home"
    assert f"{Path(__file__).name}:{first.reason.line} " in str(report).splitlines()[1]
    assert json.loads(json.dumps(report.as_dict()))["rows"][0]["reason"]["name"] == "hits"


def test_prometheus_example():
    parser = require_library("prometheus_client.parser")
    port = free_port()
    example = Path(__file__).parents[2] / "examples" / "prometheus_metrics.py"
    with server_process([sys.executable, example, "--port", str(port)], port, env=environment()):
        deadline = time.monotonic() + 80
        while True:  # Requests are served at home until their verdict is there.
            assert {fetch(port, "/work") for _ in range(5)} == {"2666466670000"}
            families = parser.text_string_to_metric_families(fetch(port, "/metrics"))
            values = {each.name: [sample.value for sample in each.samples] for each in families}
            if not IN_PARALLEL or sum(values["gmploop_p_steps"]) >= 4:
                break
            assert time.monotonic() < deadline, values
    assert values["gmploop_home_awake_seconds"][0] > 0
    assert len(values["gmploop_threads"]) == 6
    assert values["gmploop_latency_seconds"] == sorted(values["gmploop_latency_seconds"])

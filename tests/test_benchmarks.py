"""The benchmark harness runs, and its arithmetic is right. Nothing here judges a speed."""

import json
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from benchmarks import demo, load, report
from benchmarks.machine import INTERPRETER, PROJECT
from benchmarks.measures import Conversation, Http, Program
from benchmarks.row import Row, Target, advantage, errors, judge, summarise
from benchmarks.table import ROWS
from support.services import require_program


def run(module, *arguments):
    command = [sys.executable, "-m", module, *arguments]
    return subprocess.run(command, cwd=PROJECT, capture_output=True, text=True, timeout=100)


def result_of(metric, ours, theirs, *, targets=(), our_errors=0):
    samples = {
        "gmploop": [{metric: value, "errors": our_errors} for value in ours],
        "uvloop": [{metric: value, "errors": 0} for value in theirs],
    }
    return summarise(samples, targets)


def test_ratios_are_taken_within_rounds():
    # The ratio of the medians would be 1.
    assert advantage(result_of("rate", [2, 4, 3], [1, 3, 6]), "uvloop") == pytest.approx(4 / 3)
    latencies = result_of("p99", [2], [10], targets=[Target(1, "uvloop", "p99")])
    assert advantage(latencies, "uvloop", "p99") == pytest.approx(5)


def test_a_target_needs_its_ratio_its_peer_and_no_errors():
    targets = [Target(2, "uvloop"), Target(2.1, "uvloop"), Target(1, "zuvloop")]

    def verdicts(our_errors):
        result = result_of("rate", [4], [2], targets=targets, our_errors=our_errors)
        return [verdict for _, _, verdict in judge(result)]

    assert verdicts(0) == ["met", "missed", "not measured"]
    assert verdicts(1) == ["missed", "missed", "not measured"]


def test_rows_have_their_own_names_and_real_peers():
    assert len({row.name for row in ROWS}) == len(ROWS)
    for row in ROWS:
        peers = {target.peer for target in row.targets + row.gil_targets}
        assert peers <= set(row.measure.contenders()), row.name


def test_runs_merge_and_the_report_keeps_written_text(tmp_path):
    require_program("wrk")
    saved, page = tmp_path / "results.json", tmp_path / "benchmarks.md"
    brief = ["--rounds=1", "--seconds=0.3", "--loops=gmploop,asyncio", f"--results={saved}"]
    for names in (["sleep-zero", "echo-stream"], ["http-blocking"]):
        done = run("benchmarks", *names, *brief)
        assert done.returncode == 0, done.stdout + done.stderr
    rows = json.loads(saved.read_text())[INTERPRETER]
    assert list(rows) == ["http-blocking", "echo-stream", "home-sleep-zero"]
    assert len(saved.read_text().splitlines()) == len(rows) + 4  # Two pairs of braces.
    assert all(advantage(result, "asyncio") for result in rows.values())

    page.write_text(f"Before\n\n{report.BEGIN}\nStale\n{report.END}\n\nAfter\n")
    done = run("benchmarks.report", f"--results={saved}", f"--docs={tmp_path}")
    assert done.returncode == 0, done.stderr
    text = page.read_text()
    assert text.startswith("Before\n") and text.endswith("\nAfter\n") and "Stale" not in text
    assert all(result["title"] in text for result in rows.values())
    assert "gmploop" in ElementTree.parse(tmp_path / "chart.svg").getroot().itertext()


@pytest.mark.parametrize(("path", "wrong"), [("/rows", False), ("/absent", True)])
@pytest.mark.parametrize("generator", ["wrk", "python"])
def test_load_generators_count_wrong_answers(generator, path, wrong):
    if generator == "wrk":
        require_program("wrk")
    measure = Http(path) if generator == "wrk" else Conversation(load.http_get(path))
    result = Row("row", "Row", measure).run(["asyncio"], rounds=1, seconds=0.3)
    assert not result["failures"]
    assert bool(errors(result, "asyncio")) == wrong


def test_a_crashed_contender_is_recorded_as_failed():
    result = Row("row", "Row", Program("tasks:absent")).run(["asyncio"], rounds=2, seconds=0.1)
    assert (result["medians"], result["failures"]) == ({}, {"asyncio": "exited"})


def test_a_pattern_that_matches_nothing_is_refused():
    done = run("benchmarks", "absent")
    assert done.returncode == 2
    assert "no row matches 'absent'" in done.stderr


def test_the_demo_divides_its_tables_figures_and_warns_of_a_busy_machine(monkeypatch, capsys):
    rates = {"asyncio": 100, "uvloop": 125, "gmploop": 200}
    result = {"medians": {name: {"rate": rate} for name, rate in rates.items()}}
    assert demo.ratios(result) == "gmploop: 2.00x asyncio, 1.60x uvloop"
    for percent in 0, 100:
        loads = [percent] * demo.psutil.cpu_count()
        monkeypatch.setattr(demo.psutil, "cpu_percent", lambda loads=loads, **_: loads)
        demo.warn_if_busy()
        assert ("WARNING" in capsys.readouterr().out) == bool(percent)

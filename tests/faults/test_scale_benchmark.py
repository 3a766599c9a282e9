"""The scale benchmark runs, at a size too small for its verdicts to mean anything."""

import subprocess
import sys

from benchmarks import scale
from benchmarks.machine import PROJECT


def test_the_scale_benchmark_prints_a_table_for_each_load():
    loads = ["protocol-connections", "go-timers"]
    command = [sys.executable, "-m", "benchmarks.scale", *loads, "--procs=2", "--share=0.001"]
    done = subprocess.run(command, cwd=PROJECT, capture_output=True, text=True, timeout=100)
    assert done.stdout.count("| procs=2 ") == len(loads), done.stderr


def test_growth_beyond_asyncios_and_a_large_connection_are_both_refused(monkeypatch):
    def verdict(microseconds, size):
        def measure(procs, count):
            return scale.PerItem(
                microseconds if procs and count == 100 else 1, size if procs else 1
            )

        monkeypatch.setitem(scale.LOADS, "load", scale.Load(100, measure, most_memory=1.2))
        return scale.check("load", [2], 1)

    assert [verdict(1.4, 1.1), verdict(1.6, 1.1), verdict(1.4, 1.3)] == [True, False, False]

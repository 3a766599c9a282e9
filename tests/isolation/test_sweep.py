import subprocess
import sys
from pathlib import Path

SAMPLE = """
import argparse, decimal, email.parser, statistics, tarfile, yarl
from isolation.sweep import functions_of, sweep
modules = {"argparse", "statistics", "tarfile", "email", "asyncio", "yarl", "dataclasses"}
counts, faults, _ = sweep(functions_of(modules))
assert not faults, faults[:20]
assert counts["PRIVATE"] > 300 and counts["HOME"] > 300, counts
"""


def test_a_sample_of_real_code_is_judged_without_a_fault_and_without_running():
    tests = Path(__file__).parent.parent
    code = f"import sys; sys.path[:0] = {[str(tests), str(tests.parent)]}{SAMPLE}"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=100)
    assert done.returncode == 0, done.stderr

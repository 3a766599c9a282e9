"""Runs each example as its reader would."""

import json
import re
import signal
import subprocess
import sys
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from support.services import HOST, free_port, nginx, server_process

EXAMPLES = Path(__file__).parent.parent / "examples"


def run(example, *arguments, status=0):
    command = [sys.executable, EXAMPLES / example, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=100)
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr
    return done


def test_hello_counts_every_hit_beside_parallel_requests():
    port = free_port()
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def fetch(path):
        with opener.open(f"http://{HOST}:{port}{path}", timeout=30) as response:
            return response.read()

    command = [sys.executable, EXAMPLES / "hello.py", "--port", str(port)]
    with server_process(command, port) as server:
        assert fetch("/") == b"Hello, world\n"
        with ThreadPoolExecutor(8) as clients:
            answers = list(map(json.loads, clients.map(fetch, ["/hits", "/primes/2000"] * 100)))
        assert sorted(answer["hits"] for answer in answers[::2]) == list(range(1, 101))
        assert answers[1::2] == [{"primes": 303}] * 100
        server.send_signal(signal.SIGTERM)
        assert server.wait(30) == 0


def test_cpu_gather():
    first_line = run("cpu_gather.py").stdout.splitlines()[0]
    assert first_line == "156159 has the longest Collatz chain up to 200000: 382 steps"


def test_blocking_handler():
    assert run("blocking_handler.py").stdout.startswith("20 requests done")


def test_pipeline():
    assert run("pipeline.py").stdout == "17984 primes below 200000\n"


def test_load_test_reports_progress_and_percentiles():
    with nginx("return 200 hello;") as url:
        done = run("load_test.py", url, "--users", "4", "--seconds", "1")
    assert re.search(r"\d+ requests +0 errors", done.stderr)
    assert re.match(r"[1-9]\d* requests, 0 errors", done.stdout)
    percentiles = [float(found) for found in re.findall(r"p\d\d ([\d.]+) ms", done.stdout)]
    assert len(percentiles) == 3
    assert percentiles == sorted(percentiles)


def test_load_test_counts_failures():
    with nginx("return 503;") as url:
        done = run("load_test.py", url, "--users", "2", "--seconds", "0.5", status=1)
    assert re.match(r"0 requests, [1-9]\d* errors", done.stdout)

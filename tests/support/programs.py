"""Runs small programs in child processes, for whatever would end or disturb pytest."""

import contextlib
import subprocess
import sys
import textwrap

import pytest

from support.loops import import_name

PRELUDE = """
import asyncio, os, pkgutil, signal, sys, threading, time
import gmploop

signal.signal(signal.SIGINT, signal.default_int_handler)
factory = pkgutil.resolve_name(sys.argv[1])
start = gmploop.go if "gmploop" in sys.argv[1] else asyncio.create_task

def run(coroutine):
    with asyncio.Runner(loop_factory=factory) as runner:
        return runner.run(coroutine)
"""


@pytest.fixture
def program(loop_factory):
    """Start a Python program that has PRELUDE's names, on the loop under test."""
    with contextlib.ExitStack() as stack:

        def start(source, **options):
            source = PRELUDE + textwrap.dedent(source)
            command = [sys.executable, "-uc", source, import_name(loop_factory)]
            child = subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options)
            stack.enter_context(child)
            stack.callback(child.kill)
            return child

        yield start


@pytest.fixture
def output_of(program):
    """Run such a program to its end, and return all that it wrote, errors included."""

    def run(source):
        child = program(source, stderr=subprocess.STDOUT)
        output = child.communicate(timeout=30)[0]
        assert child.returncode == 0, output
        return output

    return run

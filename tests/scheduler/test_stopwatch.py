"""A step counts as blocking only if another thread could have used its core."""

import sys
import time

import pytest

from gmploop.scheduler.cost import Cost, Stopwatch


def blocks(*, computing, sleeping):
    cost, stopwatch, began = Cost(""), Stopwatch(), time.monotonic()
    stopwatch.start(may_block=True)
    until = time.thread_time() + computing
    while time.thread_time() < until:
        pass
    time.sleep(sleeping)
    stopwatch.record(cost, time.monotonic() - began, may_block=True, is_sample=True)
    return cost.sometimes_blocks()


def test_a_step_that_mostly_sleeps_blocks():
    assert blocks(computing=0.001, sleeping=0.02)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux counts a thread's sleeps")
def test_a_long_computation_with_a_brief_sleep_does_not_block():
    assert not blocks(computing=0.2, sleeping=0.001)

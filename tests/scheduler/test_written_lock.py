"""The lock on written data, under many interleavings."""

import os

import pytest
import simulation
from plays import require

from gmploop.isolation.domain import written
from gmploop.isolation.domain.written import READ, WRITE

SCHEDULES = int(os.environ.get("SCHEDULES", "25")) * 4


def perform(seed):
    world, inside = simulation.World(seed), []

    def use(lock):
        for _ in range(4):
            for mode in world.random.choice([[READ], [WRITE], [READ, WRITE]]):
                lock.take(mode)
                inside.append(mode)
                world.preempt()
                require(len(inside) == 1 or WRITE not in inside, "a writer ran beside another")
                inside.remove(mode)
            lock.release()

    def main():
        lock = written.Lock()
        for _ in range(3):
            world.spawn(lambda: use(lock))

    world.run(main)


@pytest.fixture(autouse=True)
def _simulated(monkeypatch):
    monkeypatch.setattr(simulation, "_MODULES", [*simulation._MODULES, written])


def test_a_writer_is_alone_and_nobody_waits_for_ever():
    for seed in range(SCHEDULES):
        perform(seed)


class Forgetful(set):
    def add(self, reader):
        pass


@pytest.mark.parametrize(
    ("field", "value", "symptom"),
    [("_readers", Forgetful(), "beside another"), ("_is_wanted", False, "deadlock")],
)
def test_a_planted_bug_is_caught(field, value, symptom, monkeypatch):
    stuck = property(lambda _: value, lambda *_: None)
    monkeypatch.setattr(written.Lock, field, stuck, raising=False)
    with pytest.raises(simulation.Broken, match=symptom):
        for seed in range(1000):
            perform(seed)

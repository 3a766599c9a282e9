"""The real scheduler under many interleavings. SCHEDULES and SCHEDULE_SEED say which ones."""

import os

import plays
import pytest
from planted import BUGS
from simulation import Broken

SCHEDULES = int(os.environ.get("SCHEDULES", "25"))
FIRST_SEED = int(os.environ.get("SCHEDULE_SEED", "0"))

# A play that fails leaves its coroutines where they are.
pytestmark = pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")


@pytest.mark.timeout(120 + SCHEDULES)
@pytest.mark.parametrize("play", plays.PLAYS)
def test_every_schedule_keeps_the_invariants(play):
    print(f"{SCHEDULES} schedules from seed {FIRST_SEED}")
    for seed in range(FIRST_SEED, FIRST_SEED + SCHEDULES):
        plays.perform(play, seed)


@pytest.mark.parametrize("play", plays.PLAYS)
def test_a_seed_replays_its_schedule(play):
    assert plays.perform(play, 7) == plays.perform(play, 7)


@pytest.mark.parametrize(
    ("bug", "owner", "method", "play", "symptom"), BUGS, ids=[bug[0].__name__ for bug in BUGS]
)
def test_a_planted_bug_is_caught(monkeypatch, bug, owner, method, play, symptom):
    monkeypatch.setattr(owner, method, bug)
    with pytest.raises((Broken, RuntimeError, TimeoutError), match=symptom) as caught:
        for seed in range(1000):
            plays.perform(getattr(plays, play), seed)
    assert "SCHEDULE_SEED=" in caught.value.__notes__[0]

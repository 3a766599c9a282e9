import os
import random

import pytest

from gmploop.isolation import Level
from isolation import attempts


@pytest.mark.parametrize(
    ("attempt", "count"),
    [(attempts.to_write, 250), (attempts.to_bind_late, 100), (attempts.to_rebind, 150)],
)
def test_no_generated_program_gets_too_free_a_verdict(attempt, count):
    """A failure shows its seed. GMPLOOP_SEED=random tries new ones."""
    seed = os.environ.get("GMPLOOP_SEED", "0")
    first = random.randrange(10**9) if seed == "random" else int(seed)
    outcomes = attempts.attempt_many(attempt, range(first, first + count))
    assert outcomes[Level.READING] > count / 3  # Many chains were followed, and not just refused.

import os
import random

import pytest

from gmploop.isolation import Level
from isolation import attempts


@pytest.mark.parametrize(
    ("attempt", "count", "usual"),
    [
        (attempts.to_write, 250, Level.READING),
        (attempts.to_bind_late, 100, Level.HOME),
        (attempts.to_rebind, 150, Level.READING),
    ],
)
def test_no_generated_program_gets_too_free_a_verdict(attempt, count, usual):
    """A failure shows its seed. GMPLOOP_SEED=random tries new ones."""
    seed = os.environ.get("GMPLOOP_SEED", "0")
    first = random.randrange(10**9) if seed == "random" else int(seed)
    outcomes = attempts.attempt_many(attempt, range(first, first + count))
    assert outcomes[usual] > count / 2  # Most chains work, and are followed and not just refused.

import os
import random

from gmploop.isolation import Level
from isolation import attempts

COUNT = 250


def test_no_generated_program_gets_too_free_a_verdict():
    """A failure shows its seed. GMPLOOP_SEED=random tries new ones."""
    seed = os.environ.get("GMPLOOP_SEED", "0")
    first = random.randrange(10**9) if seed == "random" else int(seed)
    outcomes = attempts.attempt_many(range(first, first + COUNT))
    assert outcomes[Level.READING] > COUNT / 2  # Most chains were followed, and not just refused.

"""A fixed amount of pure Python."""

# About a millisecond on the machine that docs/benchmarks.md describes.
STEPS_PER_MILLISECOND = 25_000


def compute(milliseconds: int) -> int:
    total = 0
    for step in range(milliseconds * STEPS_PER_MILLISECOND):
        total = (total + step * step) % 1_000_003
    return total

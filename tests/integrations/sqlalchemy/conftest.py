import pytest


@pytest.fixture(scope="module")
def no_cost_rule():
    """Loops made in this module send away all that may leave home."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GMPLOOP_COST_RULE", "off")
        patch.setattr("gmploop.scheduler.turns._NEGLIGIBLE", 1000)
        yield

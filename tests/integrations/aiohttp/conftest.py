import pytest
from webtools import is_known


@pytest.fixture(autouse=True)
def _only_results_on_an_unknown_aiohttp(request):
    if not is_known and request.node.get_closest_marker("gmploop_only"):
        pytest.skip("this aiohttp has not been read, so nothing leaves home")


@pytest.fixture(autouse=True)
def _patience_with_a_busy_machine(monkeypatch):
    monkeypatch.setattr("gmploop.io.judgement._LONGEST_WAIT", 20)


@pytest.fixture(scope="module")
def no_cost_rule():
    """Loops made in this module send away all that may leave home."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GMPLOOP_COST_RULE", "off")
        yield

import pytest


@pytest.fixture(autouse=True)
def _spread_everything(request, monkeypatch):
    """Send all that may leave home, unless the test is about what is worth sending."""
    about_cost = request.module.__name__.endswith("test_task_placement")
    monkeypatch.setenv("GMPLOOP_COST_RULE", "on" if about_cost else "off")

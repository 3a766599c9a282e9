import pytest

from gmploop.placement.sites import Site


def _forget_all_but_probes(site, forget=Site.forget):
    """A slow round makes a site start afresh, and the tests count on `probes` to see who left."""
    probes = getattr(site, "probes", 0)
    forget(site)
    site.probes = probes


@pytest.fixture(autouse=True)
def _spread_everything(request, monkeypatch):
    """Send all that may leave home, unless the test is about what is worth sending."""
    about_cost = request.module.__name__.endswith(("test_task_placement", "test_home_first"))
    monkeypatch.setenv("GMPLOOP_COST_RULE", "on" if about_cost else "off")
    if not about_cost:
        monkeypatch.setattr(Site, "forget", _forget_all_but_probes)

"""Fixtures for the tests of shared HTTP clients."""

import pytest

from support.backend import backend
from support.network import tls_contexts


@pytest.fixture
def _no_earlier_verdicts(monkeypatch):
    """A function that meets a new client every time is soon left at home."""
    monkeypatch.setattr("gmploop.isolation.tasks._tasks", {})


@pytest.fixture
def server():
    with backend() as server:
        yield server


@pytest.fixture(params=["http", "https"])
def either(request):
    with backend(tls_contexts()[0] if request.param == "https" else None) as server:
        yield server

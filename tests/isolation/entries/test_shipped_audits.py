"""Each entry that comes with gmploop passes its audit, if its library is installed."""

import importlib.util

import pytest

from gmploop.isolation.entries.shipped import ENTRIES
from isolation.entries.test_audit import audit


@pytest.mark.timeout(300)
def test_entries_of_the_installed_libraries_pass():
    installed = [entry.name for entry in ENTRIES if importlib.util.find_spec(entry.name)]
    done = audit(*installed)
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count(": ok, ") == len(installed)


def test_each_entry_has_a_sample_or_says_why_it_is_not_safe():
    assert [entry.name for entry in ENTRIES if not (entry.sample or entry.unsafe)] == []

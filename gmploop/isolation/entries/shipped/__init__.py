"""The entries that come with gmploop. None of these modules imports a library."""

from gmploop.isolation.entries.shipped import data, logs, markup, security, text, validation

ENTRIES = tuple(
    e for part in (data, logs, markup, security, text, validation) for e in part.ENTRIES
)

"""Where the analyser finds the library tables that are kept outside it.

The analyser is slow to import and many programs never need it, so this list stands apart from it.
"""

tables: dict[str, tuple[str, ...]] = {}
"""For each package, the modules whose `LIBRARY` to load once that package has been imported.

`gmploop.integrations` fills it during `import gmploop`. It does not change afterwards.
"""

wants_all_reasons = False
"""Whether a verdict of HOME should list all of its reasons. Set once a report is wanted."""

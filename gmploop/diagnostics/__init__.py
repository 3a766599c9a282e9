"""Statistics, reports and warnings about a loop. Nothing in this package decides where code runs.

- `snapshot` has the records of `gmploop.stats()`.
- `rows` has those of `gmploop.report()`, and `report_text` lays them out.
- `observer` attaches the rest to a running loop: the three `*_warning` modules, `schedtrace`,
  `timeline`, and debug mode's `verdict_check`.
"""

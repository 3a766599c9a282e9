"""Statistics, reports and warnings about a loop. Nothing in this package decides where code runs.

- `snapshot` has the records of `gmploop.stats()`, and `rows` those of `gmploop.report()`.
- A report is measured. `sampler` looks at the threads through `stacks`. `findings` adds that up by
  route and statement, with `outline`. `advice`, `blockers` and `unjudged` say why a statement held
  home. `measuring` puts it all together, and `report_text` and `report_page` lay it out.
- `observer` attaches the rest to a running loop: the three `*_warning` modules, `schedtrace`,
  `timeline`, and debug mode's `verdict_check`.
"""

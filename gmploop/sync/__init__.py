"""`go()`, channels, `select` and `Lock`, and how they wait."""

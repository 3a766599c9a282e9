"""Runs other projects' test suites on stock asyncio and on gmploop: ``python -m outside``."""

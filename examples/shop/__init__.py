"""A small shop on aiohttp, PostgreSQL and Redis. `scripts/shop` starts it with its servers."""

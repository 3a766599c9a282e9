"""All that gmploop knows of asyncpg. `table` is for the analyser, and the rest is the adapter."""

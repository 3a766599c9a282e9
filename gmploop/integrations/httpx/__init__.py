"""httpx's `AsyncClient`: `table` describes it, and `connections` shares its pool."""

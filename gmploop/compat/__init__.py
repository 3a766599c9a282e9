"""What gmploop knows of CPython's and asyncio's private parts, and of library versions."""

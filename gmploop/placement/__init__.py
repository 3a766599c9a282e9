"""Runs the coroutines of asyncio's own Tasks away from the G that made them."""

"""An asyncio event loop with Go's G/M/P scheduler."""

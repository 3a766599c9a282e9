"""asyncio's I/O on top of the scheduler: listeners, transports, TLS and the executor."""

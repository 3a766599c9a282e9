"""Ordinary asyncio programs. Apart from ``channels``, none knows which loop runs it.

A server is a coroutine function that takes listening sockets and returns once it is serving.
A program is one that does a batch of work and returns how many operations that was, or the
latency of each.
"""

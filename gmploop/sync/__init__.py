"""`go()`, channels, `select` and `Lock`, and how they wait.

An object is *bound* if only the loop's thread may use it, as with a future or an `asyncio.Queue`.
"""

"""aiohttp's server and parsers, read against 3.13 and 3.14.5.

Every private name of aiohttp that the loop uses is in this package.
"""

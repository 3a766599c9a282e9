"""aiohttp's server and parsers. Ask `originals` before importing any other module from here.

Every private name of aiohttp that the loop uses is in this package.
"""

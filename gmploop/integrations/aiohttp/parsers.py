"""Keeps aiohttp's C parsers from using freed memory, by letting only one of them run at a time.

They share a cache of the header names that `aiohttp.hdrs` lacks, such as most of a browser's.
Without the GIL, one thread may empty it, or replace an entry, while another holds a borrowed
reference into it.
"""

import os
import threading
from typing import Any

from aiohttp import client_proto, http_parser, web_protocol

from gmploop.compat import runtime

_lock = threading.RLock()  # A parser can call its protocol, which can call the parser.


def _renew_lock() -> None:
    global _lock
    _lock = threading.RLock()


os.register_at_fork(after_in_child=_renew_lock)  # The thread that held it may be gone.


def _guarded(parser: Any) -> type:
    feed_data, feed_eof = parser.feed_data, parser.feed_eof

    class Guarded(parser):  # type: ignore[misc]
        __slots__ = ()

        def feed_data(self, data: bytes) -> Any:
            with _lock:
                return feed_data(self, data)

        def feed_eof(self) -> Any:  # It looks up the last name of an unfinished head.
            with _lock:
                return feed_eof(self)

    Guarded.__name__ = Guarded.__qualname__ = parser.__name__
    return Guarded


def _parsed_name(name: str) -> object:
    parser = vars(http_parser)["HttpRequestParserC"](None, None, 0)
    [(message, _)], *_ = parser.feed_data(f"GET / HTTP/1.0\r\n{name}: 1\r\n\r\n".encode())
    return next(iter(message.headers))


def _has_cache() -> bool:
    """It came with aiohttp 3.14.4, and only the C parsers have it."""
    if not hasattr(http_parser, "HttpRequestParserC"):
        return False
    with _lock:
        return _parsed_name("X-Gmploop") is _parsed_name("X-Gmploop")


def install() -> None:
    parsers = (web_protocol, "HttpRequestParser"), (client_proto, "HttpResponseParser")
    if runtime.runs_in_parallel() and _has_cache():
        for module, name in parsers:
            if (parser := getattr(module, name)) is getattr(http_parser, f"{name}C"):
                setattr(module, name, _guarded(parser))

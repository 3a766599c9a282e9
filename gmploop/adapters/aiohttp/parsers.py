"""Keeps aiohttp's C parsers from using freed memory.

They share a cache of the header names that `aiohttp.hdrs` lacks. One thread may empty it while
another holds a borrowed reference into it. So data that could hold such a name is parsed under a
lock.
"""

import re
import threading
from typing import Any

from aiohttp import client_proto, hdrs, http_parser, web_protocol
from multidict import istr

from gmploop import interpreter

# An RLock, because a parser can call its protocol, which can call the parser.
_lock = threading.RLock()

_COMMON = (
    "Host User-Agent Accept Accept-Encoding Connection Content-Type Content-Length Date Server"
)
_KNOWN = [str(name) for name in vars(hdrs).values() if type(name) is istr]
_NAMES = "|".join(dict.fromkeys([*_COMMON.split(), *map(re.escape, _KNOWN)]))
_is_head_of_known_names = re.compile(
    rf"[^\n]*+\n(?:(?:{_NAMES}):[^\n]*+\n)*+\r\n".encode(), re.IGNORECASE
).fullmatch


def _guarded(parser: Any) -> type:
    feed = parser.feed_data

    class Guarded(parser):  # type: ignore[misc]
        # After any other data, the first line of the next might be the rest of a header.
        _after_a_head = True

        def feed_data(self, data: bytes) -> Any:
            safe = self._after_a_head
            self._after_a_head = _is_head_of_known_names(data) is not None
            if safe and self._after_a_head:
                return feed(self, data)
            with _lock:
                return feed(self, data)

    Guarded.__name__ = Guarded.__qualname__ = parser.__name__
    return Guarded


def install() -> None:
    for module, name in (web_protocol, "HttpRequestParser"), (client_proto, "HttpResponseParser"):
        parser = getattr(module, name)
        if parser is getattr(http_parser, f"{name}C", None) and interpreter.runs_in_parallel():
            setattr(module, name, _guarded(parser))

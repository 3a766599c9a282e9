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

from gmploop import interpreter, refcounts

# An RLock, because a parser can call its protocol, which can call the parser.
_lock = threading.RLock()

_COMMON = (
    "Host User-Agent Accept Accept-Encoding Connection Content-Type Content-Length Date Server"
)
_KNOWN = [str(name) for name in vars(hdrs).values() if type(name) is istr]
_NAMES = "|".join(dict.fromkeys([*_COMMON.split(), *map(re.escape, _KNOWN)]))
_head_of_known_names = re.compile(
    rf"[^\n]*+\n(?:(?:{_NAMES}|{_NAMES.lower()}):[^\n]*+\n)*+\r\n".encode()
).match
_LONGEST_KEPT, _LONGEST_HEAD = 1024, 4096
_NOT_KEPT = b"Equals no data from a newline on."


def _guarded(parser: Any) -> type:
    feed = parser.feed_data

    class Guarded(parser):  # type: ignore[misc]
        __slots__ = ("_safe",)

        def __init__(self, *args: Any, **options: Any) -> None:
            super().__init__(*args, **options)
            # What followed the first line of the last data, which a client tends to repeat. None
            # if that was not safe: the first line of the next might then be the rest of a header.
            self._safe: bytes | None = _NOT_KEPT

        def feed_data(self, data: bytes) -> Any:
            before = self._safe
            rest = data[data.find(b"\n") :] if len(data) <= _LONGEST_KEPT else None
            if before and rest == before:
                return feed(self, data)
            head = _head_of_known_names(data, 0, _LONGEST_HEAD)
            safe = head is not None and data.find(b"\n", head.end()) < 0  # No line follows it.
            self._safe = (rest or _NOT_KEPT) if safe else None
            if before and self._safe:
                return feed(self, data)
            with _lock:
                return feed(self, data)

    Guarded.__name__ = Guarded.__qualname__ = parser.__name__
    return Guarded


def install() -> None:
    refcounts.share_libraries("aiohttp", "multidict", "propcache", "yarl")
    for module, name in (web_protocol, "HttpRequestParser"), (client_proto, "HttpResponseParser"):
        parser = getattr(module, name)
        if parser is getattr(http_parser, f"{name}C", None) and interpreter.runs_in_parallel():
            setattr(module, name, _guarded(parser))

"""Keeps aiohttp's C parsers from using freed memory.

They share a cache of the header names that `aiohttp.hdrs` lacks, such as most of a browser's. One
thread may empty it, or replace an entry, while another holds a borrowed reference into it. Data
whose names are all in the cache changes nothing, and is parsed under a lock of its own thread. Any
other data is parsed alone, under the locks of all threads.
"""

import os
import re
import sys
import threading
import weakref
from collections.abc import Callable
from typing import Any

from aiohttp import client_proto, http_parser, web_protocol

from gmploop.compat import runtime

# Whatever could be a header's name, even if it is in a body.
_names_in = re.compile(rb"\n([-!#-'*+.0-9A-Z^-z|~]++) *+:").findall
_LONGEST_NAME, _LONGEST_KEPT, _LONGEST_SCAN = 80, 1024, 16384  # Bytes. aiohttp caches up to 64.
_MOST_NAMES = 1024


class _Cache:
    """What is known of aiohttp's cache. Written under all the locks, and so read under any."""

    def __init__(self) -> None:
        self.alone = threading.RLock()  # Comes before the threads' locks, and guards the set.
        self.locks: weakref.WeakSet[Any] = weakref.WeakSet()
        self.names: set[bytes] = set()  # In the cache, or never put there. Replaced, not emptied.
        self._witness: object = None  # An entry that no peer sends. The cache holds it, or did.
        self._holders = 0

    def parse_alone(self, among: object, parse: Callable[..., Any], *args: object) -> Any:
        """Learn the messages' names if those that the parser saw earlier were `among` ours."""
        # A parser can call its protocol, which can call the parser. Two such threads must not wait
        # for each other.
        own = _this_thread.lock
        depth = own._recursion_count()
        for _ in range(depth):
            own.release()
        with self.alone:
            locks = list(self.locks)
            try:
                for lock in locks + [own] * depth:
                    lock.acquire()
                try:
                    result = parse(*args)
                finally:
                    self._notice_emptying()
                if among is self.names:
                    self.names.update(name for each, _ in result[0] for name, _ in each.raw_headers)
                return result
            finally:
                for lock in locks:
                    if lock._recursion_count():
                        lock.release()

    def _notice_emptying(self) -> None:
        if sys.getrefcount(self._witness) != self._holders or len(self.names) > _MOST_NAMES:
            self.names = set()
            self._witness = _cached_name(os.urandom(16).hex())
            self._holders = sys.getrefcount(self._witness)


def _cached_name(name: str) -> object:
    parser = vars(http_parser)["HttpRequestParserC"](None, None, 0)
    [(message, _)], *_ = parser.feed_data(f"GET / HTTP/1.0\r\n{name}: 1\r\n\r\n".encode())
    return next(iter(message.headers))


class _ThisThread(threading.local):
    def __init__(self) -> None:
        self.lock: Any = threading.RLock()
        with _cache.alone:
            _cache.locks.add(self.lock)


def _start_afresh() -> None:
    global _cache, _this_thread
    _cache = _Cache()
    _this_thread = _ThisThread()


_cache: _Cache
_this_thread: _ThisThread
_start_afresh()
os.register_at_fork(after_in_child=_start_afresh)


def _guarded(parser: Any) -> type:
    feed = parser.feed_data

    class Guarded(parser):  # type: ignore[misc]
        __slots__ = ("_among", "_head", "_line")

        def __init__(self, *args: Any, **options: Any) -> None:
            super().__init__(*args, **options)
            # Has every name that the parser has been given and may not have looked up yet.
            self._among: set[bytes] | None = _cache.names
            self._line = b""  # The last, unfinished one, if a name could be in it.
            self._head = b""  # The last data after its first line, if a head. Clients repeat it.

        def feed_data(self, data: bytes) -> Any:
            with _this_thread.lock:
                head = self._head
                if head and self._among is _cache.names and data[data.find(b"\n") :] == head:
                    return feed(self, data)
                text = self._line + data
                line = text[text.rfind(b"\n") :]
                self._line = line if len(line) <= _LONGEST_NAME and line[:1] == b"\n" else b""
                self._head = b""
                if self._is_familiar(text):
                    if len(data) <= _LONGEST_KEPT and data.endswith(b"\n\r\n"):
                        self._head = data[data.find(b"\n") :]
                    return feed(self, data)
            among, self._among = self._among, None
            result = _cache.parse_alone(among, feed, self, data)
            if _is_all_of(result[0], text):
                self._among = _cache.names
            return result

        def feed_eof(self) -> Any:
            with _this_thread.lock:
                if self._is_familiar(self._line + b":"):
                    return super().feed_eof()
            return _cache.parse_alone(None, super().feed_eof)

        def _is_familiar(self, text: bytes) -> bool:
            names = _cache.names
            short = len(text) <= _LONGEST_SCAN
            return self._among is names and short and names.issuperset(_names_in(text))

    Guarded.__name__ = Guarded.__qualname__ = parser.__name__
    return Guarded


def _is_all_of(messages: Any, text: bytes) -> bool:
    """Say whether the parser has come to the end of the names in this text.

    It has no older ones left: aiohttp reads nothing new while its parser has set data aside.
    """
    if len(messages) != 1 or len(text) > _LONGEST_SCAN:
        return False
    return _names_in(text) == [name for name, _ in messages[0][0].raw_headers]


def has_cache() -> bool:
    """It came with aiohttp 3.14.4, and only the C parsers have it."""
    if not hasattr(http_parser, "HttpRequestParserC"):
        return False
    name = os.urandom(16).hex()
    return bool(_cache.parse_alone(None, lambda: _cached_name(name) is _cached_name(name)))


def install() -> None:
    parsers = (web_protocol, "HttpRequestParser"), (client_proto, "HttpResponseParser")
    if runtime.runs_in_parallel() and has_cache():
        for module, name in parsers:
            if (parser := getattr(module, name)) is getattr(http_parser, f"{name}C"):
                setattr(module, name, _guarded(parser))

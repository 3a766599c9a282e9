"""Keeps aiohttp's C parsers from using freed memory.

They share a cache of the header names that `aiohttp.hdrs` lacks, such as most of a browser's. One
thread may empty it, or replace an entry, while another holds a borrowed reference into it. Data
whose names are all in the cache changes nothing, and is parsed under a lock of its own thread. Any
other data is parsed under the locks of all threads.
"""

import contextlib
import os
import re
import sys
import threading
import weakref
from collections.abc import Iterator
from typing import Any

from aiohttp import client_proto, http_parser, web_protocol

from gmploop import interpreter, refcounts

_names_in = re.compile(rb"\n([^:\n]*+)").findall
_LONGEST_KEPT, _LONGEST_HEAD = 1024, 16384  # Bytes.
_MOST_NAMES = 1024


class _Cache:
    """What is known of aiohttp's cache. Written under all the locks, and so read under any."""

    def __init__(self) -> None:
        self.alone = threading.RLock()  # Comes before the threads' locks, and guards the set.
        self.locks: weakref.WeakSet[Any] = weakref.WeakSet()
        self.names: set[bytes] = set()  # In the cache, or never put there. Replaced, not emptied.
        self._witness: object = None  # An entry that no peer sends. The cache holds it, or did.
        self._holders = 0

    @contextlib.contextmanager
    def all_locks(self) -> Iterator[None]:
        own = _this_thread.lock
        # A parser can call its protocol, which can call the parser. Two such threads must not wait
        # for each other.
        depth = own._recursion_count()
        for _ in range(depth):
            own.release()
        with self.alone, contextlib.ExitStack() as stack:
            for _ in range(depth):
                own.acquire()
            for lock in list(self.locks):
                stack.enter_context(lock)
            yield

    def learn(self, messages: Any) -> None:
        if sys.getrefcount(self._witness) != self._holders or len(self.names) > _MOST_NAMES:
            self.names = set()
            self._plant_witness()
        else:
            self.names.update(name for message, _ in messages for name, _ in message.raw_headers)

    def _plant_witness(self) -> None:
        parser = vars(http_parser)["HttpRequestParserC"](None, None, 0)
        head = f"GET / HTTP/1.0\r\n{os.urandom(16).hex()}: 1\r\n\r\n".encode()
        [self._witness] = parser.feed_data(head)[0][0][0].headers
        del parser
        self._holders = sys.getrefcount(self._witness)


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
        __slots__ = ("_among", "_in_head", "_last")

        def __init__(self, *args: Any, **options: Any) -> None:
            super().__init__(*args, **options)
            self._in_head = False  # Whether the last data may have ended among headers.
            # What followed the first line of the last head, which a client tends to repeat, and
            # the set that had all of its names.
            self._last = b""
            self._among: set[bytes] | None = None

        def feed_data(self, data: bytes) -> Any:
            with _this_thread.lock:
                if not self._in_head and (
                    (self._among is _cache.names and data[data.find(b"\n") :] == self._last)
                    or self._is_familiar(data)
                ):
                    return feed(self, data)
            self._in_head = _end_of_head(data) < 0 and (self._in_head or b"\n" in data or not data)
            with _cache.all_locks():
                messages = ()
                try:
                    messages, _, _ = result = feed(self, data)
                finally:
                    _cache.learn(messages)
                return result

        def _is_familiar(self, data: bytes) -> bool:
            if (first := data.find(b"\n")) < 0:
                return bool(data)  # Without data, a parser takes up what it has set aside.
            end, names = _end_of_head(data), _cache.names
            if end < 0 or not names.issuperset(_names_in(data, first, end)):
                return False
            if len(data) == end + 3 <= _LONGEST_KEPT:
                self._last, self._among = data[first:], names
            return True

    Guarded.__name__ = Guarded.__qualname__ = parser.__name__
    return Guarded


def _end_of_head(data: bytes) -> int:
    """Return where the first blank line is. It is -1 if there is none, or another line follows."""
    end = data.find(b"\n\r\n", 0, _LONGEST_HEAD)
    return end if end >= 0 and data.find(b"\n", end + 3) < 0 else -1


def install() -> None:
    for module, name in (web_protocol, "HttpRequestParser"), (client_proto, "HttpResponseParser"):
        parser = getattr(module, name)
        if parser is getattr(http_parser, f"{name}C", None) and interpreter.runs_in_parallel():
            setattr(module, name, _guarded(parser))
    refcounts.share_libraries("aiohttp", "multidict", "propcache", "yarl", __package__)

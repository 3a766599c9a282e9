"""Records what a span reads away from home, to learn later whether it has changed since.

The verdict lists the shared data. The files are noted by a probe at each call that opens one.
"""

from __future__ import annotations

import os
import stat
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from operator import is_not
from pathlib import Path, PosixPath
from types import BuiltinMethodType, CodeType, MethodDescriptorType, MethodType
from typing import TYPE_CHECKING, Any

from gmploop.compat import probes, recompiled
from gmploop.compat.recompiled import codes_in
from gmploop.placement.gates.waits import here

if TYPE_CHECKING:
    from gmploop.isolation.spans import Place

_OPENERS = open, Path.open, Path.read_bytes, Path.read_text
_COMPILED = BuiltinMethodType, MethodDescriptorType
_LARGEST_COPY = 16_000_000  # Bytes.

# Each is guarded by its atomic operations, and only grows.
_places: set[tuple[str, object]] = set()  # The file and position of each call that opens a file.
_probed: dict[int, CodeType] = {}  # By id.


class StaleReadError(BaseException):
    """What a span read has changed since. Gated code catches this, and runs the span again."""

    UNSET = object()

    @classmethod
    def former_values(cls, *names: str) -> list[object]:
        """For that handler: what these variables held before the span."""
        (variables,) = sys.exception().args  # type: ignore[union-attr]
        return [variables.get(name, cls.UNSET) for name in names]


def _contents(path: str | bytes) -> bytes | None:
    """None unless it is a regular file on a disk. Those in /proc have no blocks."""
    with suppress(OSError, ValueError):
        found = os.stat(path)
        if stat.S_ISREG(found.st_mode) and found.st_blocks and found.st_size < _LARGEST_COPY:
            with open(path, "rb", buffering=0) as file:
                return file.read()
    return None


class Reads:
    """Those of one span. Belongs to whoever runs its frame, except for `is_void`."""

    def __init__(self, list_data: Callable[[], list[object] | None]) -> None:
        self._list_data = list_data
        self._data: list[object] | None = None
        # Each with its contents. A file's time of change is too coarse, and mmap need not set it.
        self._files: list[tuple[str | bytes, bytes]] = []
        self.is_void = False  # Only ever set: the span has to be run again in any case.

    def begin(self) -> None:
        self._data = self._list_data()

    def note_file(self, path: Any) -> None:
        """The span ends here unless this can be opened without any effect, and checked later."""
        if type(path) not in (str, bytes, PosixPath) or (data := _contents(path)) is None:
            self.is_void = True
            raise StaleReadError
        self._files.append((os.fspath(path), data))

    def are_stale(self) -> bool:
        if self.is_void or (then := self._data) is None or (now := self._list_data()) is None:
            return True
        is_same = len(then) == len(now) and not any(map(is_not, then, now))
        return not (is_same and all(_contents(path) == data for path, data in self._files))


def watch_files(places: Iterable[Place], running: CodeType) -> bool:
    """Put probes where a span of the running code opens files. False if there can be none."""
    for code, position in places:
        if not probes.are_available():
            return False
        if (key := (code.co_filename, position)) not in _places:
            _places.add(key)
            probes.listen_again()
        if id(code) not in _probed or id(running) not in _probed:
            for each in *codes_in(running), *recompiled.versions(code):
                _probe(each)
    return True


def _probe(code: CodeType) -> None:
    probes.watch(code, "CALL", _before_call)
    _probed[id(code)] = code


def _probe_copy(code: CodeType) -> None:
    if id(recompiled.original(code)) in _probed:
        _probe(code)


def _opens_its_argument(function: object) -> bool:
    unpackers = (getattr(sys.modules.get(each), "open", open) for each in ("gzip", "bz2"))
    return any(function is each for each in (*_OPENERS, *unpackers))


def _before_call(code: CodeType, offset: int, function: Any, first: object) -> object:
    if (code.co_filename, [*code.co_positions()][offset // 2]) not in _places:
        return probes.NEVER_AGAIN
    if type(function) in _COMPILED and function.__name__ in ("__enter__", "__exit__"):
        return None  # A `with` statement makes these calls at the position of its expression.
    if here.away is not None and (reads := here.away.reads) is not None:
        if type(function) is MethodType:
            function, first = function.__func__, function.__self__
        reads.note_file(first if _opens_its_argument(function) else None)
    return None


recompiled.listeners.append(_probe_copy)

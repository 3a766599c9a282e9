"""Records what a span reads away from home, to learn later whether it has changed since.

The verdict lists the shared data. The files are noted by a probe at each call that opens one.
"""

from __future__ import annotations

import os
import stat
import sys
import time
from collections.abc import Callable, Iterable
from operator import is_not
from pathlib import Path, PosixPath
from types import BuiltinMethodType, CodeType, MethodDescriptorType, MethodType
from typing import TYPE_CHECKING, Any, NamedTuple

from gmploop.compat import probes, recompiled
from gmploop.placement.gates.statements import codes_in
from gmploop.placement.gates.waits import here

if TYPE_CHECKING:
    from gmploop.isolation.spans import Place

_OPENERS = open, Path.open, Path.read_bytes, Path.read_text
_COMPILED = BuiltinMethodType, MethodDescriptorType
_COARSEST_CLOCK = 2.0  # Seconds. A file system may give two changes this far apart the same time.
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


class _File(NamedTuple):
    path: str | bytes
    status: tuple[int, ...]
    contents: bytes | None
    """Given if the status could hide a change."""

    @classmethod
    def at(cls, path: str | bytes, *, copy: bool | None = None) -> _File | None:
        """None unless it is a regular file on a disk. Those in /proc have no blocks."""
        try:
            found = os.stat(path)
            if not stat.S_ISREG(found.st_mode) or not found.st_blocks:
                return None
            if copy is None:  # A write through a mapping need not set the time either.
                copy = time.time() - found.st_ctime < _COARSEST_CLOCK or "mmap" in sys.modules
            status = found.st_dev, found.st_ino, found.st_size, found.st_ctime_ns
            if not copy:
                return cls(path, status, None)
            with open(path, "rb", buffering=0) as file:
                return cls(path, status, file.read()) if found.st_size < _LARGEST_COPY else None
        except (OSError, ValueError):
            return None

    def is_unchanged(self) -> bool:
        return self == self.at(self.path, copy=self.contents is not None)


class Reads:
    """Those of one span. Belongs to whoever runs its frame, except for `is_void`."""

    def __init__(self, list_data: Callable[[], list[object] | None]) -> None:
        self._list_data = list_data
        self._data: list[object] | None = None
        self._files: list[_File] = []
        self.is_void = False  # Only ever set: the span has to be run again in any case.

    def begin(self) -> None:
        self._data = self._list_data()

    def note_file(self, path: Any) -> None:
        """The span ends here unless this can be opened without any effect, and checked later."""
        file = _File.at(os.fspath(path)) if type(path) in (str, bytes, PosixPath) else None
        if file is None:
            self.is_void = True
            raise StaleReadError
        self._files.append(file)

    def are_stale(self) -> bool:
        if self.is_void or (then := self._data) is None or (now := self._list_data()) is None:
            return True
        is_same = len(then) == len(now) and not any(map(is_not, then, now))
        return not (is_same and all(map(_File.is_unchanged, self._files)))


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


def _before_call(code: CodeType, offset: int, function: Any, first: object) -> object:
    if (code.co_filename, [*code.co_positions()][offset // 2]) not in _places:
        return probes.NEVER_AGAIN
    if type(function) in _COMPILED and function.__name__ in ("__enter__", "__exit__"):
        return None  # A `with` statement makes these calls at the position of its expression.
    if here.away is not None and (reads := here.away.reads) is not None:
        if type(function) is MethodType:
            function, first = function.__func__, function.__self__
        reads.note_file(first if any(function is each for each in _OPENERS) else None)
    return None


recompiled.listeners.append(_probe_copy)

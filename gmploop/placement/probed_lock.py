"""Takes and releases the lock on written data as code runs, at the places that its verdict gives.

The thread blocks for the lock. Suspending the task instead would need a gate in every function,
and would cost more than the few microseconds for which the lock is usually held.
"""

from __future__ import annotations

import dis
import threading
import weakref
from types import CodeType

from gmploop.compat import probes, recompiled, refcounts
from gmploop.isolation.domain.written import FREE, WRITE, lock
from gmploop.isolation.verdict import Locking
from gmploop.scheduler.clock import monotonic

_REVIEW_AFTER = 0.05  # Seconds of steps.
_MOSTLY_LOCKED = 0.7  # A share of those. Such code runs no faster on several threads.
_MOST_STRIKES = 3  # Reviews in a row. In one, the holder may only have lost its core.
_SHORTEST_REST, _LONGEST_REST = 0.2, 6.4  # Seconds at home, before it is tried again.


class _Here(threading.local):
    def __init__(self) -> None:
        self.modes: dict[tuple[int, int], int] = {}  # Those of the code that this thread runs.
        self.began = self.locked_at = self.locked = 0.0


_here, _held = _Here(), lock.held
_adding = threading.RLock()
# These are written under _adding.
_probed: set[tuple[int, int]] = set()  # The `id` of some code, and an offset.
_watched: weakref.WeakValueDictionary[int, CodeType] = weakref.WeakValueDictionary()
_sections: weakref.WeakKeyDictionary[Locking, Section] = weakref.WeakKeyDictionary()


def _before_instruction(code: CodeType, offset: int) -> object:
    mode = _here.modes.get(point := (id(code), offset))
    if mode is None:
        return None if point in _probed else probes.NEVER_AGAIN
    held = _held.mode
    if mode > held:
        asked = monotonic()
        lock.take(mode)
        _here.locked_at = now = monotonic()
        _here.began += now - asked
    elif held and mode == FREE:
        _release(held)
    return None


def _release(held: int) -> None:
    lock.release()
    if held == WRITE:
        _here.locked += monotonic() - _here.locked_at


class Section:
    """What an M does around the steps of some code. Any thread may use it.

    Its figures are updated without a lock. A lost update changes placement at most.
    """

    def __init__(self, locking: Locking) -> None:
        self.mode = locking.throughout or max(max(at.values()) for _, at, _ in locking.points)
        self.may_linger = locking.may_linger
        self._throughout, self._points = locking.throughout, locking.points
        self._modes: dict[tuple[int, int], int] = {}  # Written under _adding.
        self._seconds = self._locked = self._rest_until = 0.0
        self._rest, self._strikes = _SHORTEST_REST, 0
        refcounts.defer(self, self._modes)

    def pays(self) -> bool:
        return not self._rest_until or monotonic() > self._rest_until

    def enter(self) -> None:
        if self._throughout:
            lock.take(self._throughout)
        _here.modes, _here.locked = self._modes, 0.0
        _here.began = _here.locked_at = monotonic()

    def leave(self) -> None:
        _here.modes = {}
        if held := _held.mode:
            _release(held)
        self._locked += _here.locked
        self._seconds += (now := monotonic()) - _here.began
        if self._seconds > _REVIEW_AFTER:
            is_bad = self._locked > self._seconds * _MOSTLY_LOCKED
            self._strikes = self._strikes + 1 if is_bad else 0
            if self._strikes >= _MOST_STRIKES:
                self._rest_until, self._rest = now + self._rest, min(2 * self._rest, _LONGEST_REST)
            elif not is_bad:
                self._rest_until, self._rest = 0.0, _SHORTEST_REST
            self._seconds = self._locked = 0.0

    def probe(self, version: CodeType) -> None:
        """Gated code has other offsets, so instructions are known by their place in the source."""
        for code, modes, needed in self._points:
            if code is not recompiled.original(version):
                continue
            marks = _marks(code)
            taken = {marks[at][0]: mode for at, mode in sorted(modes.items(), key=_mode) if mode}
            released = {marks[at] for at, mode in modes.items() if not mode}
            released.difference_update(map(marks.get, needed))
            for offset, mark in _marks(version).items():
                if mark[0] in taken or mark in released:
                    self._modes[id(version), offset] = taken.get(mark[0], FREE)
            is_new = not _probed.issuperset(self._modes)
            _probed.update(self._modes)
            if id(version) not in _watched:
                _watched[id(version)] = version
                probes.watch(version, "INSTRUCTION", _before_instruction)
            elif is_new:
                probes.listen_again()


def _mode(item: tuple[int, int]) -> int:
    return item[1]


def _marks(code: CodeType) -> dict[int, tuple[object, str, str]]:
    return {
        each.offset: (each.positions, each.opname, each.argrepr or str(each.arg))
        for each in dis.get_instructions(code)
    }


def section_for(locking: Locking) -> Section:
    with _adding:
        if locking not in _sections:
            section = Section(locking)
            for code, _, _ in locking.points:
                for version in recompiled.versions(code):
                    section.probe(version)
            _sections[locking] = section
        return _sections[locking]


def for_whole_steps(mode: int) -> Section:
    return Section(Locking(throughout=mode))


def _probe_new(version: CodeType) -> None:
    with _adding:
        for section in list(_sections.values()):
            section.probe(version)


recompiled.listeners.append(_probe_new)
refcounts.defer(lock, _here, _held, _probed)

"""Takes and releases the lock on written data as code runs, at the places that its verdict gives.

The thread blocks for the lock. Suspending the task instead would need a gate in every function,
and would cost more than the few microseconds for which the lock is usually held.

A probe in a tight loop would slow it many times over, at home too. Such code loses its probes, and
holds the lock for whole steps instead.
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
_PROBE_SECONDS = 0.000001  # Roughly what one costs.
_MOSTLY_PROBED = 0.3  # A share of the time.
_COUNT_TO = 1000  # Probes, after which that share is looked at.

Point = tuple[int, int]  # The `id` of some code, and an offset.


class _Thread:
    """Its own thread writes it. Others read `modes`."""

    def __init__(self) -> None:
        self.modes: dict[Point, int] = {}  # Those of the code that it runs.
        self.section: Section | None = None  # Where those are from.
        self.began = self.locked_at = self.locked = 0.0
        self.probes = 0  # Since `began`.


class _Here(threading.local):
    def __init__(self) -> None:
        self.thread = _threads[threading.get_ident()] = _Thread()


_threads: dict[int, _Thread] = {}  # Guarded by its atomic operations. The system reuses its keys.
_here, _held = _Here(), lock.held
_adding = threading.RLock()
# These are written under _adding.
_probed: set[Point] = set()
_watched: weakref.WeakValueDictionary[int, CodeType] = weakref.WeakValueDictionary()
_sections: weakref.WeakKeyDictionary[Locking, Section] = weakref.WeakKeyDictionary()
_in_use: weakref.WeakSet[Section] = weakref.WeakSet()  # A permit may outlive its verdict.


def _before_instruction(code: CodeType, offset: int) -> object:
    thread = _here.thread
    mode = thread.modes.get(point := (id(code), offset))
    if mode is None and point not in _probed:
        for each in _threads.copy().values():
            if point in each.modes:  # A step that is under way still needs it.
                return None
        return probes.NEVER_AGAIN
    held = _held.mode
    if mode is None:
        pass
    elif mode > held:
        _take(thread, mode)
    elif held and mode == FREE:
        _release(thread, held)
    thread.probes += 1
    if not thread.probes % _COUNT_TO:
        _review_probe(thread, point)
    return None


def _take(thread: _Thread, mode: int) -> None:
    """A thread needs no probes while it waits for the highest mode, which it can then keep."""
    section, asked = thread.section, monotonic()
    assert section is not None
    if mode == section.mode:
        thread.modes = {}
        lock.take(mode)
        section.use_probes(thread)
    else:
        lock.take(mode)
    thread.locked_at = now = monotonic()
    thread.began += now - asked


def _release(thread: _Thread, held: int) -> None:
    lock.release()
    if held == WRITE:
        thread.locked += monotonic() - thread.locked_at


def _review_probe(thread: _Thread, point: Point) -> None:
    now = monotonic()
    if thread.probes * _PROBE_SECONDS > (now - thread.began) * _MOSTLY_PROBED:
        with _adding:
            sections = list(_in_use)
            for section in sections:
                section.do_without(point)
            _probed.intersection_update({each for section in sections for each in section.modes})
        if thread.modes and (own := thread.section) and _held.mode == own.mode:
            own.use_probes(thread)
    if not thread.modes and not _held.mode:
        thread.began, thread.probes = now, 0


class Section:
    """What an M does around the steps of some code. Any thread may use it.

    Its figures are updated without a lock. A lost update changes placement at most.
    """

    def __init__(self, locking: Locking) -> None:
        self.mode = locking.throughout or max(max(at.values()) for _, at, _ in locking.points)
        self.may_linger = locking.may_linger
        # These three are written under _adding.
        self._throughout, self._points = locking.throughout, locking.points
        self.modes: dict[Point, int] = {}
        self._seconds = self._locked = self._rest_until = 0.0
        self._rest, self._strikes = _SHORTEST_REST, 0
        refcounts.defer(self, self.modes)

    def pays(self) -> bool:
        return not self._rest_until or monotonic() > self._rest_until

    def use_probes(self, thread: _Thread) -> bool:
        """False if it has none. The thread must then hold the lock to the end of its step."""
        thread.modes = self.modes  # First, so that the probes stay if it goes on to rely on them.
        if self._throughout:
            thread.modes = {}
            return False
        return True

    def enter(self) -> None:
        thread = _here.thread
        thread.section = self
        if not self.use_probes(thread):
            lock.take(self._throughout)
        thread.locked, thread.probes = 0.0, 0
        thread.began = thread.locked_at = monotonic()

    def leave(self) -> None:
        thread = _here.thread
        thread.modes, thread.section = {}, None
        if held := _held.mode:
            _release(thread, held)
        self._locked += thread.locked
        self._seconds += (now := monotonic()) - thread.began
        if self._seconds > _REVIEW_AFTER:
            is_bad = self._locked > self._seconds * _MOSTLY_LOCKED
            self._strikes = self._strikes + 1 if is_bad else 0
            if self._strikes >= _MOST_STRIKES:
                self._rest_until, self._rest = now + self._rest, min(2 * self._rest, _LONGEST_REST)
            elif not is_bad:
                self._rest_until, self._rest = 0.0, _SHORTEST_REST
            self._seconds = self._locked = 0.0

    def do_without(self, point: Point) -> None:
        """If it has this probe, give up all of its probes. Steps under way keep theirs."""
        if point in self.modes:
            self._throughout = self.mode
            self._points, self.modes = (), {}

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
                    self.modes[id(version), offset] = taken.get(mark[0], FREE)
            is_new = not _probed.issuperset(self.modes)
            _probed.update(self.modes)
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
            _in_use.add(section := Section(locking))
            for code, _, _ in locking.points:
                for version in recompiled.versions(code):
                    section.probe(version)
            _sections[locking] = section
        return _sections[locking]


def for_whole_steps(mode: int) -> Section:
    return Section(Locking(throughout=mode))


def _probe_new(version: CodeType) -> None:
    with _adding:
        for section in list(_in_use):
            section.probe(version)


recompiled.listeners.append(_probe_new)
refcounts.defer(lock, _here, _held, _probed)

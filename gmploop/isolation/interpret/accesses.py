"""Records which shared places each instruction reads and writes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, TypeAlias

from gmploop.isolation.domain.shared import Path
from gmploop.isolation.domain.written import Place

if TYPE_CHECKING:
    from gmploop.isolation.domain.analysis import Analysis
    from gmploop.isolation.domain.values import Own, Shared
    from gmploop.isolation.verdict import Reason

Site: TypeAlias = tuple[int, int] | None
"""The `id` of some code, and an offset in it. None is for a framework's own code."""
Read: TypeAlias = Place | Path
"""A path stands for the containers at its end."""


def site_of(analysis: Analysis) -> Site:
    frames = analysis.frames
    return (id(frames[-1].code), frames[-1].offset) if frames else None


class Accesses:
    def __init__(self) -> None:
        self.reads: dict[Site, set[Read]] = defaultdict(set)
        self.writes: dict[Site, set[Place]] = defaultdict(set)
        self.moments: set[Site] = set()
        """Where the code reads a clock or sends to a peer, which shows when it ran."""
        self.makers: set[Site] = set()
        """Where an object is made, which may be a view or an iterator that reads later."""
        self.stand_ins: dict[Own, tuple[Shared, Reason]] = {}
        """For each stand-in of `writes`, its shared container and the line that changes it."""
        self.recording: list[set[Read]] = []
        """The reads of each piece of work under way whose result will be cached."""
        self.handlers: set[int] = set()
        """The identities of a route's middlewares and handler. A call of one is a wait."""
        self.by_handler: dict[int, set[Read]] = defaultdict(set)
        """The places that are used, by how many of those calls are under way at the time."""
        self._is_eager = False

    def note_reads(self, analysis: Analysis, reads: Iterable[Read]) -> None:
        if self.recording:
            self.recording[-1].update(reads)
        if not analysis.blocking.is_in_thread:
            self.reads[site_of(analysis)].update(reads)
            self._note_layer(analysis, reads)

    def note_write(self, analysis: Analysis, place: Place) -> None:
        self.writes[site_of(analysis)].add(place)
        self._note_layer(analysis, [place])

    def _note_layer(self, analysis: Analysis, used: Iterable[Read]) -> None:
        if self.handlers:
            depth = sum(id(frame.function.live) in self.handlers for frame in analysis.frames)
            self.by_handler[depth].update(used)

    def note_moment(self, analysis: Analysis) -> None:
        self.moments.add(site_of(analysis))

    def note_new_object(self, analysis: Analysis) -> None:
        if not self._is_eager:
            self.makers.add(site_of(analysis))

    @contextmanager
    def at_once(self) -> Iterator[None]:
        """The objects that are made meanwhile read nothing later."""
        outer, self._is_eager = self._is_eager, True
        try:
            yield
        finally:
            self._is_eager = outer

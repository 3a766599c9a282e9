"""Keeps track of the blocking calls that some code makes."""

from __future__ import annotations

from types import CodeType
from typing import TYPE_CHECKING

from gmploop.isolation import bytecode
from gmploop.isolation.rules import Effect

if TYPE_CHECKING:
    from gmploop.isolation.analysis import Analysis


class BlockingCalls:
    def __init__(self) -> None:
        self.lines: set[tuple[int, int]] = set()
        """The identity of the code, and the line, of each blocking call."""

    def note_effects(self, analysis: Analysis, effects: Effect, name: str) -> None:
        """The current instruction calls a library's function that has these effects."""
        if Effect.BLOCKS in effects and analysis.frames:
            code, offset = analysis.frames[-1].code, analysis.frames[-1].offset
            self.lines.add((id(code), bytecode.line_at(code, offset)))

    def note_call(self, analysis: Analysis, callee: CodeType) -> None:
        """The current instruction, if there is one, runs this code, perhaps through a library."""

    def check(self, analysis: Analysis) -> None:
        """All of the code has been interpreted."""

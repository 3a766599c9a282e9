"""The format of an entry: what a library does, as lists of names."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

from gmploop.compat import versions

if TYPE_CHECKING:
    from gmploop.isolation.rules import Call

_DOTTED = r"[A-Za-z_]\w*(?:\.[A-Za-z_]\w*|\.<locals>)*"
_WORD = re.compile(rf"\.\w+|\w+=|(?:({_DOTTED}):)?({_DOTTED}\+?)")
CALLS = ("calls", "values", "fresh", "changes", "varies", "clocks", "reads_files", "writes_files")
_OTHERS = ("immutable", "modules", "settings", "by_name", "locked")
_NOT_TEXT = ("releases_gil", "needs_gil", "catches_warnings", "hook")


class EntryError(ValueError):
    """A mistake in an entry."""


@dataclass(frozen=True, eq=False)
class Entry:
    """What one library does. Anything that is not listed stays home.

    Names are separated by spaces. In "pkg.mod:f g .m", `f` and `g` are in the module `pkg.mod`,
    and `.m` is a method or attribute of any of the library's objects. "pkg:Base+" is a class with
    the library's subclasses of it.
    """

    packages: str
    """The top-level packages, as they are imported. The first gives the entry its name."""
    versions: str
    """Those whose source was read: "1.8 to 2.1", or "fasthash 1.8 to 2.1, fastcore 3".

    A further library is one that it uses. If that has an entry, its conditions apply here too.
    """

    calls: str = ""
    """Functions and classes that only read their arguments, and may keep or return them.

    What they make is the caller's own. Its methods change nothing but the caller's own objects.
    """
    values: str = ""
    """The same, for those that keep nothing and give an immutable value, such as a string."""
    fresh: str = ""
    """The same, for those that keep no argument, though they may keep what is in one."""
    shared: Mapping[str, str] = field(default_factory=dict)
    """For classes, the methods that only read an existing instance. Using them is reading."""
    threadsafe: Mapping[str, str] = field(default_factory=dict)
    """The same, for classes whose instances never change, or lock themselves."""
    immutable: str = ""
    """Classes whose instances are values, as dates are."""
    modules: str = ""
    """Subclasses of `ModuleType` that it puts in the place of its modules."""

    home: Mapping[str, str] = field(default_factory=dict)
    """Names that must stay home, each with the reason. "name=" is a keyword argument."""
    changes: str = ""
    """Calls that change their first argument."""
    varies: str = ""
    """Calls whose result may differ for the same arguments, as with a salt or an expiry date."""
    clocks: str = ""
    """Calls that may give the present time."""
    reads_files: str = ""
    """Calls whose first argument may name a file to read."""
    writes_files: str = ""
    """Calls whose first argument may name a file to write."""
    releases_gil: bool = False
    unsafe: str = ""
    """Why nothing of the library may leave home, as in "keeps one parser for all threads"."""
    unless: str = ""
    """Names that keep the whole library at home if the application uses one of them anywhere."""
    needs_gil: bool = False
    """Importing it turns the GIL on. The entry then holds only for builds that have the GIL."""
    catches_warnings: bool = False
    """It uses `warnings.catch_warnings`, which only context-aware warnings make thread-safe."""
    analysed: str = ""
    """Modules whose code is analysed like the application's own."""

    uses: str | None = None
    """The only methods that it calls on the application's objects, beside special ones.

    The word "@property" stands for all properties. By default, it may use anything.
    """
    logs: str = ""
    """The loggers that it writes to."""
    settings: str = ""
    """Its global options and registries, where the application can leave callbacks."""
    setters: str = ""
    """The names by which code changes those settings, if that could change a result."""
    by_name: str = ""
    """Dictionaries in which it looks up any string that one of its objects holds."""
    gives_out: str | None = None
    """The only attributes and closure variables whose values can become part of a result.

    By default any part of its shared objects, settings and caches can, so no result may be changed.
    """
    shared_arguments: int | None = None
    """How many of a callback's first arguments may be the library's shared objects, or their parts.

    By default any may be, so a callback of a shared object or setting may change none of them.
    """
    binds: str = ""
    """Attributes with dictionaries of the application's values. Hooks get a shallow copy of one."""
    plugins: str = ""
    """The groups of entry points that it loads."""
    locked: str = ""
    """Functions that fill something shared at first use. gmploop runs them one at a time."""
    hook: Callable[[Call], object] | None = None
    """Runs at each call, for what no list can say. It needs the analyser's internals."""

    sample: str = ""
    """For the audit: a program. Its last line is an expression of `n`, which many threads run."""
    caches: str = ""
    """The variables and attributes that change without changing any result."""

    def __post_init__(self) -> None:
        for name, value in vars(self).copy().items():
            self._check_type(name, value)
        if not self.roots or not all(map(str.isidentifier, self.roots)):
            raise self.mistake("packages", "needs the names of top-level packages, such as 'bs4'")
        try:
            versions.parse(self.read_against)
        except ValueError as error:
            raise self.mistake("versions", str(error).removeprefix("read_against ")) from None
        for part, name in self.everything():
            if ":" in name and name.partition(":")[0].partition(".")[0] not in self.roots:
                raise self.mistake(part, f"has {name!r}, which is in none of the entry's packages")
            if ":" not in name and part not in (*CALLS, "home"):
                raise self.mistake(part, f"has {name!r}, where it needs 'module:name'")
            if name.endswith("=") and part != "home":
                raise self.mistake(part, f"has the keyword {name!r}, which only home can have")
        for name in self.refusals.keys() & {name for part in CALLS for name in self.names[part]}:
            raise self.mistake("home", f"has {name!r}, which the entry also allows")

    def _check_type(self, name: str, value: object) -> None:
        if name in ("shared", "threadsafe", "home"):
            if not isinstance(value, Mapping) or {*map(type, (*value, *value.values()))} - {str}:
                raise self.mistake(name, "needs a dictionary from strings to strings")
        elif value is None and name in ("uses", "gives_out", "shared_arguments"):
            return
        elif name == "shared_arguments":
            if type(value) is not int:
                raise self.mistake(name, "needs a number")
        elif name not in _NOT_TEXT and not isinstance(value, str):
            raise self.mistake(name, "needs one string, with spaces between the names")

    def mistake(self, part: str, what: str) -> EntryError:
        return EntryError(f"in the entry for {self.packages}, {part} {what}")

    def _expand(self, part: str, text: str) -> Iterator[str]:
        module = self.name
        for word in text.split():
            if (match := _WORD.fullmatch(word)) is None:
                raise self.mistake(part, f"has {word!r}, which is not a name such as 'pkg.mod:f'")
            module = match[1] or module
            yield f"{module}:{match[2]}" if match[2] else word

    def _keyed(self, part: str) -> dict[str, str]:
        given: Mapping[str, str] = getattr(self, part)
        return {name: text for key, text in given.items() for name in self._expand(part, key)}

    @cached_property
    def roots(self) -> tuple[str, ...]:
        return tuple(self.packages.split())

    @property
    def name(self) -> str:
        return self.roots[0]

    @property
    def read_against(self) -> str:
        return f"{self.name} {self.versions}" if self.versions[:1].isdigit() else self.versions

    @cached_property
    def names(self) -> dict[str, tuple[str, ...]]:
        """The full names in each part."""
        listed = {part: self._expand(part, getattr(self, part)) for part in CALLS + _OTHERS}
        keyed = {part: self._keyed(part) for part in ("shared", "threadsafe", "home")}
        return {part: tuple(names) for part, names in (*listed.items(), *keyed.items())}

    @cached_property
    def refusals(self) -> dict[str, str]:
        return self._keyed("home")

    @cached_property
    def methods(self) -> dict[str, str]:
        """By class, the methods that existing instances may be used through."""
        return self._keyed("shared") | self._keyed("threadsafe")

    @property
    def has_shared_data(self) -> bool:
        return bool(self.methods or self.settings or self.caches)

    def everything(self) -> Iterator[tuple[str, str]]:
        """Each name, after the part that has it."""
        return ((part, name) for part, names in self.names.items() for name in names)

    def owns(self, module: str) -> bool:
        return module.partition(".")[0] in self.roots

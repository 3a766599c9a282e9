"""Tells what is installed, and checks that a library is a version whose source was read.

The versions are stated as in "aiohttp 3.13.3 to 3.14, yarl 1.18 to 1.25, idna 3": for each
distribution, how its version begins, or an inclusive range of such beginnings.
"""

import functools
import os
import re
import sys
from contextlib import suppress
from typing import NamedTuple

_PART = re.compile(r"([A-Za-z][\w.-]*) (\d+(?:\.\d+)*)(?: to (\d+(?:\.\d+)*))?")
_OUR_OWN = "this version"
"""The statement of versions for gmploop's own code, which needs no check."""
_IMPORTED_AS = {
    "argon2_cffi": "argon2", "attrs": "attr", "beautifulsoup4": "bs4",
    "markdown_it_py": "markdown_it", "pillow": "PIL", "pyjwt": "jwt", "pymongo": "bson",
    "pynacl": "nacl", "python_dateutil": "dateutil", "python_jose": "jose",
    "python_slugify": "slugify", "pyyaml": "yaml",
}  # fmt: skip


class Range(NamedTuple):
    """The versions of one distribution that were read."""

    name: str
    oldest: str
    newest: str

    @property
    def module(self) -> str:
        name = _normalised(self.name)
        return self.name if self.name in sys.modules else _IMPORTED_AS.get(name, name)

    def includes(self, version: str) -> bool:
        found, oldest, newest = map(_numbers, (version, self.oldest, self.newest))
        found += (0,) * max(len(oldest), len(newest))
        return oldest <= found and found[: len(newest)] <= newest

    def __str__(self) -> str:
        return self.oldest if self.oldest == self.newest else f"{self.oldest} to {self.newest}"


def _normalised(name: str) -> str:
    return re.sub(r"[-_.]+", "_", name).lower()


def _numbers(version: str) -> tuple[int, ...]:
    """The numbers that a version begins with, so that 3.1rc2 counts as 3.1."""
    release = re.match(r"\d+(\.\d+)*", version)
    return tuple(map(int, release[0].split("."))) if release else ()


@functools.cache
def parse(read_against: str) -> tuple[Range, ...]:
    """The parts of a statement of versions. Raises `ValueError` if it is not one."""
    if read_against == _OUR_OWN:
        return ()
    ranges = []
    for part in read_against.split(","):
        match = _PART.fullmatch(" ".join(part.split()))
        if match is None:
            raise ValueError(
                f"read_against has {part.strip()!r}, where it needs a name and versions,"
                " such as 'fasthash 2.1' or 'fasthash 1.8 to 2.1', with commas between several"
            )
        ranges.append(Range(match[1], match[2], match[3] or match[2]))
        if not ranges[-1].includes(match[2]):
            raise ValueError(f"read_against has {part.strip()!r}, whose older version comes last")
    return tuple(ranges)


def _distributions_in(folder: str) -> list[str]:
    try:
        return [each for each in os.listdir(folder) if each.endswith(".dist-info")]
    except (OSError, ValueError):
        return []


@functools.cache
def _installed_in(folder: str) -> frozenset[str]:
    """The files and folders that an installer has recorded as its own, as with `pip --target`."""
    names: set[str] = set()
    for each in _distributions_in(folder):
        with suppress(OSError), open(f"{folder}{os.sep}{each}{os.sep}RECORD", "rb") as record:
            text = record.read().decode(errors="replace")
            names.update(re.findall(r"^\w[^/,\n]*", text, re.MULTILINE))
    return frozenset(names)


@functools.cache
def install_folder(path: str) -> str:
    """The site-packages, or other folder, into which an installer has put a file. Else empty."""
    for usual in "/site-packages/", "/dist-packages/":
        if usual in path:
            return "".join(path.rpartition(usual)[:2])
    folder, separator, name = path.rpartition(os.sep)
    if not (folder and name):
        return ""
    return folder + separator if name in _installed_in(folder) else install_folder(folder)


def is_installed(path: str) -> bool:
    return bool(install_folder(path))


@functools.cache
def _recorded_version(distribution: str, file: str) -> str | None:
    """The version that the installer noted. It is nearly always in a folder beside the module."""
    folder = os.path.dirname(file.removesuffix(f"{os.sep}__init__.py"))
    named = [each.removesuffix(".dist-info").rpartition("-") for each in _distributions_in(folder)]
    found = [version for name, _, version in named if _normalised(name) == distribution]
    if len(found) == 1:
        return found[0]
    from importlib import metadata  # It is slow to import and to search.

    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return None


def installed(part: Range) -> str | None:
    """The version in use. None if the library is not imported, and "" if it does not say."""
    if part.name == "CPython":
        return ".".join(map(str, sys.version_info[:3]))
    module = sys.modules.get(part.module)
    if module is None:
        return None
    names = object.__getattribute__(module, "__dict__")  # `vars` would load a lazy module.
    version, file = names.get("__version__"), names.get("__file__")
    if type(version) is str:
        return version
    return (type(file) is str and _recorded_version(_normalised(part.name), file)) or ""


def unread(read_against: str, *, trust_unversioned: bool = False) -> str | None:
    """A sentence about the first imported library that is outside its range, if there is one."""
    for part in parse(read_against):
        version = installed(part)
        if version is None or (trust_unversioned and not version):
            continue
        if not part.includes(version):
            found = f"{part.name} {version or 'of an unknown version'}"
            return f"{found} is installed, and gmploop knows only {part}"
    return None

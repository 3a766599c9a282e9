"""Tells the application's files from those of libraries, so that messages name its own lines."""

import functools
import os

from gmploop.compat import asyncio_internals as internals

_OWN_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep
_STANDARD = (os.path.dirname(internals.FOLDER) + os.sep, "<frozen ")


def is_gmploop_file(file: str) -> bool:
    return file.startswith(_OWN_FOLDER)


def is_installed_file(file: str) -> bool:
    return f"-packages{os.sep}" in file


def is_application_file(file: str) -> bool:
    return not (
        is_gmploop_file(file) or is_installed_file(file) or file.startswith((*_STANDARD, "<"))
    )


@functools.cache
def package_of(file: str) -> str:
    """Name the library that a file is part of. An integration counts as part of its library."""
    if is_gmploop_file(file):
        first, *rest = file.removeprefix(_OWN_FOLDER).split(os.sep)
        return rest[0] if first == "integrations" and len(rest) > 1 else "gmploop"
    inside = file.rpartition(f"-packages{os.sep}")[2].removeprefix(_STANDARD[0])
    return inside.removeprefix("<frozen ").split(os.sep)[0].partition(".")[0].strip("<>")


def shorten(file: str) -> str:
    """Leave the current folder out of a path."""
    try:
        return file.removeprefix(os.getcwd() + os.sep)
    except OSError:
        return file

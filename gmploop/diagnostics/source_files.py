"""Names source files as their user knows them."""

import functools
import os

from gmploop.compat import runtime, versions


@functools.cache
def package_of(file: str) -> str:
    """Name the library that a file is part of. An integration counts as part of its library."""
    if runtime.is_ours(file):
        first, *rest = file.removeprefix(runtime.OUR_FOLDER).split(os.sep)
        return rest[0] if first == "integrations" and len(rest) > 1 else "gmploop"
    inside = file.removeprefix(versions.install_folder(file) or runtime.STANDARD_FOLDER)
    return inside.removeprefix("<frozen ").split(os.sep)[0].partition(".")[0].strip("<>")


def shorten(file: str) -> str:
    """Leave the current folder out of a path."""
    try:
        return file.removeprefix(os.getcwd() + os.sep)
    except OSError:
        return file

"""Tells the application's files from those of libraries, so that messages name its own lines."""

import os

from gmploop.compat import asyncio_internals as internals

_OWN_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep
_STANDARD = (os.path.dirname(internals.FOLDER) + os.sep, "<frozen ")


def is_gmploop_file(file: str) -> bool:
    return file.startswith(_OWN_FOLDER)


def is_installed_file(file: str) -> bool:
    return f"-packages{os.sep}" in file


def is_application_file(file: str) -> bool:
    return not (is_gmploop_file(file) or is_installed_file(file) or file.startswith(_STANDARD))

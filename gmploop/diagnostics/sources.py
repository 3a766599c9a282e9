"""Tells whose source a file is, so that messages can point at the application's."""

import os

from gmploop.compat import asyncio_internals as internals

_OWN_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep
_STANDARD = (os.path.dirname(internals.FOLDER) + os.sep, "<frozen ")


def is_gmploops(file: str) -> bool:
    return file.startswith(_OWN_FOLDER)


def is_installed(file: str) -> bool:
    return f"-packages{os.sep}" in file


def is_applications(file: str) -> bool:
    return not (is_gmploops(file) or is_installed(file) or file.startswith(_STANDARD))

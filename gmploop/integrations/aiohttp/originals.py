"""Says whether the code that the adapter replaces or skips is as it was read.

A version's number is not enough, since a distribution may add a check to a release and a tool may
wrap a method. So each function's source must have a known checksum. For a new release, read what
has changed, and add what `checksum` gives. This module works with any aiohttp.
"""

import functools
import os
import re
import sys
import zlib
from contextlib import suppress
from types import CodeType, FunctionType, MethodType
from typing import Any

from gmploop.compat import versions
from gmploop.integrations.aiohttp.versions import READ_AGAINST

SERVING = {
    "web_app:Application._handle": "322c4692 d72e1e9e",
    "web_app:_build_middlewares": "1ca7d6fa 41761e34",
    "web_urldispatcher:UrlDispatcher.resolve": "a0a90d38 78084cbc 9fd3f9fd",
    "web_urldispatcher:Resource.resolve": "fbef7296",
    "web_urldispatcher:PlainResource._match": "b7fd6783 8525417c",
    "web_urldispatcher:UrlMappingMatchInfo.__init__": "c537ab53 657fa1b5",
    "web_urldispatcher:UrlMappingMatchInfo.add_app": "a33f1be5",
    "web_urldispatcher:UrlMappingMatchInfo.freeze": "cdc95324",
    "web_server:Server.__call__": "4ed86caa 8b7142e3",
    "web_server:Server.connections": "3f447b7e 9673aca5",
    "web_server:Server.pre_shutdown": "fe00b4fd",
    "web_server:Server.shutdown": "c4ef82ed aad5e3d1",
    "web_protocol:RequestHandler.start": "ea9a672b 87050112 fa631eb9",
    "web_protocol:RequestHandler._handle_request": "d3e3d671 ebb569ad",
}
"""What any adopted server does in its own way, or relies on to the letter."""

SHORTCUTS = {
    "web_protocol:RequestHandler.start": "fa631eb9",
    "web_protocol:RequestHandler.data_received": "a8ad4e8d",
    "web_protocol:RequestHandler.finish_response": "e614c605",
    "web_response:StreamResponse.prepare": "a74a8e7a",
    "web_response:StreamResponse._start": "40d37078",
    "web_response:StreamResponse._prepare_headers": "e0fce12a",
    "web_response:StreamResponse._write_headers": "7ae5153c",
    "web_response:StreamResponse.write_eof": "4622ace6",
    "web_response:Response._start": "0d798096",
    "web_response:Response.write_eof": "7d7e1587",
    "http_writer:StreamWriter.write_headers": "93044a4d",
    "http_writer:StreamWriter.write_eof": "df24ceac",
    "http_writer:StreamWriter._send_headers_with_payload": "b9733c72",
    "http_writer:StreamWriter.drain": "a641bb19",
}
"""The further methods that `replies` and `prompt` skip."""

_END_OF_FUNCTION = r"\n {0,%d}[^\s)]"  # A line that is indented no further than the `def`.


def obstacle() -> str | None:
    """Return a sentence on why aiohttp's servers must be left as they are, if they must."""
    if why := versions.unread(READ_AGAINST):
        return why
    if name := first_changed(SERVING):
        return f"aiohttp's {name.partition(':')[2]} is patched, or is not as gmploop knows it"
    return None


def first_changed(known: dict[str, str]) -> str | None:
    return next((name for name in known if checksum(name) not in known[name].split()), None)


def checksum(name: str) -> str:
    module, _, path = name.partition(":")
    found: Any = sys.modules.get(f"aiohttp.{module}")
    for attribute in path.split("."):
        found = getattr(found, attribute, None)
    function: Any = found.fget if type(found) is property else found
    if is_aiohttps_own(function):
        with suppress(OSError, IndexError, ValueError):
            return _checksum_of(function.__code__.co_filename, function.__code__)
    return ""


@functools.cache
def _checksum_of(path: str, code: CodeType) -> str:
    with open(path, encoding="utf-8") as file:
        text = "".join(file.readlines()[code.co_firstlineno - 1 :])
    indent = len(text) - len(text.lstrip(" "))
    body = re.compile(_END_OF_FUNCTION % indent).search(text, text.index(f"def {code.co_name}("))
    return f"{zlib.crc32(text[: body.start() if body else None].rstrip().encode()):08x}"


def is_aiohttps_own(function: Any) -> bool:
    """A proxy, as tracers make, passes on its target's `__code__`. So the type is checked too."""
    function = function.__func__ if type(function) is MethodType else function
    folder = os.path.dirname(sys.modules["aiohttp"].__file__ or "") + os.sep
    return type(function) is FunctionType and function.__code__.co_filename.startswith(folder)

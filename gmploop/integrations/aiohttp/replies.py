"""Sends the commonest kind of response in one call, where aiohttp awaits a dozen coroutines.

That is a `web.Response` with a body of bytes, over HTTP/1.1. The bytes that are sent, and the state
that the response and its writer are left in, are aiohttp's. Any other response is left to aiohttp.

With this shortcut, the hello benchmark serves 1.17 times as many requests.
"""

from operator import attrgetter
from typing import Any

import aiohttp
from aiohttp import helpers, http_writer, web, web_protocol, web_response
from aiohttp.hdrs import CONNECTION, CONTENT_LENGTH, CONTENT_TYPE, DATE, SERVER

from gmploop.integrations.aiohttp import originals
from gmploop.integrations.aiohttp.apps import walk

_response_methods = attrgetter(
    "prepare.__func__", "write_eof.__func__", "__class__._start", "__class__._prepare_headers",
    "__class__._write_headers",
)  # fmt: skip
_writer_methods = attrgetter("write_headers", "write_eof")
_module: Any = web_response


def _methods(response: Any, writer: type) -> object:
    finish = web_protocol.RequestHandler.finish_response
    return _response_methods(response), _writer_methods(writer), finish


KNOWN = not originals.first_changed(originals.SHORTCUTS)
_STOCK = KNOWN and _methods(web.Response(), http_writer.StreamWriter)


def suits(app: Any) -> bool:
    """Say whether this aiohttp is known, and the app has no `on_response_prepare` receiver."""
    hooks = app is not None and any(apps[-1].on_response_prepare for _, apps in walk(app))
    return KNOWN and not hooks


class RequestHandler(web_protocol.RequestHandler):
    __slots__ = ("_gmp_brief",)
    _gmp_brief: bool

    async def finish_response(self, request: Any, response: Any, start_time: float | None) -> Any:
        if not self._gmp_brief or self._upgraded or not is_plain(request, response):
            return await super().finish_response(request, response, start_time)
        request._finish()
        try:
            start(request, response)
            if self._paused:
                await request._payload_writer.drain()
        except ConnectionError:
            self.log_access(request, response, start_time)
            return response, True
        end(response)
        self.log_access(request, response, start_time)
        return response, False


def is_plain(request: Any, response: Any) -> bool:
    if type(response) is not web.Response:
        return False
    writer = request._payload_writer
    try:
        return (
            type(response._body) is bytes
            and not (response._payload_writer or response._eof_sent or response._cookies)
            and not (response._chunked or response._compression or response._compressed_body)
            and not (writer.chunked or writer._compress or writer._eof or writer.on_body_write)
            and request._version is aiohttp.HttpVersion11
            and bool(response._body)
            and CONTENT_LENGTH not in response._headers
            and not helpers.must_be_empty_body(request._method, response._status)
            and _methods(response, type(writer)) == _STOCK
        )
    except AttributeError:  # A method has been replaced by something that is no function.
        return False


def start(request: Any, response: Any) -> None:
    """Write a plain response. Once its writer has drained, call `end`."""
    headers, body = response._headers, response._body
    response._must_be_empty_body, response._req = False, request
    response._payload_writer = writer = request._payload_writer
    if response._keep_alive is None:
        response._keep_alive = not request._message.should_close
    writer.length = len(body)
    headers[CONTENT_LENGTH] = str(len(body))
    headers.setdefault(CONTENT_TYPE, "application/octet-stream")
    headers.setdefault(DATE, _module.rfc822_formatted_time())
    headers.setdefault(SERVER, _module.SERVER_SOFTWARE)
    if not response._keep_alive:
        headers.setdefault(CONNECTION, "close")
    head = http_writer._serialize_headers(
        f"HTTP/1.1 {response._status} {response._reason}", headers
    )
    writer._headers_written, writer._headers_buf = True, None
    writer._writelines((head, body))


def end(response: Any) -> None:
    writer = response._payload_writer
    writer._eof = response._eof_sent = True
    response._body_length = writer.output_size
    response._req = response._payload_writer = None

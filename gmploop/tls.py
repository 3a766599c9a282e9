"""TLS. The common read and write of an open connection are lean; the rest is asyncio's own code."""

from __future__ import annotations

from asyncio import sslproto
from typing import Any

from gmploop.transports import scratch

_stock: Any = sslproto
_OPEN = _stock.SSLProtocolState.WRAPPED
_LARGEST_RECORD = 16384  # Bytes. No read of a TLS object returns more, and no write takes fewer.


class TlsProtocol(_stock.SSLProtocol):  # type: ignore[misc]
    max_size = _LARGEST_RECORD

    def get_buffer(self, _: int) -> memoryview:
        """Stock asyncio keeps a buffer of 256 kB for each connection."""
        return scratch.view

    def buffer_updated(self, size: int) -> None:
        incoming = self._incoming
        incoming.write(scratch.view[:size])
        if self._app_reading_paused or self._app_protocol_is_buffer or not self._flows_freely():
            super().buffer_updated(0)
            return
        try:
            self._read_records()
            if self._outgoing.pending or not self._flows_freely():
                self._do_write()
            if self._ssl_reading_paused or incoming.pending:
                self._control_ssl_reading()
        except Exception as error:
            self._fatal_error(error, "Fatal error on SSL protocol")

    def _flows_freely(self) -> bool:
        """Say whether all that is written goes straight through, so that no writer is paused."""
        return (
            self._state is _OPEN
            and not (self._write_backlog or self._ssl_writing_paused or self._app_writing_paused)
            and self._outgoing_high_water > 0
        )

    def _read_records(self) -> None:
        """Stop when the input is used up, where asyncio reads on until that raises an error."""
        records, record = [], None
        try:
            while record := self._sslobj.read(_LARGEST_RECORD):
                records.append(record)
                if not self._incoming.pending:
                    break
        except _stock.SSLAgainErrors:
            pass
        if records:
            self._app_protocol.data_received(b"".join(records))
        if record == b"":  # The peer's close_notify.
            self._call_eof_received()
            self._start_shutdown()

    def _write_appdata(self, pieces: Any) -> None:
        if (
            type(pieces) is not tuple
            or len(pieces) != 1
            or type(data := pieces[0]) is not bytes
            or not 0 < len(data) <= _LARGEST_RECORD
            or not self._flows_freely()
        ):
            super()._write_appdata(pieces)
            return
        try:
            if (taken := self._sslobj.write(data)) < len(data):
                super()._write_appdata((data[taken:],))
            else:
                self._transport.write(self._outgoing.read())
        except _stock.SSLAgainErrors:
            super()._write_appdata(pieces)
        except Exception as error:
            self._fatal_error(error, "Fatal error on SSL protocol")

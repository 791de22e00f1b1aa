"""uvicorn's HTTP/1.1 protocol, with limits on the size of the headers and on the time to send a request."""

import asyncio
from collections.abc import Callable

import httptools
from starlette.exceptions import HTTPException
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from vastfleet.web.errors import build_error_response

MAX_HEADER_BYTES = 32 * 1024
MAX_PIPELINED_REQUESTS = 16
REQUEST_TIMEOUT_S = 30.0
MIN_BODY_BYTES_PER_S = 8 * 1024  # a body that arrives at this rate extends the timeout as fast as it elapses


class LimitedHttpProtocol(HttpToolsProtocol):
    """No timeout applies while the application responds, so long polls, downloads and WebSockets are unaffected."""

    on_connection_lost: Callable[[], None] | None = None
    _header_bytes = 0  # everything but the body: also trailers and chunk extensions
    _is_request_incomplete = False
    _is_upgraded = False
    _request_timer: asyncio.TimerHandle | None = None
    _timeout_extension_s = 0.0

    def is_waiting_for_client(self) -> bool:
        is_responding = self.cycle is not None and not self.cycle.response_complete
        return not self._is_upgraded and (self._is_request_incomplete or not is_responding)

    def start_request_timer(self) -> None:
        """Abort the connection unless a whole request arrives in time. The first byte of a request also calls this."""
        if self._request_timer is None:
            self._request_timer = self.loop.call_later(REQUEST_TIMEOUT_S, self._handle_request_timeout)

    def data_received(self, data: bytes | memoryview) -> None:
        for offset in range(0, len(data), MAX_HEADER_BYTES):
            part = data[offset : offset + MAX_HEADER_BYTES]
            self._header_bytes += len(part)
            super().data_received(part)
            if self._is_upgraded or self.transport.is_closing():
                return
            if self._header_bytes >= MAX_HEADER_BYTES:
                self._reject_headers()
                return
        if self.is_waiting_for_client():
            self.start_request_timer()

    def connection_lost(self, exc: Exception | None) -> None:
        self._cancel_request_timer()
        super().connection_lost(exc)
        if callback := self.on_connection_lost:
            self.on_connection_lost = None  # breaks a reference cycle
            callback()

    def handle_websocket_upgrade(self) -> None:
        self._is_upgraded = True
        self._cancel_request_timer()
        super().handle_websocket_upgrade()

    def on_message_begin(self) -> None:
        if len(self.pipeline) >= MAX_PIPELINED_REQUESTS:
            raise httptools.HttpParserError("too many pipelined requests")
        self._is_request_incomplete = True
        super().on_message_begin()

    def on_body(self, body: bytes) -> None:
        self._header_bytes -= len(body)
        if self.cycle is not None and not self.cycle.response_complete:  # a rejected request gets no extension
            self._timeout_extension_s += len(body) / MIN_BODY_BYTES_PER_S
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._header_bytes, self._is_request_incomplete = 0, False
        self._cancel_request_timer()
        super().on_message_complete()

    def _cancel_request_timer(self) -> None:
        if self._request_timer:
            self._request_timer.cancel()
        self._request_timer, self._timeout_extension_s = None, 0.0

    def _handle_request_timeout(self) -> None:
        if self._timeout_extension_s:
            self._request_timer = self.loop.call_later(self._timeout_extension_s, self._handle_request_timeout)
            self._timeout_extension_s = 0.0
        else:
            self.transport.abort()

    def _reject_headers(self) -> None:
        error = HTTPException(431, f"the headers exceed the limit of {MAX_HEADER_BYTES // 1024} KB")
        response = build_error_response(error)
        headers = b"".join(b"%s: %s\r\n" % header for header in [*response.raw_headers, (b"connection", b"close")])
        self.transport.write(STATUS_LINE[431] + headers + b"\r\n" + response.body)
        self.transport.abort()

"""A follower's listeners. They proxy TCP to the leader's, so streams and websockets need no special handling.

The leader enforces the header limit and the timeouts, and the proxy closes a connection when the leader does.
"""

import asyncio
import contextlib
import json
import socket
from asyncio import StreamReader, StreamWriter
from collections.abc import Callable

from vastfleet.common.errors import ErrorCode
from vastfleet.config.settings.section import split_address
from vastfleet.web.connections import Connection, accept_connections

LEADER_TIMEOUT_S = 15.0  # longer than a failover
RETRY_INTERVAL_S = 0.2
CONNECT_TIMEOUT_S = 2.0
CHUNK_BYTES = 256 * 1024

_REJECTION_PREFIXES = (b"HTTP/1.1 4", b"HTTP/1.1 303")  # 303 redirects to the login page
_NO_LEADER_MESSAGE = "no replica leads, or this one cannot reach it; see its log"
_NO_LEADER_BODY = json.dumps({"error": _NO_LEADER_MESSAGE, "code": ErrorCode.UNAVAILABLE}).encode()
_NO_LEADER_RESPONSE = (
    b"HTTP/1.1 503 Service Unavailable\r\ncontent-type: application/json\r\nconnection: close\r\n"
    b"content-length: %d\r\n\r\n%s" % (len(_NO_LEADER_BODY), _NO_LEADER_BODY)
)


class TcpProxy:
    def __init__(self, listener: socket.socket) -> None:
        self._listener = listener
        self._leader: str | None = None
        self._upstreams: set[StreamWriter] = set()

    async def start_accepting(self) -> Callable[[], None]:
        """Return a function that stops accepting. It leaves the listener and the accepted connections open."""
        stack = contextlib.ExitStack()
        stack.enter_context(accept_connections(self._listener, self._handle_connection))
        return stack.close

    def set_leader(self, leader: str | None) -> None:
        """Requests to the previous leader are aborted, not resent, since it may have applied them."""
        if leader != self._leader:
            self._leader = leader
            for upstream in self._upstreams:
                upstream.transport.abort()

    async def _handle_connection(self, connection: Connection) -> None:
        reader, writer = await asyncio.open_connection(sock=connection, limit=CHUNK_BYTES)
        forward_task = asyncio.create_task(self._forward_connection(connection, reader, writer))

        def abort_connection() -> None:
            forward_task.cancel()
            writer.transport.abort()

        connection.abort = abort_connection
        await forward_task

    async def _forward_connection(self, connection: Connection, reader: StreamReader, writer: StreamWriter) -> None:
        # Only the leader checks tokens, so a request counts as authenticated until the leader rejects it.
        def inspect_request(data: bytes) -> None:
            if b"\r\n\r\n" in data:
                connection.set_authenticated(True)

        def inspect_response(data: bytes) -> None:
            if data.startswith(b"HTTP/1.1 "):
                connection.set_authenticated(not data.startswith(_REJECTION_PREFIXES))

        with contextlib.closing(writer), contextlib.suppress(OSError):
            try:
                async with asyncio.timeout(LEADER_TIMEOUT_S):
                    leader_reader, leader_writer = await self._connect_to_leader()
            except TimeoutError:
                return await _send_no_leader_error(reader, writer)
            self._upstreams.add(leader_writer)
            request_task = asyncio.create_task(_copy_stream(reader, leader_writer, inspect_request))
            try:
                await _copy_stream(leader_reader, writer, inspect_response)
            finally:
                request_task.cancel()
                self._upstreams.discard(leader_writer)
                leader_writer.transport.abort()

    async def _connect_to_leader(self) -> tuple[StreamReader, StreamWriter]:
        while True:
            if leader := self._leader:
                with contextlib.suppress(OSError):
                    async with asyncio.timeout(CONNECT_TIMEOUT_S):
                        reader, writer = await asyncio.open_connection(*split_address(leader), limit=CHUNK_BYTES)
                    if leader == self._leader:
                        return reader, writer
                    writer.close()
            await asyncio.sleep(RETRY_INTERVAL_S)


async def _copy_stream(source: StreamReader, sink: StreamWriter, inspect_data: Callable[[bytes], None]) -> None:
    with contextlib.suppress(OSError):
        while data := await source.read(CHUNK_BYTES):
            inspect_data(data)
            sink.write(data)
            await sink.drain()
    with contextlib.suppress(OSError):
        sink.write_eof()


async def _send_no_leader_error(reader: StreamReader, writer: StreamWriter) -> None:
    writer.write(_NO_LEADER_RESPONSE)
    async with asyncio.timeout(CONNECT_TIMEOUT_S):  # closing with unread bytes sends a reset, which loses the response
        while await reader.read(CHUNK_BYTES):
            pass

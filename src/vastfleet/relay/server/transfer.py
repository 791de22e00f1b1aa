"""Streams a spooled request to the worker that leased it."""

import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping

from fastapi.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from vastfleet.common.clock import Clock
from vastfleet.relay.server.calls import Lease
from vastfleet.relay.server.encoding import CONTENT_ENCODING, is_encoding_accepted
from vastfleet.relay.server.scheduler import ProofScheduler
from vastfleet.relay.server.spool import Spool


class CleanupStreamingResponse(StreamingResponse):
    """Calls `cleanup` however the stream ends, even if it never started."""

    def __init__(
        self, chunks: AsyncIterator[bytes], headers: Mapping[str, str], cleanup: Callable[[], Awaitable[None]]
    ) -> None:
        super().__init__(chunks, headers=headers, media_type="application/octet-stream")
        self._cleanup = cleanup

    async def stream_response(self, send: Send) -> None:
        await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        unsent_bytes = int(self.headers["content-length"])
        async for chunk in self.body_iterator:
            unsent_bytes -= len(chunk)
            # If the chunks end early, the response stays incomplete, and the server drops the connection.
            await send({"type": "http.response.body", "body": chunk, "more_body": unsent_bytes > 0})

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await super().__call__(scope, receive, send)
        finally:
            await self._cleanup()


def stream_request(
    lease: Lease, request_headers: Mapping[str, str], scheduler: ProofScheduler, spool: Spool, clock: Clock
) -> CleanupStreamingResponse:
    is_encoded = is_encoding_accepted(request_headers)
    unsent_bytes = spool.get_stored_size(lease.call.id) if is_encoded else lease.job.size

    async def read_chunks() -> AsyncIterator[bytes]:
        nonlocal unsent_bytes
        async with contextlib.aclosing(spool.read_chunks(lease.call.id, is_encoded=is_encoded)) as chunk_stream:
            async for chunk in chunk_stream:
                if lease.id not in scheduler.leases:
                    return
                unsent_bytes -= len(chunk)
                yield chunk

    async def finish_download() -> None:
        scheduler.finish_download(lease, clock.now(), is_complete=not unsent_bytes)

    headers = {
        "Content-Length": str(unsent_bytes),
        "X-Crc32": str(lease.job.checksum),
        "X-Lease": lease.id,
        "X-Timeout-S": f"{lease.expires_at - lease.granted_at:.0f}",
    }
    if is_encoded:
        headers["Content-Encoding"] = CONTENT_ENCODING
    return CleanupStreamingResponse(read_chunks(), headers, finish_download)

"""Routes for leasing proof jobs and returning their results. docs/worker.md describes them."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable
from typing import Annotated

import httpx2
from fastapi import FastAPI, Path, Request, Response
from starlette.exceptions import HTTPException

from vastfleet.api.worker.app import get_launch_id
from vastfleet.api.worker.messages import LeaseFailureRequest, RenewalRequest, RenewalResponse, WorkerRequest
from vastfleet.control.tasks.dispatch import Dispatcher
from vastfleet.domain.proof import ProofKind
from vastfleet.relay.server.encoding import is_encoding_accepted
from vastfleet.relay.server.routes import add_lease_lost_handler
from vastfleet.relay.server.transfer import CleanupStreamingResponse
from vastfleet.web.app import OkResponse

LEASE_TIMEOUT_S = 20.0
MAX_PENDING_LEASES = 32  # concurrent lease requests per instance
FORWARDED_HEADERS = ("content-encoding", "content-length", "x-crc32", "x-lease", "x-timeout-s")

LeaseId = Annotated[str, Path(alias="lease", max_length=64)]


class LeaseRequest(WorkerRequest):
    proof_kind: ProofKind | None = None  # None: the worker proves any kind


def add_lease_routes(app: FastAPI, dispatcher: Dispatcher) -> None:
    add_lease_lost_handler(app)
    pending_counts: dict[str, int] = {}

    @app.post("/work/lease", operation_id="lease_work_lease_post")
    async def acquire_lease(body: LeaseRequest, request: Request) -> Response:
        launch_id = get_launch_id(request, body.launch_id)
        if pending_counts.get(launch_id, 0) >= MAX_PENDING_LEASES:
            raise HTTPException(429, f"the limit is {MAX_PENDING_LEASES} pending lease requests", {"Retry-After": "5"})
        pending_counts[launch_id] = pending_counts.get(launch_id, 0) + 1
        try:
            is_encoded = is_encoding_accepted(request.headers)
            acquisition = dispatcher.acquire_lease(launch_id, body.proof_kind, LEASE_TIMEOUT_S, is_encoded=is_encoded)
            response = await _await_while_connected(acquisition, request)
        finally:
            if remaining := pending_counts.pop(launch_id) - 1:
                pending_counts[launch_id] = remaining
        if response is None:
            return Response(status_code=204)
        headers = {name: response.headers[name] for name in FORWARDED_HEADERS if name in response.headers}
        return CleanupStreamingResponse(_stream_body(response), headers, response.aclose)

    @app.post("/work/renew", operation_id="renew_work_renew_post")
    async def renew_leases(body: RenewalRequest, request: Request) -> RenewalResponse:
        cancelled = await dispatcher.renew_leases(get_launch_id(request, body.launch_id), body.leases)
        return RenewalResponse(cancelled=cancelled)

    @app.post("/work/{lease}/result", operation_id="result_work__lease__result_post")
    async def submit_result(lease_id: LeaseId, request: Request) -> OkResponse:
        await dispatcher.submit_result(get_launch_id(request), lease_id, await request.body())
        return OkResponse()

    @app.post("/work/{lease}/fail", operation_id="fail_work__lease__fail_post")
    async def fail_lease(lease_id: LeaseId, body: LeaseFailureRequest, request: Request) -> OkResponse:
        await dispatcher.release_lease(get_launch_id(request), lease_id, body.reason)
        return OkResponse()


async def _await_while_connected[T](awaitable: Awaitable[T], request: Request) -> T | None:
    """Cancel the request if the worker disconnects, so that no job is leased to an absent worker."""
    acquisition = asyncio.ensure_future(awaitable)
    disconnect = asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait([acquisition, disconnect], return_when=asyncio.FIRST_COMPLETED)
        return acquisition.result() if acquisition.done() else None
    finally:
        acquisition.cancel()
        disconnect.cancel()


async def _stream_body(response: httpx2.Response) -> AsyncIterator[bytes]:
    with contextlib.suppress(httpx2.HTTPError):  # the worker detects the truncated body and retries
        async for chunk in response.aiter_raw():
            yield chunk

"""The trial's proof in relay mode. The operator has no input for it, so the worker uploads the image's."""

import asyncio

from fastapi import Request
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Receive, Scope, Send

from vastfleet.common.errors import ErrorCode
from vastfleet.config.identity import FleetIdentity
from vastfleet.server.private_relay import PrivateRelay, ProofFailedError
from vastfleet.server.trial.result import MAX_INPUT_BYTES
from vastfleet.web.app import create_app
from vastfleet.web.auth import AuthMiddleware
from vastfleet.web.errors import UnauthorizedError

JOB_OPTIONS = {"upload_input": True}  # read by worker/relay.py
UPLOAD_PATH = "/benchmark-input"
MAX_CHUNK_BYTES = 1 << 20
REMEDIATION = "Check cuzk's log, and that workload.benchmark_input is a 32 GiB PoRep input for miner 1000, sector 1."


class TrialProof:
    def __init__(self, relay: PrivateRelay, timeout_s: float) -> None:
        """`timeout_s` limits the upload, and then the call."""
        self.relay = relay
        self._timeout_s = timeout_s
        self._input = bytearray()
        self._is_oversized = False
        self._upload_ended = asyncio.Event()

    def add_upload_route(self, worker_app: ASGIApp, identity: FleetIdentity) -> ASGIApp:
        """A separate application serves it, so that the body limit of the other routes stays as in `serve`."""
        upload_app = create_app("vastfleet trial", openapi_url=None)

        def authenticate_request(_: Scope, token: str) -> int:
            if identity.verify_token(token) is None:
                raise UnauthorizedError("send the worker's token", ErrorCode.WORKER_TOKEN_REQUIRED)
            return MAX_CHUNK_BYTES

        async def route_request(scope: Scope, receive: Receive, send: Send) -> None:
            await (upload_app if scope.get("path") == UPLOAD_PATH else worker_app)(scope, receive, send)

        upload_app.add_middleware(AuthMiddleware, authenticate=authenticate_request)
        upload_app.put(UPLOAD_PATH, status_code=204)(self._receive_chunk)
        return route_request

    async def compute_proof(self) -> None:
        """Raise ProofFailedError unless the relay accepts a proof and delivers it."""
        try:
            await asyncio.wait_for(self._upload_ended.wait(), self._timeout_s)
        except TimeoutError:
            raise ProofFailedError("the worker did not upload workload.benchmark_input within timeouts.bench") from None
        if self._is_oversized:
            raise ProofFailedError(f"workload.benchmark_input exceeds cuzk's limit of {MAX_INPUT_BYTES >> 20} MiB")
        await self.relay.request_proof(bytes(self._input), self._timeout_s)

    async def _receive_chunk(self, offset: int, request: Request) -> None:
        """An empty chunk ends the upload. A chunk may be repeated."""
        chunk = await request.body()
        if not 0 <= offset <= len(self._input):
            raise HTTPException(409, f"offset must be from 0 to {len(self._input)}, got {offset}")
        if offset + len(chunk) > MAX_INPUT_BYTES:
            self._is_oversized = True
            self._upload_ended.set()
            raise HTTPException(413, f"the input exceeds {MAX_INPUT_BYTES} bytes")
        self._input[offset : offset + len(chunk)] = chunk
        if not chunk:
            self._upload_ended.set()

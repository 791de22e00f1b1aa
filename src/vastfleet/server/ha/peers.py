"""Requests between managers that have the same identity file. Its secret signs both the request and the response."""

import asyncio
import hmac
import secrets
from collections.abc import Callable

import httpx2
from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from vastfleet.config.identity import FleetIdentity

RUN_ID_PATH = "/peer/run-id"
MARKER_PATH = "/peer/marker"
STEP_DOWN_PATH = "/peer/step-down"
SIGNATURE_HEADER = "x-peer-signature"
TIMEOUT_S = 3.0


class PeerChannel:
    def __init__(self, identity: FleetIdentity) -> None:
        self._secret = identity.secret.encode()
        self._run_id = secrets.token_hex(16).encode()

    def add_route(self, app: ASGIApp, path: str, handle_body: Callable[[bytes], bytes]) -> ASGIApp:
        """A request without the signature goes to `app`, which rejects it."""
        signature = self._sign(path.encode()).encode()

        async def handle_request(scope: Scope, receive: Receive, send: Send) -> None:
            is_routed = scope["type"] == "http" and scope["path"] == path
            if is_routed and hmac.compare_digest(Headers(scope=scope).get(SIGNATURE_HEADER, "").encode(), signature):
                body = handle_body(await Request(scope, receive).body())
                app_or_response: ASGIApp = Response(body, headers={SIGNATURE_HEADER: self._sign(b"response " + body)})
            else:
                app_or_response = app
            await app_or_response(scope, receive, send)

        return handle_request

    def add_run_id_route(self, app: ASGIApp) -> ASGIApp:
        return self.add_route(app, RUN_ID_PATH, lambda _: self._run_id)

    async def probe_rival(self, url: str) -> bool:
        """Return True if a manager of this fleet serves `url`, and it is not this one."""
        return await self.send_request(url, RUN_ID_PATH) not in (None, self._run_id)

    async def send_request(self, base_url: str, path: str, body: bytes = b"") -> bytes | None:
        """Return the response's body, or None unless a peer responded."""
        url, headers = base_url.rstrip("/") + path, {SIGNATURE_HEADER: self._sign(path.encode())}
        try:
            # The signature authenticates the peer, so its certificate need not.
            async with asyncio.timeout(TIMEOUT_S), httpx2.AsyncClient(trust_env=False, verify=False) as client:
                response = await client.post(url, content=body, headers=headers)
        except httpx2.HTTPError, httpx2.InvalidURL, TimeoutError:
            return None
        signature = response.headers.get(SIGNATURE_HEADER, "").encode()
        is_signed = hmac.compare_digest(signature, self._sign(b"response " + response.content).encode())
        return response.content if is_signed else None

    def _sign(self, message: bytes) -> str:
        return hmac.digest(self._secret, b"peer " + message, "sha256").hex()

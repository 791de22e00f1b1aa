"""Probes whether `server.public_url` routes to the worker listener."""

import asyncio
import ipaddress
import secrets
import socket
from urllib.parse import urlsplit

import httpx2
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.types import Receive, Scope, Send

from vastfleet.common.errors import ErrorCode, UnavailableError
from vastfleet.common.text import to_single_line
from vastfleet.config.settings import Settings
from vastfleet.web.listener import serve_app

PROBE_TIMEOUT_S = 10

# Release 0.1.0 sends no `code`, so its listeners are recognised by the variable that their 401 names.
_TOKEN_VARIABLES = {
    ErrorCode.WORKER_TOKEN_REQUIRED: "VASTFLEET_WORKER_TOKEN",
    ErrorCode.OPERATOR_TOKEN_REQUIRED: "VASTFLEET_TOKEN",
}
_HEADER_MISSING_CODE = "probe_token_missing"


class PublicUrlError(UnavailableError):
    """The URL may still work for instances, if the router lacks NAT loopback."""


async def probe_listener(settings: Settings, listener: socket.socket) -> None:
    """Serve on `listener` briefly. Raise UnavailableError unless a probe reaches it with its Authorization header."""
    token, nonce = secrets.token_hex(16), secrets.token_hex(16)

    async def handle_request(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return
        if Request(scope).headers.get("authorization") == f"Bearer {token}":
            await JSONResponse(nonce)(scope, receive, send)
        else:  # may be a worker of the fleet, which would drain on a 401
            body = {"error": "the request lacks the probe's Authorization header", "code": _HEADER_MISSING_CODE}
            await JSONResponse(body, 503)(scope, receive, send)

    async with serve_app(handle_request, listener.dup()):
        response = await _send_probe(settings, token)
    if _get_error_code(response) == _HEADER_MISSING_CODE:
        raise UnavailableError("the proxy at server.public_url drops the Authorization header; it must forward it")
    if nonce not in response.text:
        raise _build_routing_error(settings, response)


async def probe_running_manager(settings: Settings) -> None:
    """Probe while `serve` holds the port. Its worker routes are identified by their 401 response."""
    response = await _send_probe(settings, "none")
    if not (response.status_code == 401 and _has_token_error(response, ErrorCode.WORKER_TOKEN_REQUIRED)):
        raise _build_routing_error(settings, response)


async def _send_probe(settings: Settings, token: str) -> httpx2.Response:
    url = settings.server.public_url
    if _is_local(url) and not _is_local(settings.vast.url):
        raise UnavailableError(f"no instance can reach {url}; set server.public_url to a public HTTPS address")
    headers = {"Authorization": f"Bearer {token}", "User-Agent": "vastfleet-worker"}  # the same as a worker's
    try:
        async with asyncio.timeout(PROBE_TIMEOUT_S), httpx2.AsyncClient(timeout=None) as client:
            return await client.get(f"{url}/runner-id", headers=headers)
    except (httpx2.HTTPError, httpx2.InvalidURL, TimeoutError) as error:
        raise PublicUrlError(
            f"{url} is unreachable from here ({to_single_line(str(error)) or 'timed out'}). Check its DNS name and "
            f"certificate, and that a proxy forwards it to {settings.server.worker_listen}."
        ) from None


def _build_routing_error(settings: Settings, response: httpx2.Response) -> UnavailableError:
    server = settings.server
    is_login_redirect = response.headers.get("location", "").startswith("/login")
    if is_login_redirect or _has_token_error(response, ErrorCode.OPERATOR_TOKEN_REQUIRED):
        detail = "leads to the operator routes, which should not be public"
    else:
        detail = f"returned {response.status_code}, and not from this worker listener"
    return UnavailableError(f"{server.public_url} {detail}. Point its proxy at {server.worker_listen}.")


def _has_token_error(response: httpx2.Response, code: ErrorCode) -> bool:
    return _get_error_code(response) == code or _TOKEN_VARIABLES[code] in response.text


def _get_error_code(response: httpx2.Response) -> object:
    try:
        return response.json()["code"]
    except ValueError, TypeError, KeyError:  # the response may come from any server
        return None


def _is_local(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    try:
        return not ipaddress.ip_address(host).is_global
    except ValueError:
        return host == "localhost"

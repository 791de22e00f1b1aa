"""HTTP clients for servers that take a bearer token, and for programs on this instance."""

from __future__ import annotations

import json
import urllib.request
from contextlib import closing, contextmanager
from http.client import HTTPConnection, HTTPException, HTTPResponse
from typing import Any, Iterator, Mapping

from .listener import ManagerListener

JSON_HEADERS = {"Content-Type": "application/json"}
_TIMEOUT_S = 20
_MAX_RESPONSE_BYTES = 1 << 20


class CallFailedError(Exception):
    """A request got no usable response. `status` is the HTTP error status, if there was one."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status

    @property
    def is_transient(self) -> bool:
        return self.status in (None, 408, 429) or (self.status or 0) >= 500


class _PassthroughErrorProcessor(urllib.request.HTTPErrorProcessor):
    """Returns responses of every status. This also disables redirects, which would send the token to their target."""

    def http_response(self, request: Any, response: Any) -> Any:
        return response

    https_response = http_response


class HttpClient:
    def __init__(self, base_url: str, token: str, listener: ManagerListener | None = None) -> None:
        """With a `listener`, requests use its connections, and the host in `base_url` is never resolved."""
        self._base_url = base_url.rstrip("/")
        self._headers = {"Authorization": f"Bearer {token}", "User-Agent": "vastfleet-worker"}
        self._opener = listener or urllib.request.build_opener(_PassthroughErrorProcessor)

    @contextmanager
    def open_stream(
        self, method: str, path: str, body: bytes, headers: Mapping[str, str], timeout_s: float = _TIMEOUT_S
    ) -> Iterator[HTTPResponse]:
        """Yield a successful response with its body unread. A failed read also raises CallFailedError."""
        request = urllib.request.Request(self._base_url + path, body, {**self._headers, **headers}, method=method)
        try:
            with self._opener.open(request, timeout=timeout_s) as response:
                if response.status >= 300:
                    excerpt = response.read(300).decode(errors="replace")
                    raise CallFailedError(f"{path}: {response.status} {excerpt}", response.status)
                yield response
        except (OSError, HTTPException) as error:
            raise CallFailedError(f"{path}: {error}") from error

    def send_bytes(self, method: str, path: str, body: bytes, headers: Mapping[str, str]) -> bytes:
        with self.open_stream(method, path, body, headers) as response:
            return response.read(_MAX_RESPONSE_BYTES)

    def send_json(self, method: str, path: str, body: Mapping[str, object]) -> dict[str, Any]:
        response_body = self.send_bytes(method, path, json.dumps(body).encode(), JSON_HEADERS)
        try:
            return {**json.loads(response_body)}
        except (ValueError, TypeError) as error:
            raise CallFailedError(f"{path}: the response is not a JSON object") from error


def fetch_local_page(address: str, path: str) -> str:
    """Return the body, or "" on any failure. Unlike urllib, this ignores any proxy that the host has configured."""
    try:
        with closing(HTTPConnection(address, timeout=5)) as connection:
            connection.request("GET", path)
            response = connection.getresponse()
            return response.read().decode(errors="replace") if response.status == 200 else ""
    except (OSError, HTTPException):
        return ""

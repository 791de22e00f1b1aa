"""The client for the manager's /work routes."""

from __future__ import annotations

import contextlib
import io
import json
import time
import zlib
from dataclasses import dataclass
from http.client import HTTPResponse
from urllib.parse import quote

from .decoding import CONTENT_ENCODING, decode_request, import_zstd
from .http_client import JSON_HEADERS, CallFailedError
from .workload import WorkloadContext

_LONG_POLL_TIMEOUT_S = 45  # the manager holds a request for up to 20 s
_MAX_REQUEST_BYTES = 256 << 20
_CHUNK_BYTES = 1 << 20
_MAX_RETRY_DELAY_S = 5


@dataclass(frozen=True)
class Lease:
    id: str
    deadline: float

    @property
    def remaining_s(self) -> float:
        return self.deadline - time.monotonic()

    @property
    def url_path(self) -> str:
        return f"/work/{quote(self.id, safe='')}"


class LeaseClient:
    """A lease is held from the arrival of its headers until its result is sent, or it fails or is cancelled."""

    def __init__(self, context: WorkloadContext) -> None:
        self.held_ids: set[str] = set()
        self._http, self._launch_id, self._logs = context.manager_http, context.launch_id, context.logs
        self._zstd, self._has_logged_uncompressed = import_zstd(), False

    def acquire_lease(self, proof_kind: str = "porep") -> tuple[Lease, bytes] | None:
        """Long-poll for a lease and download its request. Return None if there is none or the download fails."""
        lease, body = None, json.dumps({"uuid": self._launch_id, "proof_kind": proof_kind}).encode()
        headers = {**JSON_HEADERS, "Accept-Encoding": CONTENT_ENCODING if self._zstd else "identity"}
        try:
            with self._http.open_stream("POST", "/work/lease", body, headers, _LONG_POLL_TIMEOUT_S) as response:
                if response.status == 204:
                    return None
                timeout_s = float(response.headers["X-Timeout-S"])
                lease = Lease(response.headers["X-Lease"], time.monotonic() + timeout_s)
                self.held_ids.add(lease.id)
                request = self._decode_body(self._download_body(lease, response), response)
                return Lease(lease.id, time.monotonic() + timeout_s), request  # the timeout restarts for proving
        except (CallFailedError, TypeError, ValueError) as error:
            if lease:
                self.fail_lease(lease, f"the request download failed: {error}")
            return None

    def submit_result(self, lease: Lease, result: bytes) -> bool:
        """Return True if the manager accepted `result`. Retries let a finished proof survive a manager restart."""
        retry_delay_s, headers = 0.25, {"Content-Type": "application/octet-stream"}
        while lease.id in self.held_ids:
            try:
                self._http.send_bytes("POST", f"{lease.url_path}/result", result, headers)
                return True
            except CallFailedError as error:
                if not error.is_transient or lease.remaining_s <= 0:
                    self._logs.log_message(f"the manager did not accept a result: {error}")
                    break
            time.sleep(retry_delay_s)
            retry_delay_s = min(2 * retry_delay_s, _MAX_RETRY_DELAY_S)
        return False

    def fail_lease(self, lease: Lease, reason: str) -> None:
        """The request is not retried, because a lease that is not renewed expires."""
        if lease.id in self.held_ids:
            self._logs.log_message(f"releasing a lease without a result: {reason}")
            with contextlib.suppress(CallFailedError):
                self._http.send_json("POST", f"{lease.url_path}/fail", {"reason": reason[:500]})
            self.held_ids.discard(lease.id)

    def renew_leases(self) -> None:
        with contextlib.suppress(CallFailedError, KeyError, TypeError):
            body = {"uuid": self._launch_id, "leases": sorted(self.held_ids)}
            self.held_ids.difference_update(self._http.send_json("POST", "/work/renew", body)["cancelled"])

    def _download_body(self, lease: Lease, response: HTTPResponse) -> bytes:
        content_length, body = int(response.headers["Content-Length"]), io.BytesIO()
        if content_length > _MAX_REQUEST_BYTES:
            raise ValueError(f"Content-Length must be at most {_MAX_REQUEST_BYTES}, got {content_length}")
        while lease.id in self.held_ids and lease.remaining_s > 0 and (chunk := response.read1(_CHUNK_BYTES)):
            body.write(chunk)
        if body.tell() != content_length:
            raise ValueError(f"received {body.tell()} of {content_length} bytes")
        return body.getvalue()

    def _decode_body(self, body: bytes, response: HTTPResponse) -> bytes:
        request = body
        if self._zstd and response.headers["Content-Encoding"] == CONTENT_ENCODING:
            request = decode_request(body, self._zstd, _MAX_REQUEST_BYTES)
        elif not self._has_logged_uncompressed:
            self._has_logged_uncompressed = True
            remedy = "upgrade the relay, and let proxies forward Accept-Encoding"
            if not self._zstd:
                remedy = "install Python's zstandard package in the image"
            self._logs.log_message(f"requests arrive uncompressed, at several times the estimated traffic; {remedy}")
        expected_crc = response.headers["X-Crc32"]  # a relay of release 0.1.0 sends none
        if expected_crc and (crc := zlib.crc32(request)) != int(expected_crc):
            raise ValueError(f"the request's CRC-32 is {crc}, expected {expected_crc}")
        return request

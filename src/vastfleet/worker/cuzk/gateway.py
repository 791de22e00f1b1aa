"""HTTP requests to the IPFS gateway that serves the proof parameters, with a shared back-off after a 429."""

from __future__ import annotations

import email.utils
import re
import threading
import time
import urllib.request
from contextlib import contextmanager
from http import HTTPStatus
from http.client import HTTPException, HTTPResponse
from typing import Callable, Iterator, TypeVar
from urllib.error import HTTPError

from ..http_client import CallFailedError
from ..step_policy import compute_backoff_s
from ..workload import StepFailedError

_TIMEOUT_S = 30
_CHUNK_BYTES = 256 << 10
_MAX_CONSECUTIVE_FAILURES = 4

_Result = TypeVar("_Result")


class GatewayClient:
    """Serves one download attempt. Its methods may be called from several threads."""

    def __init__(self, base_url: str, heartbeat_interval_s: float) -> None:
        self.was_throttled = False
        self._base_url = base_url
        self._heartbeat_interval_s = heartbeat_interval_s
        self._cancellation = threading.Event()
        self._throttled_until = 0.0

    def cancel_requests(self) -> None:
        self._cancellation.set()

    def raise_if_cancelled(self) -> None:
        if self._cancellation.is_set():
            raise StepFailedError("the download was cancelled")

    def fetch_size(self, cid: str) -> tuple[int | None, bool]:
        """Return the size in bytes, if the gateway states it, and whether the gateway supports Range requests."""
        with self._open_response(cid, {"Range": "bytes=0-0"}) as response:
            if match := re.fullmatch(r"bytes 0-0/(\d+)", response.headers.get("Content-Range", "")):
                return int(match[1]), True
            return response.length if response.status == HTTPStatus.OK else None, False

    def read_chunks(self, cid: str, byte_range: range | None = None) -> Iterator[bytes]:
        """Yield `byte_range` of the file, or all of it. A truncated body raises CallFailedError."""
        span = f"{byte_range[0]}-{byte_range[-1]}" if byte_range else None
        with self._open_response(cid, {"Range": f"bytes={span}"} if span else {}) as response:
            if span and not response.headers.get("Content-Range", "").startswith(f"bytes {span}/"):
                raise CallFailedError(f"the response is not the requested range {span}")
            missing_bytes = len(byte_range) if byte_range else response.length or 0
            while chunk := response.read(_CHUNK_BYTES):
                self.raise_if_cancelled()
                missing_bytes -= len(chunk)
                yield chunk
            if missing_bytes > 0:
                raise CallFailedError(f"the connection closed with {missing_bytes} bytes missing")

    def retry_request(self, send_request: Callable[[], _Result], get_offset: Callable[[], int] = lambda: 0) -> _Result:
        """Repeat `send_request` until it succeeds. A 429, or a failure that advanced `get_offset`, is not counted."""
        failure_count = throttle_count = 0
        while True:
            while (delay_s := self._throttled_until - time.monotonic()) > 0 and not self._cancellation.wait(delay_s):
                pass
            self.raise_if_cancelled()
            initial_offset = get_offset()
            try:
                return send_request()
            except CallFailedError as error:
                if error.status == HTTPStatus.TOO_MANY_REQUESTS:
                    throttle_count += 1
                    self._delay_requests(compute_backoff_s(throttle_count, self._heartbeat_interval_s))
                elif get_offset() > initial_offset:
                    failure_count = 0
                elif (failure_count := failure_count + 1) < _MAX_CONSECUTIVE_FAILURES:
                    self._cancellation.wait(compute_backoff_s(failure_count, self._heartbeat_interval_s))
                else:
                    raise StepFailedError(
                        f"the parameter gateway failed: {error}; workload.params_mirror selects another"
                    ) from error

    def _delay_requests(self, delay_s: float) -> None:
        self.was_throttled = True
        self._throttled_until = max(self._throttled_until, time.monotonic() + delay_s)

    @contextmanager
    def _open_response(self, cid: str, headers: dict[str, str]) -> Iterator[HTTPResponse]:
        request = urllib.request.Request(self._base_url + cid, headers={"User-Agent": "vastfleet-worker", **headers})
        try:
            with urllib.request.urlopen(request, timeout=_TIMEOUT_S) as response:
                yield response
        except HTTPError as error:
            error.close()
            if error.code == HTTPStatus.TOO_MANY_REQUESTS:
                self._delay_requests(parse_retry_after_s(error.headers.get("Retry-After", ""), time.time()))
            raise CallFailedError(f"status {error.code} for {cid}", error.code) from error
        except (OSError, HTTPException) as error:
            raise CallFailedError(str(error)) from error


def parse_retry_after_s(header: str, now: float) -> float:
    """`header` is a number of seconds or an HTTP date. Return 0 for anything else, and at most a day."""
    date = email.utils.parsedate_tz(header)
    delay_s = int(header) if header.isdecimal() else email.utils.mktime_tz(date) - now if date else 0
    return min(max(delay_s, 0), 86400)

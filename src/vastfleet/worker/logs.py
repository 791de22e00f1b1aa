"""Buffers output and pushes it to the manager. A write never blocks on the network, and memory use is bounded."""

from __future__ import annotations

import contextlib
import re
import threading
import time
from collections import defaultdict, deque
from typing import Iterable

from .http_client import CallFailedError, HttpClient

_MAX_BUFFER_BYTES = 512 * 1024
_BATCH_BYTES = 64 * 1024
_MAX_LINE_CHARS = 8192
_MIN_PUSH_INTERVAL_S = 0.25
_SECRET_PART_PATTERN = re.compile(r"[^\s:@,]{16,}")  # such as the token in `token:address`


class LogBuffer:
    """The newest lines of one log source, and the number of older lines dropped on overflow."""

    def __init__(self) -> None:
        self._lines: deque[bytes] = deque()
        self._byte_count = self._dropped_line_count = 0

    def append_line(self, line: str) -> None:
        self._lines.append(f"{line[:_MAX_LINE_CHARS]}\n".encode(errors="replace"))
        self._byte_count += len(self._lines[-1])
        while self._byte_count > _MAX_BUFFER_BYTES:
            self._pop_line()
            self._dropped_line_count += 1

    def pop_batch(self) -> bytes:
        batch = bytearray(f"[{self._dropped_line_count} lines dropped]\n".encode() if self._dropped_line_count else b"")
        self._dropped_line_count = 0
        while self._lines and len(batch) < _BATCH_BYTES:
            batch += self._pop_line()
        return bytes(batch)

    def _pop_line(self) -> bytes:
        self._byte_count -= len(self._lines[0])
        return self._lines.popleft()


class LogShipper:
    def __init__(self, manager_http: HttpClient, launch_id: str) -> None:
        self.push_interval_s = 5.0
        self._http = manager_http
        self._headers = {"Content-Type": "text/plain; charset=utf-8", "X-Instance-UUID": launch_id}
        self._buffers: dict[str, LogBuffer] = defaultdict(LogBuffer)
        self._unsent_batches: dict[str, bytes] = {}
        self._buffer_lock = threading.Lock()
        self._push_lock = threading.Lock()
        self._push_requested = threading.Event()
        self._secrets: list[str] = []

    def add_secrets(self, secrets: Iterable[str]) -> None:
        """Output is redacted line by line, so each line of a multi-line secret is matched separately."""
        lines = {line.strip() for secret in secrets for line in secret.splitlines()} - {""}
        parts = {part for line in lines for part in _SECRET_PART_PATTERN.findall(line)}
        self._secrets = sorted({*self._secrets, *lines, *parts}, key=len, reverse=True)

    def redact_secrets(self, line: str) -> str:
        for secret in self._secrets:
            line = line.replace(secret, "[secret]")
        return line

    def write_line(self, source: str, line: str) -> None:
        with self._buffer_lock:
            self._buffers[source].append_line(line)

    def log_message(self, message: str) -> None:
        """Log a message of the worker's own. It is also printed, in case the manager is unreachable."""
        self.write_line("worker", message)
        self._push_requested.set()  # after a step change or failure, the instance may be destroyed within the interval
        with contextlib.suppress(OSError, UnicodeError):
            print(f"vastfleet: {message}", flush=True)

    def flush_buffers(self) -> None:
        """Push all buffered lines, because the last ones explain a failure."""
        for _ in range(_MAX_BUFFER_BYTES // _BATCH_BYTES + 1):
            if not self._push_batches():
                return
            time.sleep(0.2)  # stays under the manager's request rate limit

    def run_push_loop(self) -> None:
        while True:
            time.sleep(_MIN_PUSH_INTERVAL_S)
            self._push_requested.wait(self.push_interval_s - _MIN_PUSH_INTERVAL_S)
            self._push_requested.clear()
            self._push_batches()

    def _push_batches(self) -> bool:
        """Send one batch per source, and return True if any was sent. A failed batch is kept for the next call."""
        has_sent = False
        with self._push_lock, contextlib.suppress(CallFailedError):
            with self._buffer_lock:
                for source, buffer in self._buffers.items():
                    self._unsent_batches[source] = self._unsent_batches.get(source) or buffer.pop_batch()
            for source, batch in list(self._unsent_batches.items()):
                if batch:
                    self._http.send_bytes("POST", "/api/log-push", batch, {**self._headers, "X-Log-Source": source})
                    has_sent = True
                del self._unsent_batches[source]
        return has_sent

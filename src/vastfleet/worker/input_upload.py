"""Sends the image's benchmark input to a trial, which requests a proof of it through its relay."""

from __future__ import annotations

import time
from pathlib import Path

from .http_client import CallFailedError
from .workload import WorkloadContext

_CHUNK_BYTES = 512 << 10  # the manager allows 30 s for a request
_RETRY_DELAY_S = 5


def upload_input(context: WorkloadContext) -> None:
    """Retry until the manager has every chunk, or rejects one. An empty chunk marks the end."""
    offset, headers = 0, {"Content-Type": "application/octet-stream"}
    with Path(context.job["benchmark_input"]).open("rb") as file:
        while True:
            file.seek(offset)
            chunk = file.read(_CHUNK_BYTES)
            try:
                context.manager_http.send_bytes("PUT", f"/benchmark-input?offset={offset}", chunk, headers)
            except CallFailedError as error:
                context.logs.log_message(f"the upload of the benchmark input failed: {error}")
                if not error.is_transient:
                    return
                time.sleep(_RETRY_DELAY_S)
                continue
            if not chunk:
                return
            offset += len(chunk)

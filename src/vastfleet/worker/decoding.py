"""Decodes a compressed proof request. docs/worker.md specifies the encoding."""

from __future__ import annotations

import binascii
import contextlib
import importlib
import io
import struct
from types import ModuleType

CONTENT_ENCODING = "vastfleet-zstd"
_BLOCK_HEADER = struct.Struct(">?I")  # whether the block was base64, and the length of its payload


def import_zstd() -> ModuleType | None:
    """Return a module with `open` and `ZstdError`: that of Python 3.14 and later, or zstandard 0.15 and later."""
    for name in ("compression.zstd", "zstandard"):
        with contextlib.suppress(ImportError):
            if hasattr(module := importlib.import_module(name), "open"):
                return module
    return None


def decode_request(body: bytes, zstd: ModuleType, max_bytes: int) -> bytes:
    """zstandard does not report a truncated frame, so the caller must verify the request's checksum."""
    request = io.BytesIO()
    try:
        with zstd.open(io.BytesIO(body), "rb") as file:
            while header := file.read(_BLOCK_HEADER.size):
                is_base64, length = _BLOCK_HEADER.unpack(header)
                if request.tell() + (length * 4 // 3 if is_base64 else length) > max_bytes:
                    raise ValueError(f"the decoded request exceeds {max_bytes} bytes")
                payload = file.read(length)
                request.write(binascii.b2a_base64(payload, newline=False) if is_base64 else payload)
    except (zstd.ZstdError, EOFError, struct.error) as error:
        raise ValueError(f"the body is not valid {CONTENT_ENCODING}: {error}") from None
    return request.getvalue()

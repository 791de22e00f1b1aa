"""The content encoding of a request in the spool and on the uplink. docs/worker.md specifies it.

Most of a PoRep request is base64, which hides the repeated hashes in it from zstd, so it is decoded first.
"""

import binascii
import contextlib
import re
import struct
from collections.abc import Iterator, Mapping
from compression import zstd

CONTENT_ENCODING = "vastfleet-zstd"
BLOCK_BYTES = 1024 * 1024  # a multiple of 4, so that each block of base64 decodes on its own

_BLOCK_HEADER = struct.Struct(">?I")  # whether the block was base64, and the length of its payload
_BASE64_START = re.compile(rb'"Phase1Out":\s*"')
_ZSTD_OPTIONS: dict[int, int] = {
    zstd.CompressionParameter.compression_level: 1,
    zstd.CompressionParameter.enable_long_distance_matching: True,
    zstd.CompressionParameter.window_log: 23,  # 8 MiB for each request that is being encoded or decoded
    zstd.CompressionParameter.checksum_flag: True,
}


def is_encoding_accepted(headers: Mapping[str, str]) -> bool:
    return CONTENT_ENCODING in map(str.strip, headers.get("accept-encoding", "").split(","))


def encode_request(request: bytes) -> list[bytes]:
    """Return the encoded request in chunks, since joining them would copy it."""
    compressor, chunks = zstd.ZstdCompressor(options=_ZSTD_OPTIONS), []
    for block in _split_blocks(request):
        decoded = _decode_base64(block)
        payload = decoded or block
        chunks.append(compressor.compress(_BLOCK_HEADER.pack(bool(decoded), len(payload)) + payload))
    return [*chunks, compressor.flush()]


def read_block(file: zstd.ZstdFile) -> bytes:
    """Return the next block of the original request, or b"" at its end."""
    if not (header := file.read(_BLOCK_HEADER.size)):
        return b""
    is_base64, length = _BLOCK_HEADER.unpack(header)
    payload = file.read(length)
    return binascii.b2a_base64(payload, newline=False) if is_base64 else payload


def _split_blocks(request: bytes) -> Iterator[memoryview]:
    """Blocks are aligned with the base64 of Phase1Out, less its last 4 characters, which may include padding."""
    start = match.end() if (match := _BASE64_START.search(request, 0, BLOCK_BYTES)) else 0
    end = max(start, request.find(b'"', start) - 4)
    view = memoryview(request)
    for section in (view[:start], view[start:end], view[end:]):
        for offset in range(0, len(section), BLOCK_BYTES):
            yield section[offset : offset + BLOCK_BYTES]


def _decode_base64(block: memoryview) -> bytes | None:
    """Return None unless `block` is base64 without padding, which encoding restores byte for byte."""
    with contextlib.suppress(binascii.Error):
        decoded = binascii.a2b_base64(block, strict_mode=True)
        if 4 * len(decoded) == 3 * len(block):
            return decoded
    return None

"""Parses the protobuf fields of cuzk's Prove call that the relay needs. The rest are forwarded unparsed."""

import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from vastfleet.common.errors import InvalidInputError
from vastfleet.common.text import to_single_line
from vastfleet.domain.proof import ProofKind
from vastfleet.relay.server.groth16 import GROUP_ORDER, Commitments

PROOF_BYTES: dict[ProofKind, int] = {"porep": 1920, "snap": 3072}

_VARINT, _BYTES = 0, 2
_FIXED_WIDTHS = {1: 8, 5: 4}
_MAX_FIELDS = 10_000

_REQUEST_ID, _PROOF_KIND, _REGISTERED_PROOF, _SECTOR, _MINER = 1, 2, 4, 20, 21
_SECTOR_SIZE, _VANILLA_PROOF = 3, 10
_COMMITMENT_FIELDS = {"comm_r_old": 30, "comm_r_new": 31, "comm_d_new": 32}
_JOB_ID, _STATUS, _PROOF, _ERROR = 1, 2, 3, 4
_COMPLETED, _FAILED = 1, 2
_KINDS: dict[int, ProofKind] = {1: "porep", 2: "snap"}
_POSTS = {3: "WindowPoSt", 4: "WinningPoSt"}
# `registered_proof` enumerates these sizes once for each variant: V1, V1_1 and synthetic for PoRep, and V1 for Snap.
_SECTOR_SIZES = ("2 KiB", "8 MiB", "512 MiB", "32 GiB", "64 GiB")
_VARIANT_COUNTS: dict[ProofKind, int] = {"porep": 3, "snap": 1}


class UnsupportedProofError(InvalidInputError):
    """A PoSt, which must not wait for a rented instance."""


@dataclass(frozen=True, slots=True)
class Job:
    request_id: str
    kind: ProofKind
    miner: int
    sector: int
    size: int
    checksum: int  # distinguishes a repeated request from a new one with the same id
    commitments: Commitments | None  # of a Snap

    @property
    def is_for_market(self) -> bool:
        return self.request_id.startswith("ps-")


def parse_job(request: bytes) -> Job:
    submit = _InnerMessage(request)
    kind = submit.get_int(_PROOF_KIND)
    if kind in _POSTS:
        raise UnsupportedProofError(
            f"vastfleet relay rejects {_POSTS[kind]}, which cannot wait for a rented instance. Disable "
            "EnableWindowPost and EnableWinningPost on the Curio node whose [Cuzk] Address is the relay."
        )
    if kind not in _KINDS:
        raise InvalidInputError(f"proof_kind is {kind}; the relay proves only PoRep (1) and Snap (2)")
    miner, sector = submit.get_int(_MINER), submit.get_int(_SECTOR)
    if max(miner, sector) >= 2**63:
        raise InvalidInputError(f"miner_id and sector_number must be below 2^63, got {miner} and {sector}")
    _validate_registered_proof(submit.get_int(_REGISTERED_PROOF), _KINDS[kind])
    commitments = _parse_commitments(submit) if _KINDS[kind] == "snap" else None
    request_id = submit.get_text(_REQUEST_ID)
    return Job(request_id, _KINDS[kind], miner, sector, len(request), zlib.crc32(request), commitments)


def _validate_registered_proof(registered_proof: int, kind: ProofKind) -> None:
    """The field `sector_size` cannot be used, since a Snark market Snap omits it."""
    variant, size_index = divmod(registered_proof, len(_SECTOR_SIZES))
    is_known = variant < _VARIANT_COUNTS[kind]
    if not is_known or _SECTOR_SIZES[size_index] != "32 GiB":
        detail = f"for {_SECTOR_SIZES[size_index]} sectors" if is_known else f"an unsupported {kind} type"
        raise InvalidInputError(f"registered_proof is {registered_proof}, {detail}; cuzk proves only 32 GiB sectors")


def _parse_commitments(submit: _InnerMessage) -> Commitments:
    values = {}
    for name, field in _COMMITMENT_FIELDS.items():
        content = submit.get_bytes(field)
        if len(content) != 32 or (value := int.from_bytes(content, "little")) >= GROUP_ORDER:
            raise InvalidInputError(f"{name} must be 32 little-endian bytes, below the BLS12-381 group order")
        values[name] = value
    return Commitments(**values)


def find_response_error(response: bytes, job: Job) -> str | None:
    """Return the reason that `response` is not a completed result of `job`, or None if it is one."""
    try:
        result = _InnerMessage(response)
    except InvalidInputError as error:
        return f"the response is {error}"
    if result.get_int(_STATUS) != _COMPLETED:
        return result.get_text(_ERROR) or f"cuzk returned status {result.get_int(_STATUS)}"
    job_id = result.get_text(_JOB_ID)  # cuzk names each job after its request
    if job_id and job.request_id and job_id != job.request_id:
        return f"the response is for {job_id}, not {job.request_id}"
    return None


def parse_proof(response: bytes) -> bytes:
    return bytes(_InnerMessage(response).get_bytes(_PROOF))


def encode_porep_request(request_id: str, porep_input: bytes) -> bytes:
    """Build a 32 GiB request for miner 1000 and sector 1, cuzk-bench's defaults. cuzk verifies against those."""
    proof_type = {_PROOF_KIND: 1, _SECTOR_SIZE: 32 << 30, _REGISTERED_PROOF: 8}
    sector = {_SECTOR: 1, _MINER: 1000}
    return encode_message(
        {1: encode_message({_REQUEST_ID: request_id, **proof_type, _VANILLA_PROOF: porep_input, **sector})}
    )


def encode_proof(job: Job, proof: bytes) -> bytes:
    """A worker's other fields are omitted, since Curio rejects a whole response for one malformed field."""
    return _encode_response(job, _COMPLETED, {_PROOF: proof})


def encode_failure(job: Job, message: str) -> bytes:
    return _encode_response(job, _FAILED, {_ERROR: message})


def encode_message(fields: Mapping[int, int | str | bytes]) -> bytes:
    """`fields` holds the values by field number."""
    return b"".join(_encode_field(number, value) for number, value in fields.items())


def _encode_response(job: Job, status: int, detail: Mapping[int, str | bytes]) -> bytes:
    return encode_message({1: encode_message({_JOB_ID: job.request_id, _STATUS: status, **detail})})


class _InnerMessage:
    """Field 1, the only field of ProveRequest and ProveResponse. Nothing is copied."""

    def __init__(self, message: bytes) -> None:
        outer = _iter_fields(memoryview(message))
        parts = (part for number, part in outer if number == 1 and isinstance(part, memoryview))
        self._values = {number: value for part in parts for number, value in _iter_fields(part)}

    def get_int(self, field: int) -> int:
        value = self._values.get(field)
        return value if isinstance(value, int) else 0

    def get_bytes(self, field: int) -> memoryview:
        value = self._values.get(field)
        return value if isinstance(value, memoryview) else memoryview(b"")

    def get_text(self, field: int) -> str:
        return to_single_line(str(self.get_bytes(field)[:1024], errors="replace"))


def _iter_fields(message: memoryview) -> Iterator[tuple[int, int | memoryview]]:
    offset = 0
    for _ in range(_MAX_FIELDS):
        if offset == len(message):
            return
        key, offset = _read_varint(message, offset)
        if key & 7 == _VARINT:
            value, offset = _read_varint(message, offset)
            yield key >> 3, value
            continue
        size, offset = _read_varint(message, offset) if key & 7 == _BYTES else (_FIXED_WIDTHS.get(key & 7), offset)
        if size is None or offset + size > len(message):
            break
        if key & 7 == _BYTES:
            yield key >> 3, message[offset : offset + size]
        offset += size
    raise InvalidInputError("not a valid cuzk protobuf message")


def _read_varint(message: memoryview, offset: int) -> tuple[int, int]:
    value = 0
    for index, byte in enumerate(message[offset : offset + 10]):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, offset + index + 1
    raise InvalidInputError("not a valid cuzk protobuf message")


def _encode_varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _encode_varint(value >> 7)


def _encode_field(number: int, value: int | str | bytes) -> bytes:
    if isinstance(value, int):
        return _encode_varint(number << 3 | _VARINT) + _encode_varint(value)
    content = value.encode() if isinstance(value, str) else value
    return _encode_varint(number << 3 | _BYTES) + _encode_varint(len(content)) + content

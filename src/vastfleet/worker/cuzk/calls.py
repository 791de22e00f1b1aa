"""cuzk's `Prove` RPC on serialized messages. Only the relay mode needs grpcio, so it is imported on first use."""

from __future__ import annotations

from contextlib import contextmanager
from typing import Callable, Iterator

ProveCall = Callable[[bytes, float], bytes]

_PROVE_METHOD = "/cuzk.v1.ProvingEngine/Prove"
_CHANNEL_OPTIONS = (("grpc.max_send_message_length", -1), ("grpc.enable_http_proxy", 0))
_WIRE_VARINT, _WIRE_BYTES = 0, 2
_FIXED_WIRE_SIZES = {1: 8, 5: 4}  # bytes, by protobuf wire type
_STATUS_COMPLETED = 1
_PROOF_KINDS_BY_NUMBER = {1: "porep", 2: "snap"}


class CuzkUnavailableError(Exception):
    """A `Prove` call ended without a response."""


class CuzkTimeoutError(CuzkUnavailableError):
    """A `Prove` call reached its timeout. cuzk still holds the job."""


@contextmanager
def open_channel(address: str) -> Iterator[ProveCall]:
    """Yield a function that takes a request and a timeout in seconds. Exiting the context cancels calls in progress."""
    import grpc

    def call_prove(request: bytes, timeout_s: float) -> bytes:
        try:
            return rpc(request, timeout=timeout_s)
        except grpc.RpcError as error:
            error_type = CuzkTimeoutError if error.code() is grpc.StatusCode.DEADLINE_EXCEEDED else CuzkUnavailableError
            raise error_type(f"cuzk's Prove call failed: {error.code().name}: {error.details()}") from None
        except ValueError:  # the channel is closed
            raise CuzkUnavailableError("cuzk has been stopped") from None

    with grpc.insecure_channel(address, _CHANNEL_OPTIONS) as channel:
        rpc: grpc.UnaryUnaryMultiCallable[bytes, bytes] = channel.unary_unary(_PROVE_METHOD)
        yield call_prove


def parse_request_id(request: bytes) -> bytes:
    request_id = _find_field(request, 1, 1)  # submit.request_id
    return bytes(request_id) if isinstance(request_id, memoryview) else b""


def parse_proof_kind(request: bytes) -> str | None:
    number = _find_field(request, 1, 2)  # submit.proof_kind
    return _PROOF_KINDS_BY_NUMBER.get(number) if isinstance(number, int) else None


def parse_error_message(response: bytes) -> str:
    message = _find_field(response, 1, 4)  # result.error_message
    return str(message, errors="replace") if isinstance(message, memoryview) else ""


def is_completed(response: bytes) -> bool:
    return _find_field(response, 1, 2) == _STATUS_COMPLETED  # result.status


def _find_field(message: bytes, *field_numbers: int) -> int | memoryview | None:
    """Return the value at the path `field_numbers` in a protobuf message, or None if it is absent or malformed."""
    value: int | memoryview | None = memoryview(message)
    for field_number in field_numbers:
        if not isinstance(value, memoryview):
            return None
        try:
            value = next((content for number, content in _iterate_fields(value) if number == field_number), None)
        except (IndexError, KeyError):
            return None
    return value


def _iterate_fields(data: memoryview) -> Iterator[tuple[int, int | memoryview]]:
    while data:
        tag, data = _read_varint(data)
        field_number, wire_type = divmod(tag, 8)
        if wire_type == _WIRE_VARINT:
            value, data = _read_varint(data)
            yield field_number, value
        else:
            length, data = _read_varint(data) if wire_type == _WIRE_BYTES else (_FIXED_WIRE_SIZES[wire_type], data)
            yield field_number, data[:length]
            data = data[length:]


def _read_varint(data: memoryview) -> tuple[int, memoryview]:
    value = 0
    for index, byte in enumerate(data[:10]):
        value |= (byte & 0x7F) << (7 * index)
        if byte < 0x80:
            return value, data[index + 1 :]
    raise IndexError("unterminated varint")

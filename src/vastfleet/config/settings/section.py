"""The base class and field types of the settings sections."""

from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, PlainSerializer

from vastfleet.common.units import DAY, parse_duration


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True, defer_build=True
    )


def split_address(address: str) -> tuple[str, int]:
    host, _, port = address.strip().rpartition(":")
    if not host or "/" in host or not port.isdecimal() or int(port) > 65535:
        raise ValueError(f'{address!r} is not an address; write a host and a port, such as "127.0.0.1:1236"')
    return host.strip("[]"), int(port)


def join_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def to_connect_address(address: str) -> str:
    """Return the address at which a local client reaches a listener, which may be bound to every interface."""
    host, port = split_address(address)
    return join_address({"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host), port)


def _validate_address(address: str) -> str:
    split_address(address)
    return address.strip()


def _validate_url(url: str) -> str:
    parts = urlsplit(url.strip())
    if url and (parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0):
        raise ValueError('write a full URL, such as "https://example.com"')
    return url.strip()


def _validate_secure_url(url: str) -> str:
    parts = urlsplit(_validate_url(url))
    host = parts.hostname or ""
    is_loopback = host in ("localhost", "::1") or (host.startswith("127.") and host.replace(".", "").isdecimal())
    if parts.scheme == "http" and not is_loopback:
        raise ValueError("secrets are sent to this URL, so it must be https unless it is on loopback")
    return url.strip().rstrip("/")


def _reject_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("write a number")
    return value


def _validate_duration(value: object) -> float:
    if not 0.001 <= (seconds := parse_duration(str(value))) <= 10 * 365 * DAY:
        raise ValueError("write a duration above zero and under ten years")
    return seconds


def _normalize_keyword(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


Keyword = BeforeValidator(_normalize_keyword)
Address = Annotated[str, AfterValidator(_validate_address)]
Url = Annotated[str, AfterValidator(_validate_url)]
SecureUrl = Annotated[str, AfterValidator(_validate_secure_url)]
Amount = Annotated[float, Field(ge=0, le=1e9), BeforeValidator(_reject_boolean)]
Count = Annotated[int, Field(ge=0, le=1_000_000_000), BeforeValidator(_reject_boolean)]
Duration = Annotated[
    float,
    BeforeValidator(_validate_duration, json_schema_input_type=str),
    PlainSerializer(lambda seconds: f"{seconds:.15g}s", return_type=str),
]

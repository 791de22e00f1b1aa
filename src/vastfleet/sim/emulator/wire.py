"""Requests, replies and errors, independent of the transport."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_core import to_json


@dataclass(frozen=True, slots=True, kw_only=True)
class Request:
    method: str
    origin: str  # scheme://host:port
    path: str
    query: Mapping[str, str]
    authorization: str | None = field(repr=False)
    body: bytes = field(repr=False)


@dataclass(frozen=True, slots=True)
class Reply:
    status: int
    body: bytes
    headers: Mapping[str, str]


class ApiError(Exception):
    """Ends a request with vast.ai's standard error body."""

    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(message)
        self.reply = build_json_reply({"success": False, "error": code, "msg": message}, status)


class InvalidArgsError(ApiError):
    def __init__(self, message: str) -> None:
        super().__init__(400, "invalid_args", message)


class NoResponseError(Exception):
    """The request hangs, and no reply is ever sent."""


class ConnectionDroppedError(Exception):
    """The connection closes without a reply."""


def build_json_reply(document: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Reply:
    # The official CLI rejects a content type that names a charset.
    return Reply(status, to_json(document), {"content-type": "application/json", **(headers or {})})


def build_text_reply(text: str, status: int = 200) -> Reply:
    return Reply(status, text.encode(), {"content-type": "text/plain; charset=utf-8"})


def parse_json[T: BaseModel](model: type[T], text: bytes) -> T:
    try:
        return model.model_validate_json(text)
    except ValidationError as error:
        first = error.errors()[0]
        raise InvalidArgsError(f"{'.'.join(map(str, first['loc'])) or 'request'}: {first['msg']}") from error


SUCCESS = build_json_reply({"success": True})

"""Converts exceptions to HTTP responses of the form `{"error": ..., "code": ...}`."""

from typing import Any

from fastapi import Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel
from starlette.exceptions import HTTPException

from vastfleet.common import errors
from vastfleet.common.errors import ActionRejectedError, ErrorCode, Rule
from vastfleet.common.text import to_single_line
from vastfleet.common.validation import describe_validation_error

_STATUS_BY_ERROR = {
    errors.InvalidInputError: 422,
    errors.InvalidWorkerTokenError: 403,
    errors.ForbiddenError: 403,
    errors.NotFoundError: 404,
    errors.ConflictError: 409,
    errors.UnavailableError: 503,
}
_DEFAULT_CODES = {
    403: ErrorCode.FORBIDDEN,
    404: ErrorCode.NOT_FOUND,
    409: ErrorCode.CONFLICT,
    413: ErrorCode.BODY_TOO_LARGE,
    422: ErrorCode.INVALID_INPUT,
    429: ErrorCode.RATE_LIMITED,
    503: ErrorCode.UNAVAILABLE,
}


class ErrorResponse(BaseModel):
    error: str
    code: ErrorCode | None = None
    rule: int | None = None  # the safety rule that caused a 409, if any


class UnauthorizedError(HTTPException):
    def __init__(self, remediation: str, code: ErrorCode = ErrorCode.UNAUTHORIZED) -> None:
        super().__init__(401, remediation, {"WWW-Authenticate": "Bearer"})
        self.code = code


async def handle_error(_: Request, error: Exception) -> JSONResponse:
    return build_error_response(error)


def build_error_response(error: Exception) -> JSONResponse:
    headers = None
    if isinstance(error, HTTPException):
        status, message, headers = error.status_code, error.detail, error.headers
    elif isinstance(error, RequestValidationError):
        status, message = 422, "; ".join(map(_format_validation_error, error.errors()[:5]))
    else:
        status = next((status for kind, status in _STATUS_BY_ERROR.items() if isinstance(error, kind)), 400)
        message = str(error).encode(errors="replace").decode()
    code = error.code if isinstance(error, UnauthorizedError) else _DEFAULT_CODES.get(status, ErrorCode.BAD_REQUEST)
    body: dict[str, str | int] = {"error": message, "code": code}
    if isinstance(error, ActionRejectedError) and isinstance(error.rule, Rule):
        body["rule"] = error.rule.value
    return JSONResponse(body, status, headers)


def _format_validation_error(detail: dict[str, Any]) -> str:
    if detail["type"] == "json_invalid":
        return "the body is not valid JSON"
    return to_single_line(f"{'.'.join(map(str, detail['loc'][1:])) or 'the body'}: {describe_validation_error(detail)}")

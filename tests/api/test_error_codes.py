"""The `code` of an error response, and its use in checking `server.public_url`."""

import json

import pytest
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse

from tests.support.asgi_server import serve_app
from vastfleet.common.errors import (
    ActionRejectedError,
    ErrorCode,
    InvalidInputError,
    NotFoundError,
    Rule,
    UnavailableError,
    VastfleetError,
)
from vastfleet.config.settings.parse import parse_settings
from vastfleet.server.reachability import probe_running_manager
from vastfleet.web.errors import UnauthorizedError, build_error_response


@pytest.mark.parametrize(
    ("error", "expected_status", "expected_code"),
    [
        (VastfleetError("x"), 400, "bad_request"),
        (UnauthorizedError("x", ErrorCode.WORKER_TOKEN_REQUIRED), 401, "worker_token_required"),
        (UnauthorizedError("x", ErrorCode.OPERATOR_TOKEN_REQUIRED), 401, "operator_token_required"),
        (HTTPException(403), 403, "forbidden"),
        (NotFoundError("x"), 404, "not_found"),
        (ActionRejectedError(Rule.SPEND, "x"), 409, "conflict"),
        (HTTPException(413), 413, "body_too_large"),
        (InvalidInputError("x"), 422, "invalid_input"),
        (HTTPException(429), 429, "rate_limited"),
        (UnavailableError("x"), 503, "unavailable"),
    ],
)
def test_error_response_has_code(error, expected_status, expected_code):
    response = build_error_response(error)
    assert (response.status_code, json.loads(response.body)["code"]) == (expected_status, expected_code)


async def probe_stub_server(body):
    with serve_app(JSONResponse(body, 401), lifespan="off") as url:
        sections = {"server": {"public_url": url}, "vast": {"url": url}, "demand": {"source": "fixed"}}
        await probe_running_manager(parse_settings({"limits": {"max_spend_per_hour": 1}, **sections}))


@pytest.mark.parametrize(
    ("worker_body", "operator_body"),
    [
        pytest.param({"code": "worker_token_required"}, {"code": "operator_token_required"}, id="code"),
        pytest.param(
            {"error": "send `Authorization: Bearer $VASTFLEET_WORKER_TOKEN`"},
            {"error": "send `Authorization: Bearer` with VASTFLEET_TOKEN, or the .token file's contents"},
            id="release 0.1.0",
        ),
    ],
)
async def test_probe_distinguishes_worker_listener_from_operator_listener(worker_body, operator_body):
    await probe_stub_server(worker_body)
    with pytest.raises(UnavailableError, match="operator routes"):
        await probe_stub_server(operator_body)


@pytest.mark.parametrize("body", [None, [], {"code": []}])
async def test_probe_rejects_another_server(body):
    with pytest.raises(UnavailableError, match="returned 401"):
        await probe_stub_server(body)

"""Curio's web RPC. That port has no authentication and can move funds, so only AllowedMethod can be sent to it."""

import asyncio
from enum import StrEnum

import httpx2
from pydantic import BaseModel, TypeAdapter, ValidationError

from vastfleet.common.text import to_single_line
from vastfleet.domain.demand import DemandUnknownError

TIMEOUT_S = 30  # Curio calls the market's service before it responds


class AllowedMethod(StrEnum):
    LIST_ASKS = "CurioWeb.PSListAsks"
    WITHDRAW_ASK = "CurioWeb.PSAskWithdraw"


class _RpcError(BaseModel):
    message: str


class _RpcResponse(BaseModel):
    jsonrpc: str
    result: object = None
    error: _RpcError | None = None


async def call_rpc[T](base_url: str, method: AllowedMethod, result_type: TypeAdapter[T], *params: int) -> T:
    """Raise ValueError for any other `method`, before a request is sent."""
    body = {"jsonrpc": "2.0", "id": 1, "method": AllowedMethod(method).value, "params": params}
    content = await fetch_content("snark_market.curio_url", f"{base_url.rstrip('/')}/api/webrpc/v0", body)
    try:
        if error := (response := _RpcResponse.model_validate_json(content)).error:
            raise DemandUnknownError(f"{method} failed: {to_single_line(error.message)}")
        return result_type.validate_python(response.result)
    except ValidationError:
        raise DemandUnknownError(f"snark_market.curio_url did not return a result of {method}") from None


async def fetch_content(setting_name: str, url: str, body: object = None) -> bytes:
    """POST `body`, or GET if it is None. Errors omit `url`, which may hold a password."""
    try:
        async with asyncio.timeout(TIMEOUT_S), httpx2.AsyncClient(timeout=TIMEOUT_S) as client:
            response = await client.request("GET" if body is None else "POST", url, json=body)
    except (httpx2.HTTPError, httpx2.InvalidURL, TimeoutError) as error:
        raise DemandUnknownError(f"{setting_name} did not respond: {type(error).__name__}") from None
    if response.status_code != 200:
        raise DemandUnknownError(f"{setting_name} returned HTTP {response.status_code}")
    return response.content

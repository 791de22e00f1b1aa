"""Operator routes for named tokens."""

import re
from typing import Annotated

from fastapi import APIRouter, Path
from pydantic import AfterValidator

from vastfleet.api.operator.commands import RequestModel
from vastfleet.control.services.tokens import TokenService
from vastfleet.policy.access import Role
from vastfleet.views.base import ResponseModel
from vastfleet.web.app import OkResponse

NAME_PATTERN = re.compile(r"[A-Za-z0-9][A-Za-z0-9._@-]{0,63}")


def _validate_name(name: str) -> str:
    if not NAME_PATTERN.fullmatch(name):
        raise ValueError("use 1 to 64 letters, digits or . _ @ -, starting with a letter or a digit")
    return name


class CreateTokenRequest(RequestModel):
    name: Annotated[str, AfterValidator(_validate_name)]
    role: Role


class TokenView(ResponseModel):
    name: str
    role: Role
    created_at: float
    created_by: str


class CreatedTokenView(TokenView):
    token: str


def add_routes(router: APIRouter, tokens: TokenService) -> None:
    @router.get("/tokens", operation_id="list_tokens_api_tokens_get")
    async def list_tokens() -> list[TokenView]:
        """Needs the operator role."""
        return [TokenView(**dict(record)) for record in tokens.list_tokens()]

    @router.post("/tokens", operation_id="create_token_api_tokens_post")
    async def create_token(body: CreateTokenRequest) -> CreatedTokenView:
        """Only this response holds the token."""
        token, record = tokens.create_token(body.name, body.role)
        return CreatedTokenView(**dict(record), token=token)

    @router.delete("/tokens/{name}", operation_id="revoke_token_api_tokens__name__delete")
    async def revoke_token(name: Annotated[str, Path(alias="name")]) -> OkResponse:
        """Also ends the token's dashboard sessions."""
        tokens.revoke_token(name)
        return OkResponse()

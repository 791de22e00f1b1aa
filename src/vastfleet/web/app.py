"""The FastAPI configuration that every listener shares."""

from collections.abc import Callable, Coroutine
from importlib.metadata import version
from typing import Any

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from pydantic import BaseModel
from starlette.exceptions import HTTPException

from vastfleet.common.errors import VastfleetError
from vastfleet.web.errors import ErrorResponse, handle_error

MAX_JSON_DEPTH = 200


class OkResponse(BaseModel):
    ok: bool = True


def is_nested_deeper(value: object, max_depth: int) -> bool:
    """Return True if the parsed JSON `value` has an element inside `max_depth` or more containers."""
    level = [value]
    for _ in range(max_depth):
        containers = (each for each in level if each and isinstance(each, (dict, list)))
        if not (level := [*(each.values() if isinstance(each, dict) else each) for each in containers]):
            return False
    return True


class _DepthLimitedRequest(Request):
    async def json(self) -> Any:
        # pydantic's parser limits depth, but also rejects lone surrogates, which would fail a whole heartbeat.
        body, value = await self.body(), await super().json()
        if body.count(b"[") + body.count(b"{") >= MAX_JSON_DEPTH and is_nested_deeper(value, MAX_JSON_DEPTH):
            raise HTTPException(400, f"the body exceeds the nesting limit of {MAX_JSON_DEPTH} levels")
        return value


class _DepthLimitedRoute(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handler = super().get_route_handler()

        async def handle_request(request: Request) -> Response:
            # `curl -d` labels its body as a form. No cross-site request gains from this, as none has a bearer token.
            headers = request.scope["headers"]
            headers[:] = [(name, value) for name, value in headers if name != b"content-type"]
            return await handler(_DepthLimitedRequest(request.scope, request.receive))

        return handle_request


def create_api_router(prefix: str = "/api") -> APIRouter:
    return APIRouter(prefix=prefix, route_class=_DepthLimitedRoute)


def create_app(title: str, **options: Any) -> FastAPI:
    """Disable the docs pages, which load external scripts. A body is parsed as JSON, whatever its content type."""
    app = FastAPI(
        title=title,
        version=version("vastfleet"),
        docs_url=None,
        redoc_url=None,
        strict_content_type=False,
        responses={"4XX": {"model": ErrorResponse}, 422: {"model": ErrorResponse}, 503: {"model": ErrorResponse}},
        **options,
    )
    app.router.route_class = _DepthLimitedRoute
    for error_type in (VastfleetError, RequestValidationError, HTTPException):
        app.add_exception_handler(error_type, handle_error)
    return app

"""The operator listener's application. Every route except /healthz needs a token, including any added later."""

from fastapi import FastAPI, Response, Security
from fastapi.security import HTTPBearer
from starlette.types import Scope

from vastfleet.api.operator import (
    campaigns,
    commands,
    costs,
    machine_import,
    metrics,
    owned_hosts,
    previews,
    queries,
    tokens,
    triggers,
)
from vastfleet.common.errors import ErrorCode
from vastfleet.control.controller import Controller
from vastfleet.control.services.tokens import TokenService
from vastfleet.policy.access import Permission, act_as, require_permission
from vastfleet.web.app import OkResponse, create_api_router, create_app
from vastfleet.web.auth import PRINCIPAL_KEY, AuthMiddleware
from vastfleet.web.errors import UnauthorizedError
from vastfleet.web.rate_limit import TokenBucketLimiter

MAX_BODY_BYTES = 64 * 1024
MIN_STRONG_TOKEN_LENGTH = 20
# Any other GET needs READ, and any other method WRITE.
PERMISSION_EXCEPTIONS = {
    ("GET", "/metrics"): Permission.SCRAPE,
    ("POST", "/api/tool-calls"): Permission.READ,  # the route requires WRITE unless the tool is read-only
}

# Describes the token in OpenAPI. AuthMiddleware checks it.
TOKEN_DEPENDENCIES = [Security(HTTPBearer(auto_error=False))]


def create_operator_app(controller: Controller, token_service: TokenService) -> FastAPI:
    app = create_app("vastfleet")
    limiter = TokenBucketLimiter("1 wrong token per second", per_second=1, burst=100)

    def authenticate(scope: Scope, bearer_token: str) -> int:
        if scope["path"] == "/healthz":
            return 0
        principal = token_service.authenticate_token(bearer_token)
        # A strong token bypasses the limit, so that a script with a stale token cannot lock out its address.
        if bearer_token and not (principal and len(bearer_token) >= MIN_STRONG_TOKEN_LENGTH):
            limiter.consume_tokens((scope.get("client") or [""])[0], 0 if principal else 1)
        if not principal:
            remediation = "send `Authorization: Bearer` with VASTFLEET_TOKEN, or the .token file's contents"
            raise UnauthorizedError(remediation, ErrorCode.OPERATOR_TOKEN_REQUIRED)
        with act_as(principal):
            scope[PRINCIPAL_KEY] = require_permission(_get_required_permission(scope["method"], scope["path"]))
        return MAX_BODY_BYTES

    @app.get("/healthz", operation_id="health_healthz_get")
    async def check_health(response: Response) -> OkResponse:
        """503 if the control loop has stalled."""
        is_alive = controller.loop.is_alive()
        response.status_code = 200 if is_alive else 503
        return OkResponse(ok=is_alive)

    app.add_middleware(AuthMiddleware, authenticate=authenticate, public_path="/healthz")
    router = create_api_router()
    for module in (queries, commands, previews, campaigns, costs, machine_import, owned_hosts, triggers):
        module.add_routes(router, controller)
    tokens.add_routes(router, token_service)
    app.include_router(router, dependencies=TOKEN_DEPENDENCIES)
    app.include_router(metrics.create_router(controller), dependencies=TOKEN_DEPENDENCIES)
    return app


def _get_required_permission(method: str, path: str) -> Permission:
    return PERMISSION_EXCEPTIONS.get((method, path), Permission.READ if method == "GET" else Permission.WRITE)

"""Bearer token authentication and the request body limit."""

from collections.abc import Callable

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from vastfleet.common.errors import ForbiddenError
from vastfleet.policy.access import act_as
from vastfleet.web.errors import build_error_response

# Takes the request's scope and bearer token. Returns the maximum body size in bytes, or raises HTTPException
# or ForbiddenError. The request runs as the `Principal` that it puts in the scope under PRINCIPAL_KEY, if any.
type Authenticator = Callable[[Scope, str], int]

CONNECTION_KEY = "connection"  # of the accepted `Connection`, in the scope's state
PRINCIPAL_KEY = "principal"
POLICY_VIOLATION_CLOSE = {"type": "websocket.close", "code": 1008}


def mark_authenticated(scope: Scope) -> None:
    """Protect the request's connection from eviction by unauthenticated ones."""
    if (connection := scope.get("state", {}).get(CONNECTION_KEY)) is not None:
        connection.set_authenticated(True)


class AuthMiddleware:
    """Checks the token before reading any of the body, then reads the body up to its size limit."""

    def __init__(self, app: ASGIApp, authenticate: Authenticator, public_path: str | None = None) -> None:
        self._app = app
        self._authenticate = authenticate
        self._public_path = public_path  # `authenticate` admits it without a token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await (self._app(scope, receive, send) if scope["type"] == "lifespan" else send(POLICY_VIOLATION_CLOSE))
            return
        headers = Headers(scope=scope)
        scheme, _, token = headers.get("authorization", "").partition(" ")
        try:
            max_bytes = self._authenticate(scope, token.strip() if scheme.lower() == "bearer" else "")
            if scope["path"] != self._public_path:
                mark_authenticated(scope)
            unread = [await _read_body(receive, int(headers.get("content-length", 0)), max_bytes)]
        except (HTTPException, ForbiddenError) as error:
            await build_error_response(error)(scope, receive, send)
            return
        if unread[0]["type"] == "http.disconnect":
            return

        async def replay_body() -> Message:
            return unread.pop() if unread else await receive()

        with act_as(scope.get(PRINCIPAL_KEY)):
            await self._app(scope, replay_body, send)


async def _read_body(receive: Receive, content_length: int, max_bytes: int) -> Message:
    body = bytearray()
    while max(content_length, len(body)) <= max_bytes:
        message = await receive()
        if message["type"] != "http.request":
            return message
        body += message.get("body", b"")
        if not message.get("more_body") and len(body) <= max_bytes:
            return {"type": "http.request", "body": bytes(body)}
    raise HTTPException(413, f"the body exceeds the limit of {max_bytes // 1024} KB")

"""Dashboard authentication. Every page, file and WebSocket requires a session."""

import asyncio
import contextlib
import re
from importlib.resources import files
from string import Template
from urllib.parse import parse_qs, urlencode

from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection, Request
from starlette.responses import HTMLResponse, PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from vastfleet.policy.access import Permission, Principal, act_as
from vastfleet.store.repositories.sessions import SESSION_LIFETIME_S
from vastfleet.ui.sessions import SessionManager
from vastfleet.web.auth import POLICY_VIOLATION_CLOSE, AuthMiddleware, mark_authenticated
from vastfleet.web.rate_limit import TokenBucketLimiter

MAX_FORM_BYTES = 4096
SESSION_CHECK_INTERVAL_S = 0.5
# Browsers read "//host" as another origin, and also with a backslash or with whitespace between the slashes.
LOCAL_PATH_PATTERN = re.compile(r"/(?!/)[^\\\s]*")

SECURITY_HEADERS = {
    # NiceGUI starts from an inline script and compiles its handlers in the browser.
    "Content-Security-Policy": (
        "default-src 'self'; script-src 'self' 'unsafe-inline' 'unsafe-eval'; style-src 'self' 'unsafe-inline'; "
        "img-src 'self' data:; object-src 'none'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
    ),
    "X-Frame-Options": "DENY",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
}

_FORM_TEMPLATE = Template((files("vastfleet.ui") / "login.html").read_text(encoding="utf-8"))


class LoginMiddleware:
    def __init__(self, app: ASGIApp, sessions: SessionManager) -> None:
        self._app = app
        self._sessions = sessions
        self._rate_limiter = TokenBucketLimiter("10 login attempts per minute", per_second=1 / 6, burst=10)
        self._login_page = AuthMiddleware(self._serve_login, lambda *_: MAX_FORM_BYTES, public_path="/login")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        connection = HTTPConnection(scope)
        session = connection.cookies.get(self._sessions.cookie_name, "")
        principal = self._sessions.find_principal(session)
        with act_as(principal):  # the handler of each click inherits it from the WebSocket
            if scope["type"] == "websocket":
                await self._serve_websocket(connection, session, receive, send)
            else:
                await self._route_request(connection, session, principal)(scope, receive, _add_security_headers(send))

    def _route_request(self, request: HTTPConnection, session: str, principal: Principal | None) -> ASGIApp:
        path, method = request.scope["path"], request.scope["method"]
        if (method != "GET" or "origin" in request.headers) and not _is_same_origin(request):
            return PlainTextResponse("The Origin header must match Host; a proxy must forward Host.", 403)
        if path == "/login":
            return self._login_page
        if not principal:
            target = f"{path}?{request.url.query}".removesuffix("?")
            query = urlencode({"next": target}, safe="/") if method == "GET" and target != "/" else ""
            return RedirectResponse(f"/login?{query}".removesuffix("?"), 303)
        mark_authenticated(request.scope)
        if (method, path) == ("POST", "/logout"):
            self._sessions.revoke_session(session)
            response = RedirectResponse("/login", 303)
            response.delete_cookie(self._sessions.cookie_name)
            return response
        return self._app

    async def _serve_websocket(self, connection: HTTPConnection, session: str, receive: Receive, send: Send) -> None:
        is_closed = False

        async def receive_while_logged_in() -> Message:
            message = await receive()
            if message["type"] == "websocket.receive" and not self._sessions.find_principal(session):
                return {"type": "websocket.disconnect", "code": 1008}
            return message

        async def send_while_logged_in(message: Message) -> None:
            nonlocal is_closed
            if not is_closed:
                message = message if self._sessions.find_principal(session) else POLICY_VIOLATION_CLOSE
                is_closed = message["type"] == "websocket.close"
                await send(message)

        async def close_after_logout() -> None:
            """An idle tab would otherwise show its page until the next ping."""
            while self._sessions.find_principal(session):  # noqa: ASYNC110 - an expiry has no event
                await asyncio.sleep(SESSION_CHECK_INTERVAL_S)
            with contextlib.suppress(OSError):  # the client has disconnected
                await send_while_logged_in(POLICY_VIOLATION_CLOSE)

        if not (_is_same_origin(connection) and self._sessions.find_principal(session)):
            await send(POLICY_VIOLATION_CLOSE)
            return
        mark_authenticated(connection.scope)
        logout_task = asyncio.create_task(close_after_logout())
        try:
            await self._app(connection.scope, receive_while_logged_in, send_while_logged_in)
        finally:
            logout_task.cancel()

    async def _serve_login(self, scope: Scope, receive: Receive, send: Send) -> None:
        response = await self._build_login_response(Request(scope, receive))
        response.headers["Cache-Control"] = "no-store"
        await response(scope, receive, send)

    async def _build_login_response(self, request: Request) -> Response:
        sessions, code = self._sessions, request.query_params.get("code")
        old_session = request.cookies.get(sessions.cookie_name, "")
        if request.method != "POST" and code is None:
            return _render_form()
        try:
            self._rate_limiter.consume_tokens(request.client.host if request.client else "")
        except HTTPException:
            return _render_form("Too many attempts. Wait a minute, then try again.", 429)
        if request.method == "POST":
            fields = parse_qs((await request.body()).decode(errors="replace"))
            if not (principal := sessions.tokens.authenticate_token(fields.get("token", [""])[0].strip())):
                return _render_form("Invalid operator token.", 401)
        elif not (principal := sessions.redeem_code(code or "") or sessions.find_principal(old_session)):
            return _render_form("This link has already been used or has expired.", 401)
        if not principal.has_permission(Permission.READ):
            return _render_form(f"A {principal.role} token cannot open the dashboard.", 403)
        target = request.query_params.get("next", "")
        response = RedirectResponse(target if LOCAL_PATH_PATTERN.fullmatch(target) else "/", 303)
        if sessions.find_principal(old_session):  # or its tabs would outlast a later logout
            sessions.revoke_session(old_session)
        session, is_https = sessions.create_session(principal), request.url.scheme == "https"
        response.set_cookie(
            sessions.cookie_name, session, max_age=SESSION_LIFETIME_S, httponly=True, samesite="lax", secure=is_https
        )
        return response


def _is_same_origin(connection: HTTPConnection) -> bool:
    origin = connection.headers.get("origin", "")
    return origin.partition("://")[2] == connection.headers.get("host", "?")


def _render_form(error: str = "", status_code: int = 200) -> Response:
    return HTMLResponse(_FORM_TEMPLATE.substitute(error=error), status_code)


def _add_security_headers(send: Send) -> Send:
    async def send_with_headers(message: Message) -> None:
        if message["type"] == "http.response.start":
            MutableHeaders(scope=message).update(SECURITY_HEADERS)
        await send(message)

    return send_with_headers

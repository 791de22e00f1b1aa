"""The ASGI applications of the worker listener and the operator listener."""

import contextlib
import os
from collections.abc import AsyncIterator
from pathlib import Path

from fastapi import FastAPI
from pydantic import BaseModel
from starlette.types import ASGIApp, Receive, Scope, Send

from vastfleet.api.operator import agent, proposals, tools
from vastfleet.api.operator.app import TOKEN_DEPENDENCIES, create_operator_app
from vastfleet.api.operator.proofs import create_proofs_router
from vastfleet.api.worker.app import create_worker_app
from vastfleet.api.worker.leases import add_lease_routes
from vastfleet.api.worker.owned_hosts import create_host_app
from vastfleet.config.directory import build_local_url
from vastfleet.control.provisioning.join_command import HOST_ROUTE_PREFIX
from vastfleet.control.services.tokens import FLEET_PRINCIPAL, TokenService
from vastfleet.policy.access import Permission, require_permission
from vastfleet.server.application import Application
from vastfleet.store.repositories.sessions import SessionRepository
from vastfleet.ui.sessions import SessionManager
lazy from vastfleet.ui.app import open_dashboard  # slow to import, and a failed start should not wait for it

API_PREFIXES = ("/api/", "/metrics/", "/healthz/", "/openapi.json/")


class LoginLink(BaseModel):
    path: str


def build_worker_api(application: Application) -> FastAPI:
    api, host_api = create_worker_app(application.controller), create_host_app(application.controller)
    api.mount(HOST_ROUTE_PREFIX, host_api)
    if application.dispatcher:
        add_lease_routes(api, application.dispatcher)
        add_lease_routes(host_api, application.dispatcher)
    return api


def build_operator_api(application: Application, tokens: TokenService) -> FastAPI:
    api = create_operator_app(application.controller, tokens)
    api.include_router(agent.create_router(application.supervisor), dependencies=TOKEN_DEPENDENCIES)
    proposal_router = proposals.create_router(application.supervisor.proposals, application.controller.actions.outcomes)
    api.include_router(proposal_router, dependencies=TOKEN_DEPENDENCIES)
    api.include_router(tools.create_router(application.mcp_service), dependencies=TOKEN_DEPENDENCIES)
    api.include_router(create_proofs_router(application.controller.state), dependencies=TOKEN_DEPENDENCIES)
    return api


@contextlib.asynccontextmanager
async def open_operator_app(
    application: Application, token: str, address: str, revocation_directory: Path | None = None
) -> AsyncIterator[ASGIApp]:
    """Yield the operator API and the dashboard as one application, and print a login link for `address`."""
    state = application.controller.state
    tokens = TokenService(state, token, revocation_directory)
    sessions = SessionManager(tokens, SessionRepository(state.store.database, revocation_directory))
    api = build_operator_api(application, tokens)

    @api.post("/api/login-link", dependencies=TOKEN_DEPENDENCIES, operation_id="login_link_api_login_link_post")
    async def create_login_link() -> LoginLink:
        """Return a single-use path on this listener, valid for an hour, that logs a browser in to the dashboard."""
        return LoginLink(path=sessions.create_login_link(require_permission(Permission.WRITE)))

    async with open_dashboard(application.controller, application.supervisor, sessions) as dashboard:

        async def route_request(scope: Scope, receive: Receive, send: Send) -> None:
            is_api = scope["type"] == "lifespan" or f"{scope['path']}/".startswith(API_PREFIXES)
            await (api if is_api else dashboard)(scope, receive, send)

        if not _is_stdout_collected():
            link = build_local_url(address) + sessions.create_login_link(FLEET_PRINCIPAL)
            print(f"The dashboard (this link logs in once): {link}", flush=True)
        yield route_request


def _is_stdout_collected() -> bool:
    """A reader of the systemd journal or of a container's log may not be an operator."""
    stdout = os.fstat(1)
    is_journal = os.environ.get("JOURNAL_STREAM") == f"{stdout.st_dev}:{stdout.st_ino}"
    return is_journal or bool(os.environ.get("VASTFLEET_NO_LOGIN_LINK"))

"""Serves an ASGI application on the running event loop."""

import asyncio
import contextlib
import socket
from collections.abc import AsyncIterator, Callable

import uvicorn
from starlette.types import ASGIApp, Receive, Scope, Send

from vastfleet.common.errors import InvalidInputError
from vastfleet.config.settings.section import split_address
from vastfleet.web.auth import CONNECTION_KEY
from vastfleet.web.connections import Connection, accept_connections, raise_descriptor_limit
from vastfleet.web.http_protocol import LimitedHttpProtocol

KEEP_ALIVE_TIMEOUT_S = 75  # longer than a reverse proxy's, so that the proxy closes first
SHUTDOWN_TIMEOUT_S = 1.0


def bind_socket(setting: str, address: str) -> socket.socket:
    raise_descriptor_limit()
    host, port = split_address(address)
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        message = f"{setting}: cannot listen on {address} ({error.strerror}); free it or choose another"
        raise InvalidInputError(message) from None
    # Accepted sockets inherit TCP_NODELAY. asyncio does not set it here, so each response would wait 40 ms for an ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


@contextlib.asynccontextmanager
async def serve_app(app: ASGIApp, listener: socket.socket) -> AsyncIterator[None]:
    """Serve `app` on `listener`, and close `listener` on exit."""

    async def handle_connection(connection: Connection) -> None:
        protocol = create_protocol()
        protocol.app_state = {**protocol.app_state, CONNECTION_KEY: connection}
        transport, _ = await asyncio.get_running_loop().connect_accepted_socket(lambda: protocol, connection)
        if not transport.is_closing():
            connection.abort, connection.is_idle = transport.abort, protocol.is_waiting_for_client
            if protocol.is_waiting_for_client():
                protocol.start_request_timer()

    async with open_http_server(app) as create_protocol:
        with listener, accept_connections(listener, handle_connection):
            yield


@contextlib.asynccontextmanager
async def open_http_server(app: ASGIApp) -> AsyncIterator[Callable[[], LimitedHttpProtocol]]:
    """Yield a factory of protocols that serve `app`. On exit, requests that outlast a short timeout are aborted."""

    async def run_app(scope: Scope, receive: Receive, send: Send) -> None:
        with contextlib.suppress(asyncio.CancelledError):  # uvicorn would log it as a failure of the application
            await app(scope, receive, send)

    config = uvicorn.Config(
        run_app,
        log_config=None,
        access_log=False,
        server_header=False,
        timeout_keep_alive=KEEP_ALIVE_TIMEOUT_S,
        timeout_graceful_shutdown=5,
    )
    config.load()
    # Not `Server.serve`, which takes over the signals: a process has several listeners.
    server = uvicorn.Server(config)
    server.lifespan = config.lifespan_class(config)
    await server.startup(sockets=[])
    date_header_task = asyncio.create_task(server.main_loop())
    try:
        yield lambda: LimitedHttpProtocol(config, server.server_state, server.lifespan.state)
    finally:
        date_header_task.cancel()
        abort_timer = asyncio.get_running_loop().call_later(SHUTDOWN_TIMEOUT_S, _abort_requests, server)
        await server.shutdown()
        abort_timer.cancel()


def _abort_requests(server: uvicorn.Server) -> None:
    for protocol in list(server.server_state.connections):
        protocol.transport.abort()
    for task in server.server_state.tasks:
        task.cancel()

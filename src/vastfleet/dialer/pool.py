"""The connections to one instance. Its worker sends the requests, and the manager responds."""

import asyncio
import hmac
import logging
import ssl
from asyncio import sslproto
from collections.abc import Callable

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from vastfleet.config.identity import FleetIdentity
from vastfleet.dialer.tls import create_tls_context
from vastfleet.domain.instance import Instance
from vastfleet.domain.provider import Endpoint
from vastfleet.web.errors import build_error_response
from vastfleet.web.http_protocol import LimitedHttpProtocol
from vastfleet.web.listener import KEEP_ALIVE_TIMEOUT_S

log = logging.getLogger(__name__)

POOL_KEY = "pool"  # of the connection's `ConnectionPool`, in the scope's state
MAX_CONNECTIONS = 16
CONNECT_TIMEOUT_S = 10.0
TLS_SHUTDOWN_TIMEOUT_S = 0.1  # a worker does not read from an idle connection, so it would not acknowledge the close
CONNECT_INTERVAL_S = 1.0  # on average, after a burst of MAX_CONNECTIONS
MIN_RETRY_DELAY_S = 0.25
MAX_RETRY_DELAY_S = 5.0
RATE_LIMITED_DELAY_S = 1.0  # before a 429, which bounds a flood to MAX_CONNECTIONS rejected requests per delay

# asyncio allocates a 256 KB read buffer for each TLS connection, which is 1 GB for 1,000 instances.
sslproto.SSLProtocol.max_size = 16 * 1024


class ConnectionPool:
    """Keeps one more connection than there are requests, so a heartbeat never waits for a download or a long poll."""

    def __init__(
        self,
        instance: Instance,
        endpoint: Endpoint,
        identity: FleetIdentity,
        create_protocol: Callable[[], LimitedHttpProtocol],
    ) -> None:
        self._launch_id, self._name, self._endpoint = instance.launch_id, instance.name, endpoint
        self._identity = identity
        self._authorization = f"Bearer {identity.create_token(instance.launch_id)}".encode()
        self._create_protocol = create_protocol
        self._protocols: set[LimitedHttpProtocol] = set()
        self._request_count = 0
        self._changed = asyncio.Event()

    async def maintain_connections(self) -> None:
        """Run until cancelled, then abort the connections."""
        loop = asyncio.get_running_loop()
        context, next_connect_at, retry_delay_s = None, 0.0, MIN_RETRY_DELAY_S
        try:
            while True:
                while len(self._protocols) >= min(self._request_count + 1, MAX_CONNECTIONS):
                    self._changed.clear()
                    await self._changed.wait()
                # An instance that closes each connection must not occupy the manager with handshakes.
                burst_start = loop.time() - MAX_CONNECTIONS * CONNECT_INTERVAL_S
                next_connect_at = max(next_connect_at, burst_start) + CONNECT_INTERVAL_S
                await asyncio.sleep(next_connect_at - loop.time())
                try:
                    context = context or create_tls_context(self._identity, self._launch_id)
                    await self._open_connection(context)
                    retry_delay_s = MIN_RETRY_DELAY_S
                except OSError as error:
                    if retry_delay_s < MAX_RETRY_DELAY_S <= 2 * retry_delay_s:  # once for each outage
                        reason = str(error) or type(error).__name__
                        log.info("Cannot connect to %s at %s, and will retry: %s", self._name, self._endpoint, reason)
                    await asyncio.sleep(retry_delay_s)
                    retry_delay_s = min(2 * retry_delay_s, MAX_RETRY_DELAY_S)
        finally:
            for protocol in list(self._protocols):
                protocol.transport.abort()

    async def handle_request(self, app: ASGIApp, scope: Scope, receive: Receive, send: Send) -> None:
        """Pass the request to `app` only if it has this instance's token."""

        async def send_with_delay(message: Message) -> None:
            if message.get("status") == 429:
                await asyncio.sleep(RATE_LIMITED_DELAY_S)
            await send(message)

        if not hmac.compare_digest(Headers(scope=scope).get("authorization", "").encode(), self._authorization):
            error = HTTPException(403, "the token is not that of the connection's instance", {"Connection": "close"})
            await build_error_response(error)(scope, receive, send)
            return
        self._request_count += 1
        self._changed.set()
        try:
            await app(scope, receive, send_with_delay)
        finally:
            self._request_count -= 1

    async def _open_connection(self, context: ssl.SSLContext) -> None:
        loop, protocol = asyncio.get_running_loop(), self._create_protocol()
        protocol.app_state = {**protocol.app_state, POOL_KEY: self}
        protocol.ws_protocol_class = None  # an upgrade would take the connection out of the pool
        protocol.on_connection_lost = lambda: self._remove_connection(protocol)
        async with asyncio.timeout(CONNECT_TIMEOUT_S):
            transport, _ = await loop.create_connection(
                lambda: protocol, *self._endpoint, ssl=context, ssl_shutdown_timeout=TLS_SHUTDOWN_TIMEOUT_S
            )
        if not transport.is_closing():
            self._protocols.add(protocol)
            if protocol.cycle is None:  # uvicorn starts this timer only after a response
                timer = loop.call_later(KEEP_ALIVE_TIMEOUT_S, protocol.timeout_keep_alive_handler)
                protocol.timeout_keep_alive_task = timer

    def _remove_connection(self, protocol: LimitedHttpProtocol) -> None:
        self._protocols.discard(protocol)
        self._changed.set()

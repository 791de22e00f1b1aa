"""Serves one request handler as an in-process httpx2 transport, or as an ASGI application."""

import asyncio
import contextlib
from collections.abc import Callable, Mapping
from email.utils import formatdate
from functools import lru_cache

import httpx2
import starlette.requests
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from vastfleet.common.clock import Clock
from vastfleet.common.units import MINUTE
from vastfleet.sim.emulator.wire import ConnectionDroppedError, NoResponseError, Reply, Request

type Handler = Callable[[Request], Reply]

_SIMULATED_TIMEOUT = 30  # ends a hang in process, since the client's own timeout ignores simulated time
_MAX_HANG = 10 * MINUTE  # ends a hang over HTTP, if the client has no timeout


@lru_cache(maxsize=64)
def _parse_query(raw: bytes) -> Mapping[str, str]:
    return dict(httpx2.QueryParams(raw))


class EmulatorTransport(httpx2.AsyncBaseTransport):
    def __init__(self, handler: Handler, clock: Clock) -> None:
        self._handler, self._clock = handler, clock

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        url = request.url
        call = Request(
            method=request.method,
            origin=f"{url.scheme}://{url.netloc.decode()}",
            path=url.path,
            query=_parse_query(url.query),
            authorization=request.headers.get("authorization"),
            body=await request.aread(),
        )
        try:
            reply = self._handler(call)
        except NoResponseError:
            await self._clock.sleep(_SIMULATED_TIMEOUT)
            raise httpx2.ReadTimeout("timed out", request=request) from None
        except ConnectionDroppedError:
            raise httpx2.RemoteProtocolError("the server disconnected", request=request) from None
        headers = {"date": formatdate(self._clock.now(), usegmt=True), **reply.headers}  # as an HTTP server adds it
        return httpx2.Response(reply.status, headers=headers, content=reply.body)


class EmulatorApp:
    def __init__(self, handler: Handler) -> None:
        self._handler = handler

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return
        request = starlette.requests.Request(scope, receive)
        call = Request(
            method=request.method,
            origin=f"{request.url.scheme}://{request.url.netloc}",
            path=request.url.path,
            query=dict(request.query_params),
            authorization=request.headers.get("authorization"),
            body=await request.body(),
        )
        try:
            reply = self._handler(call)
        except (NoResponseError, ConnectionDroppedError) as fault:
            if isinstance(fault, NoResponseError):
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(receive(), _MAX_HANG)  # until the client disconnects
            # ASGI cannot close a connection, but the server does when the declared body is never sent.
            await send({"type": "http.response.start", "status": 200, "headers": [(b"content-length", b"1")]})
        else:
            await Response(reply.body, reply.status, reply.headers)(scope, receive, send)

"""Keeps a connection pool for each instance whose worker listens on a mapped port."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Callable

from starlette.types import ASGIApp, Receive, Scope, Send

from vastfleet.control.state import FleetState
from vastfleet.dialer.addresses import is_address_allowed
from vastfleet.dialer.pool import MAX_RETRY_DELAY_S, POOL_KEY, ConnectionPool
from vastfleet.domain.instance import Instance
from vastfleet.domain.provider import Endpoint
from vastfleet.web.connections import raise_descriptor_limit
from vastfleet.web.http_protocol import LimitedHttpProtocol
from vastfleet.web.listener import open_http_server

log = logging.getLogger(__name__)

SCAN_INTERVAL_S = 0.25  # a change of endpoint alone wakes no task


@contextlib.asynccontextmanager
async def dial_instances(app: ASGIApp, state: FleetState) -> AsyncIterator[None]:
    """Serve `app` to the instances of `state`.

    This ignores `server.public_url`, so instances that were launched without it keep working once it is set.
    """

    async def route_request(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await app(scope, receive, send)
        else:
            await scope["state"][POOL_KEY].handle_request(app, scope, receive, send)

    raise_descriptor_limit()
    async with open_http_server(route_request) as create_protocol:
        task = asyncio.create_task(_maintain_pools(state, create_protocol))
        try:
            yield
        finally:
            task.cancel()
            await asyncio.wait([task])


async def _maintain_pools(state: FleetState, create_protocol: Callable[[], LimitedHttpProtocol]) -> None:
    async def run_pool(instance: Instance, endpoint: Endpoint) -> None:
        if not is_address_allowed(endpoint.host, state.settings.vast.url):
            log.warning("Not connecting to %s: %r is not a public IP address", instance.name, endpoint.host)
            return
        while True:
            try:
                await ConnectionPool(instance, endpoint, state.identity, create_protocol).maintain_connections()
            except Exception:
                log.exception("The connections to %s failed and will be retried", instance.name)
                await asyncio.sleep(MAX_RETRY_DELAY_S)

    tasks: dict[tuple[str, Endpoint], asyncio.Task[None]] = {}
    async with asyncio.TaskGroup() as task_group:
        while True:
            targets = {
                (launch_id, endpoint): instance
                for launch_id, instance in state.instances.items()
                if (status := instance.provider_status) and (endpoint := status.endpoint) and not instance.is_off
            }
            for key in tasks.keys() - targets.keys():
                tasks.pop(key).cancel()
            for key in targets.keys() - tasks.keys():
                tasks[key] = task_group.create_task(run_pool(targets[key], key[1]))
                await asyncio.sleep(0)  # a thousand handshakes at once would delay every request
            await asyncio.sleep(SCAN_INTERVAL_S)
